/* unary.c: elementwise operators on one tensor. */
#include <math.h>

#include "iter.h"
#include "opd/box.h"

/* Defines NAME_op_kernel for an operator that is no more than the loops called NAME. */
#define UNARY(name, ...)                                                               \
  static opd_status name##_op(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) { \
    opd_iter it = {&opd_cpu_unary->name, {{"self", self}}, __VA_ARGS__};               \
    return opd_iter_run(cx, &it, opd_to_new(out));                                     \
  }                                                                                    \
  OPD_BOX(name##_op, Tensor, RetTensor)

UNARY(abs, .to_float = false);
UNARY(neg, .to_float = false);
UNARY(bit_not, .to_float = false);
UNARY(relu, .to_float = false);
UNARY(exp, .to_float = true);
UNARY(log, .to_float = true);
UNARY(sqrt, .to_float = true);
UNARY(sigmoid, .to_float = true);
UNARY(tanh, .to_float = true);

static opd_status gelu(opd_ctx *cx, const opd_tensor *self, const char *approximate,
                       opd_tensor **out) {
  bool by_tanh = strcmp(approximate, "tanh") == 0;
  if (!by_tanh && strcmp(approximate, "none") != 0)
    return opd_bad_argument(cx->err, "approximate", "expected 'none' or 'tanh', got '%s'",
                            approximate);
  OPD_TRY(opd_expect_float("self", self, cx->err));
  opd_iter it = {by_tanh ? &opd_cpu_unary->gelu_tanh : &opd_cpu_unary->gelu, {{"self", self}}};
  return opd_iter_run(cx, &it, opd_to_new(out));
}
OPD_BOX(gelu, Tensor, Str, RetTensor);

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

static opd_status pow_to(opd_ctx *cx, const opd_tensor *self, const opd_value *exponent,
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

static opd_status pow_scalar(opd_ctx *cx, const opd_tensor *self, const opd_value *exponent,
                             opd_tensor **out) {
  return pow_to(cx, self, exponent, opd_to_new(out));
}
OPD_BOX(pow_scalar, Tensor, Scalar, RetTensor);

static opd_status pow_in_place(opd_ctx *cx, opd_tensor *self, const opd_value *exponent,
                               opd_tensor **out) {
  return pow_to(cx, self, exponent, opd_to_self(self, out));
}
OPD_BOX(pow_in_place, MutTensor, Scalar, RetTensor);

const opd_impl opd_unary_impls[] = {
    {"aten::abs(Tensor self) -> Tensor", "CPU Meta", &abs_op_kernel},
    {"aten::neg(Tensor self) -> Tensor", "CPU Meta", &neg_op_kernel},
    {"aten::bitwise_not(Tensor self) -> Tensor", "CPU Meta", &bit_not_op_kernel},
    {"aten::relu(Tensor self) -> Tensor", "CPU Meta", &relu_op_kernel},
    {"aten::exp(Tensor self) -> Tensor", "CPU Meta", &exp_op_kernel},
    {"aten::log(Tensor self) -> Tensor", "CPU Meta", &log_op_kernel},
    {"aten::sqrt(Tensor self) -> Tensor", "CPU Meta", &sqrt_op_kernel},
    {"aten::sigmoid(Tensor self) -> Tensor", "CPU Meta", &sigmoid_op_kernel},
    {"aten::tanh(Tensor self) -> Tensor", "CPU Meta", &tanh_op_kernel},
    {"aten::gelu(Tensor self, *, str approximate=\"none\") -> Tensor", "CPU Meta", &gelu_kernel},
    {"aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor", "CPU Meta",
     &pow_scalar_kernel},
    {"aten::pow_.Scalar(Tensor(a!) self, Scalar exponent) -> Tensor(a!)", "CPU Meta",
     &pow_in_place_kernel},
    {0},
};
