/* Turns a default as written into the boxed value that a kernel receives. */
#include <math.h>

#include "schema_parts.h"

/* Each of these gives None for a literal that doesn't suit. */

static bool is_number(const opd_value *v) {
  return v->kind == OPD_VALUE_BOOL || v->kind == OPD_VALUE_INT || v->kind == OPD_VALUE_FLOAT;
}

static opd_value as_int(const opd_value *v) {
  if (v->kind == OPD_VALUE_INT) return *v;
  if (!is_number(v)) return opd_value_none();
  double number = opd_value_number(v);
  bool whole = fabs(number) < 0x1p63 && number == trunc(number);
  return whole ? opd_value_int((int64_t)number) : opd_value_none();
}

static opd_value as_bool(const opd_value *v) {
  opd_value bit = as_int(v);
  bool suits = bit.kind == OPD_VALUE_INT && (bit.integer == 0 || bit.integer == 1);
  return suits ? opd_value_bool(bit.integer) : opd_value_none();
}

static opd_value as_dtype(const opd_value *v) {
#define DTYPE_BY_NUMBER(id, name, element, number) \
  if (v->integer == (number)) return opd_value_string(name);
  if (v->kind == OPD_VALUE_INT) {
    OPD_DTYPES(DTYPE_BY_NUMBER)
  }
  opd_dtype dtype = v->kind == OPD_VALUE_STRING ? opd_dtype_parse(v->string.at) : OPD_NO_DTYPE;
  return dtype ? opd_value_string(opd_dtype_name(dtype)) : opd_value_none();
}

static opd_value as_device(const opd_value *v) {
  if (v->kind != OPD_VALUE_STRING) return opd_value_none();
  opd_device device = opd_device_parse(v->string.at);
  if (opd_span_is(v->string, "cpu:0")) device = OPD_CPU;
  if (opd_span_among(v->string, "privateuseone privateuseone:0")) device = OPD_PRIVATEUSE1;
  return device ? opd_value_string(opd_device_name(device)) : opd_value_none();
}

static opd_value as_format(const opd_value *v) {
  if (v->kind != OPD_VALUE_INT || v->integer < 0 || v->integer >= OPD_FORMAT_END - 1)
    return opd_value_none();
  return opd_value_string(opd_format_name((opd_format)(v->integer + 1)));
}

static opd_value as_single(const opd_type *type, const opd_value *v) {
  switch (type->kind) {
    case OPD_TYPE_INT: return as_int(v);
    case OPD_TYPE_FLOAT:
      return is_number(v) ? opd_value_float(opd_value_number(v)) : opd_value_none();
    case OPD_TYPE_BOOL: return as_bool(v);
    case OPD_TYPE_SCALAR: return is_number(v) ? *v : opd_value_none();
    case OPD_TYPE_STRING: return v->kind == OPD_VALUE_STRING ? *v : opd_value_none();
    case OPD_TYPE_DTYPE: return as_dtype(v);
    case OPD_TYPE_DEVICE: return as_device(v);
    case OPD_TYPE_LAYOUT:
      return v->kind == OPD_VALUE_INT && v->integer == 0 ? opd_value_string("strided")
                                                         : opd_value_none();
    case OPD_TYPE_FORMAT: return as_format(v);
    default: return opd_value_none();
  }
}

/* The literal is a list, or else one item for all of an optional list that has a size. */
static opd_status as_list(opd_schema_parser *p, const opd_type *type, const opd_value *v,
                          opd_value *out) {
  bool repeated = v->kind != OPD_VALUE_LIST;
  size_t len = repeated ? (size_t)type->fixed_size : v->list.len;
  *out = opd_value_none();
  if (repeated && len == 0) return OPD_OK;
  bool ints = type->element->kind == OPD_TYPE_INT;
  void *room = opd_arena_alloc(p->arena, len, ints ? sizeof(int64_t) : sizeof(opd_value));
  if (!room) return opd_no_memory(p->err);
  for (size_t i = 0; i < len; i++) {
    opd_value item = as_single(type->element, repeated ? v : &v->list.at[i]);
    if (item.kind == OPD_VALUE_NONE) return OPD_OK;
    if (ints)
      ((int64_t *)room)[i] = item.integer;
    else
      ((opd_value *)room)[i] = item;
  }
  *out = ints ? opd_value_ints(room, len) : opd_value_list(room, len);
  return OPD_OK;
}

opd_status opd_schema_box_default(opd_schema_parser *p, opd_argument *arg) {
  if (arg->literal->kind == OPD_VALUE_NONE) {
    if (arg->type->kind == OPD_TYPE_OPTIONAL) arg->default_value = arg->literal;
    return OPD_OK;
  }
  const opd_type *type = opd_type_without_optional(arg->type);
  opd_value *boxed = opd_arena_alloc(p->arena, 1, sizeof *boxed);
  if (!boxed) return opd_no_memory(p->err);
  if (type->kind == OPD_TYPE_LIST)
    OPD_TRY(as_list(p, type, arg->literal, boxed));
  else
    *boxed = as_single(type, arg->literal);
  if (boxed->kind != OPD_VALUE_NONE) arg->default_value = boxed;
  return OPD_OK;
}
