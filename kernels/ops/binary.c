/* binary.c: arithmetic on two tensors. */
#include "iter.h"
#include "opd/box.h"

static opd_status check_alpha(const opd_value *alpha, opd_dtype dtype, opd_error *err) {
  if (alpha->kind == OPD_VALUE_BOOL && dtype != OPD_BOOL)
    return opd_bad_argument(err, "alpha", "a bool needs a bool result, not %s",
                            opd_dtype_name(dtype));
  if (alpha->kind == OPD_VALUE_FLOAT && !opd_dtype_is_float(dtype))
    return opd_bad_argument(err, "alpha", "a float needs a floating-point result, not %s",
                            opd_dtype_name(dtype));
  return OPD_OK;
}

static opd_status add_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         const opd_value *alpha, opd_target to) {
  opd_iter it = {&opd_cpu_binary->add, {{"self", self}, {"other", other}}};
  opd_dtype dtype = opd_iter_promote(&it);
  OPD_TRY(check_alpha(alpha, dtype, cx->err));
  OPD_TRY(opd_scalar_cast("alpha", alpha, dtype, &it.params[0], cx->err));
  return opd_iter_run(cx, &it, to);
}

static opd_status add(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                      const opd_value *alpha, opd_tensor **result) {
  return add_to(cx, self, other, alpha, opd_to_new(result));
}
OPD_BOX(add, Tensor, Tensor, Scalar, RetTensor);

static opd_status add_in_place(opd_ctx *cx, opd_tensor *self, const opd_tensor *other,
                               const opd_value *alpha, opd_tensor **result) {
  return add_to(cx, self, other, alpha, opd_to_self(self, result));
}
OPD_BOX(add_in_place, MutTensor, Tensor, Scalar, RetTensor);

static opd_status add_out(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                          const opd_value *alpha, opd_tensor *out, opd_tensor **result) {
  return add_to(cx, self, other, alpha, opd_to_out(out, result));
}
OPD_BOX(add_out, Tensor, Tensor, Scalar, MutTensor, RetTensor);

static opd_status sub_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         const opd_value *alpha, opd_target to) {
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  OPD_TRY(opd_expect_not_bool("other", other, cx->err));
  opd_value negated = *alpha; /* a bool is refused as it is */
  if (alpha->kind == OPD_VALUE_FLOAT) negated.real = -alpha->real;
  if (alpha->kind == OPD_VALUE_INT) negated.integer = (int64_t)(0 - (uint64_t)alpha->integer);
  return add_to(cx, self, other, &negated, to);
}

static opd_status sub(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                      const opd_value *alpha, opd_tensor **result) {
  return sub_to(cx, self, other, alpha, opd_to_new(result));
}
OPD_BOX(sub, Tensor, Tensor, Scalar, RetTensor);

static opd_status sub_in_place(opd_ctx *cx, opd_tensor *self, const opd_tensor *other,
                               const opd_value *alpha, opd_tensor **result) {
  return sub_to(cx, self, other, alpha, opd_to_self(self, result));
}
OPD_BOX(sub_in_place, MutTensor, Tensor, Scalar, RetTensor);

/* Defines NAME_new_kernel and NAME_in_place_kernel from NAME_to. */
#define NEW_AND_IN_PLACE(name)                                                               \
  static opd_status name##_new(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, \
                               opd_tensor **result) {                                        \
    return name##_to(cx, self, other, opd_to_new(result));                                   \
  }                                                                                          \
  static opd_status name##_in_place(opd_ctx *cx, opd_tensor *self, const opd_tensor *other,  \
                                    opd_tensor **result) {                                   \
    return name##_to(cx, self, other, opd_to_self(self, result));                            \
  }                                                                                          \
  OPD_BOX(name##_new, Tensor, Tensor, RetTensor);                                            \
  OPD_BOX(name##_in_place, MutTensor, Tensor, RetTensor)

/* The same for an operator that is no more than the loops called NAME. */
#define BINARY(name, other_name)                                                            \
  static opd_status name##_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, \
                              opd_target to) {                                              \
    opd_iter it = {&opd_cpu_binary->name, {{"self", self}, {other_name, other}}};           \
    return opd_iter_run(cx, &it, to);                                                       \
  }                                                                                         \
  NEW_AND_IN_PLACE(name)

BINARY(bit_and, "other");
BINARY(bit_or, "other");
BINARY(bit_xor, "other");
BINARY(power, "exponent");

/* Unlike other elementwise results, PyTorch makes this one contiguous. */
static opd_status power_of_scalar(opd_ctx *cx, const opd_value *self, const opd_tensor *exponent,
                                  opd_tensor **result) {
  opd_number number;
  opd_iter it = {&opd_cpu_binary->power,
                 {{"self", opd_number_of(self, &number)}, {"exponent", exponent}}};
  opd_tensor *out;
  OPD_TRY(opd_tensor_new(cx, opd_iter_promote(&it), (size_t)exponent->ndim, exponent->size, &out));
  opd_status status = opd_iter_run(cx, &it, opd_to_out(out, result));
  opd_tensor_release(out);
  return status;
}
OPD_BOX(power_of_scalar, Scalar, Tensor, RetTensor);

/* An `other` of one element goes to the loops `by_one` as a Scalar. So, as in PyTorch, it is not
 * rounded to a 16-bit dtype first: a float16 tensor may be divided by 70000. */
static opd_status scale(opd_ctx *cx, opd_iter *it, const opd_tensor *other, const opd_loops *by_one,
                        opd_target to) {
  if (other->numel == 1 && other->data && opd_dtype_is_float(opd_iter_promote(it))) {
    opd_cpu_move->convert(1, &it->params[0].real, OPD_F64, other->data, other->dtype);
    it->loops = by_one;
  }
  return opd_iter_run(cx, it, to);
}

static opd_status mul_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         opd_target to) {
  opd_iter it = {&opd_cpu_binary->mul, {{"self", self}, {"other", other}}};
  return scale(cx, &it, other, &opd_cpu_binary->mul_by, to);
}
NEW_AND_IN_PLACE(mul);

