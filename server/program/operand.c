/* The values and kinds of operands. */
#include <ctype.h>

#include "limit.h"
#include "steps.h"

opd_status opd_operand_value(const opd_operand *operand, const opd_value *registers,
                             opd_arena **arena, opd_value *out, opd_error *err) {
  if (operand->kind != OPD_OPERAND_LIST) {
    *out = operand->kind == OPD_REGISTER ? registers[operand->reg] : operand->literal;
    return OPD_OK;
  }
  if (!*arena) *arena = opd_arena_new();
  size_t len = operand->list.len;
  *out = opd_value_list(*arena ? opd_arena_alloc(*arena, len, sizeof *out) : NULL, len);
  if (!out->list.at) return opd_no_memory(err);
  for (size_t i = 0; i < len; i++)
    OPD_TRY(opd_operand_value(&operand->list.at[i], registers, arena, &out->list.at[i], err));
  return OPD_OK;
}

char opd_kind_of(const opd_value *value) {
  switch (value->kind) {
    case OPD_VALUE_TENSOR: return 'T';
    case OPD_VALUE_INT: return 'I';
    case OPD_VALUE_BOOL:
    case OPD_VALUE_FLOAT: return 'N';
    case OPD_VALUE_INTS:
    case OPD_VALUE_LIST: return 'L';
    case OPD_VALUE_STRING: return 'S';
    default: return '0';
  }
}

static const char *kind_name(char kind) {
  switch (kind) {
    case 'T': return "a tensor";
    case 'I': return "an integer";
    case 'N': return "a number";
    case 'L': return "a list";
    case 'S': return "a string";
    default: return "None";
  }
}

opd_status opd_check_kind(opd_opcode opcode, size_t index, char kind, opd_error *err) {
  const char *row = opd_opcodes[opcode].operands;
  char wanted = (char)(*row == '*' ? 'A' : toupper(row[index]));
  if (wanted == 'A' || kind == 'A' || kind == wanted || (wanted == 'N' && kind == 'I'))
    return OPD_OK;
  return opd_invalid(err, "operand %zu: expected %s, got %s", index + 1, kind_name(wanted),
                     kind_name(kind));
}

size_t opd_list_length(const opd_value *list) {
  return list->kind == OPD_VALUE_INTS ? list->ints.len : list->list.len;
}

opd_value opd_list_item(const opd_value *list, size_t index) {
  return list->kind == OPD_VALUE_INTS ? opd_value_int(list->ints.at[index]) : list->list.at[index];
}

void opd_blame(const opd_program *program, const opd_instruction *code, opd_error *err) {
  opd_error_prefix(err, "instruction %td (%s%s%.100s, at %.300s)",
                   code - program->code.instructions + 1, opd_opcodes[code->opcode].name,
                   code->op ? " " : "", code->op ? code->op : "", code->source);
}

static opd_status count_within(const opd_value *value, size_t *count, int depth, opd_error *err) {
  if (depth < 0)
    return opd_refuse(err, max_value_depth, OPD_RESOURCE_EXHAUSTED,
                      "past the limit of %d lists inside one another", OPD_MAX_VALUE_DEPTH);
  if (value->kind == OPD_VALUE_STRING) *count += value->string.len / sizeof *value;
  if (value->kind == OPD_VALUE_LIST || value->kind == OPD_VALUE_INTS)
    *count += opd_list_length(value);
  if (*count > opd_limit.max_values) return opd_past_limit(err, max_values);
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(count_within(&value->list.at[i], count, depth - 1, err));
  return OPD_OK;
}

opd_status opd_count_values(const opd_value *value, size_t *count, opd_error *err) {
  return count_within(value, count, OPD_MAX_VALUE_DEPTH, err);
}
