/* view.c: operators that give another geometry to the same storage, on any device. */
#include <inttypes.h>

#include "layout.h"
#include "opd/box.h"
#include "ops/checks.h"

typedef struct {
  int ndim;
  int64_t offset;
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
} geometry;

static geometry geometry_of(const opd_tensor *t) {
  geometry g = {t->ndim, t->offset};
  memcpy(g.size, t->size, (size_t)t->ndim * sizeof *g.size);
  memcpy(g.stride, t->stride, (size_t)t->ndim * sizeof *g.stride);
  return g;
}

static opd_status view_as(opd_ctx *cx, const opd_tensor *base, const geometry *g,
                          opd_tensor **out) {
  return opd_tensor_view(base, (size_t)g->ndim, g->size, g->stride, g->offset, out, cx->err);
}

/* For numbers that are not negative. A stride can saturate only where no step is ever taken along
 * it. An offset can only in an empty view, which is then refused. */
static int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static void skip_along(geometry *g, int dim, int64_t count) {
  if (__builtin_add_overflow(g->offset, saturating_product(count, g->stride[dim]), &g->offset))
    g->offset = INT64_MAX;
}

/* Reshaping. */

/* Sets the sizes to `shape`, where one -1 stands for whatever gives the elements of `self`. */
static opd_status infer_sizes(const char *name, opd_ints shape, const opd_tensor *self, geometry *g,
                              opd_error *err) {
  OPD_TRY(opd_expect_rank_fits(name, shape.len, err));
  *g = (geometry){(int)shape.len, self->offset};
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

static void make_contiguous(geometry *g) {
  int64_t next = 1;
  for (int d = g->ndim - 1; d >= 0; d--) {
    g->stride[d] = next;
    if (g->size[d] > 0) next = saturating_product(next, g->size[d]);
  }
}

/* Finds strides with which the sizes of `g` see the elements of `self` in order, if there are any.
 * `self` splits into runs of dimensions that are contiguous with each other, and the new dimensions
 * must split at the same places. */
static bool find_strides(const opd_tensor *self, geometry *g) {
  if (self->numel == 0 || self->ndim == 0) {
    size_t bytes = (size_t)g->ndim * sizeof *g->size;
    make_contiguous(g);
    if (g->ndim == self->ndim && memcmp(g->size, self->size, bytes) == 0) *g = geometry_of(self);
    return true;
  }
  int next = g->ndim - 1;
  for (int d = self->ndim - 1; d >= 0;) {
    int64_t step = self->stride[d];
    int64_t run = self->size[d--];
    while (d >= 0 && (self->size[d] == 1 || self->stride[d] == saturating_product(run, step)))
      run *= self->size[d--];
    int64_t covered = 1;
    for (; next >= 0 && (covered < run || g->size[next] == 1); next--) {
      g->stride[next] = saturating_product(covered, step);
      covered *= g->size[next];
    }
    if (covered != run) return false;
  }
  return next < 0;
}

static opd_status view(opd_ctx *cx, const opd_tensor *self, opd_ints size, opd_tensor **out) {
  geometry g;
  OPD_TRY(infer_sizes("size", size, self, &g, cx->err));
  if (find_strides(self, &g)) return view_as(cx, self, &g, out);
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
  geometry g;
  OPD_TRY(infer_sizes("shape", shape, self, &g, cx->err));
  if (find_strides(self, &g)) return view_as(cx, self, &g, out);
  opd_tensor *copy;
  OPD_TRY(call_clone(cx, self, OPD_CONTIGUOUS_FORMAT, &copy));
  /* A client's kernel may have made the copy, so view checks it afresh. */
  opd_status status = view(cx, copy, (opd_ints){g.size, (size_t)g.ndim}, out);
  opd_tensor_release(copy);
  return status;
}
OPD_BOX(reshape, Tensor, IntList, RetTensor);

static opd_status contiguous(opd_ctx *cx, const opd_tensor *self, opd_format format,
                             opd_tensor **out) {
  geometry g = geometry_of(self);
  if (opd_layout_is_in_format(self, format)) return view_as(cx, self, &g, out);
  OPD_TRY(opd_layout_of_format(format, g.ndim, g.size, g.stride, cx->err));
  return call_clone(cx, self, format, out);
}
OPD_BOX(contiguous, Tensor, MemoryFormat, RetTensor);

/* Adding dimensions. */

static opd_status expand(opd_ctx *cx, const opd_tensor *self, opd_ints size, bool implicit,
                         opd_tensor **out) {
  (void)implicit; /* it only marks traces */
  OPD_TRY(opd_expect_rank_fits("size", size.len, cx->err));
  geometry g = {(int)size.len, self->offset};
  bool fits = g.ndim >= self->ndim;
  for (int d = g.ndim - 1, own = self->ndim - 1; fits && d >= 0; d--, own--) {
    int64_t had = own >= 0 ? self->size[own] : 1;
    g.size[d] = size.at[d] == -1 && own >= 0 ? had : size.at[d];
    fits = g.size[d] == had || (had == 1 && g.size[d] >= 0);
    if (g.size[d] == had && self->ndim > 0)
      g.stride[d] =
          own >= 0 ? self->stride[own] : saturating_product(g.size[d + 1], g.stride[d + 1]);
  }
  if (!fits)
    return opd_bad_argument(cx->err, "size", "shape %s does not expand to %s", opd_shape(self).text,
                            opd_sizes(size.len, size.at).text);
  OPD_TRY_AT(view_as(cx, self, &g, out), cx->err, "argument 'size'");
  return OPD_OK;
}
OPD_BOX(expand, Tensor, IntList, Bool, RetTensor);

static opd_status unsqueeze(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_tensor **out) {
  int at;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim + 1, &at, cx->err));
  OPD_TRY(opd_expect_rank_fits("self", (size_t)self->ndim + 1, cx->err));
  geometry g = geometry_of(self);
  for (int d = g.ndim++; d > at; d--) {
    g.size[d] = g.size[d - 1];
    g.stride[d] = g.stride[d - 1];
  }
  g.size[at] = 1;
  g.stride[at] = at < self->ndim ? saturating_product(self->size[at], self->stride[at]) : 1;
  return view_as(cx, self, &g, out);
}
OPD_BOX(unsqueeze, Tensor, Int, RetTensor);

