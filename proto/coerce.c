#include "coerce.h"

#include <inttypes.h>

static bool is_tagged_float(const opd_value *value, double *out) {
  if (value->kind != OPD_VALUE_MAP || value->list.len != 1) return false;
  const opd_value *inner = opd_value_get(value, "float");
  return inner && inner->kind != OPD_VALUE_MAP && opd_coerce_float(inner, out);
}

bool opd_coerce_float(const opd_value *value, double *out) {
  switch (value->kind) {
    case OPD_VALUE_FLOAT: *out = value->real; return true;
    case OPD_VALUE_INT: *out = (double)value->integer; return true;
    case OPD_VALUE_BIG_INT: *out = (double)(uint64_t)value->integer; return true;
    default: return is_tagged_float(value, out);
  }
}

bool opd_coerce_int(const opd_value *value, int64_t *out) {
  if (value->kind == OPD_VALUE_INT) {
    *out = value->integer;
    return true;
  }
  double real;
  if (!opd_coerce_float(value, &real) || !(real >= -0x1p63 && real < 0x1p63)) return false;
  *out = (int64_t)real;
  return (double)*out == real;
}

bool opd_coerce_scalar(const opd_value *value, opd_value *out) {
  if (value->kind == OPD_VALUE_BOOL || value->kind == OPD_VALUE_INT ||
      value->kind == OPD_VALUE_FLOAT) {
    *out = *value;
    return true;
  }
  double real;
  if (!is_tagged_float(value, &real)) return false;
  *out = opd_value_float(real);
  return true;
}

const char *opd_coerce_name(const opd_value *value) {
  bool plain = value->kind == OPD_VALUE_STRING && strlen(value->string.at) == value->string.len;
  return plain ? value->string.at : NULL;
}

opd_status opd_coerce_refuse(const char *what, const opd_value *value, opd_error *err) {
  if (!err) return OPD_INVALID_ARGUMENT;
  if (value->kind == OPD_VALUE_INT)
    return opd_invalid(err, "expected %s, got the int %" PRId64, what, value->integer);
  if (value->kind == OPD_VALUE_FLOAT)
    return opd_invalid(err, "expected %s, got the float %g", what, value->real);
  if (opd_coerce_name(value))
    return opd_invalid(err, "expected %s, got the string '%.100s'", what, value->string.at);
  return opd_invalid(err, "expected %s, got %s", what, opd_value_kind_name(value->kind));
}

opd_status opd_coerce_refuse_field(const opd_value *key, opd_error *err) {
  const char *name = opd_coerce_name(key);
  return name ? opd_invalid(err, "unknown field '%.100s'", name)
              : opd_coerce_refuse("a field's name", key, err);
}
