/* See Note [Well-formed code]. */
#include <stdlib.h>

#include "code_parts.h"
#include "limit.h"
#include "map.h"
#include "utf8.h"

#define ROW(id, number, name, operands, outputs) [number] = {name, operands, outputs},
const opd_opcode_row opd_opcodes[OPD_OPCODE_END] = {OPD_OPCODES(ROW)};

opd_status opd_code_parse_signature(opd_bytes signature, opd_schema **out, opd_error *err) {
  /* As long as the word "program", so that an error's position is right in the first line. The
   * user never wrote it, so it is taken out of errors. */
  static const char name[] = {'p', ':', ':', 'm', 'a', 'i', 'n'};
  char *text = malloc(sizeof name + signature.len);
  if (!text) return opd_no_memory(err);
  memcpy(text, name, sizeof name);
  memcpy(text + sizeof name, signature.at, signature.len);
  opd_status status = opd_schema_parse(text, sizeof name + signature.len, out, err);
  free(text);
  if (status != OPD_OK) {
    const char *cause = strstr(err->message, ": ");
    if (cause && strncmp(err->message, name, sizeof name) == 0)
      memmove(err->message, cause + 2, strlen(cause + 2) + 1);
    return status;
  }
  if (strlen((*out)->name) == sizeof name) return OPD_OK;
  opd_schema_free(*out);
  return opd_invalid(err, "a signature starts with '('");
}

opd_status opd_code_check_string(opd_bytes text, const char *what, opd_error *err) {
  if (text.len > OPD_MAX_OPERAND_STRING)
    return opd_refuse(err, max_operand_string, OPD_RESOURCE_EXHAUSTED,
                      "%s of %zu bytes is past the limit of %d", what, text.len,
                      OPD_MAX_OPERAND_STRING);
  if (opd_utf8_valid(text.at, text.len) < text.len)
    return opd_invalid(err, "%s is not UTF-8", what);
  return OPD_OK;
}

static opd_status check_name(const char *name, const char *chars, const char *what,
                             opd_error *err) {
  if (!name || !*name) return opd_invalid(err, "%s is missing", what);
  unsigned char stray = (unsigned char)name[strspn(name, chars)];
  if (stray) return opd_invalid(err, "%s may not hold the byte 0x%02x", what, stray);
  return opd_code_check_string(opd_value_string(name).string, what, err);
}

static opd_status check_operand(const opd_instruction *in, const opd_operand *operand, int depth,
                                opd_error *err) {
  if (operand->keyword) {
    if (depth || !opd_code_is_call(in->opcode))
      return opd_invalid(err, "only the arguments of a call or a super have keywords");
    OPD_TRY(check_name(operand->keyword, OPD_KEYWORD_CHARS, "a keyword", err));
  }
  switch (operand->kind) {
    case OPD_LITERAL:
      if (operand->literal.kind != OPD_VALUE_STRING) return OPD_OK;
      return opd_code_check_string(operand->literal.string, "a string", err);
    case OPD_REGISTER:
      if (in->opcode == OPD_OP_CONST) return opd_invalid(err, "'const' takes no register");
      if (operand->reg < in->output) return OPD_OK;
      return opd_invalid(err, "register %zu is read before it is set", operand->reg);
    default:
      if (depth == OPD_MAX_OPERAND_DEPTH) return opd_code_too_deep(err);
      for (size_t i = 0; i < operand->list.len; i++)
        OPD_TRY(check_operand(in, &operand->list.at[i], depth + 1, err));
      return OPD_OK;
  }
}

/* `kinds` is a column of the table of opcodes. */
static opd_status check_count(const char *name, const char *verb, const char *kinds, size_t count,
                              const char *noun, opd_error *err) {
  size_t least = strspn(kinds, "TNILSA"), most = strlen(kinds);
  if (kinds[0] == '*' || (count >= least && count <= most)) return OPD_OK;
  if (least < most)
    return opd_invalid(err, "'%s' %s %zu to %zu %ss, not %zu", name, verb, least, most, noun,
                       count);
  return opd_invalid(err, "'%s' %s %zu %s%s, not %zu", name, verb, most, noun, most == 1 ? "" : "s",
                     count);
}

static bool is_c_string(const opd_operand *operand) {
  return operand->kind == OPD_LITERAL && operand->literal.kind == OPD_VALUE_STRING &&
         strlen(operand->literal.string.at) == operand->literal.string.len;
}

