/* subscript.c: indexing by a list of tensors, as in x[:, rows, columns] and x[mask]. The indices
 * broadcast together. Their shape takes the place of the dimensions that they index if those are
 * adjacent, and else comes first. */
#include "iter.h"
#include "layout.h"
#include "ops/indexing.h"

/* `self` with its indexed dimensions brought together. */
typedef struct {
  opd_tensor table;
  int dim, count;
  bool has_mask, has_empty_index;
} subscript;

static bool is_mask(const opd_tensor *t) { return t->dtype == OPD_BOOL || t->dtype == OPD_U8; }

static const opd_tensor *item(opd_list indices, size_t i) {
  return opd_unbox_optional_tensor(&indices.at[i]);
}

/* How many dimensions an item of the list stands for. */
static int reach(const opd_tensor *index) { return index && is_mask(index) ? index->ndim : 1; }

static opd_status check_item(const opd_tensor *self, int dim, const opd_tensor *index,
                             opd_error *err) {
  if (dim + reach(index) > self->ndim)
    return opd_bad_argument(err, "indices", "too many for shape %s", opd_shape(self).text);
  if (!index) return OPD_OK;
  if (!is_mask(index)) return opd_expect_index("indices", index, err);
  if (memcmp(index->size, self->size + dim, (size_t)index->ndim * sizeof *index->size) == 0)
    return OPD_OK;
  return opd_bad_argument(err, "indices", "a mask of shape %s does not match %s at dimension %d",
                          opd_shape(index).text, opd_shape(self).text, dim);
}

static opd_status parse(const opd_tensor *self, opd_list indices, subscript *s, opd_error *err) {
  if (indices.len > (size_t)self->ndim)
    return opd_bad_argument(err, "indices", "too many for shape %s", opd_shape(self).text);
  unsigned indexed = 0;
  int dim = 0;
  s->has_mask = s->has_empty_index = false;
  for (size_t i = 0; i < indices.len; i++) {
    const opd_tensor *index = item(indices, i);
    OPD_TRY(check_item(self, dim, index, err));
    if (index) indexed |= ((1U << reach(index)) - 1) << dim;
    s->has_mask |= index && is_mask(index) && index->ndim > 0;
    s->has_empty_index |= index && index->numel == 0;
    dim += reach(index);
  }
  if (!indexed) return opd_bad_argument(err, "indices", "expected at least one index");
  s->table = *self;
  s->dim = __builtin_ctz(indexed);
  s->count = __builtin_popcount(indexed);
  if (indexed >> s->dim == (1U << s->count) - 1) return OPD_OK;
  s->dim = 0;
  int next[] = {s->count, 0};
  for (int d = 0; d < self->ndim; d++) {
    int to = next[indexed >> d & 1]++;
    s->table.size[to] = self->size[d];
    s->table.stride[to] = self->stride[d];
  }
  return OPD_OK;
}

static opd_status add_offsets(opd_ctx *cx, const opd_tensor *more, opd_tensor **total) {
  if (!*total) {
    *total = opd_tensor_retain(more);
    return OPD_OK;
  }
  OPD_TEMPORARY opd_tensor *before = *total;
  *total = NULL;
  opd_iter it = {
      &opd_cpu_binary->add, {{"indices", before}, {"indices", more}}, .params = {{.integer = 1}}};
  return opd_iter_run(cx, &it, opd_to_new(total));
}

/* The selection borrows `*offsets`. */
static opd_status resolve(opd_ctx *cx, const opd_tensor *self, opd_list indices, const subscript *s,
                          opd_tensor **offsets, opd_selection *selection) {
  static const int64_t no_strides[OPD_MAX_DIMS];
  int dim = 0;
  for (size_t i = 0; i < indices.len; dim += reach(item(indices, i++))) {
    const opd_tensor *index = item(indices, i);
    if (!index || reach(index) == 0) continue;
    OPD_TEMPORARY opd_tensor *own = NULL;
    bool is_idle = s->has_empty_index || (self->numel == 0 && self->size[dim] > 0);
    if (is_mask(index))
      OPD_TRY(opd_offsets_of_mask(cx, "indices", index,
                                  self->numel ? self->stride + dim : no_strides, &own));
    else
      OPD_TRY(
          opd_offsets_of_index(cx, (opd_axis){"indices", self, dim, true, is_idle}, index, &own));
    OPD_TRY(add_offsets(cx, own, offsets));
  }
  if (!*offsets) return opd_bad_argument(cx->err, "indices", "expected at least one index");
  OPD_TRY(
      opd_expect_rank_fits("indices", (size_t)(self->ndim - s->count + (*offsets)->ndim), cx->err));
  opd_select_slices(&s->table, s->dim, s->count, *offsets, selection);
  return OPD_OK;
}

