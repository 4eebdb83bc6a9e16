/* unary.c: elementwise arithmetic and functions of one tensor. */
#include <math.h>

#include "ops/forms.h"

/* The operators that are no more than their loops. */
/* clang-format off */
#define OPERATORS(X) /* name, family, loops, rule for dtypes */ \
  X("abs",         unary,     abs,        never_casts) \
  X("bitwise_not", unary,     bit_not,    never_casts) \
  X("ceil",        unary,     ceil,       never_casts) \
  X("floor",       unary,     floor,      never_casts) \
  X("neg",         unary,     neg,        never_casts) \
  X("round",       unary,     round,      never_casts) \
  X("sign",        unary,     sign,       never_casts) \
  X("trunc",       unary,     trunc,      never_casts) \
  X("reciprocal",  unary,     reciprocal, to_float) \
  X("rsqrt",       unary,     rsqrt,      to_float) \
  X("sqrt",        unary,     sqrt,       to_float) \
  X("acos",        functions, acos,       to_float) \
  X("acosh",       functions, acosh,      to_float) \
  X("asin",        functions, asin,       to_float) \
  X("asinh",       functions, asinh,      to_float) \
  X("atan",        functions, atan,       to_float) \
  X("atanh",       functions, atanh,      to_float) \
  X("cos",         functions, cos,        to_float) \
  X("cosh",        functions, cosh,       to_float) \
  X("erf",         functions, erf,        to_float) \
  X("exp",         functions, exp,        to_float) \
  X("expm1",       functions, expm1,      to_float) \
  X("log",         functions, log,        to_float) \
  X("log10",       functions, log10,      to_float) \
  X("log1p",       functions, log1p,      to_float) \
  X("log2",        functions, log2,       to_float) \
  X("sigmoid",     functions, sigmoid,    to_float) \
  X("silu",        functions, silu,       never_casts) \
  X("sin",         functions, sin,        to_float) \
  X("sinh",        functions, sinh,       to_float) \
  X("tan",         functions, tan,        to_float) \
  X("tanh",        functions, tanh,       to_float)
/* clang-format on */

#define BODY(name, family, loops, rule)                                              \
  static opd_status loops##_op(opd_ctx *cx, const opd_tensor *self, opd_target to) { \
    opd_iter it = {&opd_cpu_##family->loops, {{"self", self}}, .rule = true};        \
    return opd_iter_run(cx, &it, to);                                                \
  }                                                                                  \
  OPD_FORMS(loops##_op, Tensor);
OPERATORS(BODY)

/* The exponents that PyTorch treats apart. A root differs from pow at -0 and minus infinity. */
static const opd_loops *loops_for_exponent(double exponent, opd_dtype dtype) {
  const struct opd_cpu_unary *loops = opd_cpu_unary;
  if (exponent == 2) return &loops->square;
  if (!opd_dtype_is_float(dtype)) return &loops->power;
  if (exponent == 3) return &loops->cube;
  if (exponent == -1) return &loops->reciprocal;
  if (exponent == -2) return &loops->inverse_square;
  if (fabs(exponent) == 0.5 && dtype != OPD_F16) return exponent > 0 ? &loops->sqrt : &loops->rsqrt;
  return &loops->power;
}

static opd_status power(opd_ctx *cx, const opd_tensor *self, const opd_value *exponent,
                        opd_target to) {
  opd_number number;
  opd_iter it = {.in = {{"self", self}, {"exponent", opd_number_of(exponent, &number)}}};
  opd_dtype dtype = opd_iter_promote(&it);
  it.in[1].tensor = NULL; /* from here on it is a parameter */
  if (!opd_dtype_is_float(self->dtype) && exponent->kind == OPD_VALUE_INT && exponent->integer < 0)
    return opd_bad_argument(cx->err, "exponent", "integers cannot be raised to a negative integer");
  /* For float32, PyTorch lets an exponent overflow to infinity. */
  OPD_TRY(opd_scalar_cast("exponent", exponent, dtype == OPD_F32 ? OPD_F64 : dtype, &it.params[0],
                          cx->err));
  it.loops = loops_for_exponent(opd_value_number(exponent), dtype);
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(power, Tensor, Scalar);

#define ROWS(name, family, loops, rule) OPD_ROWS(loops##_op, name, "", ".out", ""),
const opd_impl opd_unary_impls[] = {
    OPD_NEW_ROW(power, "pow", ".Tensor_Scalar", ", Scalar exponent"),
    OPD_IN_PLACE_ROW(power, "pow", ".Scalar", ", Scalar exponent"),
    OPD_OUT_ROW(power, "pow", ".Tensor_Scalar_out", ", Scalar exponent, *"),
    OPERATORS(ROWS){0},
};
