/* norms.c: operators that rescale elements by statistics of their row. */
#include "iter.h"
#include "normalize.h"
#include "opd/box.h"
#include "reduce.h"

static opd_status softmax(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_dtype dtype,
                          opd_tensor **out) {
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &d, cx->err));
  /* PyTorch lets an empty tensor have any dtype. */
  if (self->numel > 0) OPD_TRY(opd_reduce_float_dtype(self, &dtype, cx->err));
  OPD_TRY(opd_tensor_new(cx, dtype ? dtype : self->dtype, (size_t)self->ndim, self->size, out));
  return opd_normalize_along(cx, &opd_cpu_softmax->of[dtype], *out, self, d);
}
OPD_BOX(softmax, Tensor, Int, OptScalarType, RetTensor);

static bool ends_with(const opd_tensor *t, opd_ints shape) {
  return shape.len <= (size_t)t->ndim &&
         memcmp(t->size + t->ndim - shape.len, shape.at, shape.len * sizeof *shape.at) == 0;
}

static opd_status check_affine(const char *name, const opd_tensor *t, opd_ints shape,
                               opd_dtype dtype, opd_error *err) {
  if (!t) return OPD_OK;
  if ((size_t)t->ndim != shape.len || !ends_with(t, shape))
    return opd_bad_argument(err, name, "expected shape %s, got %s",
                            opd_sizes(shape.len, shape.at).text, opd_shape(t).text);
  return opd_expect_dtype(name, t, dtype, err);
}

static opd_status check_layer_norm(const opd_tensor *input, opd_ints shape,
                                   const opd_tensor *weight, const opd_tensor *bias,
                                   opd_error *err) {
  OPD_TRY(opd_expect_float("input", input, err));
  OPD_TRY(opd_expect_rank_fits("normalized_shape", shape.len, err));
  if (shape.len == 0 || !ends_with(input, shape))
    return opd_bad_argument(
        err, "normalized_shape",
        "expected one or more of the last sizes of the input's shape %s, got %s",
        opd_shape(input).text, opd_sizes(shape.len, shape.at).text);
  /* A 16-bit input may have its parameters in float32. */
  const opd_tensor *first = weight ? weight : bias;
  bool mixed = first && first->dtype == OPD_F32 && opd_dtype_size(input->dtype) == 2;
  OPD_TRY(check_affine("weight", weight, shape, mixed ? OPD_F32 : input->dtype, err));
  return check_affine("bias", bias, shape, mixed ? OPD_F32 : input->dtype, err);
}

/* Gives the elements of a weight or bias as the loops take them, in `*copy` if need be. */
static opd_status affine_elements(opd_ctx *cx, const opd_tensor *t, opd_tensor **copy,
                                  const void **elements) {
  if (!t) return OPD_OK;
  opd_dtype dtype = t->dtype == OPD_F64 ? OPD_F64 : OPD_F32;
  *elements = t->data;
  if (t->dtype == dtype && opd_tensor_is_contiguous(t)) return OPD_OK;
  OPD_TRY(opd_tensor_new(cx, dtype, (size_t)t->ndim, t->size, copy));
  *elements = (*copy)->data;
  return opd_copy_fresh(cx, *copy, t);
}

static opd_status layer_norm(opd_ctx *cx, const opd_tensor *input, opd_ints normalized_shape,
                             const opd_tensor *weight, const opd_tensor *bias, double eps,
                             bool cudnn_enable, opd_tensor **out) {
  (void)cudnn_enable;
  OPD_TRY(check_layer_norm(input, normalized_shape, weight, bias, cx->err));
  OPD_TRY(opd_tensor_new(cx, input->dtype, (size_t)input->ndim, input->size, out));
  if (input->numel == 0) return OPD_OK;
  opd_rows rows = {.length = 1, .eps = eps};
  for (size_t d = 0; d < normalized_shape.len; d++) rows.length *= normalized_shape.at[d];
  opd_tensor *copies[2] = {0};
  opd_status status = affine_elements(cx, weight, &copies[0], &rows.weight);
  if (status == OPD_OK) status = affine_elements(cx, bias, &copies[1], &rows.bias);
  if (status == OPD_OK)
    status = opd_normalize_rows(cx, &opd_cpu_layer_norm->of[input->dtype], *out, input, rows);
  opd_tensor_release(copies[0]);
  opd_tensor_release(copies[1]);
  return status;
}
OPD_BOX(layer_norm, Tensor, IntList, OptTensor, OptTensor, Float, Bool, RetTensor);

const opd_impl opd_norms_impls[] = {
    {"aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", "CPU Meta",
     &softmax_kernel},
    {"aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
     "Tensor? bias=None, float eps=1.0000000000000001e-05, bool cudnn_enable=True) -> Tensor",
     "CPU Meta", &layer_norm_kernel},
    {0},
};
