/* norms.c: the norms whose statistics are of the last dimensions. */
#include <float.h>
#include <math.h>

#include "fresh.h"
#include "normalize.h"
#include "opd/box.h"
#include "ops/norm_checks.h"
#include "temporary.h"

/* `out` is contiguous. Of `rows` it takes the eps, mean and rstd. */
static opd_status normalize(opd_ctx *cx, const opd_norm *by_dtype, const opd_tensor *input,
                            opd_ints shape, const opd_tensor *weight, const opd_tensor *bias,
                            opd_rows rows, const opd_tensor *out) {
  if (cx->device == OPD_META || input->numel == 0) return OPD_OK;
  OPD_TEMPORARY opd_tensor *w = NULL;
  OPD_TEMPORARY opd_tensor *b = NULL;
  OPD_TRY(opd_stage_input(cx, weight, opd_parameter_dtype(input->dtype), NULL, &w));
  OPD_TRY(opd_stage_input(cx, bias, opd_parameter_dtype(input->dtype), NULL, &b));
  rows.weight = opd_data_or_null(w);
  rows.bias = opd_data_or_null(b);
  rows.length = 1;
  for (size_t d = 0; d < shape.len; d++) rows.length *= shape.at[d];
  return opd_normalize_rows(cx, &by_dtype[input->dtype], out, input, rows);
}

static opd_status layer_norm(opd_ctx *cx, const opd_tensor *input, opd_ints normalized_shape,
                             const opd_tensor *weight, const opd_tensor *bias, double eps,
                             bool cudnn_enable, opd_tensor **out) {
  (void)cudnn_enable;
  OPD_TRY(opd_norm_check_layer(input, normalized_shape, weight, bias, cx->err));
  OPD_TRY(opd_tensor_new(cx, input->dtype, (size_t)input->ndim, input->size, out));
  return normalize(cx, opd_cpu_layer_norm->centred, input, normalized_shape, weight, bias,
                   (opd_rows){.eps = eps}, *out);
}
OPD_BOX(layer_norm, Tensor, IntList, OptTensor, OptTensor, Float, Bool, RetTensor);

static opd_status native_layer_norm(opd_ctx *cx, const opd_tensor *input, opd_ints normalized_shape,
                                    const opd_tensor *weight, const opd_tensor *bias, double eps,
                                    opd_tensor **out, opd_tensor **mean, opd_tensor **rstd) {
  OPD_TRY(opd_norm_check_layer(input, normalized_shape, weight, bias, cx->err));
  const size_t ndim = (size_t)input->ndim;
  int64_t size[OPD_MAX_DIMS];
  for (size_t d = 0; d < ndim; d++) size[d] = d + normalized_shape.len < ndim ? input->size[d] : 1;
  OPD_TRY(opd_tensor_new(cx, input->dtype, ndim, input->size, out));
  OPD_TRY(opd_tensor_new(cx, opd_norm_dtype(input, weight, bias), ndim, size, mean));
  OPD_TRY(opd_tensor_new(cx, (*mean)->dtype, ndim, size, rstd));
  if (cx->device == OPD_META) return OPD_OK;
  if (input->numel == 0) {
    OPD_TRY(opd_fill(cx, *mean, opd_value_float(0)));
    return opd_fill(cx, *rstd, opd_value_float(NAN));
  }
  OPD_TEMPORARY opd_tensor *m = NULL;
  OPD_TEMPORARY opd_tensor *r = NULL;
  OPD_TRY(opd_stage_result(cx, *mean, opd_parameter_dtype(input->dtype), NULL, &m));
  OPD_TRY(opd_stage_result(cx, *rstd, opd_parameter_dtype(input->dtype), NULL, &r));
  opd_rows rows = {.eps = eps, .mean = m->data, .rstd = r->data};
  OPD_TRY(normalize(cx, opd_cpu_layer_norm->centred, input, normalized_shape, weight, bias, rows,
                    *out));
  OPD_TRY(opd_stage_copy(cx, *mean, m));
  return opd_stage_copy(cx, *rstd, r);
}
OPD_BOX(native_layer_norm, Tensor, IntList, OptTensor, OptTensor, Float, RetTensor, RetTensor,
        RetTensor);

static opd_status rms_norm(opd_ctx *cx, const opd_tensor *input, opd_ints normalized_shape,
                           const opd_tensor *weight, const double *eps, opd_tensor **out) {
  OPD_TRY(opd_norm_check_layer(input, normalized_shape, NULL, NULL, cx->err));
  if (weight) /* of any dtype */
    OPD_TRY(opd_norm_check_affine("weight", weight, normalized_shape, weight->dtype, cx->err));
  OPD_TRY(opd_norm_new_result(cx, input, out));
  OPD_TEMPORARY opd_tensor *result = NULL;
  OPD_TRY(opd_stage_result(cx, *out, input->dtype, NULL, &result));
  double least = input->dtype == OPD_F64 ? DBL_EPSILON : FLT_EPSILON;
  opd_rows rows = {.eps = eps ? *eps : least};
  OPD_TRY(
      normalize(cx, opd_cpu_layer_norm->rms, input, normalized_shape, weight, NULL, rows, result));
  return opd_stage_copy(cx, *out, result);
}
OPD_BOX(rms_norm, Tensor, IntList, OptTensor, OptFloat, RetTensor);

const opd_impl opd_norms_impls[] = {
    {"aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? "
     "bias=None, float eps=1.0000000000000001e-05, bool cudnn_enable=True) -> Tensor",
     "CPU Meta", &layer_norm_kernel},
    {"aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? "
     "bias, float eps) -> (Tensor, Tensor, Tensor)",
     "CPU Meta", &native_layer_norm_kernel},
    {"aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? "
     "eps=None) -> Tensor",
     "CPU Meta", &rms_norm_kernel},
    {0},
};
