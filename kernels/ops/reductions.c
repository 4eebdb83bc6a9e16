/* reductions.c: operators that fold dimensions away. */
#include <math.h>

#include "opd/box.h"
#include "ops/checks.h"
#include "promote.h"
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

static void divide_by_count(int64_t n, void *totals, int64_t count, double parameter) {
  (void)parameter;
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

static opd_status multiply(opd_ctx *cx, const opd_tensor *self, const opd_ints *dim, bool keepdim,
                           opd_dtype dtype, opd_tensor **out) {
  if (!dtype && !opd_dtype_is_float(self->dtype)) dtype = OPD_I64;
  opd_reduction r = {&opd_cpu_fold->product, self, dim, keepdim, .dtype = dtype};
  return opd_reduce(cx, &r, out);
}

static opd_status prod(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype, opd_tensor **out) {
  return multiply(cx, self, NULL, false, dtype, out);
}
OPD_BOX(prod, Tensor, OptScalarType, RetTensor);

static opd_status prod_dim(opd_ctx *cx, const opd_tensor *self, int64_t dim, bool keepdim,
                           opd_dtype dtype, opd_tensor **out) {
  return multiply(cx, self, &(opd_ints){&dim, 1}, keepdim, dtype, out);
}
OPD_BOX(prod_dim, Tensor, Int, Bool, OptScalarType, RetTensor);

/* The overloads of any or all. As in PyTorch, uint8 gives uint8. */
#define DECIDE(name)                                                                           \
  static opd_status name##_dims(opd_ctx *cx, const opd_tensor *self, const opd_ints *dim,      \
                                bool keepdim, opd_tensor **out) {                              \
    opd_reduction r = {&opd_cpu_fold->name,                                                    \
                       self,                                                                   \
                       dim,                                                                    \
                       keepdim,                                                                \
                       .empty_means_none = true,                                               \
                       .dtype = OPD_BOOL,                                                      \
                       .result_dtype = self->dtype == OPD_U8 ? OPD_U8 : OPD_BOOL};             \
    return opd_reduce(cx, &r, out);                                                            \
  }                                                                                            \
  static opd_status name##_dim(opd_ctx *cx, const opd_tensor *self, int64_t dim, bool keepdim, \
                               opd_tensor **out) {                                             \
    return name##_dims(cx, self, &(opd_ints){&dim, 1}, keepdim, out);                          \
  }                                                                                            \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {              \
    return name##_dims(cx, self, NULL, false, out);                                            \
  }                                                                                            \
  OPD_BOX(name##_dims, Tensor, OptIntList, Bool, RetTensor);                                   \
  OPD_BOX(name##_dim, Tensor, Int, Bool, RetTensor);                                           \
  OPD_BOX(name, Tensor, RetTensor)
DECIDE(any);
DECIDE(all);

/* `values` may be NULL. */
static opd_status find(opd_ctx *cx, const opd_folds *folds, const opd_tensor *self,
                       const int64_t *dim, bool keepdim, opd_tensor **values,
                       opd_tensor **indices) {
  opd_ints dims = {dim, dim != NULL};
  opd_reduction r = {folds,
                     self,
                     &dims,
                     keepdim,
                     .needs_elements = true,
                     .result_dtype = OPD_I64,
                     .second = values,
                     .second_dtype = self->dtype};
  return opd_reduce(cx, &r, indices);
}

/* amax, max, max.dim and argmax, or the same for min. */
#define EXTREME(name)                                                                          \
  static opd_status a##name(opd_ctx *cx, const opd_tensor *self, opd_ints dim, bool keepdim,   \
                            opd_tensor **out) {                                                \
    opd_reduction r = {&opd_cpu_fold->name, self, &dim, keepdim, .needs_elements = true};      \
    return opd_reduce(cx, &r, out);                                                            \
  }                                                                                            \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {              \
    return a##name(cx, self, (opd_ints){0}, false, out);                                       \
  }                                                                                            \
  static opd_status name##_dim(opd_ctx *cx, const opd_tensor *self, int64_t dim, bool keepdim, \
                               opd_tensor **values, opd_tensor **indices) {                    \
    return find(cx, &opd_cpu_fold_twice->arg##name, self, &dim, keepdim, values, indices);     \
  }                                                                                            \
  static opd_status arg##name(opd_ctx *cx, const opd_tensor *self, const int64_t *dim,         \
                              bool keepdim, opd_tensor **out) {                                \
    OPD_TRY(opd_expect_not_bool("self", self, cx->err));                                       \
    return find(cx, &opd_cpu_fold_twice->arg##name, self, dim, keepdim, NULL, out);            \
  }                                                                                            \
  OPD_BOX(a##name, Tensor, IntList, Bool, RetTensor);                                          \
  OPD_BOX(name, Tensor, RetTensor);                                                            \
  OPD_BOX(name##_dim, Tensor, Int, Bool, RetTensor, RetTensor);                                \
  OPD_BOX(arg##name, Tensor, OptInt, Bool, RetTensor)
EXTREME(max);
EXTREME(min);

static opd_status var(opd_ctx *cx, const opd_tensor *self, const opd_ints *dim,
                      const opd_value *correction, bool keepdim, opd_tensor **out) {
  OPD_TRY(opd_expect_float("self", self, cx->err));
  opd_reduction r = {&opd_cpu_fold_twice->moments,
                     self,
                     dim,
                     keepdim,
                     .parameter = correction ? opd_value_number(correction) : 1,
                     .finish = opd_finish_moments};
  return opd_reduce(cx, &r, out);
}
OPD_BOX(var, Tensor, OptIntList, OptScalar, Bool, RetTensor);

static opd_status var_dim(opd_ctx *cx, const opd_tensor *self, const opd_ints *dim, bool unbiased,
                          bool keepdim, opd_tensor **out) {
  opd_value correction = opd_value_int(unbiased);
  return var(cx, self, dim, &correction, keepdim, out);
}
OPD_BOX(var_dim, Tensor, OptIntList, Bool, Bool, RetTensor);

static void take_root(int64_t n, void *totals, int64_t count, double order) {
  (void)count;
  double *sums = totals;
  for (int64_t i = 0; i < n; i++) sums[i] = order == 2 ? sqrt(sums[i]) : pow(sums[i], 1 / order);
}

static opd_status vector_norm(opd_ctx *cx, const opd_tensor *self, const opd_value *ord,
                              const opd_ints *dim, bool keepdim, opd_dtype dtype,
                              opd_tensor **out) {
  OPD_TRY(opd_expect_float("self", self, cx->err));
  OPD_TRY(opd_reduce_float_dtype(self, &dtype, cx->err));
  if (opd_promote_types(self->dtype, dtype) != dtype)
    return opd_bad_argument(cx->err, "dtype", "%s is narrower than the input's %s",
                            opd_dtype_name(dtype), opd_dtype_name(self->dtype));
  const struct opd_cpu_fold *folds = opd_cpu_fold;
  double order = opd_value_number(ord);
  opd_reduction r = {NULL,
                     self,
                     dim,
                     keepdim,
                     .needs_elements = order < 0 || order == INFINITY,
                     .dtype = dtype,
                     .parameter = order};
  if (isinf(order)) {
    r.folds = order > 0 ? &folds->farthest : &folds->nearest;
  } else if (order == 0 || order == 1) {
    r.folds = order == 0 ? &folds->nonzeros : &folds->magnitudes;
  } else {
    r.folds = order == 2 ? &folds->squares : &folds->powers;
    r.finish = take_root;
  }
  return opd_reduce(cx, &r, out);
}
OPD_BOX(vector_norm, Tensor, Scalar, OptIntList, Bool, OptScalarType, RetTensor);

#define DECIDE_ROWS(name)                                                                     \
  {"aten::" #name "(Tensor self) -> Tensor", "CPU Meta", &name##_kernel},                     \
      {"aten::" #name ".dim(Tensor self, int dim, bool keepdim=False) -> Tensor", "CPU Meta", \
       &name##_dim_kernel},                                                                   \
  {                                                                                           \
    "aten::" #name ".dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",       \
        "CPU Meta", &name##_dims_kernel                                                       \
  }

#define EXTREME_ROWS(name)                                                                       \
  {"aten::" #name "(Tensor self) -> Tensor", "CPU Meta", &name##_kernel},                        \
      {"aten::" #name                                                                            \
       ".dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",      \
       "CPU Meta", &name##_dim_kernel},                                                          \
      {"aten::a" #name "(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", "CPU Meta", \
       &a##name##_kernel},                                                                       \
  {                                                                                              \
    "aten::arg" #name "(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", "CPU Meta",  \
        &arg##name##_kernel                                                                      \
  }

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
    {"aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor", "CPU Meta", &prod_kernel},
    {"aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> "
     "Tensor",
     "CPU Meta", &prod_dim_kernel},
    {"aten::var.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
     "keepdim=False) -> Tensor",
     "CPU Meta", &var_kernel},
    {"aten::var.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
     "CPU Meta", &var_dim_kernel},
    {"aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
     "ScalarType? dtype=None) -> Tensor",
     "CPU Meta", &vector_norm_kernel},
    DECIDE_ROWS(any),
    DECIDE_ROWS(all),
    EXTREME_ROWS(max),
    EXTREME_ROWS(min),
    {0},
};
