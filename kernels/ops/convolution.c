/* convolution.c: the checks, shapes and strides of convolutions, their gradients and col2im. */
#include "ops/convolution.h"

#include <inttypes.h>

#include "kernels.h"
#include "layout.h"
#include "opd/box.h"
#include "reduce.h"

static const opd_conv_axis unit_axis = {1, 1, 1, .stride = 1, .dilation = 1};

/* Reads the entry for axis `d` from a list that has one for each of `count` axes, or one for all.
 */
static opd_status entry(const char *name, opd_ints list, int count, int d, int64_t least,
                        int64_t *out, opd_error *err) {
  if (list.len != 1 && list.len != (size_t)count)
    return opd_bad_argument(err, name, "expected one value, or one for each of %d axes, got %zu",
                            count, list.len);
  *out = list.at[list.len == 1 ? 0 : d];
  if (*out >= least) return OPD_OK;
  return opd_bad_argument(err, name, "expected at least %" PRId64 ", got %" PRId64, least, *out);
}

static opd_status read_axis(const opd_conv_options *o, int count, int d, opd_conv_axis *a,
                            opd_error *err) {
  OPD_TRY(entry("stride", o->stride, count, d, 1, &a->stride, err));
  OPD_TRY(entry("padding", o->padding, count, d, 0, &a->padding, err));
  return entry("dilation", o->dilation, count, d, 1, &a->dilation, err);
}

/* Finds the grid of an axis that has an image. `name` is the argument that gave the taps. */
static opd_status find_grid(const char *name, opd_conv_axis *a, opd_error *err) {
  int64_t padded;
  int64_t reach;
  if (__builtin_mul_overflow(a->padding, 2, &padded) ||
      __builtin_add_overflow(padded, a->image, &padded))
    return opd_bad_argument(err, "padding", "the padded size overflows");
  if (__builtin_mul_overflow(a->taps - 1, a->dilation, &reach) || reach >= padded)
    return opd_bad_argument(err, name,
                            "a window of %" PRId64 " with dilation %" PRId64
                            " doesn't fit in the padded size %" PRId64,
                            a->taps, a->dilation, padded);
  a->grid = (padded - reach - 1) / a->stride + 1;
  return OPD_OK;
}

static opd_status find_image(opd_conv_axis *a, int64_t extra, bool is_empty, opd_error *err) {
  if (!is_empty && extra >= a->stride && extra >= a->dilation)
    return opd_bad_argument(err, "output_padding",
                            "expected less than the stride or the dilation, got %" PRId64, extra);
  int64_t padded;
  int64_t reach;
  if (__builtin_mul_overflow(a->grid - 1, a->stride, &padded) ||
      __builtin_mul_overflow(a->taps - 1, a->dilation, &reach) ||
      __builtin_add_overflow(padded, reach, &padded) ||
      __builtin_add_overflow(padded, (uint64_t)extra + 1, &padded))
    return opd_bad_argument(err, "stride", "with this dilation, the output's size overflows");
  if (padded < 1 || a->padding > (padded - 1) / 2)
    return opd_bad_argument(err, "padding", "%" PRId64 " on each side leaves nothing of %" PRId64,
                            a->padding, padded);
  a->image = padded - 2 * a->padding;
  return OPD_OK;
}

static opd_status check_operands(const opd_tensor *input, const opd_tensor *weight,
                                 const opd_conv_options *o, opd_error *err) {
  if (weight->ndim < 3 || weight->ndim > 2 + OPD_CONV_AXES)
    return opd_bad_argument(err, "weight", "expected 3, 4 or 5 dimensions, got shape %s",
                            opd_shape(weight).text);
  OPD_TRY(opd_expect_ndim("input", input, weight->ndim, err));
  if (o->groups < 1)
    return opd_bad_argument(err, "groups", "expected at least 1, got %" PRId64, o->groups);
  if (weight->size[0] == 0 || weight->size[0] % o->groups != 0)
    return opd_bad_argument(err, "weight",
                            "expected a first size that is a positive multiple of %" PRId64
                            " groups, got shape %s",
                            o->groups, opd_shape(weight).text);
  int64_t channels;
  if (__builtin_mul_overflow(weight->size[1], o->groups, &channels))
    return opd_bad_argument(err, "groups", "the number of channels overflows");
  if (o->transposed) channels = weight->size[0];
  if (input->size[1] != channels)
    return opd_bad_argument(
        err, "input", "expected %" PRId64 " channels to match 'weight' of shape %s, got shape %s",
        channels, opd_shape(weight).text, opd_shape(input).text);
  if (input->size[0] == 0 || channels == 0) return OPD_OK;
  if (input->numel == 0)
    return opd_bad_argument(err, "input", "only the batch or channels may be empty, got shape %s",
                            opd_shape(input).text);
  if (weight->numel == 0)
    return opd_bad_argument(err, "weight", "expected elements, got shape %s",
                            opd_shape(weight).text);
  OPD_TRY(opd_expect_not_bool("input", input, err));
  return opd_expect_dtype("weight", weight, input->dtype, err);
}

