/* rearrange.c: operators that copy a tensor mirrored, tiled, or with a triangle cleared. */
#include "fresh.h"
#include "iter.h"
#include "opd/box.h"
#include "sizes.h"

static opd_status flip(opd_ctx *cx, const opd_tensor *self, opd_ints dims, opd_tensor **out) {
  opd_dim_set flipped;
  OPD_TRY(opd_dim_set_of("dims", dims, self->ndim, &flipped, cx->err));
  OPD_TRY(opd_fresh_twin(cx, self, OPD_PRESERVE_FORMAT, out));
  if (cx->device == OPD_META || self->numel == 0) return OPD_OK;
  opd_tensor mirror = *self; /* only the walk sees its negative strides */
  for (int d = 0; d < self->ndim; d++) {
    if (!(flipped >> d & 1)) continue;
    mirror.data =
        (char *)mirror.data + (self->size[d] - 1) * self->stride[d] * opd_dtype_size(self->dtype);
    mirror.stride[d] = -self->stride[d];
  }
  return opd_copy_fresh(cx, *out, &mirror);
}
OPD_BOX(flip, Tensor, IntList, RetTensor);

/* Tiling: each dimension of the result splits in two, and the source stands still along the first.
 */

typedef struct {
  int64_t size, to_stride, from_stride;
} axis;

/* Steps through the outer axes for as long as there are more than a tensor can have. */
static opd_status copy_axes(opd_ctx *cx, opd_tensor to, opd_tensor from, const axis *axes,
                            int count) {
  if (count > OPD_MAX_DIMS) {
    for (int64_t i = 0; i < axes->size; i++) {
      OPD_TRY(copy_axes(cx, to, from, axes + 1, count - 1));
      if (i + 1 == axes->size) break;
      to.data = (char *)to.data + axes->to_stride * opd_dtype_size(to.dtype);
      from.data = (char *)from.data + axes->from_stride * opd_dtype_size(to.dtype);
    }
    return OPD_OK;
  }
  to.numel = 1;
  for (int d = 0; d < count; d++) {
    to.numel *= to.size[d] = from.size[d] = axes[d].size;
    to.stride[d] = axes[d].to_stride;
    from.stride[d] = axes[d].from_stride;
  }
  to.ndim = from.ndim = count;
  from.numel = to.numel;
  return opd_copy_fresh(cx, &to, &from);
}

static opd_status repeat(opd_ctx *cx, const opd_tensor *self, opd_ints repeats, opd_tensor **out) {
  OPD_TRY(opd_expect_rank_fits("repeats", repeats.len, cx->err));
  if (repeats.len < (size_t)self->ndim)
    return opd_bad_argument(cx->err, "repeats", "expected at least %d for shape %s, got %zu",
                            self->ndim, opd_shape(self).text, repeats.len);
  opd_geometry g = opd_geometry_of(self);
  while ((size_t)g.ndim < repeats.len) opd_geometry_insert(&g, 0, 1, 0);
  int64_t size[OPD_MAX_DIMS];
  for (int d = 0; d < g.ndim; d++) {
    if (repeats.at[d] < 0 || __builtin_mul_overflow(repeats.at[d], g.size[d], &size[d]))
      return opd_bad_argument(cx->err, "repeats", "shape %s cannot be repeated %s times",
                              opd_shape(self).text, opd_sizes(repeats.len, repeats.at).text);
  }
  OPD_TRY_AT(opd_tensor_new(cx, self->dtype, repeats.len, size, out), cx->err,
             "argument 'repeats'");
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  axis axes[2 * OPD_MAX_DIMS];
  int count = 0;
  for (int d = 0; d < g.ndim; d++) {
    if (repeats.at[d] > 1) axes[count++] = (axis){repeats.at[d], g.size[d] * (*out)->stride[d]};
    if (g.size[d] > 1) axes[count++] = (axis){g.size[d], (*out)->stride[d], g.stride[d]};
  }
  return copy_axes(cx, **out, *self, axes, count);
}
OPD_BOX(repeat, Tensor, IntList, RetTensor);

/* Triangles. */

typedef struct {
  const opd_tensor *t;
  int64_t diagonal; /* within the matrix, or just outside */
  bool keeps_upper;
} triangle;

