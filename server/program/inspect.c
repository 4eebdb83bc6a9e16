/* The instructions that read a list or a tensor's geometry. */
#include <inttypes.h>

#include "steps.h"

opd_status opd_run_set(opd_run *run, size_t reg, const opd_value *value) {
  size_t before = run->listed;
  OPD_TRY(opd_count_values(value, &run->listed, run->cx->err));
  OPD_TRY(opd_meter_charge(run->cx, &run->charge, (run->listed - before) * sizeof *value));
  return opd_value_copy(value, &run->registers[reg], run->cx->err);
}

/* A negative index counts from the end. */
static opd_status take_item(const opd_value *list, int64_t index, opd_value *out, opd_error *err) {
  int64_t len = (int64_t)opd_list_length(list);
  if (index < -len || index >= len)
    return opd_invalid(err, "index %" PRId64 " is out of range for a length of %" PRId64, index,
                       len);
  *out = opd_list_item(list, (size_t)(index < 0 ? index + len : index));
  return OPD_OK;
}

static opd_status unpack(opd_run *run, const opd_instruction *code, const opd_value *list) {
  if (opd_list_length(list) != code->noutputs)
    return opd_invalid(run->cx->err, "expected a list of %zu, got one of %zu", code->noutputs,
                       opd_list_length(list));
  for (size_t i = 0; i < code->noutputs; i++) {
    opd_value item = opd_list_item(list, i);
    OPD_TRY(opd_run_set(run, code->output + i, &item));
  }
  return OPD_OK;
}

opd_status opd_run_inspect(opd_run *run, const opd_instruction *code, const opd_value *x) {
  const opd_tensor *t = x->tensor;
  opd_value out = *x;
  switch (code->opcode) {
    case OPD_OP_UNPACK: return unpack(run, code, x);
    case OPD_OP_LENGTH: out = opd_value_int((int64_t)opd_list_length(x)); break;
    case OPD_OP_SIZE:
    case OPD_OP_SHAPE: out = opd_value_ints(t->size, (size_t)t->ndim); break;
    case OPD_OP_STRIDE: out = opd_value_ints(t->stride, (size_t)t->ndim); break;
    case OPD_OP_OFFSET: out = opd_value_int(t->offset); break;
    case OPD_OP_DTYPE: out = opd_value_string(opd_dtype_name(t->dtype)); break;
    default: break;
  }
  /* item, size and stride pick from a list. */
  if (code->noperands == 2) OPD_TRY(take_item(&out, x[1].integer, &out, run->cx->err));
  return opd_run_set(run, code->output, &out);
}
