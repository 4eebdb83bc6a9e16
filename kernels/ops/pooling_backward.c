/* pooling_backward.c: the gradients of pooling. */
#include <inttypes.h>
#include <stdatomic.h>

#include "fresh.h"
#include "iter.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "ops/pooling_windows.h"
#include "sizes.h"
#include "temporary.h"

/* `t` must be like what the windows give for `self`. */
static opd_status expect_pooled(const char *name, const opd_tensor *t, opd_dtype dtype,
                                const opd_tensor *self, const opd_windows *windows,
                                opd_error *err) {
  int64_t size[OPD_MAX_DIMS];
  memcpy(size, self->size, (size_t)self->ndim * sizeof *size);
  for (int a = 0; a < windows->dims; a++)
    size[self->ndim - windows->dims + a] = windows->axis[a].out;
  OPD_TRY(opd_expect_sizes(name, t, (size_t)self->ndim, size, err));
  return opd_expect_dtype(name, t, dtype, err);
}

static opd_dtype for_sums(opd_dtype dtype) { return opd_dtype_size(dtype) == 2 ? OPD_F32 : dtype; }

static opd_windows mapped(const opd_windows *forward, opd_axis (*map)(const opd_axis *)) {
  opd_windows windows = {forward->dims, forward->format};
  for (int a = 0; a < forward->dims; a++) windows.axis[a] = map(&forward->axis[a]);
  return windows;
}

static opd_status average_backward(opd_ctx *cx, const opd_tensor *grad, const opd_tensor *self,
                                   const opd_windows *forward, opd_tensor **out) {
  OPD_TRY(expect_pooled("grad_output", grad, self->dtype, self, forward, cx->err));
  opd_windows dividing = mapped(forward, opd_axis_shares);
  opd_windows summing = mapped(forward, opd_axis_transposed);
  OPD_TRY(opd_windows_result(cx, &summing, grad, grad->dtype, out));
  OPD_TEMPORARY opd_tensor *shares = NULL;
  OPD_TRY(opd_windows_result(cx, &dividing, grad, for_sums(grad->dtype), &shares));
  OPD_TRY(opd_windows_fold(cx, &dividing, OPD_TAPS_AVERAGE, grad, shares, NULL));
  return opd_windows_fold(cx, &summing, OPD_TAPS_AVERAGE, shares, *out, NULL);
}

static opd_status avg_pool2d_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                      const opd_tensor *self, opd_ints kernel_size, opd_ints stride,
                                      opd_ints padding, bool ceil_mode, bool count_include_pad,
                                      const int64_t *divisor, opd_tensor **out) {
  opd_sliding sliding = {kernel_size,       stride, padding, OPD_NO_DILATION, ceil_mode,
                         count_include_pad, divisor};
  opd_windows windows;
  OPD_TRY(opd_sliding_windows(self, 2, &sliding, &windows, cx->err));
  OPD_TRY(opd_expect_averageable(self, cx->err));
  return average_backward(cx, grad_output, self, &windows, out);
}
OPD_BOX(avg_pool2d_backward, Tensor, Tensor, IntList, IntList, IntList, Bool, Bool, OptInt,
        RetTensor);

static opd_status adaptive_pool2d_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                           const opd_tensor *self, opd_tensor **out) {
  opd_tensor first = *grad_output; /* PyTorch lets the first size be 0, batch or not */
  first.size[0] = 1;
  if (opd_expect_images("grad_output", &first, 2, cx->err) != OPD_OK)
    return opd_expect_images("grad_output", grad_output, 2, cx->err);
  if (self->numel) OPD_TRY(opd_expect_float("self", self, cx->err));
  opd_ints output_size = {grad_output->size + grad_output->ndim - 2, 2};
  opd_windows windows;
  OPD_TRY(opd_adaptive_windows(self, 2, output_size, &windows, cx->err));
  return average_backward(cx, grad_output, self, &windows, out);
}
OPD_BOX(adaptive_pool2d_backward, Tensor, Tensor, RetTensor);

/* One round of adding gradients to the elements that they index. Within a channel they are added in
 * order, by one thread at a time. An item is a channel, or with channels last a few of an image. */
typedef struct {
  const opd_tensor *grad, *indices, *sums; /* contiguous in one format */
  int64_t windows, positions;              /* in a channel */
  int64_t depth;
  int64_t first, count; /* the windows of this round */
  atomic_bool is_out_of_range;
} scatter;

enum { SCATTER_PIECE = 1 << 14, SCATTER_LANES = 32 };

