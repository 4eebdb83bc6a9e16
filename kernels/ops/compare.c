/* compare.c: comparisons, and choosing by their results. */
#include "iter.h"
#include "opd/box.h"

static opd_status compare(opd_ctx *cx, const opd_loops *loops, const opd_tensor *self,
                          const opd_tensor *other, opd_target to) {
  opd_iter it = {loops, {{"self", self}, {"other", other}}, .result_dtype = OPD_BOOL};
  return opd_iter_run(cx, &it, to);
}

/* Defines NAME_tensor_kernel and NAME_scalar_kernel, on the loops called NAME. */
#define COMPARISON(name)                                                                        \
  static opd_status name##_tensor(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, \
                                  opd_tensor **out) {                                           \
    return compare(cx, &opd_cpu_compare->name, self, other, opd_to_new(out));                   \
  }                                                                                             \
  static opd_status name##_scalar(opd_ctx *cx, const opd_tensor *self, const opd_value *other,  \
                                  opd_tensor **out) {                                           \
    opd_number number;                                                                          \
    return name##_tensor(cx, self, opd_number_of(other, &number), out);                         \
  }                                                                                             \
  OPD_BOX(name##_tensor, Tensor, Tensor, RetTensor);                                            \
  OPD_BOX(name##_scalar, Tensor, Scalar, RetTensor)

COMPARISON(eq);
COMPARISON(ne);
COMPARISON(gt);
COMPARISON(ge);
COMPARISON(lt);
COMPARISON(le);

static opd_status where(opd_ctx *cx, const opd_tensor *condition, const opd_tensor *self,
                        const opd_tensor *other, opd_tensor **out) {
  if (condition->dtype != OPD_U8) /* which PyTorch still takes */
    OPD_TRY(opd_expect_dtype("condition", condition, OPD_BOOL, cx->err));
  opd_iter it = {&opd_cpu_compare->where,
                 {{"condition", condition, OPD_BOOL}, {"self", self}, {"other", other}}};
  return opd_iter_run(cx, &it, opd_to_new(out));
}
OPD_BOX(where, Tensor, Tensor, Tensor, RetTensor);

const opd_impl opd_compare_impls[] = {
    {"aten::eq.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &eq_tensor_kernel},
    {"aten::eq.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &eq_scalar_kernel},
    {"aten::ne.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &ne_tensor_kernel},
    {"aten::ne.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &ne_scalar_kernel},
    {"aten::gt.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &gt_tensor_kernel},
    {"aten::gt.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &gt_scalar_kernel},
    {"aten::ge.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &ge_tensor_kernel},
    {"aten::ge.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &ge_scalar_kernel},
    {"aten::lt.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &lt_tensor_kernel},
    {"aten::lt.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &lt_scalar_kernel},
    {"aten::le.Tensor(Tensor self, Tensor other) -> Tensor", "CPU Meta", &le_tensor_kernel},
    {"aten::le.Scalar(Tensor self, Scalar other) -> Tensor", "CPU Meta", &le_scalar_kernel},
    {"aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &where_kernel},
    {0},
};
