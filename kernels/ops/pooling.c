/* pooling.c: the maximum or average of each window. */
#include "ops/pooling_windows.h"

#include <inttypes.h>

#include "compose.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "pooling.h"
#include "sizes.h"
#include "temporary.h"

/* As in PyTorch, the numbers must fit in 32 bits. So no window's extent overflows. */
static opd_status number_for_axis(const char *name, opd_ints list, int dims, int a, int64_t least,
                                  int64_t *out, opd_error *err) {
  if (list.len != 1 && list.len != (size_t)dims)
    return opd_bad_argument(err, name, "expected one number or one for each of %d axes, got %zu",
                            dims, list.len);
  *out = list.at[list.len == 1 ? 0 : a];
  if (*out < least || *out > INT32_MAX)
    return opd_bad_argument(err, name, "expected %" PRId64 " to %d, got %" PRId64, least, INT32_MAX,
                            *out);
  return OPD_OK;
}

static opd_status count_windows(opd_axis *axis, bool ceil_mode, opd_error *err) {
  if (axis->padding > axis->kernel / 2)
    return opd_bad_argument(err, "padding",
                            "expected at most half of the kernel size %" PRId64 ", got %" PRId64,
                            axis->kernel, axis->padding);
  if (axis->in > INT64_MAX / 2) return opd_bad_argument(err, "self", "the padded size overflows");
  int64_t extent = (axis->kernel - 1) * axis->dilation + 1;
  int64_t slack = axis->in + 2 * axis->padding - extent + (ceil_mode ? axis->stride - 1 : 0);
  if (slack < 0)
    return opd_bad_argument(err, "kernel_size",
                            "a window of %" PRId64 " doesn't fit in a padded size of %" PRId64,
                            extent, axis->in + 2 * axis->padding);
  axis->out = slack / axis->stride + 1;
  if (ceil_mode && (axis->out - 1) * axis->stride >= axis->in + axis->padding) axis->out--;
  axis->longest = opd_min(axis->kernel, opd_divide_up(axis->in, axis->dilation));
  return OPD_OK;
}

opd_status opd_sliding_windows(const opd_tensor *self, int dims, const opd_sliding *sliding,
                               opd_windows *windows, opd_error *err) {
  OPD_TRY(opd_expect_images("self", self, dims, err));
  const int64_t *divisor = sliding->divisor_override;
  if (divisor && *divisor == 0) return opd_bad_argument(err, "divisor_override", "must not be 0");
  *windows = (opd_windows){dims, opd_windows_format(self, dims)};
  opd_ints stride = sliding->stride.len ? sliding->stride : sliding->kernel_size;
  for (int a = 0; a < dims; a++) {
    opd_axis *axis = &windows->axis[a];
    *axis = (opd_axis){opd_span_sliding, self->size[self->ndim - dims + a],
                       .counts_padding = sliding->count_include_pad};
    if (divisor) axis->divisor = a == 0 ? *divisor : 1;
    OPD_TRY(number_for_axis("kernel_size", sliding->kernel_size, dims, a, 1, &axis->kernel, err));
    OPD_TRY(number_for_axis("stride", stride, dims, a, 1, &axis->stride, err));
    OPD_TRY(number_for_axis("padding", sliding->padding, dims, a, 0, &axis->padding, err));
    OPD_TRY(number_for_axis("dilation", sliding->dilation, dims, a, 1, &axis->dilation, err));
    OPD_TRY(count_windows(axis, sliding->ceil_mode, err));
  }
  return OPD_OK;
}

static opd_status expect_length(const char *name, opd_ints list, size_t length, opd_error *err) {
  if (list.len == length) return OPD_OK;
  return opd_bad_argument(err, name, "expected a list of %zu, got one of %zu", length, list.len);
}

opd_status opd_adaptive_windows(const opd_tensor *self, int dims, opd_ints output_size,
                                opd_windows *windows, opd_error *err) {
  OPD_TRY(expect_length("output_size", output_size, (size_t)dims, err));
  bool fits = self->ndim == dims + 1 || self->ndim == dims + 2;
  for (int d = dims == 2 ? self->ndim - 2 : 1; fits && d < self->ndim; d++)
    fits = self->size[d] > 0;
  /* PyTorch lets these have no channels, but in three dimensions only if they have no batch. */
  if (!fits) OPD_TRY(opd_expect_images("self", self, dims, err));
  *windows = (opd_windows){dims, opd_windows_format(self, dims)};
  for (int a = 0; a < dims; a++) {
    if (output_size.at[a] < 0)
      return opd_bad_argument(err, "output_size", "expected 0 or more, got %" PRId64,
                              output_size.at[a]);
    windows->axis[a] = opd_axis_adaptive(self->size[self->ndim - dims + a], output_size.at[a]);
  }
  return OPD_OK;
}

opd_status opd_expect_averageable(const opd_tensor *self, opd_error *err) {
  return self->dtype == OPD_I64 ? OPD_OK : opd_expect_float("self", self, err);
}