static bool has_channels_last(const opd_tensor *t) {
  return opd_layout_suggest_format(t) != OPD_CONTIGUOUS_FORMAT;
}

/* In three dimensions PyTorch can put channels last only in the cases that it gives to oneDNN. */
static bool volume_keeps_format(const opd_tensor *input, const opd_tensor *weight, int64_t groups) {
  if (input->dtype != OPD_F32) return false;
  return groups > 1 || input->size[0] > 1 || (weight->size[3] > 3 && weight->size[4] > 3) ||
         input->numel / input->size[4] > 20480;
}

/* Channels come last if they do in either operand. A line counts as a plane, and there PyTorch
 * first makes the input contiguous. */
static bool puts_channels_last(const opd_tensor *input, const opd_tensor *weight, int64_t groups) {
  if (input->numel == 0) return false;
  if (input->ndim == 3) {
    opd_tensor planes[] = {opd_conv_as_plane(input), opd_conv_as_plane(weight)};
    return (opd_tensor_is_contiguous(input) && has_channels_last(&planes[0])) ||
           has_channels_last(&planes[1]);
  }
  if (input->ndim == 5 && !volume_keeps_format(input, weight, groups)) return false;
  return has_channels_last(input) || has_channels_last(weight);
}

static opd_status make_outline(const opd_tensor *input, const opd_tensor *weight,
                               const opd_conv_options *o, opd_conv_outline *p, opd_error *err) {
  OPD_TRY(check_operands(input, weight, o, err));
  *p = (opd_conv_outline){
      {o->groups, {unit_axis, unit_axis, unit_axis}},
      {input->size[0], o->transposed ? weight->size[1] * o->groups : weight->size[0]},
      puts_channels_last(input, weight, o->groups)};
  int count = input->ndim - 2;
  for (int d = 0; d < count; d++) {
    opd_conv_axis *a = &p->conv.axis[OPD_CONV_AXES - count + d];
    int64_t extra;
    OPD_TRY(read_axis(o, count, d, a, err));
    OPD_TRY(entry("output_padding", o->output_padding, count, d, 0, &extra, err));
    a->taps = weight->size[2 + d];
    if (a->taps == 0)
      return opd_bad_argument(err, "weight", "expected a window, got shape %s",
                              opd_shape(weight).text);
    a->image = a->grid = input->size[2 + d];
    OPD_TRY(o->transposed ? find_image(a, extra, input->numel == 0, err)
                          : find_grid("weight", a, err));
    p->size[2 + d] = o->transposed ? a->image : a->grid;
  }
  return OPD_OK;
}

static opd_status new_in_format(opd_ctx *cx, const opd_tensor *like, const int64_t *size,
                                bool channels_last, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  uint64_t extent = (uint64_t)size[1]; /* it may wrap, but then the sizes are refused */
  stride[1] = 1;
  for (int d = like->ndim - 1; d > 1; extent *= (uint64_t)size[d--]) stride[d] = (int64_t)extent;
  stride[0] = (int64_t)extent;
  return opd_tensor_new_strided(cx, like->dtype, cx->device, (size_t)like->ndim, size,
                                channels_last ? stride : NULL, out);
}

