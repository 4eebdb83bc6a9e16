/* code_parts.h: what the readers and writers of code share. */
#ifndef OPD_CODE_PARTS_H
#define OPD_CODE_PARTS_H

#include "code.h"
#include "limit.h"
#include "schema.h"

/* Each of these is a set of characters, for strspn. */
#define OPD_KEYWORD_CHARS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define OPD_REGISTER_CHARS OPD_KEYWORD_CHARS "."
#define OPD_OPERATOR_CHARS OPD_REGISTER_CHARS ":"

/* The source of an instruction that was given none. */
#define OPD_DEFAULT_SOURCE "line %zu"

static inline bool opd_code_is_call(opd_opcode opcode) {
  return opcode == OPD_OP_CALL || opcode == OPD_OP_SUPER;
}

static inline opd_status opd_code_too_large(opd_error *err) {
  return opd_refuse(err, max_code, OPD_RESOURCE_EXHAUSTED,
                    "the program is past the limit of %d MiB", OPD_MAX_CODE_SIZE >> 20);
}

static inline opd_status opd_code_too_deep(opd_error *err) {
  return opd_refuse(err, max_operand_depth, OPD_RESOURCE_EXHAUSTED,
                    "lists are nested past the limit of %d levels", OPD_MAX_OPERAND_DEPTH);
}

static inline opd_status opd_code_too_wide(opd_error *err) {
  return opd_refuse(err, max_width, OPD_RESOURCE_EXHAUSTED,
                    "the instruction is past the limit of %d operands, or as many outputs",
                    OPD_MAX_WIDTH);
}

static inline opd_status opd_code_pause(opd_pacer *pacer, size_t held) {
  return pacer ? pacer->pause(pacer, held) : OPD_OK;
}

/* The caller frees the schema, whose name stands for nothing. */
opd_status opd_code_parse_signature(opd_bytes signature, opd_schema **out, opd_error *err);

/* Its signature in canonical text, which is one line. */
static inline const char *opd_code_signature_of(const opd_schema *schema) {
  return schema->text + strlen(schema->name);
}

/* Checks all that can be known from the instruction alone. */
opd_status opd_code_check_instruction(const opd_instruction *instruction, opd_error *err);

/* Checks a string that will be a name or a literal. `what` is as in "a string". */
opd_status opd_code_check_string(opd_bytes text, const char *what, opd_error *err);

#endif
