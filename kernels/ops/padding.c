/* padding.c: operators that add a border to the last dimensions, or with a negative width cut one
 * off. The widths come in pairs, before and after, from the last dimension back. */
#include <inttypes.h>

#include "iter.h"
#include "kernels.h"
#include "layout.h"
#include "opd/box.h"
#include "separable.h"
#include "sizes.h"

static const int64_t *widths_of(opd_ints pad, int ndim, int d) {
  static const int64_t none[2] = {0};
  size_t pair = (size_t)(ndim - 1 - d);
  return pair < pad.len / 2 ? pad.at + 2 * pair : none;
}

static opd_status padded_size(const char *name, int64_t size, const int64_t widths[2], int64_t *out,
                              opd_error *err) {
  if (__builtin_add_overflow(size, widths[1], out) || __builtin_add_overflow(*out, widths[0], out))
    return opd_bad_argument(err, name, "the padded size overflows");
  return OPD_OK;
}

/* A part of a tensor that no one else sees, so it needs no reference. */
static opd_tensor narrowed(opd_tensor t, int d, int64_t start, int64_t length) {
  t.numel = t.numel ? t.numel / t.size[d] * length : 0;
  t.size[d] = length;
  if (t.data && t.numel)
    t.data = (char *)t.data + start * t.stride[d] * (int64_t)opd_dtype_size(t.dtype);
  return t;
}

enum { SHORT_LINE = 512 }; /* bytes: filling all of it is faster than stepping between its ends */

/* Writes the two borders of a dimension, and then what lies between them. */
static opd_status fill_around(opd_ctx *cx, opd_tensor rest, const opd_tensor *kept, opd_ints pad,
                              const opd_tensor *value) {
  for (int d = 0; d < rest.ndim; d++) {
    int64_t start = opd_max(widths_of(pad, rest.ndim, d)[0], 0);
    int64_t end = start + kept->size[d];
    opd_tensor borders[] = {narrowed(rest, d, 0, start),
                            narrowed(rest, d, end, rest.size[d] - end)};
    if (rest.numel && rest.size[d] > kept->size[d] &&
        rest.size[d] * rest.stride[d] * (int64_t)opd_dtype_size(rest.dtype) <= SHORT_LINE) {
      borders[0] = rest;
      borders[1].numel = 0;
    }
    for (int i = 0; i < 2; i++) {
      if (borders[i].numel) OPD_TRY(opd_copy_fresh(cx, &borders[i], value));
    }
    rest = narrowed(rest, d, start, kept->size[d]);
  }
  return opd_copy_fresh(cx, &rest, kept);
}

static opd_status constant_pad_nd(opd_ctx *cx, const opd_tensor *self, opd_ints pad,
                                  const opd_value *value, opd_tensor **out) {
  if (pad.len % 2 != 0 || pad.len / 2 > (size_t)self->ndim)
    return opd_bad_argument(cx->err, "pad", "expected at most %d pairs of widths, got %zu numbers",
                            self->ndim, pad.len);
  opd_tensor kept = *self;
  int64_t size[OPD_MAX_DIMS];
  bool grows = false;
  for (int d = 0; d < self->ndim; d++) {
    const int64_t *widths = widths_of(pad, self->ndim, d);
    int64_t length = self->size[d] + opd_min(widths[0], 0);
    if (length < 0 || length + opd_min(widths[1], 0) < 0)
      return opd_bad_argument(cx->err, "pad",
                              "cuts more than the %" PRId64 " elements of dimension %d",
                              self->size[d], d);
    kept = narrowed(kept, d, self->size[d] - length, length + opd_min(widths[1], 0));
    OPD_TRY(padded_size("pad", self->size[d], widths, &size[d], cx->err));
    grows = grows || size[d] > kept.size[d];
  }
  if (!grows) return opd_clone(cx, &kept, cx->device, out);

  opd_scalar cast;
  OPD_TRY(opd_scalar_cast("value", value, self->dtype, &cast, cx->err));
  opd_value filler =
      opd_dtype_is_float(self->dtype) ? opd_value_float(cast.real) : opd_value_int(cast.integer);
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_layout_of_format(opd_layout_suggest_format(self), self->ndim, size, stride, cx->err));
  OPD_TRY(
      opd_tensor_new_strided(cx, self->dtype, cx->device, (size_t)self->ndim, size, stride, out));
  if (cx->device == OPD_META) return OPD_OK;
  opd_number number;
  return fill_around(cx, **out, &kept, pad, opd_number_of(&filler, &number));
}
OPD_BOX(constant_pad_nd, Tensor, IntList, Scalar, RetTensor);

