/* view.c: operators that give another geometry to the same elements, on any device. */
#include <inttypes.h>

#include "geometry.h"
#include "layout.h"
#include "opd/box.h"
#include "ops/checks.h"

static opd_status alias(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  opd_geometry g = opd_geometry_of(self);
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(alias, Tensor, RetTensor);

/* No tensor has a history to be detached from. */
static opd_status detach_in_place(opd_ctx *cx, opd_tensor *self, opd_tensor **out) {
  (void)cx;
  *out = opd_tensor_retain(self);
  return OPD_OK;
}
OPD_BOX(detach_in_place, MutTensor, RetTensor);

/* Reshaping. */

/* Sets the sizes to `shape`, where one -1 stands for whatever gives the elements of `self`. */
static opd_status infer_sizes(const char *name, opd_ints shape, const opd_tensor *self,
                              opd_geometry *g, opd_error *err) {
  OPD_TRY(opd_expect_rank_fits(name, shape.len, err));
  *g = (opd_geometry){(int)shape.len, self->offset};
  int inferred = -1;
  int64_t known = 1;
  bool overflows = false;
  for (int d = 0; d < g->ndim; d++) {
    g->size[d] = shape.at[d];
    if (shape.at[d] == -1 && inferred < 0)
      inferred = d;
    else if (shape.at[d] < 0)
      return opd_bad_argument(err, name, "only one size may be negative, and it must be -1, got %s",
                              opd_sizes(shape.len, shape.at).text);
    else
      overflows |= __builtin_mul_overflow(known, shape.at[d], &known);
  }
  if (inferred >= 0 && known == 0 && self->numel == 0 && !overflows)
    return opd_bad_argument(err, name, "the -1 in %s could be any size, as there are no elements",
                            opd_sizes(shape.len, shape.at).text);
  if (overflows || (inferred >= 0 && known > 0 ? self->numel % known != 0 : known != self->numel))
    return opd_bad_argument(err, name, "%s does not fit the %" PRId64 " elements of shape %s",
                            opd_sizes(shape.len, shape.at).text, self->numel, opd_shape(self).text);
  if (inferred >= 0) g->size[inferred] = self->numel / known;
  return OPD_OK;
}

static void make_contiguous(opd_geometry *g) {
  int64_t next = 1;
  for (int d = g->ndim - 1; d >= 0; d--) {
    g->stride[d] = next;
    if (g->size[d] > 0) next = opd_saturating_product(next, g->size[d]);
  }
}

/* Finds strides with which the sizes of `g` see the elements of `self` in order, if there are any.
 * `self` splits into runs of dimensions that are contiguous with each other, and the new dimensions
 * must split at the same places. */
static bool find_strides(const opd_tensor *self, opd_geometry *g) {
  if (self->numel == 0 || self->ndim == 0) {
    size_t bytes = (size_t)g->ndim * sizeof *g->size;
    make_contiguous(g);
    if (g->ndim == self->ndim && memcmp(g->size, self->size, bytes) == 0)
      *g = opd_geometry_of(self);
    return true;
  }
  int next = g->ndim - 1;
  for (int d = self->ndim - 1; d >= 0;) {
    int64_t step = self->stride[d];
    int64_t run = self->size[d--];
    while (d >= 0 && (self->size[d] == 1 || self->stride[d] == opd_saturating_product(run, step)))
      run *= self->size[d--];
    int64_t covered = 1;
    for (; next >= 0 && (covered < run || g->size[next] == 1); next--) {
      g->stride[next] = opd_saturating_product(covered, step);
      covered *= g->size[next];
    }
    if (covered != run) return false;
  }
  return next < 0;
}

static opd_status view(opd_ctx *cx, const opd_tensor *self, opd_ints size, opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(infer_sizes("size", size, self, &g, cx->err));
  if (find_strides(self, &g)) return opd_view_as(cx, self, &g, out);
  return opd_bad_argument(cx->err, "size", "%s cannot view shape %s with strides %s: use reshape",
                          opd_sizes(size.len, size.at).text, opd_shape(self).text,
                          opd_sizes((size_t)self->ndim, self->stride).text);
}
OPD_BOX(view, Tensor, IntList, RetTensor);

static opd_status call_clone(opd_ctx *cx, const opd_tensor *self, opd_format format,
                             opd_tensor **out) {
  opd_value args[] = {opd_value_tensor(self), opd_value_string(opd_format_name(format))};
  opd_value copy = opd_value_none();
  OPD_TRY(opd_ctx_call(cx, "aten::clone", args, 2, &copy, 1));
  *out = copy.tensor;
  return OPD_OK;
}

static opd_status reshape(opd_ctx *cx, const opd_tensor *self, opd_ints shape, opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(infer_sizes("shape", shape, self, &g, cx->err));
  if (find_strides(self, &g)) return opd_view_as(cx, self, &g, out);
  opd_tensor *copy;
  OPD_TRY(call_clone(cx, self, OPD_CONTIGUOUS_FORMAT, &copy));
  /* A client's kernel may have made the copy, so view checks it afresh. */
  opd_status status = view(cx, copy, (opd_ints){g.size, (size_t)g.ndim}, out);
  opd_tensor_release(copy);
  return status;
}
OPD_BOX(reshape, Tensor, IntList, RetTensor);

static opd_status flatten(opd_ctx *cx, const opd_tensor *self, int64_t start_dim, int64_t end_dim,
                          opd_tensor **out) {
  int first;
  int last;
  OPD_TRY(opd_wrap_dim("start_dim", start_dim, self->ndim, &first, cx->err));
  OPD_TRY(opd_wrap_dim("end_dim", end_dim, self->ndim, &last, cx->err));
  if (first > last)
    return opd_bad_argument(cx->err, "start_dim", "dimension %d comes after end_dim, which is %d",
                            first, last);
  int64_t size[OPD_MAX_DIMS] = {1};
  size_t ndim = 0;
  for (int d = 0; d < self->ndim; d++) {
    if (d > first && d <= last)
      size[ndim - 1] *= self->size[d];
    else
      size[ndim++] = self->size[d];
  }
  return reshape(cx, self, (opd_ints){size, ndim ? ndim : 1}, out);
}
OPD_BOX(flatten, Tensor, Int, Int, RetTensor);

static opd_status contiguous(opd_ctx *cx, const opd_tensor *self, opd_format format,
                             opd_tensor **out) {
  opd_geometry g = opd_geometry_of(self);
  if (opd_layout_is_in_format(self, format)) return opd_view_as(cx, self, &g, out);
  OPD_TRY(opd_layout_of_format(format, g.ndim, g.size, g.stride, cx->err));
  return call_clone(cx, self, format, out);
}
OPD_BOX(contiguous, Tensor, MemoryFormat, RetTensor);

/* Adding and dropping dimensions. */

static opd_status expand(opd_ctx *cx, const opd_tensor *self, opd_ints size, bool implicit,
                         opd_tensor **out) {
  (void)implicit; /* it only marks traces */
  OPD_TRY(opd_expect_rank_fits("size", size.len, cx->err));
  opd_geometry g = {(int)size.len, self->offset};
  bool fits = g.ndim >= self->ndim;
  for (int d = g.ndim - 1, own = self->ndim - 1; fits && d >= 0; d--, own--) {
    int64_t had = own >= 0 ? self->size[own] : 1;
    g.size[d] = size.at[d] == -1 && own >= 0 ? had : size.at[d];
    fits = g.size[d] == had || (had == 1 && g.size[d] >= 0);
    if (g.size[d] == had && self->ndim > 0)
      g.stride[d] =
          own >= 0 ? self->stride[own] : opd_saturating_product(g.size[d + 1], g.stride[d + 1]);
  }
  if (!fits)
    return opd_bad_argument(cx->err, "size", "shape %s does not expand to %s", opd_shape(self).text,
                            opd_sizes(size.len, size.at).text);
  OPD_TRY_AT(opd_view_as(cx, self, &g, out), cx->err, "argument 'size'");
  return OPD_OK;
}
OPD_BOX(expand, Tensor, IntList, Bool, RetTensor);

static opd_status expand_as(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                            opd_tensor **out) {
  return expand(cx, self, (opd_ints){other->size, (size_t)other->ndim}, false, out);
}
OPD_BOX(expand_as, Tensor, Tensor, RetTensor);

static opd_status unsqueeze(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_tensor **out) {
  int at;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim + 1, &at, cx->err));
  OPD_TRY(opd_expect_rank_fits("self", (size_t)self->ndim + 1, cx->err));
  opd_geometry g = opd_geometry_of(self);
  opd_geometry_insert(
      &g, at, 1, at < self->ndim ? opd_saturating_product(self->size[at], self->stride[at]) : 1);
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(unsqueeze, Tensor, Int, RetTensor);

