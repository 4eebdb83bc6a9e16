#include "tracer_tape.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"
#include "runtime.h"

static const char no_memory[] = "memory ran out";

opd_status opd_tape_begin(opd_tape *tape, opd_error *err) {
  *tape = (opd_tape){opd_arena_new(), .nregisters = 1};
  return tape->arena ? OPD_OK : opd_no_memory(err);
}

static void *room_for(opd_tape *tape, size_t count, size_t size) {
  void *room = tape->fault ? NULL : opd_arena_alloc(tape->arena, count, size);
  if (!room) opd_tape_spoil(tape, no_memory);
  return room;
}

/* Gives an array with room for one more, or NULL. It is full when `len` is a power of two. */
static void *grow(opd_tape *tape, void *array, size_t len, size_t size) {
  if (len & (len - 1)) return tape->fault ? NULL : array;
  void *grown = room_for(tape, len ? 2 * len : 1, size);
  return grown && len ? memcpy(grown, array, len * size) : grown;
}

static void pass_limit(opd_tape *tape, int row, const char *why) {
  if (!tape->fault) tape->passed = &opd_limit_rows[row];
  opd_tape_spoil(tape, why);
}

static bool count_operands(opd_tape *tape, size_t count) {
  tape->operands += count;
  if (tape->operands > OPD_MAX_TAPE_OPERANDS)
    pass_limit(tape, OPD_LIMIT_max_trace_operands, "it is too long");
  return !tape->fault;
}

static bool count_bytes(opd_tape *tape, size_t count) {
  if (count > OPD_MAX_TAPE_BYTES - tape->bytes)
    pass_limit(tape, OPD_LIMIT_max_trace_data, "it sent or read too much data");
  else
    tape->bytes += count;
  return !tape->fault;
}

static const char *copy_text(opd_tape *tape, opd_bytes text) {
  char *copy =
      count_bytes(tape, text.len) ? opd_arena_string(tape->arena, text.at, text.len) : NULL;
  if (!copy) opd_tape_spoil(tape, no_memory);
  return copy;
}

static opd_bytes decimal(opd_tape *tape, const char *prefix, size_t number) {
  char text[32];
  size_t len = (size_t)snprintf(text, sizeof text, "%s%zu", prefix, number);
  return (opd_bytes){copy_text(tape, (opd_bytes){text, len}), len};
}

opd_operand *opd_tape_operands(opd_tape *tape, size_t count) {
  opd_operand *room = count_operands(tape, count) ? room_for(tape, count, sizeof *room) : NULL;
  for (size_t i = 0; room && i < count; i++) room[i] = (opd_operand){.literal = opd_value_none()};
  return room;
}

opd_operand opd_tape_literal(opd_tape *tape, opd_value value) {
  if (value.kind == OPD_VALUE_STRING) value.string.at = copy_text(tape, value.string);
  if (value.kind != OPD_VALUE_INTS) return (opd_operand){.literal = value};
  opd_operand *items = opd_tape_operands(tape, value.ints.len);
  for (size_t i = 0; items && i < value.ints.len; i++)
    items[i].literal = opd_value_int(value.ints.at[i]);
  return opd_operand_list(items, value.ints.len);
}

size_t opd_tape_add(opd_tape *tape, opd_opcode opcode, const char *op, const opd_operand *operands,
                    size_t noperands, size_t noutputs) {
  count_operands(tape, 1 + noutputs);
  opd_operand *own = opd_tape_operands(tape, noperands);
  if (op) op = copy_text(tape, opd_value_string(op).string);
  opd_instruction *all = grow(tape, tape->instructions, tape->ninstructions, sizeof *all);
  if (!all || !own) return 0;
  for (size_t i = 0; i < noperands; i++) own[i] = operands[i];
  size_t output = tape->nregisters;
  all[tape->ninstructions++] =
      (opd_instruction){opcode, op, own, noperands, output, noutputs, "a trace"};
  tape->instructions = all;
  tape->nregisters += noutputs;
  return output;
}

opd_tensor *opd_tape_weight(opd_tape *tape, const opd_ctx *cx, const opd_tensor *tensor,
                            size_t *reg) {
  *reg = 0;
  if (!count_bytes(tape, tensor->device == OPD_META ? 0 : opd_tensor_bytes(tensor))) return NULL;
  opd_error err; /* the client's own request must not fail for this */
  opd_context context = opd_context_make(&((const opd_context *)cx)->scope, &err);
  opd_tensor *copy;
  if (opd_clone(&context.cx, tensor, tensor->device, &copy) != OPD_OK ||
      opd_arena_own(tape->arena, copy, &err) != OPD_OK) {
    opd_tape_spoil(tape, no_memory);
    return NULL;
  }
  opd_tensor **all = grow(tape, (void *)tape->weights, tape->nweights, sizeof(opd_tensor *));
  if (!all) return NULL;
  tape->weights = all;
  opd_value name = {OPD_VALUE_STRING, .string = decimal(tape, "", tape->nweights)};
  all[tape->nweights++] = copy;
  *reg = OPD_TAPE_ADD(tape, OPD_OP_WEIGHT, 1, {.literal = name});
  return copy;
}

opd_status opd_tape_check(const opd_tape *tape, opd_error *err) {
  if (!tape->fault) return OPD_OK;
  if (tape->passed)
    opd_limit_refuse(err, tape->passed, OPD_FAILED_PRECONDITION, "%s", tape->fault);
  else
    opd_error_set(err, OPD_FAILED_PRECONDITION, "%s", tape->fault);
  opd_error_prefix(err, "the trace cannot be replayed");
  return OPD_FAILED_PRECONDITION;
}

opd_status opd_tape_end(opd_tape *tape, const char *signature, opd_code **out, opd_error *err) {
  const char **names = room_for(tape, tape->nregisters, sizeof(const char *));
  for (size_t i = 0; names && i < tape->nregisters; i++)
    names[i] = i ? decimal(tape, "r", i).at : "tensors";
  *out = room_for(tape, 1, sizeof **out);
  OPD_TRY(opd_tape_check(tape, err));
  **out = (opd_code){signature, names, tape->nregisters, tape->instructions, tape->ninstructions};
  return opd_code_check(*out, NULL, err);
}

opd_status opd_tape_find_weight(opd_ctx *cx, void *tape, const char *name, opd_tensor **out) {
  (void)cx;
  *out = opd_tensor_retain(((opd_tape *)tape)->weights[strtoul(name, NULL, 10)]);
  return OPD_OK;
}
