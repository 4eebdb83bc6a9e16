/* reductions.c: operators that fold dimensions away. */
#include "opd/box.h"
#include "ops/checks.h"
#include "reduce.h"

static opd_status sum_dims(opd_ctx *cx, const opd_tensor *self, const opd_ints *dim, bool keepdim,
                           opd_dtype dtype, opd_tensor **out) {
  if (!dtype && !opd_dtype_is_float(self->dtype)) dtype = OPD_I64;
  opd_reduction r = {&opd_cpu_fold->sum, self, dim, keepdim, .dtype = dtype};
  return opd_reduce(cx, &r, out);
}
OPD_BOX(sum_dims, Tensor, OptIntList, Bool, OptScalarType, RetTensor);

static opd_status sum(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype, opd_tensor **out) {
  return sum_dims(cx, self, NULL, false, dtype, out);
}
OPD_BOX(sum, Tensor, OptScalarType, RetTensor);

static void divide_by_count(int64_t n, void *totals, int64_t count) {
  double *sums = totals;
  for (int64_t i = 0; i < n; i++) sums[i] /= (double)count;
}

static opd_status mean(opd_ctx *cx, const opd_tensor *self, const opd_ints *dim, bool keepdim,
                       opd_dtype dtype, opd_tensor **out) {
  OPD_TRY(opd_reduce_float_dtype(self, &dtype, cx->err));
  opd_reduction r = {
      &opd_cpu_fold->sum,       self, dim, keepdim, .dtype = dtype, .result_dtype = dtype,
      .finish = divide_by_count};
  /* Unlike its sum, PyTorch's mean doesn't round the elements to 16 bits first. */
  if (dtype != self->dtype && (dtype == OPD_F16 || dtype == OPD_BF16)) r.dtype = OPD_F32;
  return opd_reduce(cx, &r, out);
}
OPD_BOX(mean, Tensor, OptIntList, Bool, OptScalarType, RetTensor);

static opd_status mean_of_all(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype,
                              opd_tensor **out) {
  return mean(cx, self, NULL, false, dtype, out);
}
OPD_BOX(mean_of_all, Tensor, OptScalarType, RetTensor);

static opd_status amax(opd_ctx *cx, const opd_tensor *self, opd_ints dim, bool keepdim,
                       opd_tensor **out) {
  opd_reduction r = {&opd_cpu_fold->max, self, &dim, keepdim, .needs_elements = true};
  return opd_reduce(cx, &r, out);
}
OPD_BOX(amax, Tensor, IntList, Bool, RetTensor);

static opd_status argmax(opd_ctx *cx, const opd_tensor *self, const int64_t *dim, bool keepdim,
                         opd_tensor **out) {
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  opd_ints dims = {dim, dim != NULL};
  opd_reduction r = {&opd_cpu_fold->argmax,  self, &dims, keepdim, .needs_elements = true,
                     .result_dtype = OPD_I64};
  return opd_reduce(cx, &r, out);
}
OPD_BOX(argmax, Tensor, OptInt, Bool, RetTensor);

const opd_impl opd_reductions_impls[] = {
    {"aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor", "CPU Meta", &sum_kernel},
    {"aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, "
     "ScalarType? dtype=None) -> Tensor",
     "CPU Meta", &sum_dims_kernel},
    {"aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor", "CPU Meta",
     &mean_of_all_kernel},
    {"aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, "
     "ScalarType? dtype=None) -> Tensor",
     "CPU Meta", &mean_kernel},
    {"aten::amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", "CPU Meta",
     &amax_kernel},
    {"aten::argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", "CPU Meta",
     &argmax_kernel},
    {0},
};
