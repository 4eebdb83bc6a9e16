/* embedding.c: the gradient of an embedding table. */
#include <inttypes.h>

#include "fresh.h"
#include "iter.h"
#include "ops/indexing.h"

/* Adds `values` to the rows of `table` that `indices` names. */
static opd_status add_to_rows(opd_ctx *cx, const opd_tensor *table, const opd_tensor *indices,
                              const opd_tensor *values) {
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(opd_offsets_of_index(cx, (opd_axis){"indices", table, 0}, indices, &offsets));
  opd_selection s;
  opd_select_slices(table, 0, 1, offsets, &s);
  return opd_scatter(cx, &s, table, values, OPD_ADD_TO);
}

static opd_status divide_by_frequency(opd_ctx *cx, opd_tensor *sums, const opd_tensor *indices) {
  OPD_TEMPORARY opd_tensor *counts = NULL;
  opd_value unit = opd_value_int(1);
  opd_number one;
  OPD_TRY(opd_zeros(cx, OPD_I64, 1, sums->size, &counts));
  OPD_TRY(add_to_rows(cx, counts, indices, opd_number_of(&unit, &one)));
  return opd_divide_rows(cx, sums, counts);
}

static opd_status dense_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                 const opd_tensor *indices, int64_t num_weights,
                                 int64_t padding_idx, bool scale_grad_by_freq, opd_tensor **out) {
  OPD_TRY(opd_expect_index("indices", indices, cx->err));
  if (scale_grad_by_freq) OPD_TRY(opd_expect_float("grad_output", grad_output, cx->err));
  int64_t size[] = {num_weights, grad_output->ndim ? grad_output->size[grad_output->ndim - 1] : 0};
  int64_t rows[] = {indices->numel, size[1]};
  int64_t wanted;
  if (grad_output->ndim == 0 || __builtin_mul_overflow(rows[0], rows[1], &wanted) ||
      grad_output->numel != wanted)
    return opd_bad_argument(cx->err, "grad_output",
                            "expected a row for each of %" PRId64 " indices, got shape %s",
                            indices->numel, opd_shape(grad_output).text);
  if (num_weights < 0)
    return opd_bad_argument(cx->err, "num_weights", "expected 0 or more, got %" PRId64,
                            num_weights);
  OPD_TRY(opd_zeros(cx, grad_output->dtype, 2, size, out));
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  OPD_TEMPORARY opd_tensor *list = NULL;
  OPD_TEMPORARY opd_tensor *packed = NULL;
  OPD_TEMPORARY opd_tensor *matrix = NULL;
  OPD_TRY(opd_packed_copy(cx, indices, OPD_I64, &list));
  list->ndim = 1; /* it is not shared */
  list->size[0] = list->numel;
  list->stride[0] = 1;
  if (!opd_tensor_is_contiguous(grad_output)) {
    OPD_TRY(opd_packed_copy(cx, grad_output, grad_output->dtype, &packed));
    grad_output = packed;
  }
  OPD_TRY(opd_tensor_view(grad_output, 2, rows, NULL, grad_output->offset, &matrix, cx->err));
  OPD_TRY(add_to_rows(cx, *out, list, matrix));
  if (scale_grad_by_freq) OPD_TRY(divide_by_frequency(cx, *out, list));
  if (padding_idx < 0 || padding_idx >= num_weights) return OPD_OK;
  OPD_TEMPORARY opd_tensor *padding = NULL;
  OPD_TRY(opd_tensor_view(*out, 1, &size[1], NULL, padding_idx * size[1], &padding, cx->err));
  return opd_fill(cx, padding, opd_value_int(0));
}
OPD_BOX(dense_backward, Tensor, Tensor, Int, Int, Bool, RetTensor);

const opd_impl opd_embedding_impls[] = {
    {"aten::embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
     "SymInt padding_idx, bool scale_grad_by_freq) -> Tensor",
     "CPU Meta", &dense_backward_kernel},
    {0},
};