static void clear_run(char *at, int64_t count, int64_t step, size_t size) {
  static const uint64_t zero;
  if (step == (int64_t)size)
    memset(at, 0, (size_t)count * size);
  else
    opd_cpu_move->copy_grid(size, 1, count, &(opd_grid){at, 0, step}, &(opd_grid){(char *)&zero});
}

/* The items are the elements, in row-major order. */
static void clear_outside(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const triangle *job = arg;
  const opd_tensor *t = job->t;
  size_t size = opd_dtype_size(t->dtype);
  int last = t->ndim - 1;
  int64_t columns = t->size[last];
  int64_t index[OPD_MAX_DIMS] = {0};
  int64_t offset = 0;
  for (int64_t d = last - 1, rest = begin / columns; d >= 0; rest /= t->size[d--]) {
    index[d] = rest % t->size[d];
    offset += index[d] * t->stride[d];
  }
  for (int64_t start = begin - begin % columns; start < end; start += columns) {
    int64_t border = index[last - 1] + job->diagonal;
    int64_t from = opd_max(opd_max(begin - start, 0), job->keeps_upper ? 0 : border + 1);
    int64_t to = opd_min(opd_min(end - start, columns), job->keeps_upper ? border : columns);
    if (from < to)
      clear_run((char *)t->data + (offset + from * t->stride[last]) * size, to - from,
                columns > 1 ? t->stride[last] * (int64_t)size : 0, size);
    for (int d = last - 1; d >= 0; d--) {
      if (++index[d] < t->size[d]) {
        offset += t->stride[d];
        break;
      }
      offset -= (t->size[d] - 1) * t->stride[d];
      index[d] = 0;
    }
  }
}

static opd_status keep_triangle(opd_ctx *cx, const opd_tensor *self, int64_t diagonal, bool upper,
                                opd_target to) {
  if (self->ndim < 2)
    return opd_bad_argument(cx->err, "self", "expected at least 2 dimensions, got shape %s",
                            opd_shape(self).text);
  if (to.given) {
    *to.result = opd_tensor_retain(self); /* it may overlap itself: zeros land in any order */
  } else {
    OPD_TRY(opd_fresh_twin(cx, self, OPD_CONTIGUOUS_FORMAT, to.result));
    OPD_TRY(opd_copy_fresh(cx, *to.result, self));
  }
  if (cx->device == OPD_META) return OPD_OK;
  const int64_t *matrix = self->size + self->ndim - 2;
  triangle job = {*to.result, opd_min(opd_max(diagonal, -matrix[0]), matrix[1]), upper};
  return opd_parallel(cx, self->numel, 16384, clear_outside, &job);
}

#define TRIANGLE(name, upper)                                                        \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, int64_t diagonal,      \
                         opd_tensor **out) {                                         \
    return keep_triangle(cx, self, diagonal, upper, opd_to_new(out));                \
  }                                                                                  \
  OPD_BOX(name, Tensor, Int, RetTensor);                                             \
  static opd_status name##_in_place(opd_ctx *cx, opd_tensor *self, int64_t diagonal, \
                                    opd_tensor **out) {                              \
    return keep_triangle(cx, self, diagonal, upper, opd_to_self(self, out));         \
  }                                                                                  \
  OPD_BOX(name##_in_place, MutTensor, Int, RetTensor)

TRIANGLE(tril, false);
TRIANGLE(triu, true);

const opd_impl opd_rearrange_impls[] = {
    {"aten::flip(Tensor self, int[] dims) -> Tensor", "CPU Meta", &flip_kernel},
    {"aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", "CPU Meta", &repeat_kernel},
    {"aten::tril(Tensor self, SymInt diagonal=0) -> Tensor", "CPU Meta", &tril_kernel},
    {"aten::triu(Tensor self, SymInt diagonal=0) -> Tensor", "CPU Meta", &triu_kernel},
    {"aten::tril_(Tensor(a!) self, SymInt diagonal=0) -> Tensor(a!)", "CPU Meta",
     &tril_in_place_kernel},
    {"aten::triu_(Tensor(a!) self, SymInt diagonal=0) -> Tensor(a!)", "CPU Meta",
     &triu_in_place_kernel},
    {0},
};
