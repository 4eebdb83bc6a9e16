/* compare.c: comparisons, and choosing by their results. */
#include "iter.h"
#include "opd/box.h"

static opd_status compare(opd_ctx *cx, const opd_loops *loops, const opd_tensor *self,
                          const opd_tensor *other, opd_target to) {
  opd_iter it = {loops, {{"self", self}, {"other", other}}, .result_dtype = OPD_BOOL};
  return opd_iter_run(cx, &it, to);
}

static opd_status eq(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                     opd_tensor **out) {
  return compare(cx, &opd_cpu.compare->eq, self, other, opd_to_new(out));
}
OPD_BOX(eq, Tensor, Tensor, RetTensor);

static opd_status gt_scalar(opd_ctx *cx, const opd_tensor *self, const opd_value *other,
                            opd_tensor **out) {
  opd_number number;
  return compare(cx, &opd_cpu.compare->gt, self, opd_number_of(other, &number), opd_to_new(out));
}
OPD_BOX(gt_scalar, Tensor, Scalar, RetTensor);

static opd_status where(opd_ctx *cx, const opd_tensor *condition, const opd_tensor *self,
                        const opd_tensor *other, opd_tensor **out) {
  if (condition->dtype != OPD_U8) /* which PyTorch still takes */
    OPD_TRY(opd_expect_dtype("condition", condition, OPD_BOOL, cx->err));
  opd_iter it = {&opd_cpu.compare->where,
                 {{"condition", condition, OPD_BOOL}, {"self", self}, {"other", other}}};
  return opd_iter_run(cx, &it, opd_to_new(out));
}
OPD_BOX(where, Tensor, Tensor, Tensor, RetTensor);

const opd_impl opd_compare_impls[] = {
    {"aten::eq.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &eq_kernel},
    {"aten::gt.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &gt_scalar_kernel},
    {"aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &where_kernel},
    {0},
};