/* Reordering dimensions. */

static opd_status permute(opd_ctx *cx, const opd_tensor *self, opd_ints dims, opd_tensor **out) {
  if (dims.len != (size_t)self->ndim)
    return opd_bad_argument(cx->err, "dims", "expected %d for shape %s, got %zu", self->ndim,
                            opd_shape(self).text, dims.len);
  geometry g = geometry_of(self);
  bool seen[OPD_MAX_DIMS] = {0};
  for (int d = 0; d < g.ndim; d++) {
    int from;
    OPD_TRY(opd_wrap_dim("dims", dims.at[d], g.ndim, &from, cx->err));
    if (seen[from]) return opd_bad_argument(cx->err, "dims", "dimension %d appears twice", from);
    seen[from] = true;
    g.size[d] = self->size[from];
    g.stride[d] = self->stride[from];
  }
  return view_as(cx, self, &g, out);
}
OPD_BOX(permute, Tensor, IntList, RetTensor);

static opd_status transpose(opd_ctx *cx, const opd_tensor *self, int64_t dim0, int64_t dim1,
                            opd_tensor **out) {
  int a;
  int b;
  OPD_TRY(opd_wrap_dim("dim0", dim0, self->ndim, &a, cx->err));
  OPD_TRY(opd_wrap_dim("dim1", dim1, self->ndim, &b, cx->err));
  geometry g = geometry_of(self);
  if (a != b) {
    g.size[a] = self->size[b];
    g.size[b] = self->size[a];
    g.stride[a] = self->stride[b];
    g.stride[b] = self->stride[a];
  }
  return view_as(cx, self, &g, out);
}
OPD_BOX(transpose, Tensor, Int, Int, RetTensor);

