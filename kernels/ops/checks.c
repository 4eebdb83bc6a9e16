#include "ops/checks.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "limit.h"

opd_status opd_wrap_dim(const char *name, int64_t dim, int ndim, int *out, opd_error *err) {
  int rank = ndim > 0 ? ndim : 1;
  if (dim < -rank || dim >= rank)
    return opd_bad_argument(err, name, "dimension %" PRId64 " is out of range: expected %d to %d",
                            dim, -rank, rank - 1);
  *out = (int)(dim < 0 ? dim + rank : dim);
  return OPD_OK;
}

opd_status opd_expect_rank_fits(const char *name, size_t ndim, opd_error *err) {
  if (ndim <= opd_limit.max_rank) return OPD_OK;
  opd_status status =
      opd_refuse(err, max_rank, OPD_INVALID_ARGUMENT, "%zu dimensions are past the limit of %zu",
                 ndim, opd_limit.max_rank);
  opd_error_prefix(err, "argument '%s'", name);
  return status;
}

opd_status opd_expect_ndim(const char *name, const opd_tensor *t, int ndim, opd_error *err) {
  if (t->ndim == ndim) return OPD_OK;
  return opd_bad_argument(err, name, "expected %d dimension%s, got shape %s", ndim,
                          ndim == 1 ? "" : "s", opd_shape(t).text);
}

opd_status opd_expect_sizes(const char *name, const opd_tensor *t, size_t ndim, const int64_t *size,
                            opd_error *err) {
  if ((size_t)t->ndim == ndim && memcmp(t->size, size, ndim * sizeof *size) == 0) return OPD_OK;
  return opd_bad_argument(err, name, "expected shape %s, got %s", opd_sizes(ndim, size).text,
                          opd_shape(t).text);
}

opd_status opd_expect_dtype(const char *name, const opd_tensor *t, opd_dtype dtype,
                            opd_error *err) {
  if (t->dtype == dtype) return OPD_OK;
  return opd_bad_argument(err, name, "expected dtype %s, got %s", opd_dtype_name(dtype),
                          opd_dtype_name(t->dtype));
}

opd_status opd_expect_float(const char *name, const opd_tensor *t, opd_error *err) {
  if (opd_dtype_is_float(t->dtype)) return OPD_OK;
  return opd_bad_argument(err, name, "expected a floating-point dtype, got %s",
                          opd_dtype_name(t->dtype));
}

opd_status opd_expect_not_bool(const char *name, const opd_tensor *t, opd_error *err) {
  if (t->dtype != OPD_BOOL) return OPD_OK;
  return opd_bad_argument(err, name, "expected a numeric dtype, got bool");
}

static bool cast_to_float(double x, opd_dtype dtype, double *out) {
  static const double largest[] = {
      [OPD_F16] = 65504, [OPD_BF16] = 0x1.fep127, [OPD_F32] = FLT_MAX, [OPD_F64] = DBL_MAX};
  if (isfinite(x) && fabs(x) > largest[dtype]) return false;
  switch (dtype) {
    case OPD_F16: *out = opd_f16_to_float(opd_f16_from_float((float)x)); break;
    case OPD_BF16: *out = opd_bf16_to_float(opd_bf16_from_float((float)x)); break;
    case OPD_F32: *out = (float)x; break;
    default: *out = x;
  }
  return true;
}

static bool cast_to_integer(const opd_value *scalar, opd_dtype dtype, int64_t *out) {
  static const int64_t largest[] = {[OPD_U8] = UINT8_MAX,
                                    [OPD_I8] = INT8_MAX,
                                    [OPD_I16] = INT16_MAX,
                                    [OPD_I32] = INT32_MAX,
                                    [OPD_I64] = INT64_MAX};
  int64_t high = largest[dtype];
  int64_t low = dtype == OPD_U8 ? -high : -high - 1;
  int64_t x;
  if (scalar->kind == OPD_VALUE_FLOAT) {
    if (!(scalar->real >= (dtype == OPD_U8 ? 0 : (double)low) && scalar->real < 0x1p63))
      return false;
    x = (int64_t)scalar->real;
  } else {
    x = scalar->kind == OPD_VALUE_INT ? scalar->integer : scalar->boolean;
  }
  *out = dtype == OPD_U8 ? (uint8_t)x : x;
  return x >= low && x <= high;
}

opd_status opd_scalar_cast(const char *name, const opd_value *scalar, opd_dtype dtype,
                           opd_scalar *out, opd_error *err) {
  double x = opd_value_number(scalar);
  *out = (opd_scalar){.integer = x != 0, .real = x};
  if (dtype == OPD_BOOL) return OPD_OK;
  if (opd_dtype_is_float(dtype) ? cast_to_float(x, dtype, &out->real)
                                : cast_to_integer(scalar, dtype, &out->integer))
    return OPD_OK;
  if (scalar->kind == OPD_VALUE_INT)
    return opd_bad_argument(err, name, "%" PRId64 " cannot be converted to %s without overflow",
                            scalar->integer, opd_dtype_name(dtype));
  return opd_bad_argument(err, name, "%.9g cannot be converted to %s without overflow", x,
                          opd_dtype_name(dtype));
}