static opd_status div_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         opd_target to) {
  opd_iter it = {&opd_cpu_binary->div, {{"self", self}, {"other", other}}, .to_float = true};
  return scale(cx, &it, other, &opd_cpu_binary->div_by, to);
}
NEW_AND_IN_PLACE(div);

/* Refuses an integer division by zero before anything is written. */
static opd_status check_divisor(opd_ctx *cx, opd_iter *division) {
  opd_dtype dtype = opd_iter_promote(division);
  if (opd_dtype_is_float(dtype) || cx->device == OPD_META || !division->in[0].tensor->numel)
    return OPD_OK;
  opd_value zero = opd_value_int(0);
  opd_number number;
  opd_iter it = {&opd_cpu_compare->eq,
                 {division->in[1], {"zero", opd_number_of(&zero, &number)}},
                 .dtype = dtype,
                 .result_dtype = OPD_BOOL};
  opd_tensor *zeros = NULL;
  opd_status status = opd_iter_run(cx, &it, opd_to_new(&zeros));
  if (status == OPD_OK && zeros->numel && memchr(zeros->data, 1, (size_t)zeros->numel))
    status = opd_bad_argument(cx->err, "other", "integer division by zero");
  opd_tensor_release(zeros);
  return status;
}

static opd_status floor_div_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                               opd_target to) {
  opd_iter it = {&opd_cpu_binary->floor_div, {{"self", self}, {"other", other}}};
  OPD_TRY(check_divisor(cx, &it));
  return scale(cx, &it, other, &opd_cpu_binary->floor_div_by, to);
}
NEW_AND_IN_PLACE(floor_div);

static opd_status remainder_to(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                               opd_target to) {
  opd_iter it = {&opd_cpu_binary->remainder, {{"self", self}, {"other", other}}};
  OPD_TRY(check_divisor(cx, &it));
  return opd_iter_run(cx, &it, to);
}
NEW_AND_IN_PLACE(remainder);

const opd_impl opd_binary_impls[] = {
    {"aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", "CPU Meta",
     &add_kernel},
    {"aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)",
     "CPU Meta", &add_in_place_kernel},
    {"aten::add.out(Tensor self, Tensor other, *, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)",
     "CPU Meta", &add_out_kernel},
    {"aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", "CPU Meta",
     &sub_kernel},
    {"aten::sub_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)",
     "CPU Meta", &sub_in_place_kernel},
    {"aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &mul_new_kernel},
    {"aten::mul_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &mul_in_place_kernel},
    {"aten::div.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &div_new_kernel},
    {"aten::div_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &div_in_place_kernel},
    {"aten::floor_divide(Tensor self, Tensor other) -> Tensor", "CPU Meta", &floor_div_new_kernel},
    {"aten::floor_divide_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &floor_div_in_place_kernel},
    {"aten::remainder.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &remainder_new_kernel},
    {"aten::remainder_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &remainder_in_place_kernel},
    {"aten::bitwise_and.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &bit_and_new_kernel},
    {"aten::bitwise_and_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &bit_and_in_place_kernel},
    {"aten::bitwise_or.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &bit_or_new_kernel},
    {"aten::bitwise_or_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &bit_or_in_place_kernel},
    {"aten::bitwise_xor.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &bit_xor_new_kernel},
    {"aten::bitwise_xor_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "CPU Meta",
     &bit_xor_in_place_kernel},
    {"aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", "CPU Meta",
     &power_new_kernel},
    {"aten::pow_.Tensor(Tensor(a!) self, Tensor exponent) -> Tensor(a!)", "CPU Meta",
     &power_in_place_kernel},
    {"aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor", "CPU Meta",
     &power_of_scalar_kernel},
    {0},
};