/* As for an elementwise operator whose inputs are the table and then each index. */
static void choose_strides(opd_list indices, const subscript *s, const opd_selection *selection,
                           int64_t *stride) {
  opd_tensor shapes[1 + OPD_MAX_DIMS];
  const opd_tensor *inputs[1 + OPD_MAX_DIMS] = {shapes};
  int ndim = selection->ndim;
  int end = s->dim + selection->offsets->ndim;
  int count = 1;
  shapes[0] = s->table;
  shapes[0].ndim = ndim;
  memcpy(shapes[0].size, selection->size, (size_t)ndim * sizeof *stride);
  memcpy(shapes[0].stride, selection->stride, (size_t)ndim * sizeof *stride);
  for (size_t i = 0; i < indices.len; i++) {
    const opd_tensor *index = item(indices, i);
    if (!index || is_mask(index)) continue;
    opd_tensor *t = &shapes[count];
    inputs[count++] = t;
    *t = *index;
    t->ndim = ndim;
    int64_t own_stride[OPD_MAX_DIMS];
    if (index->dtype == OPD_I64)
      memcpy(own_stride, index->stride, (size_t)index->ndim * sizeof *own_stride);
    else
      opd_layout_like(index, own_stride);
    uint64_t reached = 1; /* the stride that a reshape gives to a dimension of size 1 */
    if (index->ndim > 0) reached = (uint64_t)own_stride[index->ndim - 1];
    for (int d = ndim - 1; d >= 0; d--) {
      int own = d - end + index->ndim;
      t->size[d] = own >= 0 && d < end ? index->size[own] : 1;
      t->stride[d] = t->size[d] == 1 ? (int64_t)reached : own_stride[own];
      reached = (uint64_t)t->stride[d] * (uint64_t)t->size[d];
    }
  }
  opd_layout_of_result(inputs, count, ndim, selection->size, stride);
}

static opd_status index_op(opd_ctx *cx, const opd_tensor *self, opd_list indices,
                           opd_tensor **out) {
  subscript s;
  opd_selection selection;
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(parse(self, indices, &s, cx->err));
  OPD_TRY(resolve(cx, self, indices, &s, &offsets, &selection));
  int64_t stride[OPD_MAX_DIMS];
  choose_strides(indices, &s, &selection, stride);
  OPD_TRY(opd_tensor_new_strided(cx, self->dtype, cx->device, (size_t)selection.ndim,
                                 selection.size, stride, out));
  return opd_gather(cx, &selection, self, *out);
}
OPD_BOX(index_op, Tensor, OptTensorList, RetTensor);

static opd_status expect_broadcasts(const opd_tensor *values, const opd_selection *s,
                                    opd_error *err) {
  bool fits = values->ndim <= s->ndim;
  for (int d = 0; fits && d < values->ndim; d++)
    fits = values->size[d] == 1 || values->size[d] == s->size[d + s->ndim - values->ndim];
  if (fits) return OPD_OK;
  return opd_bad_argument(err, "values", "shape %s does not broadcast to the indexed shape %s",
                          opd_shape(values).text, opd_sizes((size_t)s->ndim, s->size).text);
}

/* PyTorch treats one value under one mask as masked_fill does, so it may have any rank or dtype. */
static bool fills_a_mask(opd_list indices, const subscript *s, const opd_tensor *values) {
  int count = 0;
  for (size_t i = 0; i < indices.len; i++) count += item(indices, i) != NULL;
  return s->has_mask && count == 1 && values->numel == 1;
}

static opd_status index_put(opd_ctx *cx, opd_tensor *self, opd_list indices,
                            const opd_tensor *values, bool accumulate) {
  subscript s;
  OPD_TRY(parse(self, indices, &s, cx->err));
  OPD_TEMPORARY opd_tensor *cast = NULL;
  if (!accumulate && fills_a_mask(indices, &s, values)) {
    opd_tensor element = *values;
    element.ndim = 0;
    OPD_TRY(opd_packed_copy(cx, &element, self->dtype, &cast));
    values = cast;
  }
  OPD_TRY(opd_expect_dtype("values", values, self->dtype, cx->err));
  if (cx->device == OPD_META && s.has_mask) return OPD_OK; /* the other checks need its data */
  opd_selection selection;
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(resolve(cx, self, indices, &s, &offsets, &selection));
  OPD_TRY(expect_broadcasts(values, &selection, cx->err));
  return opd_scatter(cx, &selection, self, values, accumulate ? OPD_ADD_TO : OPD_REPLACE);
}

static opd_status index_put_new(opd_ctx *cx, const opd_tensor *self, opd_list indices,
                                const opd_tensor *values, bool accumulate, opd_tensor **out) {
  OPD_TRY(opd_clone(cx, self, cx->device, out));
  return index_put(cx, *out, indices, values, accumulate);
}
OPD_BOX(index_put_new, Tensor, OptTensorList, Tensor, Bool, RetTensor);

/* As in PyTorch, and unlike other operators, it may write to an expanded tensor. */
static opd_status index_put_self(opd_ctx *cx, opd_tensor *self, opd_list indices,
                                 const opd_tensor *values, bool accumulate, opd_tensor **out) {
  *out = opd_tensor_retain(self);
  return index_put(cx, self, indices, values, accumulate);
}
OPD_BOX(index_put_self, MutTensor, OptTensorList, Tensor, Bool, RetTensor);

const opd_impl opd_subscript_impls[] = {
    {"aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", "CPU Meta", &index_op_kernel},
    OPD_UPDATE_ROWS("index_put", "", "Tensor?[] indices, Tensor values, bool accumulate=False",
                    index_put),
    {0},
};