/* `indices` may be NULL. */
static opd_status max_pool(opd_ctx *cx, const opd_tensor *self, int dims, opd_sliding sliding,
                           opd_tensor **out, opd_tensor **indices) {
  opd_windows windows;
  OPD_TRY(opd_sliding_windows(self, dims, &sliding, &windows, cx->err));
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  OPD_TRY(opd_windows_result(cx, &windows, self, self->dtype, out));
  if (indices) OPD_TRY(opd_windows_result(cx, &windows, self, OPD_I64, indices));
  return opd_windows_fold(cx, &windows, OPD_TAPS_MAX, self, *out, indices ? *indices : NULL);
}

#define MAX_POOL(name, dims)                                                                   \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_ints kernel_size,            \
                         opd_ints stride, opd_ints padding, opd_ints dilation, bool ceil_mode, \
                         opd_tensor **out) {                                                   \
    opd_sliding sliding = {kernel_size, stride, padding, dilation, ceil_mode};                 \
    return max_pool(cx, self, dims, sliding, out, NULL);                                       \
  }                                                                                            \
  OPD_BOX(name, Tensor, IntList, IntList, IntList, IntList, Bool, RetTensor)
MAX_POOL(max_pool2d, 2);
MAX_POOL(max_pool3d, 3);

#define MAX_POOL_WITH_INDICES(name, dims)                                                      \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_ints kernel_size,            \
                         opd_ints stride, opd_ints padding, opd_ints dilation, bool ceil_mode, \
                         opd_tensor **out, opd_tensor **indices) {                             \
    opd_sliding sliding = {kernel_size, stride, padding, dilation, ceil_mode};                 \
    return max_pool(cx, self, dims, sliding, out, indices);                                    \
  }                                                                                            \
  OPD_BOX(name, Tensor, IntList, IntList, IntList, IntList, Bool, RetTensor, RetTensor)
MAX_POOL_WITH_INDICES(max_pool2d_with_indices, 2);
MAX_POOL_WITH_INDICES(max_pool3d_with_indices, 3);

static opd_status average(opd_ctx *cx, const opd_tensor *self, opd_windows *windows,
                          opd_tensor **out) {
  if (windows->dims == 3) windows->format = OPD_CONTIGUOUS_FORMAT; /* as in PyTorch */
  OPD_TRY(opd_windows_result(cx, windows, self, self->dtype, out));
  return opd_windows_fold(cx, windows, OPD_TAPS_AVERAGE, self, *out, NULL);
}

static opd_status avg_pool(opd_ctx *cx, const opd_tensor *self, int dims, opd_sliding sliding,
                           opd_tensor **out) {
  opd_windows windows;
  OPD_TRY(opd_sliding_windows(self, dims, &sliding, &windows, cx->err));
  OPD_TRY(opd_expect_averageable(self, cx->err));
  for (const opd_axis *axis = windows.axis; dims == 3 && axis < windows.axis + dims; axis++) {
    if (axis->kernel > axis->in)
      return opd_bad_argument(cx->err, "kernel_size",
                              "a window of %" PRId64 " doesn't fit in a size of %" PRId64,
                              axis->kernel, axis->in);
  }
  return average(cx, self, &windows, out);
}

#define AVG_POOL(name, dims)                                                                 \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_ints kernel_size,          \
                         opd_ints stride, opd_ints padding, bool ceil_mode,                  \
                         bool count_include_pad, const int64_t *divisor, opd_tensor **out) { \
    opd_sliding sliding = {kernel_size,       stride, padding, OPD_NO_DILATION, ceil_mode,   \
                           count_include_pad, divisor};                                      \
    return avg_pool(cx, self, dims, sliding, out);                                           \
  }                                                                                          \
  OPD_BOX(name, Tensor, IntList, IntList, IntList, Bool, Bool, OptInt, RetTensor)
AVG_POOL(avg_pool2d, 2);
AVG_POOL(avg_pool3d, 3);

#define ADAPTIVE_POOL(name, dims)                                                   \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_ints output_size, \
                         opd_tensor **out) {                                        \
    opd_windows windows;                                                            \
    OPD_TRY(opd_adaptive_windows(self, dims, output_size, &windows, cx->err));      \
    if (self->numel) OPD_TRY(opd_expect_float("self", self, cx->err));              \
    return average(cx, self, &windows, out);                                        \
  }                                                                                 \
  OPD_BOX(name, Tensor, IntList, RetTensor)
ADAPTIVE_POOL(adaptive_pool2d, 2);
ADAPTIVE_POOL(adaptive_pool3d, 3);

/* Whether opd_whole_images describes it, which is quicker than a general reduction. */
static bool has_small_images(const opd_tensor *t) {
  return (t->ndim == 3 || t->ndim == 4) && t->numel > 0 && opd_dtype_is_float(t->dtype) &&
         t->dtype != OPD_F64 && opd_tensor_is_contiguous(t) &&
         t->size[t->ndim - 2] * t->size[t->ndim - 1] <= OPD_WHOLE_AREA;
}