static opd_status squeeze_among(opd_ctx *cx, const opd_tensor *self, opd_dim_set dims,
                                opd_tensor **out) {
  opd_geometry g = opd_geometry_of(self);
  for (int d = g.ndim - 1; d >= 0; d--) {
    if (dims >> d & 1 && g.size[d] == 1) opd_geometry_drop(&g, d);
  }
  return opd_view_as(cx, self, &g, out);
}

static opd_status squeeze(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  return squeeze_among(cx, self, ~(opd_dim_set)0, out);
}
OPD_BOX(squeeze, Tensor, RetTensor);

static opd_status squeeze_dims(opd_ctx *cx, const opd_tensor *self, opd_ints dim,
                               opd_tensor **out) {
  opd_dim_set dims;
  OPD_TRY(opd_dim_set_of("dim", dim, self->ndim, &dims, cx->err));
  return squeeze_among(cx, self, dims, out);
}
OPD_BOX(squeeze_dims, Tensor, IntList, RetTensor);

static opd_status squeeze_dim(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_tensor **out) {
  return squeeze_dims(cx, self, (opd_ints){&dim, 1}, out);
}
OPD_BOX(squeeze_dim, Tensor, Int, RetTensor);

/* Reordering dimensions. */

static opd_status permute(opd_ctx *cx, const opd_tensor *self, opd_ints dims, opd_tensor **out) {
  if (dims.len != (size_t)self->ndim)
    return opd_bad_argument(cx->err, "dims", "expected %d for shape %s, got %zu", self->ndim,
                            opd_shape(self).text, dims.len);
  opd_geometry g = opd_geometry_of(self);
  bool seen[OPD_MAX_DIMS] = {0};
  for (int d = 0; d < g.ndim; d++) {
    int from;
    OPD_TRY(opd_wrap_dim("dims", dims.at[d], g.ndim, &from, cx->err));
    if (seen[from]) return opd_bad_argument(cx->err, "dims", "dimension %d appears twice", from);
    seen[from] = true;
    g.size[d] = self->size[from];
    g.stride[d] = self->stride[from];
  }
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(permute, Tensor, IntList, RetTensor);

static opd_status transpose(opd_ctx *cx, const opd_tensor *self, int64_t dim0, int64_t dim1,
                            opd_tensor **out) {
  int a;
  int b;
  OPD_TRY(opd_wrap_dim("dim0", dim0, self->ndim, &a, cx->err));
  OPD_TRY(opd_wrap_dim("dim1", dim1, self->ndim, &b, cx->err));
  opd_geometry g = opd_geometry_of(self);
  if (a != b) {
    g.size[a] = self->size[b];
    g.size[b] = self->size[a];
    g.stride[a] = self->stride[b];
    g.stride[b] = self->stride[a];
  }
  return opd_view_as(cx, self, &g, out);
}
OPD_BOX(transpose, Tensor, Int, Int, RetTensor);

static opd_status matrix_transpose(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  if (self->ndim <= 2) return transpose(cx, self, 0, -1, out);
  return opd_bad_argument(cx->err, "self", "expected at most 2 dimensions, got shape %s",
                          opd_shape(self).text);
}
OPD_BOX(matrix_transpose, Tensor, RetTensor);

const opd_impl opd_view_impls[] = {
    {"aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", OPD_ANY_DEVICE, &view_kernel},
    {"aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", OPD_ANY_DEVICE, &reshape_kernel},
    {"aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
     OPD_ANY_DEVICE, &contiguous_kernel},
    {"aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
     OPD_ANY_DEVICE, &expand_kernel},
    {"aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", OPD_ANY_DEVICE, &unsqueeze_kernel},
    {"aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)", OPD_ANY_DEVICE, &permute_kernel},
    {"aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", OPD_ANY_DEVICE,
     &transpose_kernel},
    {"aten::t(Tensor(a) self) -> Tensor(a)", OPD_ANY_DEVICE, &matrix_transpose_kernel},
    {"aten::alias(Tensor(a) self) -> Tensor(a)", OPD_ANY_DEVICE, &alias_kernel},
    {"aten::detach(Tensor(a) self) -> Tensor(a)", OPD_ANY_DEVICE, &alias_kernel},
    {"aten::detach_(Tensor(a!) self) -> Tensor(a!)", OPD_ANY_DEVICE, &detach_in_place_kernel},
    {"aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", OPD_ANY_DEVICE, &view_kernel},
    {"aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
     OPD_ANY_DEVICE, &flatten_kernel},
    {"aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", OPD_ANY_DEVICE,
     &expand_as_kernel},
    {"aten::squeeze(Tensor(a) self) -> Tensor(a)", OPD_ANY_DEVICE, &squeeze_kernel},
    {"aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)", OPD_ANY_DEVICE,
     &squeeze_dim_kernel},
    {"aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", OPD_ANY_DEVICE,
     &squeeze_dims_kernel},
    {0},
};
