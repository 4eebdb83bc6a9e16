/* parts.c: operators that view a part of a tensor or of its storage, on any device. */
#include <inttypes.h>

#include "geometry.h"
#include "limit.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "sizes.h"

static opd_status as_strided(opd_ctx *cx, const opd_tensor *self, opd_ints size, opd_ints stride,
                             const int64_t *storage_offset, opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(opd_geometry_from(size, stride, storage_offset ? *storage_offset : self->offset, &g,
                            cx->err));
  OPD_TRY(opd_view_as(cx, self, &g, out));
  if (!self->storage->foreign || opd_geometry_is_within(*out, self)) return OPD_OK;
  return opd_fail(cx->err, OPD_PERMISSION_DENIED,
                  "argument 'self': it is borrowed or in a segment, so a view must stay among its "
                  "own elements (shape %s, strides %s, offset %" PRId64 ")",
                  opd_shape(self).text, opd_sizes((size_t)self->ndim, self->stride).text,
                  self->offset);
}
OPD_BOX(as_strided, Tensor, IntList, IntList, OptInt, RetTensor);

static opd_status select_index(opd_ctx *cx, const opd_tensor *self, int64_t dim, int64_t index,
                               opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(opd_geometry_select(self, dim, index, &g, cx->err));
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(select_index, Tensor, Int, Int, RetTensor);

static opd_status slice(opd_ctx *cx, const opd_tensor *self, int64_t dim, const int64_t *start,
                        const int64_t *end, int64_t step, opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(opd_geometry_slice(self, dim, start, end, step, &g, cx->err));
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(slice, Tensor, Int, OptInt, OptInt, Int, RetTensor);

static opd_status view_run(opd_ctx *cx, const opd_tensor *self, int dim, int64_t start,
                           int64_t length, opd_tensor **out) {
  opd_geometry g = opd_geometry_of(self);
  opd_geometry_narrow(&g, dim, start, length);
  return opd_view_as(cx, self, &g, out);
}

static opd_status narrow(opd_ctx *cx, const opd_tensor *self, int64_t dim, int64_t start,
                         int64_t length, opd_tensor **out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  int64_t size = self->size[at];
  if (start < -size || start > size)
    return opd_bad_argument(cx->err, "start",
                            "%" PRId64 " is out of range for dimension %d of shape %s", start, at,
                            opd_shape(self).text);
  if (start < 0) start += size;
  if (length < 0 || length > size - start)
    return opd_bad_argument(cx->err, "length", "expected 0 to %" PRId64 ", got %" PRId64,
                            size - start, length);
  return view_run(cx, self, at, start, length, out);
}
OPD_BOX(narrow, Tensor, Int, Int, Int, RetTensor);

static opd_status diagonal(opd_ctx *cx, const opd_tensor *self, int64_t offset, int64_t dim1,
                           int64_t dim2, opd_tensor **out) {
  int rows;
  int columns;
  OPD_TRY(opd_wrap_dim("dim1", dim1, self->ndim, &rows, cx->err));
  OPD_TRY(opd_wrap_dim("dim2", dim2, self->ndim, &columns, cx->err));
  if (rows == columns)
    return opd_bad_argument(cx->err, "dim2", "must differ from dim1, but both are %d", rows);
  int64_t length = offset >= 0 ? opd_min(self->size[rows], self->size[columns] - offset)
                               : opd_min(self->size[rows] + offset, self->size[columns]);
  opd_geometry g = opd_geometry_of(self);
  if (length > 0) opd_geometry_narrow(&g, offset >= 0 ? columns : rows, imaxabs(offset), length);
  opd_geometry_drop(&g, rows > columns ? rows : columns);
  opd_geometry_drop(&g, rows > columns ? columns : rows);
  g.size[g.ndim] = opd_max(length, 0);
  g.stride[g.ndim++] = opd_saturating_sum(self->stride[rows], self->stride[columns]);
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(diagonal, Tensor, Int, Int, Int, RetTensor);

/* Many parts at once. */

/* An expanded tensor could ask for any number of views, and they count against no memory limit. */
static opd_status new_parts(opd_ctx *cx, const char *name, int64_t count, opd_value *out) {
  if (count > OPD_MAX_PARTS)
    OPD_TRY_AT(opd_refuse(cx->err, max_parts, OPD_INVALID_ARGUMENT,
                          "%" PRId64 " parts are past the limit of %d", count, OPD_MAX_PARTS),
               cx->err, "argument '%s'", name);
  return opd_value_new_list((size_t)count, out, cx->err);
}

/* Fills the list with runs of `length`, as far as the dimension has them. */
static opd_status cut_evenly(opd_ctx *cx, const opd_tensor *self, int dim, int64_t length,
                             opd_list parts) {
  int64_t start = 0;
  for (size_t i = 0; i < parts.len; i++) {
    int64_t taken = opd_min(length, self->size[dim] - start);
    OPD_TRY(view_run(cx, self, dim, start, taken, opd_unbox_tensor_result(&parts.at[i])));
    start += taken;
  }
  return OPD_OK;
}

static opd_status split(opd_ctx *cx, const opd_tensor *self, int64_t split_size, int64_t dim,
                        opd_value *out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  int64_t size = self->size[at];
  if (split_size < 0 || (split_size == 0 && size > 0))
    return opd_bad_argument(cx->err, "split_size", "must be positive, got %" PRId64, split_size);
  OPD_TRY(new_parts(cx, "split_size", size > 0 ? opd_divide_up(size, split_size) : 1, out));
  return cut_evenly(cx, self, at, split_size, out->list);
}
OPD_BOX(split, Tensor, Int, Int, RetTensorList);

static opd_status chunk(opd_ctx *cx, const opd_tensor *self, int64_t chunks, int64_t dim,
                        opd_value *out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  if (chunks <= 0)
    return opd_bad_argument(cx->err, "chunks", "must be positive, got %" PRId64, chunks);
  int64_t length = opd_divide_up(self->size[at], chunks);
  OPD_TRY(new_parts(cx, "chunks", length ? opd_divide_up(self->size[at], length) : chunks, out));
  return cut_evenly(cx, self, at, length, out->list);
}
OPD_BOX(chunk, Tensor, Int, Int, RetTensorList);

static opd_status split_with_sizes(opd_ctx *cx, const opd_tensor *self, opd_ints split_sizes,
                                   int64_t dim, opd_value *out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  OPD_TRY(new_parts(cx, "split_sizes", (int64_t)split_sizes.len, out));
  int64_t start = 0;
  size_t i = 0;
  for (; i < split_sizes.len; start += split_sizes.at[i++]) {
    int64_t length = split_sizes.at[i];
    if (length < 0 || length > self->size[at] - start) break;
    OPD_TRY(view_run(cx, self, at, start, length, opd_unbox_tensor_result(&out->list.at[i])));
  }
  if (i == split_sizes.len && start == self->size[at]) return OPD_OK;
  return opd_bad_argument(cx->err, "split_sizes",
                          "expected sizes that add up to dimension %d of shape %s, got %s", at,
                          opd_shape(self).text, opd_sizes(split_sizes.len, split_sizes.at).text);
}
OPD_BOX(split_with_sizes, Tensor, IntList, Int, RetTensorList);

static opd_status unbind(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_value *out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  OPD_TRY(new_parts(cx, "self", self->size[at], out));
  for (int64_t i = 0; i < self->size[at]; i++)
    OPD_TRY(select_index(cx, self, at, i, opd_unbox_tensor_result(&out->list.at[i])));
  return OPD_OK;
}
OPD_BOX(unbind, Tensor, Int, RetTensorList);

const opd_impl opd_parts_impls[] = {
    {"aten::as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, "
     "SymInt? storage_offset=None) -> Tensor(a)",
     OPD_ANY_DEVICE, &as_strided_kernel},
    {"aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", OPD_ANY_DEVICE,
     &select_index_kernel},
    {"aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
     "SymInt step=1) -> Tensor(a)",
     OPD_ANY_DEVICE, &slice_kernel},
    {"aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
     OPD_ANY_DEVICE, &narrow_kernel},
    {"aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
     OPD_ANY_DEVICE, &diagonal_kernel},
    {"aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
     OPD_ANY_DEVICE, &split_kernel},
    {"aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]", OPD_ANY_DEVICE,
     &chunk_kernel},
    {"aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
     OPD_ANY_DEVICE, &split_with_sizes_kernel},
    {"aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", OPD_ANY_DEVICE,
     &unbind_kernel},
    {0},
};
