/* binary.c: arithmetic on two tensors, but for division. */
#include "ops/forms.h"

static opd_status to_tensor_form(opd_ctx *cx, const opd_value *args, opd_value *results) {
  static const char word[6] = {'T', 'e', 'n', 's', 'o', 'r'}; /* as long as "Scalar" */
  char op[64] = "";
  memcpy(op, cx->op, strnlen(cx->op, sizeof op - 1));
  memcpy(strchr(op, '.') + 1, word, sizeof word);
  return opd_ctx_call(cx, op, args, cx->nargs, results, cx->nresults);
}
const opd_kernel opd_to_tensor_form = {to_tensor_form};

static opd_status check_alpha(const opd_value *alpha, opd_dtype dtype, opd_error *err) {
  if (alpha->kind == OPD_VALUE_BOOL && dtype != OPD_BOOL)
    return opd_bad_argument(err, "alpha", "a bool needs a bool result, not %s",
                            opd_dtype_name(dtype));
  if (alpha->kind == OPD_VALUE_FLOAT && !opd_dtype_is_float(dtype))
    return opd_bad_argument(err, "alpha", "a float needs a floating-point result, not %s",
                            opd_dtype_name(dtype));
  return OPD_OK;
}

static opd_status add(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                      const opd_value *alpha, opd_target to) {
  opd_iter it = {&opd_cpu_binary->add, {{"self", self}, {"other", other}}};
  opd_dtype dtype = opd_iter_promote(&it);
  OPD_TRY(check_alpha(alpha, dtype, cx->err));
  OPD_TRY(opd_scalar_cast("alpha", alpha, dtype, &it.params[0], cx->err));
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(add, Tensor, Tensor, Scalar);

static opd_status sub(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                      const opd_value *alpha, opd_target to) {
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  OPD_TRY(opd_expect_not_bool("other", other, cx->err));
  opd_value negated = *alpha; /* a bool is refused as it is */
  if (alpha->kind == OPD_VALUE_FLOAT) negated.real = -alpha->real;
  if (alpha->kind == OPD_VALUE_INT) negated.integer = (int64_t)(0 - (uint64_t)alpha->integer);
  return add(cx, self, other, &negated, to);
}
OPD_FORMS(sub, Tensor, Tensor, Scalar);

static opd_status mul(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, opd_target to) {
  opd_iter it = {&opd_cpu_binary->mul, {{"self", self}, {"other", other}}};
  opd_iter_take_lone_operand(&it, &opd_cpu_binary->mul_by);
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(mul, Tensor, Tensor);

/* Defines the forms of NAME_op, which is no more than the loops called NAME. */
#define BINARY(family, name, other_name, ...)                                                    \
  static opd_status name##_op(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,      \
                              opd_target to) {                                                   \
    opd_iter it = {&opd_cpu_##family->name, {{"self", self}, {other_name, other}}, __VA_ARGS__}; \
    return opd_iter_run(cx, &it, to);                                                            \
  }                                                                                              \
  OPD_FORMS(name##_op, Tensor, Tensor)

BINARY(functions, atan2, "other", .to_float = true);
BINARY(binary, power, "exponent", .to_float = false);

static opd_status power_of_scalar(opd_ctx *cx, const opd_value *self, const opd_tensor *exponent,
                                  opd_target to) {
  opd_number number;
  opd_iter it = {&opd_cpu_binary->power,
                 {{"self", opd_number_of(self, &number)}, {"exponent", exponent}},
                 .contiguous = true};
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(power_of_scalar, Scalar, Tensor);

/* Python's operators, such as __and__, only forward to these. */
#define BITWISE(name)                                           \
  BINARY(binary, bit_##name, "other", .to_float = false);       \
  OPD_FORWARD(name##_tensor, "aten::bitwise_" #name ".Tensor"); \
  OPD_FORWARD(name##_scalar, "aten::bitwise_" #name ".Scalar")
#define BITWISE_ROWS(name)                                                \
  OPD_TENSOR_AND_SCALAR_ROWS(bit_##name##_op, "bitwise_" #name),          \
      {"aten::__" #name "__.Tensor(Tensor self, Tensor other) -> Tensor", \
       "CompositeImplicitAutograd", &name##_tensor_kernel},               \
  {                                                                       \
    "aten::__" #name "__.Scalar(Tensor self, Scalar other) -> Tensor",    \
        "CompositeImplicitAutograd", &name##_scalar_kernel                \
  }

BITWISE(and);
BITWISE(or);
BITWISE(xor);

const opd_impl opd_binary_impls[] = {
    OPD_KEYWORD_ROWS(add, "add", ".Tensor", ".out", ", Tensor other, *, Scalar alpha=1"),
    OPD_SCALAR_ROWS_BUT_OUT("add", ".Scalar", ", Scalar alpha=1"),
    OPD_KEYWORD_ROWS(sub, "sub", ".Tensor", ".out", ", Tensor other, *, Scalar alpha=1"),
    OPD_SCALAR_ROWS_BUT_OUT("sub", ".Scalar", ", Scalar alpha=1"),
    OPD_ROWS(mul, "mul", ".Tensor", ".out", ", Tensor other"),
    OPD_SCALAR_ROWS_BUT_OUT("mul", ".Scalar", ""),
    OPD_ROWS(atan2_op, "atan2", "", ".out", ", Tensor other"),
    OPD_NEW_ROW(power_op, "pow", ".Tensor_Tensor", ", Tensor exponent"),
    OPD_IN_PLACE_ROW(power_op, "pow", ".Tensor", ", Tensor exponent"),
    OPD_OUT_ROW(power_op, "pow", ".Tensor_Tensor_out", ", Tensor exponent, *"),
    {"aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor", "CPU Meta",
     &power_of_scalar_forms[OPD_NEW_FORM]},
    {"aten::pow.Scalar_out(Scalar self, Tensor exponent, *, Tensor(a!) out) -> Tensor(a!)",
     "CPU Meta", &power_of_scalar_forms[OPD_OUT_FORM]},
    BITWISE_ROWS(and),
    BITWISE_ROWS(or),
    BITWISE_ROWS(xor),
    {0},
};