static inline void scatter_item(scatter *s, int64_t item, int64_t depth) {
  const volatile int64_t *indices = s->indices->data;
  const void *grad = s->grad->data;
  void *sums = s->sums->data;
  const bool is_wide = s->sums->dtype == OPD_F64;
  const int64_t positions = s->positions;
  const int64_t image = item / opd_divide_up(depth, SCATTER_LANES);
  const int64_t first_lane = item % opd_divide_up(depth, SCATTER_LANES) * SCATTER_LANES;
  const int64_t first = image * s->windows + s->first;
  for (int64_t window = first, last = first + s->count; window < last; window++) {
    for (int64_t lane = first_lane; lane < opd_min(first_lane + SCATTER_LANES, depth); lane++) {
      int64_t from = window * depth + lane;
      int64_t index = indices[from];
      if (index < 0 || index >= positions) {
        if (index != -1) atomic_store(&s->is_out_of_range, true); /* PyTorch skips -1 */
        continue;
      }
      int64_t to = (image * positions + index) * depth + lane;
      if (is_wide)
        ((double *)sums)[to] += ((const double *)grad)[from];
      else
        ((float *)sums)[to] += ((const float *)grad)[from];
    }
  }
}

static void scatter_items(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  scatter *s = arg;
  for (int64_t item = begin; item < end; item++) {
    if (s->depth == 1) /* a constant, which takes away the inner loop */
      scatter_item(s, item, 1);
    else
      scatter_item(s, item, s->depth);
  }
}

static opd_status scatter_rounds(opd_ctx *cx, scatter *s) {
  int64_t items = s->grad->numel / s->windows / s->depth * opd_divide_up(s->depth, SCATTER_LANES);
  int64_t room = SCATTER_PIECE / opd_min(s->depth, SCATTER_LANES);
  OPD_TRY(opd_fill(cx, s->sums, opd_value_int(0)));
  for (; s->first < s->windows; s->first += s->count) {
    s->count = opd_min(s->windows - s->first, room);
    OPD_TRY(opd_parallel(cx, items, room / s->count, scatter_items, s));
  }
  if (!atomic_load(&s->is_out_of_range)) return OPD_OK;
  return opd_bad_argument(cx->err, "indices", "an index is out of range for %" PRId64 " positions",
                          s->positions);
}

static int64_t area_of(const opd_tensor *t) { return t->size[t->ndim - 2] * t->size[t->ndim - 1]; }

static opd_status scatter_into(opd_ctx *cx, const opd_windows *backward, const opd_tensor *grad,
                               const opd_tensor *indices, const opd_tensor *out) {
  opd_dtype dtype = for_sums(out->dtype);
  OPD_TEMPORARY opd_tensor *dense_grad = NULL;
  OPD_TEMPORARY opd_tensor *dense_indices = NULL;
  OPD_TEMPORARY opd_tensor *wide = NULL;
  OPD_TRY(opd_windows_input(cx, grad, dtype, backward->format, &dense_grad));
  OPD_TRY(opd_windows_input(cx, indices, OPD_I64, backward->format, &dense_indices));
  if (out->dtype != dtype) OPD_TRY(opd_windows_result(cx, backward, out, dtype, &wide));
  scatter s = {dense_grad,    dense_indices, wide ? wide : out,
               area_of(grad), area_of(out),  opd_windows_depth(backward, out)};
  OPD_TRY(scatter_rounds(cx, &s));
  return wide ? opd_copy_fresh(cx, out, wide) : OPD_OK;
}

static opd_status max_pool2d_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                      const opd_tensor *self, opd_ints kernel_size, opd_ints stride,
                                      opd_ints padding, opd_ints dilation, bool ceil_mode,
                                      const opd_tensor *indices, opd_tensor **out) {
  opd_sliding sliding = {kernel_size, stride, padding, dilation, ceil_mode};
  opd_windows forward;
  OPD_TRY(opd_sliding_windows(self, 2, &sliding, &forward, cx->err));
  OPD_TRY(opd_expect_float("self", self, cx->err));
  OPD_TRY(expect_pooled("grad_output", grad_output, self->dtype, self, &forward, cx->err));
  OPD_TRY(expect_pooled("indices", indices, OPD_I64, self, &forward, cx->err));
  opd_windows backward = mapped(&forward, opd_axis_transposed);
  OPD_TRY(opd_windows_result(cx, &backward, self, self->dtype, out));
  if (cx->device == OPD_META || self->numel == 0) return OPD_OK;
  return scatter_into(cx, &backward, grad_output, indices, *out);
}
OPD_BOX(max_pool2d_backward, Tensor, Tensor, IntList, IntList, IntList, IntList, Bool, Tensor,
        RetTensor);

const opd_impl opd_pooling_backward_impls[] = {
    {"aten::avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] "
     "stride, int[2] padding, bool ceil_mode, bool count_include_pad, int? divisor_override) -> "
     "Tensor",
     "CPU Meta", &avg_pool2d_backward_kernel},
    {"aten::_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor", "CPU Meta",
     &adaptive_pool2d_backward_kernel},
    {"aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, "
     "int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
     "CPU Meta", &max_pool2d_backward_kernel},
    {0},
};