static opd_status pad_by_rule(opd_ctx *cx, const opd_tensor *self, opd_ints padding, int dims,
                              opd_span_rule *rule, opd_tensor **out) {
  if (padding.len != 2 * (size_t)dims)
    return opd_bad_argument(cx->err, "padding", "expected %d widths, got %zu", 2 * dims,
                            padding.len);
  OPD_TRY(opd_expect_images("self", self, dims, cx->err));
  opd_windows windows = {dims, opd_windows_format(self, dims)};
  int64_t longest = 0;
  for (int a = 0; a < dims; a++) {
    const int64_t *widths = widths_of(padding, dims, a);
    opd_axis *axis = &windows.axis[a];
    *axis = (opd_axis){rule, self->size[self->ndim - dims + a], .padding = widths[0]};
    int64_t widest = opd_max(widths[0], widths[1]);
    if (rule == opd_span_reflected && widest >= axis->in)
      return opd_bad_argument(cx->err, "padding",
                              "expected less than the size %" PRId64 ", got %" PRId64, axis->in,
                              widest);
    OPD_TRY(padded_size("padding", axis->in, widths, &axis->out, cx->err));
    longest = opd_max(longest, axis->out);
    /* PyTorch lets a reflection leave some axes empty, but not all. */
    int64_t least = rule == opd_span_reflected ? 0 : 1;
    if (axis->out < least || (a == dims - 1 && longest == 0))
      return opd_bad_argument(cx->err, "padding", "leaves nothing of shape %s",
                              opd_shape(self).text);
  }
  OPD_TRY(opd_windows_result(cx, &windows, self, self->dtype, out));
  return opd_windows_pick(cx, &windows, self, *out);
}

#define PAD(name, dims, rule)                                                   \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_ints padding, \
                         opd_tensor **out) {                                    \
    return pad_by_rule(cx, self, padding, dims, rule, out);                     \
  }                                                                             \
  OPD_BOX(name, Tensor, IntList, RetTensor)
PAD(reflection_pad1d, 1, opd_span_reflected);
PAD(reflection_pad2d, 2, opd_span_reflected);
PAD(reflection_pad3d, 3, opd_span_reflected);
PAD(replication_pad1d, 1, opd_span_replicated);
PAD(replication_pad2d, 2, opd_span_replicated);
PAD(replication_pad3d, 3, opd_span_replicated);

const opd_impl opd_padding_impls[] = {
    {"aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor", "CPU Meta",
     &constant_pad_nd_kernel},
    {"aten::reflection_pad1d(Tensor self, SymInt[2] padding) -> Tensor", "CPU Meta",
     &reflection_pad1d_kernel},
    {"aten::reflection_pad2d(Tensor self, SymInt[4] padding) -> Tensor", "CPU Meta",
     &reflection_pad2d_kernel},
    {"aten::reflection_pad3d(Tensor self, SymInt[6] padding) -> Tensor", "CPU Meta",
     &reflection_pad3d_kernel},
    {"aten::replication_pad1d(Tensor self, SymInt[2] padding) -> Tensor", "CPU Meta",
     &replication_pad1d_kernel},
    {"aten::replication_pad2d(Tensor self, SymInt[4] padding) -> Tensor", "CPU Meta",
     &replication_pad2d_kernel},
    {"aten::replication_pad3d(Tensor self, SymInt[6] padding) -> Tensor", "CPU Meta",
     &replication_pad3d_kernel},
    {0},
};