static opd_status adaptive_avg_pool2d(opd_ctx *cx, const opd_tensor *self, opd_ints output_size,
                                      opd_tensor **out) {
  if (output_size.len != 2 || output_size.at[0] != 1 || output_size.at[1] != 1 ||
      has_small_images(self))
    return OPD_CALL(cx, "aten::_adaptive_avg_pool2d", out, opd_value_tensor(self),
                    opd_value_ints(output_size.at, output_size.len));
  OPD_TRY(OPD_CALL(cx, "aten::mean.dim", out, opd_value_tensor(self),
                   opd_value_ints((const int64_t[]){-2, -1}, 2), opd_value_bool(true)));
  if (opd_windows_format(self, 2) != OPD_CHANNELS_LAST) return OPD_OK;
  /* The same bytes, with strides that pass the format on. */
  OPD_TEMPORARY opd_tensor *mean = *out;
  int64_t size[] = {self->size[0], self->size[1], 1, 1};
  int64_t stride[] = {size[1], 1, size[1], size[1]};
  *out = NULL;
  return opd_tensor_view(mean, 4, size, stride, mean->offset, out, cx->err);
}
OPD_BOX(adaptive_avg_pool2d, Tensor, IntList, RetTensor);

/* Calls `op` with its first argument as images of one row, and drops that row's dimension. */
static opd_status pool_as_rows(opd_ctx *cx, const char *op, opd_value *args, size_t nargs,
                               opd_tensor **out) {
  const opd_tensor *self = args[0].tensor;
  if (self->ndim != 2 && self->ndim != 3)
    return opd_bad_argument(cx->err, "self", "expected 2 or 3 dimensions, got shape %s",
                            opd_shape(self).text);
  OPD_TRY(OPD_CALL(cx, "aten::unsqueeze", out, args[0], opd_value_int(-2)));
  args[0] = opd_value_tensor(*out);
  OPD_TRY(opd_call_for_tensor(cx, op, out, args, nargs));
  return OPD_CALL(cx, "aten::select.int", out, opd_value_tensor(*out), opd_value_int(-2),
                  opd_value_int(0));
}

static opd_status avg_pool1d(opd_ctx *cx, const opd_tensor *self, opd_ints kernel_size,
                             opd_ints stride, opd_ints padding, bool ceil_mode,
                             bool count_include_pad, opd_tensor **out) {
  if (stride.len == 0) stride = kernel_size;
  OPD_TRY(expect_length("kernel_size", kernel_size, 1, cx->err));
  OPD_TRY(expect_length("stride", stride, 1, cx->err));
  OPD_TRY(expect_length("padding", padding, 1, cx->err));
  int64_t pairs[][2] = {{1, kernel_size.at[0]}, {1, stride.at[0]}, {0, padding.at[0]}};
  opd_value args[] = {opd_value_tensor(self),      opd_value_ints(pairs[0], 2),
                      opd_value_ints(pairs[1], 2), opd_value_ints(pairs[2], 2),
                      opd_value_bool(ceil_mode),   opd_value_bool(count_include_pad)};
  return pool_as_rows(cx, "aten::avg_pool2d", args, 6, out);
}
OPD_BOX(avg_pool1d, Tensor, IntList, IntList, IntList, Bool, Bool, RetTensor);

static opd_status adaptive_avg_pool1d(opd_ctx *cx, const opd_tensor *self, opd_ints output_size,
                                      opd_tensor **out) {
  OPD_TRY(expect_length("output_size", output_size, 1, cx->err));
  int64_t pair[] = {1, output_size.at[0]};
  opd_value args[] = {opd_value_tensor(self), opd_value_ints(pair, 2)};
  return pool_as_rows(cx, "aten::adaptive_avg_pool2d", args, 2, out);
}
OPD_BOX(adaptive_avg_pool1d, Tensor, IntList, RetTensor);

const opd_impl opd_pooling_impls[] = {
    {"aten::max_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, int[2] "
     "dilation=1, bool ceil_mode=False) -> Tensor",
     "CPU Meta", &max_pool2d_kernel},
    {"aten::max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] "
     "padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
     "CPU Meta", &max_pool2d_with_indices_kernel},
    {"aten::max_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, int[3] "
     "dilation=1, bool ceil_mode=False) -> Tensor",
     "CPU Meta", &max_pool3d_kernel},
    {"aten::max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] "
     "padding=0, int[3] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
     "CPU Meta", &max_pool3d_with_indices_kernel},
    {"aten::avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], bool "
     "ceil_mode=False, bool count_include_pad=True) -> Tensor",
     "CompositeImplicitAutograd", &avg_pool1d_kernel},
    {"aten::avg_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, bool "
     "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
     "CPU Meta", &avg_pool2d_kernel},
    {"aten::avg_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, bool "
     "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
     "CPU Meta", &avg_pool3d_kernel},
    {"aten::adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
     "CompositeImplicitAutograd", &adaptive_avg_pool1d_kernel},
    {"aten::adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor",
     "CompositeImplicitAutograd", &adaptive_avg_pool2d_kernel},
    {"aten::_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor", "CPU Meta",
     &adaptive_pool2d_kernel},
    {"aten::_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor", "CPU Meta",
     &adaptive_pool3d_kernel},
    {0},
};
