#include "element.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "coerce.h"

static double round_to(opd_dtype dtype, double x) {
  switch (dtype) {
    case OPD_F16: return opd_f16_to_float(opd_f16_from_float((float)x));
    case OPD_BF16: return opd_bf16_to_float(opd_bf16_from_float((float)x));
    case OPD_F32: return (float)x;
    default: return x;
  }
}

static bool store_float(opd_tensor *tensor, int64_t i, double x) {
  switch (tensor->dtype) {
    case OPD_F16: ((opd_f16 *)tensor->data)[i] = opd_f16_from_float((float)x); break;
    case OPD_BF16: ((opd_bf16 *)tensor->data)[i] = opd_bf16_from_float((float)x); break;
    case OPD_F32: ((float *)tensor->data)[i] = (float)x; break;
    default: ((double *)tensor->data)[i] = x; break;
  }
  return !isfinite(x) || isfinite(round_to(tensor->dtype, x));
}

static bool store_int(opd_tensor *tensor, int64_t i, int64_t x) {
  switch (tensor->dtype) {
    case OPD_BOOL: return (((uint8_t *)tensor->data)[i] = x != 0) == x;
    case OPD_U8: return (((uint8_t *)tensor->data)[i] = (uint8_t)x) == x;
    case OPD_I8: return (((int8_t *)tensor->data)[i] = (int8_t)x) == x;
    case OPD_I16: return (((int16_t *)tensor->data)[i] = (int16_t)x) == x;
    case OPD_I32: return (((int32_t *)tensor->data)[i] = (int32_t)x) == x;
    default: ((int64_t *)tensor->data)[i] = x; return true;
  }
}

opd_status opd_element_store(opd_tensor *tensor, int64_t i, const opd_value *number,
                             opd_error *err) {
  int64_t whole = number->kind == OPD_VALUE_BOOL && number->boolean;
  bool fits = opd_dtype_is_float(tensor->dtype)
                  ? store_float(tensor, i, opd_value_number(number))
                  : (number->kind == OPD_VALUE_BOOL || opd_coerce_int(number, &whole)) &&
                        store_int(tensor, i, whole);
  if (fits) return OPD_OK;
  return opd_invalid(err, "%s does not fit in %s", opd_element_print(*number).text,
                     opd_dtype_name(tensor->dtype));
}

static opd_element_text scientific(double x, int digits) {
  opd_element_text out;
  (void)snprintf(out.text, sizeof out.text, "%.*e", digits - 1, x);
  return out;
}

int opd_element_digits(double x, opd_dtype dtype) {
  int digits = 1;
  while (digits < DBL_DECIMAL_DIG && round_to(dtype, strtod(scientific(x, digits).text, NULL)) != x)
    digits++;
  return digits;
}

/* Whole numbers stay exact: bfloat16's 1024 would else be 1020. */
static opd_value shortest(double x, opd_dtype dtype) {
  if (!isfinite(x) || (x == trunc(x) && fabs(x) < 1e9)) return opd_value_float(x);
  return opd_value_float(strtod(scientific(x, opd_element_digits(x, dtype)).text, NULL));
}

opd_value opd_element_exact(const opd_tensor *tensor, int64_t i) {
  const void *data = tensor->data;
  switch (tensor->dtype) {
    case OPD_BOOL: return opd_value_bool(((const uint8_t *)data)[i] != 0);
    case OPD_U8: return opd_value_int(((const uint8_t *)data)[i]);
    case OPD_I8: return opd_value_int(((const int8_t *)data)[i]);
    case OPD_I16: return opd_value_int(((const int16_t *)data)[i]);
    case OPD_I32: return opd_value_int(((const int32_t *)data)[i]);
    case OPD_I64: return opd_value_int(((const int64_t *)data)[i]);
    case OPD_F16: return opd_value_float(opd_f16_to_float(((const opd_f16 *)data)[i]));
    case OPD_BF16: return opd_value_float(opd_bf16_to_float(((const opd_bf16 *)data)[i]));
    case OPD_F32: return opd_value_float(((const float *)data)[i]);
    default: return opd_value_float(((const double *)data)[i]);
  }
}

opd_value opd_element_load(const opd_tensor *tensor, int64_t i) {
  opd_value exact = opd_element_exact(tensor, i);
  bool is_narrow_float = exact.kind == OPD_VALUE_FLOAT && tensor->dtype != OPD_F64;
  return is_narrow_float ? shortest(exact.real, tensor->dtype) : exact;
}

static opd_element_text float_text(double x) {
  if (isnan(x)) return (opd_element_text){"nan"};
  if (isinf(x)) return scientific(x, 1);
  int digits = opd_element_digits(x, OPD_F64);
  opd_element_text out = scientific(x, digits);
  int exponent = (int)strtol(strchr(out.text, 'e') + 1, NULL, 10);
  int decimals = digits - 1 - exponent;
  if (exponent >= -4 && exponent < 16)
    (void)snprintf(out.text, sizeof out.text, "%.*f", decimals > 1 ? decimals : 1, x);
  return out;
}

opd_element_text opd_element_print(opd_value number) {
  if (number.kind == OPD_VALUE_FLOAT) return float_text(number.real);
  opd_element_text out;
  if (number.kind == OPD_VALUE_BOOL)
    (void)snprintf(out.text, sizeof out.text, "%s", number.boolean ? "True" : "False");
  else if (number.kind == OPD_VALUE_BIG_INT)
    (void)snprintf(out.text, sizeof out.text, "%" PRIu64, (uint64_t)number.integer);
  else
    (void)snprintf(out.text, sizeof out.text, "%" PRId64, number.integer);
  return out;
}
