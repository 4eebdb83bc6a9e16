/* gather.c: operators that read the elements that an index or a mask chooses. */
#include "ops/indexing.h"

static opd_status gather_slices(opd_ctx *cx, opd_axis axis, const opd_tensor *index,
                                opd_tensor **out) {
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(opd_offsets_of_index(cx, axis, index, &offsets));
  opd_selection s;
  opd_select_slices(axis.table, axis.dim, 1, offsets, &s);
  OPD_TRY(opd_tensor_new(cx, axis.table->dtype, (size_t)s.ndim, s.size, out));
  return opd_gather(cx, &s, axis.table, *out);
}

static opd_status embedding(opd_ctx *cx, const opd_tensor *weight, const opd_tensor *indices,
                            int64_t padding_idx, bool scale_grad_by_freq, bool sparse,
                            opd_tensor **out) {
  (void)padding_idx, (void)scale_grad_by_freq, (void)sparse; /* they shape only the gradient */
  OPD_TRY(opd_expect_ndim("weight", weight, 2, cx->err));
  OPD_TRY(opd_expect_index("indices", indices, cx->err));
  OPD_TRY(opd_expect_rank_fits("indices", (size_t)indices->ndim + 1, cx->err));
  return gather_slices(cx, (opd_axis){"indices", weight, 0}, indices, out);
}
OPD_BOX(embedding, Tensor, Tensor, Int, Bool, Bool, RetTensor);

static opd_status index_select(opd_ctx *cx, const opd_tensor *self, int64_t dim,
                               const opd_tensor *index, opd_tensor **out) {
  opd_tensor room[2];
  opd_axis axis = {"index", opd_at_least_1d(self, &room[0])};
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &axis.dim, cx->err));
  OPD_TRY(opd_expect_index_vector(index, cx->err));
  if (self->ndim > 0) return gather_slices(cx, axis, opd_at_least_1d(index, &room[1]), out);
  if (index->numel != 1)
    return opd_bad_argument(cx->err, "index",
                            "expected one element, as 'self' has no dimensions, got shape %s",
                            opd_shape(index).text);
  room[1] = *index;
  room[1].ndim = 0;
  return gather_slices(cx, axis, &room[1], out);
}
OPD_BOX(index_select, Tensor, Int, Tensor, RetTensor);

static opd_status gather(opd_ctx *cx, const opd_tensor *self, int64_t dim, const opd_tensor *index,
                         bool sparse_grad, opd_tensor **out) {
  (void)sparse_grad;
  opd_tensor room[2];
  opd_axis axis = {"index", opd_at_least_1d(self, &room[0])};
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &axis.dim, cx->err));
  OPD_TRY(opd_tensor_new(cx, self->dtype, (size_t)index->ndim, index->size, out));
  if (index->numel == 0) return OPD_OK;
  index = opd_at_least_1d(index, &room[1]);
  OPD_TRY(opd_expect_index("index", index, cx->err));
  OPD_TRY(opd_expect_index_within(index, "self", axis.table, axis.dim, cx->err));
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(opd_offsets_of_index(cx, axis, index, &offsets));
  opd_selection s;
  opd_select_elements(axis.table, axis.dim, offsets, &s);
  return opd_gather(cx, &s, self, *out);
}
OPD_BOX(gather, Tensor, Int, Tensor, Bool, RetTensor);

static opd_status masked_select(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mask,
                                opd_tensor **out) {
  OPD_TEMPORARY opd_tensor *table = NULL;
  OPD_TEMPORARY opd_tensor *chosen = NULL;
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(opd_broadcast_with_mask(cx, self, mask, &table, &chosen));
  OPD_TRY(opd_offsets_of_mask(cx, "mask", chosen, table->stride, &offsets));
  opd_selection s;
  opd_select_slices(table, 0, table->ndim, offsets, &s);
  OPD_TRY(opd_tensor_new(cx, self->dtype, 1, s.size, out));
  return opd_gather(cx, &s, table, *out);
}
OPD_BOX(masked_select, Tensor, Tensor, RetTensor);

static opd_status nonzero(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  return opd_offsets_of_mask(cx, "self", self, NULL, out);
}
OPD_BOX(nonzero, Tensor, RetTensor);

const opd_impl opd_gather_impls[] = {
    {"aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
     "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
     "CPU Meta", &embedding_kernel},
    {"aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", "CPU Meta",
     &index_select_kernel},
    {"aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
     "CPU Meta", &gather_kernel},
    {"aten::masked_select(Tensor self, Tensor mask) -> Tensor", "CPU Meta", &masked_select_kernel},
    {"aten::nonzero(Tensor self) -> Tensor", "CPU Meta", &nonzero_kernel},
    {0},
};