static opd_status matrix_transpose(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  if (self->ndim <= 2) return transpose(cx, self, 0, -1, out);
  return opd_bad_argument(cx->err, "self", "expected at most 2 dimensions, got shape %s",
                          opd_shape(self).text);
}
OPD_BOX(matrix_transpose, Tensor, RetTensor);

/* Taking a part. */

static opd_status wrap_real_dim(const opd_tensor *self, int64_t dim, int *out, opd_error *err) {
  if (self->ndim == 0)
    return opd_bad_argument(err, "self", "expected at least 1 dimension, got shape []");
  return opd_wrap_dim("dim", dim, self->ndim, out, err);
}

static opd_status select_index(opd_ctx *cx, const opd_tensor *self, int64_t dim, int64_t index,
                               opd_tensor **out) {
  int at;
  OPD_TRY(wrap_real_dim(self, dim, &at, cx->err));
  int64_t size = self->size[at];
  if (index < -size || index >= size)
    return opd_bad_argument(cx->err, "index",
                            "%" PRId64 " is out of range for dimension %d of shape %s", index, at,
                            opd_shape(self).text);
  geometry g = geometry_of(self);
  skip_along(&g, at, index < 0 ? index + size : index);
  g.ndim--;
  for (int d = at; d < g.ndim; d++) {
    g.size[d] = g.size[d + 1];
    g.stride[d] = g.stride[d + 1];
  }
  return view_as(cx, self, &g, out);
}
OPD_BOX(select_index, Tensor, Int, Int, RetTensor);

/* A bound of a slice, which may count from the end, brought between `least` and `size`. */
static int64_t clamp_bound(int64_t bound, int64_t least, int64_t size) {
  if (bound < 0) bound += size;
  if (bound < least) return least;
  return bound < size ? bound : size;
}

static opd_status slice(opd_ctx *cx, const opd_tensor *self, int64_t dim, const int64_t *start,
                        const int64_t *end, int64_t step, opd_tensor **out) {
  int at;
  OPD_TRY(wrap_real_dim(self, dim, &at, cx->err));
  if (step <= 0) return opd_bad_argument(cx->err, "step", "must be positive, got %" PRId64, step);
  int64_t first = clamp_bound(start ? *start : 0, 0, self->size[at]);
  int64_t length = clamp_bound(end ? *end : INT64_MAX, first, self->size[at]) - first;
  geometry g = geometry_of(self);
  skip_along(&g, at, first);
  g.size[at] = length / step + (length % step != 0);
  g.stride[at] = saturating_product(g.stride[at], step);
  return view_as(cx, self, &g, out);
}
OPD_BOX(slice, Tensor, Int, OptInt, OptInt, Int, RetTensor);

#define ANY_DEVICE "CompositeExplicitAutograd"
const opd_impl opd_view_impls[] = {
    {"aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", ANY_DEVICE, &view_kernel},
    {"aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", ANY_DEVICE, &reshape_kernel},
    {"aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)", ANY_DEVICE,
     &contiguous_kernel},
    {"aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)", ANY_DEVICE,
     &expand_kernel},
    {"aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", ANY_DEVICE, &unsqueeze_kernel},
    {"aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)", ANY_DEVICE, &permute_kernel},
    {"aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", ANY_DEVICE,
     &transpose_kernel},
    {"aten::t(Tensor(a) self) -> Tensor(a)", ANY_DEVICE, &matrix_transpose_kernel},
    {"aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", ANY_DEVICE,
     &select_index_kernel},
    {"aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
     "SymInt step=1) -> Tensor(a)",
     ANY_DEVICE, &slice_kernel},
    {0},
};
