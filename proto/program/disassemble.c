/* From well-formed code to the text that assembles to it. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "code_parts.h"
#include "escape.h"
#include "line.h"
#include "text_stream.h"

/* A short file can name a long register many times, so every loop asks. */
static bool is_full(FILE *out) { return ferror(out) || ftell(out) > OPD_MAX_CODE_SIZE; }

static void print_string(FILE *out, opd_bytes text) {
  static const char escaped[] = OPD_LINE_ESCAPED;
  fputc('"', out);
  for (const char *at = text.at; at < text.at + text.len;) {
    const char *start = at, *known = memchr(escaped, *at, sizeof escaped - 1);
    uint32_t c = opd_line_take_character(&at);
    if (!opd_is_active(c) && c != '"' && c != '\\')
      fwrite(start, 1, (size_t)(at - start), out);
    else if (known)
      fprintf(out, "\\%c", OPD_LINE_LETTERS[known - escaped]);
    else
      fprintf(out, "\\u%04" PRIx32, c);
  }
  fputc('"', out);
}

static void print_float(FILE *out, double x) {
  char text[32];
  for (int digits = fpclassify(x) == FP_SUBNORMAL ? 1 : 15; digits <= 17; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, x);
    if (strtod(text, NULL) == x) break;
  }
  fprintf(out, "%s%s", text, isfinite(x) && !strpbrk(text, ".e") ? ".0" : "");
}

static void print_literal(FILE *out, const opd_value *value) {
  switch (value->kind) {
    case OPD_VALUE_BOOL: fputs(value->boolean ? "True" : "False", out); break;
    case OPD_VALUE_INT: fprintf(out, "%" PRId64, value->integer); break;
    case OPD_VALUE_FLOAT: print_float(out, value->real); break;
    case OPD_VALUE_STRING: print_string(out, value->string); break;
    default: fputs("None", out); break;
  }
}

static void print_operands(FILE *out, const opd_code *code, const opd_operand *operands,
                           size_t count) {
  for (size_t i = 0; i < count && !is_full(out); i++) {
    const opd_operand *operand = &operands[i];
    if (i) fputs(", ", out);
    if (operand->keyword) fprintf(out, "%s=", operand->keyword);
    switch (operand->kind) {
      case OPD_LITERAL: print_literal(out, &operand->literal); break;
      case OPD_REGISTER: fprintf(out, "%%%s", code->registers[operand->reg]); break;
      case OPD_OPERAND_LIST:
        fputc('[', out);
        print_operands(out, code, operand->list.at, operand->list.len);
        fputc(']', out);
        break;
    }
  }
}

static void print_instruction(FILE *out, const opd_code *code, size_t index) {
  const opd_instruction *in = &code->instructions[index];
  bool is_call = opd_code_is_call(in->opcode);
  fputs("  ", out);
  for (size_t i = 0; i < in->noutputs; i++)
    fprintf(out, "%%%s%s", code->registers[in->output + i], i + 1 < in->noutputs ? ", " : " = ");
  fputs(opd_opcodes[in->opcode].name, out);
  if (in->op) fprintf(out, " %s", in->op);
  if (is_call || in->noperands) fputc(is_call ? '(' : ' ', out);
  print_operands(out, code, in->operands, in->noperands);
  if (is_call) fputc(')', out);
  char implied[32];
  snprintf(implied, sizeof implied, OPD_DEFAULT_SOURCE, index + 2);
  if (strcmp(in->source, implied) != 0) {
    fputs(" @ ", out);
    print_string(out, opd_value_string(in->source).string);
  }
  fputc('\n', out);
}

static opd_status print_code(FILE *out, const opd_code *code, opd_pacer *pacer, opd_error *err) {
  opd_schema *schema;
  OPD_TRY(opd_code_parse_signature(opd_value_string(code->signature).string, &schema, err));
  fprintf(out, "program%s\n", opd_code_signature_of(schema));
  opd_schema_free(schema);
  for (size_t i = 0; i < code->ninstructions && !is_full(out); i++) {
    print_instruction(out, code, i);
    OPD_TRY(opd_code_pause(pacer, (size_t)ftell(out)));
  }
  if (ferror(out)) return opd_no_memory(err);
  return is_full(out) ? opd_code_too_large(err) : OPD_OK;
}

opd_status opd_code_disassemble(opd_arena *arena, const opd_code *code, opd_pacer *pacer,
                                opd_bytes *text, opd_error *err) {
  opd_text_stream stream;
  if (!opd_text_stream_open(&stream)) return opd_no_memory(err);
  opd_status status = print_code(stream.file, code, pacer, err);
  text->at = opd_text_stream_close(&stream, status == OPD_OK ? arena : NULL);
  text->len = stream.len;
  return status == OPD_OK && !text->at ? opd_no_memory(err) : status;
}