static opd_status apply(opd_ctx *cx, const opd_conv *conv, bool transposed, const opd_tensor *from,
                        const opd_tensor *weight, const opd_tensor *bias, const opd_tensor *to) {
  if (to->numel == 0 || to->device == OPD_META) return OPD_OK;
  return (transposed ? opd_convolve_transposed : opd_convolve)(cx, conv, from, weight, bias, to);
}

opd_status opd_conv_check(const opd_tensor *input, const opd_tensor *weight, const opd_tensor *bias,
                          const opd_conv_options *o, opd_conv_outline *p, opd_error *err) {
  OPD_TRY(make_outline(input, weight, o, p, err));
  if (bias && (bias->ndim != 1 || bias->size[0] != p->size[1]))
    return opd_bad_argument(err, "bias", "expected shape [%" PRId64 "], got %s", p->size[1],
                            opd_shape(bias).text);
  if (bias && input->numel > 0) OPD_TRY(opd_expect_dtype("bias", bias, input->dtype, err));
  if (input->size[1] == 0) p->size[1] = 0; /* as in PyTorch */
  return OPD_OK;
}

opd_status opd_conv_new_result(opd_ctx *cx, const opd_tensor *input, const opd_conv_outline *p,
                               opd_tensor **out) {
  return new_in_format(cx, input, p->size, p->channels_last, out);
}

static opd_status convolution(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                              const opd_tensor *bias, opd_ints stride, opd_ints padding,
                              opd_ints dilation, bool transposed, opd_ints output_padding,
                              int64_t groups, opd_tensor **out) {
  opd_conv_outline p;
  opd_conv_options o = {stride, padding, dilation, output_padding, transposed, groups};
  OPD_TRY(opd_conv_check(input, weight, bias, &o, &p, cx->err));
  OPD_TRY(opd_conv_new_result(cx, input, &p, out));
  return apply(cx, &p.conv, transposed, input, weight, bias, *out);
}
OPD_BOX(convolution, Tensor, Tensor, OptTensor, IntList, IntList, IntList, Bool, IntList, Int,
        RetTensor);

static opd_status zeros_like(opd_ctx *cx, const opd_tensor *t, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  opd_layout_like(t, stride);
  OPD_TRY(opd_tensor_new_strided(cx, t->dtype, cx->device, (size_t)t->ndim, t->size, stride, out));
  return opd_convolve_fill(cx, *out, NULL);
}

static opd_status find_weight_gradient(opd_ctx *cx, const opd_conv_outline *p,
                                       const opd_tensor *image, const opd_tensor *grid,
                                       const opd_tensor *weight, opd_tensor **out) {
  if (image->numel == 0) return zeros_like(cx, weight, out);
  OPD_TRY(new_in_format(cx, weight, weight->size, p->channels_last, out));
  return cx->device == OPD_META ? OPD_OK : opd_convolve_for_weight(cx, &p->conv, image, grid, *out);
}

static opd_status convolution_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                       const opd_tensor *input, const opd_tensor *weight,
                                       const opd_ints *bias_sizes, opd_ints stride,
                                       opd_ints padding, opd_ints dilation, bool transposed,
                                       opd_ints output_padding, int64_t groups, opd_list mask,
                                       opd_value *grad_input, opd_value *grad_weight,
                                       opd_value *grad_bias) {
  (void)bias_sizes;
  opd_conv_outline p;
  opd_conv_options o = {stride, padding, dilation, output_padding, transposed, groups};
  OPD_TRY(make_outline(input, weight, &o, &p, cx->err));
  if (mask.len != 3)
    return opd_bad_argument(cx->err, "output_mask", "expected 3 values, got %zu", mask.len);
  for (size_t d = 0; d < output_padding.len && !transposed; d++)
    if (output_padding.at[d] != 0)
      return opd_bad_argument(cx->err, "output_padding", "expected 0 unless it is transposed");
  size_t ndim = (size_t)input->ndim;
  bool are_empty = input->numel == 0 && grad_output->numel == 0;
  if (grad_output->ndim != input->ndim ||
      (!are_empty && memcmp(grad_output->size, p.size, ndim * sizeof *p.size) != 0))
    return opd_bad_argument(cx->err, "grad_output", "expected shape %s, got %s",
                            opd_sizes(ndim, p.size).text, opd_shape(grad_output).text);
  OPD_TRY(opd_expect_dtype("grad_output", grad_output, input->dtype, cx->err));
  if (mask.at[0].boolean) {
    OPD_TRY(new_in_format(cx, input, input->size, p.channels_last,
                          opd_unbox_tensor_result(grad_input)));
    OPD_TRY(apply(cx, &p.conv, !transposed, grad_output, weight, NULL, grad_input->tensor));
  }
  if (mask.at[1].boolean)
    OPD_TRY(find_weight_gradient(cx, &p, transposed ? grad_output : input,
                                 transposed ? input : grad_output, weight,
                                 opd_unbox_tensor_result(grad_weight)));
  if (!mask.at[2].boolean) return OPD_OK;
  opd_ints dims = {(int64_t[]){0, 2, 3, 4}, ndim - 1};
  return opd_reduce(cx, &(opd_reduction){&opd_cpu_fold->sum, grad_output, &dims},
                    opd_unbox_tensor_result(grad_bias));
}
OPD_BOX(convolution_backward, Tensor, Tensor, Tensor, OptIntList, IntList, IntList, IntList, Bool,
        IntList, Int, BoolList, RetOptTensor, RetOptTensor, RetOptTensor);