static size_t width_of(const opd_operand *operands, size_t count) {
  size_t width = count;
  for (size_t i = 0; i < count; i++)
    if (operands[i].kind == OPD_OPERAND_LIST)
      width += width_of(operands[i].list.at, operands[i].list.len);
  return width;
}

opd_status opd_code_check_instruction(const opd_instruction *in, opd_error *err) {
  if ((unsigned)in->opcode >= OPD_OPCODE_END || !opd_opcodes[in->opcode].name)
    return opd_invalid(err, "unknown opcode %d", (int)in->opcode);
  const opd_opcode_row *row = &opd_opcodes[in->opcode];
  OPD_TRY(check_count(row->name, "takes", row->operands, in->noperands, "operand", err));
  OPD_TRY(check_count(row->name, "sets", row->outputs, in->noutputs, "register", err));
  if (in->opcode == OPD_OP_CALL)
    OPD_TRY(check_name(in->op, OPD_OPERATOR_CHARS, "the operator's name", err));
  else if (in->op)
    return opd_invalid(err, "'%s' takes no operator", row->name);
  if (in->opcode == OPD_OP_WEIGHT && !is_c_string(in->operands))
    return opd_invalid(err, "'weight' takes a name in quotes, with no NUL in it");
  for (size_t i = 0; i < in->noperands; i++) {
    OPD_TRY(check_operand(in, &in->operands[i], 0, err));
    if (i && in->operands[i - 1].keyword && !in->operands[i].keyword)
      return opd_invalid(err, "a positional argument follows the keyword '%s'",
                         in->operands[i - 1].keyword);
  }
  if (in->noutputs > OPD_MAX_WIDTH || width_of(in->operands, in->noperands) > OPD_MAX_WIDTH)
    return opd_code_too_wide(err);
  return opd_code_check_string(opd_value_string(in->source).string, "the source", err);
}

static opd_status add_register(opd_map *seen, opd_map_node *node, const char *name,
                               opd_error *err) {
  OPD_TRY(check_name(name, OPD_REGISTER_CHARS, "a register's name", err));
  if (opd_map_find_name(seen, name, strlen(name)))
    return opd_invalid(err, "two registers are named %%%s", name);
  opd_map_add_name(seen, node, name, strlen(name));
  return OPD_OK;
}

static opd_status check_registers(const opd_code *code, opd_pacer *pacer, opd_error *err) {
  opd_map seen = {0};
  opd_map_node *nodes = calloc(code->nregisters + 1, sizeof *nodes);
  opd_status status = nodes ? OPD_OK : opd_no_memory(err);
  for (size_t i = 0; status == OPD_OK && i < code->nregisters; i++) {
    status = opd_code_pause(pacer, code->nregisters * sizeof *nodes);
    if (status == OPD_OK) status = add_register(&seen, &nodes[i], code->registers[i], err);
  }
  opd_map_clear(&seen);
  free(nodes);
  return status;
}

static opd_status check_arguments(const opd_code *code, size_t *count, opd_error *err) {
  opd_schema *schema;
  OPD_TRY_AT(opd_code_parse_signature(opd_value_string(code->signature).string, &schema, err), err,
             "the signature");
  opd_status status = OPD_OK;
  *count = schema->nargs;
  for (size_t i = 0; status == OPD_OK && i < schema->nargs; i++)
    if (i == code->nregisters || strcmp(code->registers[i], schema->args[i].name) != 0)
      status = opd_invalid(err, "register %zu is not the argument '%s'", i, schema->args[i].name);
  opd_schema_free(schema);
  return status;
}

opd_status opd_code_check(const opd_code *code, opd_pacer *pacer, opd_error *err) {
  size_t set;
  OPD_TRY(check_registers(code, pacer, err));
  OPD_TRY(check_arguments(code, &set, err));
  bool returned = false;
  for (size_t i = 0; i < code->ninstructions; i++) {
    const opd_instruction *in = &code->instructions[i];
    OPD_TRY(opd_code_pause(pacer, 0));
    if (returned) return opd_invalid(err, "instruction %zu comes after 'return'", i);
    if (in->output != set || in->noutputs > code->nregisters - set)
      return opd_invalid(err, "instruction %zu sets a register that the program lacks", i);
    OPD_TRY_AT(opd_code_check_instruction(in, err), err, "instruction %zu", i);
    set += in->noutputs;
    returned = in->opcode == OPD_OP_RETURN;
  }
  if (!returned) return opd_invalid(err, "the program does not end with 'return'");
  if (set < code->nregisters) return opd_invalid(err, "%%%s is never set", code->registers[set]);
  return OPD_OK;
}
