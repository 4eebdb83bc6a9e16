#include "readable.h"

#include <math.h>

#include "element.h"
#include "limit.h"

typedef struct {
  opd_arena *arena;
  opd_error *err;
  int64_t items; /* so far, in all lists */
} speller;

static opd_status spell(speller *s, opd_value number, opd_value *out) {
  const int64_t exact = (int64_t)1 << 53;
  *out = number;
  if (number.kind == OPD_VALUE_FLOAT && !isfinite(number.real))
    *out = opd_value_string(isnan(number.real) ? "NaN"
                            : number.real > 0  ? "Infinity"
                                               : "-Infinity");
  if (number.kind != OPD_VALUE_INT) return OPD_OK;
  *out = opd_value_float((double)number.integer);
  if (number.integer >= -exact && number.integer <= exact) return OPD_OK;
  opd_element_text digits = opd_element_print(number);
  const char *copy = opd_arena_string(s->arena, digits.text, strlen(digits.text));
  if (!copy) return opd_no_memory(s->err);
  *out = opd_value_string(copy);
  return OPD_OK;
}

static opd_status nest(speller *s, const opd_tensor *tensor, int dim, int64_t *next,
                       opd_value *out) {
  if (dim == tensor->ndim) return spell(s, opd_element_load(tensor, (*next)++), out);
  int64_t len = tensor->size[dim];
  if (len > OPD_MAX_READABLE - s->items)
    return opd_refuse(s->err, max_as_values, OPD_RESOURCE_EXHAUSTED,
                      "field 'as_values': the result is past the limit of %d elements and rows; "
                      "take it as 'data'",
                      OPD_MAX_READABLE);
  s->items += len;
  *out = opd_value_list(opd_arena_alloc(s->arena, (size_t)len, sizeof *out), (size_t)len);
  if (!out->list.at) return opd_no_memory(s->err);
  for (int64_t i = 0; i < len; i++) OPD_TRY(nest(s, tensor, dim + 1, next, &out->list.at[i]));
  return OPD_OK;
}

static opd_status copy(speller *s, const opd_value *value, opd_value *out) {
  *out = *value;
  if (value->kind != OPD_VALUE_LIST && value->kind != OPD_VALUE_MAP) return OPD_OK;
  size_t count = value->list.len << (value->kind == OPD_VALUE_MAP);
  opd_value *items = out->list.at = opd_arena_alloc(s->arena, count, sizeof *items);
  if (!items) return opd_no_memory(s->err);
  for (size_t i = 0; i < count; i++) OPD_TRY(copy(s, &value->list.at[i], &items[i]));
  opd_value *data = opd_value_get(out, "data");
  if (!data) return OPD_OK;
  data[-1] = opd_value_string("values");
  return nest(s, data->tensor, 0, &(int64_t){0}, data);
}

opd_status opd_pb_readable(opd_arena *arena, const opd_value *value, opd_value *out,
                           opd_error *err) {
  return copy(&(speller){arena, err}, value, out);
}