static opd_status col2im(opd_ctx *cx, const opd_tensor *self, opd_ints output_size,
                         opd_ints kernel_size, opd_ints dilation, opd_ints padding, opd_ints stride,
                         opd_tensor **out) {
  int last = self->ndim - 1;
  if ((last != 1 && last != 2) || self->size[last] == 0 || self->size[last - 1] == 0)
    return opd_bad_argument(cx->err, "self",
                            "expected 2 or 3 dimensions, the last two not empty, got shape %s",
                            opd_shape(self).text);
  const char *names[] = {"output_size", "kernel_size", "dilation", "padding", "stride"};
  const opd_ints lists[] = {output_size, kernel_size, dilation, padding, stride};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    if (lists[i].len != 2)
      return opd_bad_argument(cx->err, names[i], "expected 2 values, got %zu", lists[i].len);
  opd_conv conv = {1, {unit_axis}};
  int64_t channels = self->size[last - 1];
  for (int d = 0; d < 2; d++) {
    opd_conv_axis *a = &conv.axis[1 + d];
    OPD_TRY(read_axis(&(opd_conv_options){stride, padding, dilation}, 2, d, a, cx->err));
    OPD_TRY(entry("output_size", output_size, 2, d, 0, &a->image, cx->err));
    OPD_TRY(entry("kernel_size", kernel_size, 2, d, 1, &a->taps, cx->err));
    OPD_TRY(find_grid("kernel_size", a, cx->err));
    if (channels % a->taps != 0)
      return opd_bad_argument(cx->err, "self", "expected rows for whole windows, got shape %s",
                              opd_shape(self).text);
    channels /= a->taps;
  }
  const opd_conv_axis *y = &conv.axis[1];
  const opd_conv_axis *x = &conv.axis[2];
  if (self->size[last] % y->grid != 0 || self->size[last] / y->grid != x->grid)
    return opd_bad_argument(cx->err, "self",
                            "expected a column for each of %" PRId64 " by %" PRId64
                            " windows, got shape %s",
                            y->grid, x->grid, opd_shape(self).text);
  int64_t size[] = {self->size[0], channels, y->image, x->image};
  OPD_TRY(opd_tensor_new(cx, self->dtype, (size_t)self->ndim + 1, size + 2 - last, out));
  if ((*out)->numel == 0 || cx->device == OPD_META) return OPD_OK;
  return opd_convolve_fold(cx, &conv, self, *out);
}
OPD_BOX(col2im, Tensor, IntList, IntList, IntList, IntList, IntList, RetTensor);

const opd_impl opd_convolution_impls[] = {
    {"aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
     "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
     "SymInt groups) -> Tensor",
     "CPU Meta", &convolution_kernel},
    {"aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
     "SymInt[]? bias_sizes, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
     "SymInt[] output_padding, SymInt groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
     "CPU Meta", &convolution_backward_kernel},
    {"aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
     "int[2] padding, int[2] stride) -> Tensor",
     "CPU Meta", &col2im_kernel},
    {0},
};
