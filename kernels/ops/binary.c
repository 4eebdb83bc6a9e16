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
  opd_iter it = {&opd_cpu.binary->add, {{"self", self}, {"other", other}}};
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

static opd_status sub(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                      const opd_value *alpha, opd_tensor **result) {
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  OPD_TRY(opd_expect_not_bool("other", other, cx->err));
  opd_value negated = *alpha; /* a bool is refused as it is */
  if (alpha->kind == OPD_VALUE_FLOAT) negated.real = -alpha->real;
  if (alpha->kind == OPD_VALUE_INT) negated.integer = (int64_t)(0 - (uint64_t)alpha->integer);
  return add_to(cx, self, other, &negated, opd_to_new(result));
}
OPD_BOX(sub, Tensor, Tensor, Scalar, RetTensor);

/* An `other` of one element goes to the loops `by_one` as a Scalar. So, as in PyTorch, it is not
 * rounded to a 16-bit dtype first: a float16 tensor may be divided by 70000. */
static opd_status scale(opd_ctx *cx, opd_iter *it, const opd_tensor *other, const opd_loops *by_one,
                        opd_target to) {
  if (other->numel == 1 && other->data && opd_dtype_is_float(opd_iter_promote(it))) {
    opd_cpu.move->convert(1, &it->params[0].real, OPD_F64, other->data, other->dtype);
    it->loops = by_one;
  }
  return opd_iter_run(cx, it, to);
}

static opd_status mul(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                      opd_tensor **result) {
  opd_iter it = {&opd_cpu.binary->mul, {{"self", self}, {"other", other}}};
  return scale(cx, &it, other, &opd_cpu.binary->mul_by, opd_to_new(result));
}
OPD_BOX(mul, Tensor, Tensor, RetTensor);

static opd_status divide(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         opd_tensor **result) {
  opd_iter it = {&opd_cpu.binary->div, {{"self", self}, {"other", other}}, .to_float = true};
  return scale(cx, &it, other, &opd_cpu.binary->div_by, opd_to_new(result));
}
OPD_BOX(divide, Tensor, Tensor, RetTensor);

const opd_impl opd_binary_impls[] = {
    {"aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", "CPU Meta",
     &add_kernel},
    {"aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)",
     "CPU Meta", &add_in_place_kernel},
    {"aten::add.out(Tensor self, Tensor other, *, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)",
     "CPU Meta", &add_out_kernel},
    {"aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", "CPU Meta",
     &sub_kernel},
    {"aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &mul_kernel},
    {"aten::div.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &divide_kernel},
    {0},
};
