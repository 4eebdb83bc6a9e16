#include "promote.h"

static int category(opd_dtype dtype) {
  return (dtype >= OPD_BOOL) + (dtype >= OPD_U8) + opd_dtype_is_float(dtype);
}

/* The dtypes are numbered from narrow to wide. In only two pairs does neither hold the other. */
opd_dtype opd_promote_types(opd_dtype a, opd_dtype b) {
  opd_dtype low = a < b ? a : b;
  opd_dtype high = a < b ? b : a;
  if (low == OPD_U8 && high == OPD_I8) return OPD_I16;
  if (low == OPD_F16 && high == OPD_BF16) return OPD_F32;
  return high;
}

void opd_promotion_add(opd_promotion *seen, const opd_tensor *operand) {
  opd_dtype dtype = operand->dtype;
  opd_dtype *rank = operand->ndim > 0 ? &seen->dimensioned : &seen->zero_dim;
  if (operand->is_number) {
    rank = &seen->number;
    if (opd_dtype_is_float(dtype)) dtype = OPD_F32;
  }
  *rank = opd_promote_types(*rank, dtype);
}

static opd_dtype outrank(opd_dtype higher, opd_dtype lower) {
  return category(lower) > category(higher) ? lower : higher;
}

opd_dtype opd_promotion_result(const opd_promotion *seen) {
  return outrank(seen->dimensioned, outrank(seen->zero_dim, seen->number));
}

opd_dtype opd_scalar_dtype(const opd_value *scalar) {
  if (scalar->kind == OPD_VALUE_BOOL) return OPD_BOOL;
  return scalar->kind == OPD_VALUE_INT ? OPD_I64 : OPD_F32;
}

bool opd_can_cast(opd_dtype from, opd_dtype to) { return category(from) <= category(to); }
