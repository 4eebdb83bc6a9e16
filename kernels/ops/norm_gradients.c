/* norm_gradients.c: the gradients of layer norm and group norm. */
#include "fresh.h"
#include "iter.h"
#include "layout.h"
#include "normalize.h"
#include "opd/box.h"
#include "ops/norm_checks.h"
#include "reduce.h"
#include "temporary.h"

typedef struct {
  const opd_tensor *grad_out, *input, *mean, *rstd, *weight;
  /* The input's elements in three dimensions. The weights are along the second. */
  int64_t size[3];
  const opd_tensor *of[3]; /* the gradients of the input, weight and bias, where wanted */
} gradients;

static opd_status check(const gradients *g, int64_t rows, opd_dtype dtype, opd_list output_mask,
                        opd_error *err) {
  if (output_mask.len != 3)
    return opd_bad_argument(err, "output_mask", "expected 3 bools, got %zu", output_mask.len);
  OPD_TRY(opd_norm_check_count("grad_out", g->grad_out, g->input->numel, g->input->dtype, err));
  OPD_TRY(opd_norm_check_count("mean", g->mean, rows, dtype, err));
  return opd_norm_check_count("rstd", g->rstd, rows, dtype, err);
}

static opd_status of_no_elements(opd_ctx *cx, const gradients *g) {
  for (int i = 1; i < 3 && cx->device != OPD_META; i++)
    if (g->of[i]) OPD_TRY(opd_fill(cx, g->of[i], opd_value_float(0)));
  return OPD_OK;
}

/* Replaces `*t` with its sums along `dim`, which it keeps. */
static opd_status sum_along(opd_ctx *cx, opd_tensor **t, int64_t dim) {
  OPD_TEMPORARY opd_tensor *terms = *t;
  *t = NULL;
  opd_reduction r = {&opd_cpu_fold->sum, terms, &(opd_ints){&dim, 1}, .keepdim = true};
  return opd_reduce(cx, &r, t);
}

/* Sums the elements of a contiguous tensor that share a weight, one from each row or sample. */
static opd_status sum_by_weight(opd_ctx *cx, const gradients *g, const opd_tensor *terms,
                                const opd_tensor *out) {
  OPD_TEMPORARY opd_tensor *sums = NULL;
  OPD_TEMPORARY opd_tensor *flat = NULL;
  OPD_TRY(opd_tensor_view(terms, 2, g->size, NULL, terms->offset, &sums, cx->err));
  OPD_TRY(sum_along(cx, &sums, 0));
  OPD_TRY(opd_tensor_view(out, 2, sums->size, NULL, 0, &flat, cx->err));
  return opd_stage_copy(cx, flat, sums);
}

/* Layer norm. */

static opd_status of_rows(opd_ctx *cx, const gradients *g) {
  if (cx->device == OPD_META || g->input->numel == 0) return of_no_elements(cx, g);
  const opd_dtype dtype = opd_parameter_dtype(g->input->dtype);
  OPD_TEMPORARY opd_tensor *grad = NULL;
  OPD_TEMPORARY opd_tensor *in = NULL;
  OPD_TEMPORARY opd_tensor *mean = NULL;
  OPD_TEMPORARY opd_tensor *rstd = NULL;
  OPD_TEMPORARY opd_tensor *work = NULL;
  OPD_TRY(opd_stage_input(cx, g->grad_out, dtype, NULL, &grad));
  OPD_TRY(opd_stage_input(cx, g->input, dtype, NULL, &in));
  OPD_TRY(opd_stage_input(cx, g->mean, dtype, NULL, &mean));
  OPD_TRY(opd_stage_input(cx, g->rstd, dtype, NULL, &rstd));
  OPD_TRY(g->of[0] ? opd_stage_result(cx, g->of[0], dtype, NULL, &work)
                   : opd_tensor_new(cx, dtype, 1, &in->numel, &work));
  opd_rows rows = {
      work->data,         in->data,           mean->numel,       in->numel / mean->numel,
      .mean = mean->data, .rstd = rstd->data, .grad = grad->data};
  if (g->of[2]) OPD_TRY(sum_by_weight(cx, g, grad, g->of[2]));
  if (g->of[1]) {
    OPD_TRY(opd_normalize_dense(cx, &opd_cpu_norm_gradients->weight_terms[dtype], dtype, rows));
    OPD_TRY(sum_by_weight(cx, g, work, g->of[1]));
  }
  if (!g->of[0]) return OPD_OK;
  OPD_TEMPORARY opd_tensor *weight = NULL;
  OPD_TRY(opd_stage_input(cx, g->weight, dtype, NULL, &weight));
  rows.weight = opd_data_or_null(weight);
  OPD_TRY(opd_normalize_dense(cx, &opd_cpu_norm_gradients->layer_norm[dtype], dtype, rows));
  return opd_stage_copy(cx, g->of[0], work);
}

/* Wraps where an empty input has other sizes that are huge. */
static int64_t product(const int64_t *sizes, size_t count) {
  uint64_t result = 1;
  for (size_t i = 0; i < count; i++) result *= (uint64_t)sizes[i];
  return (int64_t)result;
}

static opd_status layer_norm_backward(opd_ctx *cx, const opd_tensor *grad_out,
                                      const opd_tensor *input, opd_ints shape,
                                      const opd_tensor *mean, const opd_tensor *rstd,
                                      const opd_tensor *weight, const opd_tensor *bias,
                                      opd_list output_mask, opd_value *grad_input,
                                      opd_value *grad_weight, opd_value *grad_bias) {
  OPD_TRY(opd_norm_check_layer(input, shape, weight, bias, cx->err));
  int64_t rows = product(input->size, (size_t)input->ndim - shape.len);
  gradients g = {grad_out, input, mean, rstd, weight, {rows, product(shape.at, shape.len), 1}};
  opd_dtype dtype = opd_norm_dtype(input, weight ? weight : bias, mean);
  OPD_TRY(check(&g, rows, dtype, output_mask, cx->err));
  opd_value *results[] = {grad_input, grad_weight, grad_bias};
  const opd_tensor *like[] = {input, weight, bias};
  for (int i = 0; i < 3; i++) {
    if (!output_mask.at[i].boolean) continue;
    if (!like[i])
      return opd_bad_argument(cx->err, i == 1 ? "weight" : "bias",
                              "is needed, as output_mask asks for its gradient");
    OPD_TRY(opd_tensor_new(cx, like[i]->dtype, (size_t)like[i]->ndim, like[i]->size,
                           opd_unbox_tensor_result(results[i])));
    g.of[i] = results[i]->tensor;
  }
  return of_rows(cx, &g);
}
OPD_BOX(layer_norm_backward, Tensor, Tensor, IntList, Tensor, Tensor, OptTensor, OptTensor,
        BoolList, RetOptTensor, RetOptTensor, RetOptTensor);

/* Group norm. Its tensors are seen as samples, groups, the channels of a group, and pixels. Two
 * sums over each channel's pixels give all the rest, so channels that come last may stay there. */

/* Gives a view with these sizes of `t`, or of a copy in the dtype to compute in. */
static opd_status view_groups(opd_ctx *cx, const opd_tensor *t, const int64_t size[4],
                              opd_tensor **view) {
  const int64_t channels = size[1] * size[2];
  const int64_t last[] = {channels * size[3], size[2], 1, channels};
  bool fits = t->ndim > 2 && t->size[0] == size[0] && t->size[1] == channels;
  opd_format format = fits ? opd_layout_suggest_format(t) : OPD_CONTIGUOUS_FORMAT;
  int64_t stride[OPD_MAX_DIMS];
  OPD_TEMPORARY opd_tensor *staged = NULL;
  OPD_TRY(opd_layout_of_format(format, t->ndim, t->size, stride, cx->err));
  OPD_TRY(opd_stage_input(cx, t, opd_parameter_dtype(t->dtype), stride, &staged));
  return opd_tensor_view(staged, 4, size, format == OPD_CONTIGUOUS_FORMAT ? NULL : last,
                         staged->offset, view, cx->err);
}

/* Gives a new tensor with `factor` times `t` for each channel of each sample. */
static opd_status per_channel(opd_ctx *cx, const opd_tensor *t, double factor,
                              const int64_t size[4], opd_tensor **out) {
  opd_tensor repeated = *t; /* a view that no one else sees, so it needs no reference */
  repeated.size[2] = size[2];
  repeated.stride[2] = 0;
  repeated.numel *= size[2];
  opd_iter it = {&opd_cpu_binary->mul_by,
                 {{"mean", &repeated}},
                 .params = {{.real = factor}},
                 .contiguous = true};
  return opd_iter_run(cx, &it, opd_to_new(out));
}

/* Replaces `*t` with a contiguous product. */
static opd_status multiply(opd_ctx *cx, opd_tensor **t, const opd_tensor *other) {
  OPD_TEMPORARY opd_tensor *self = *t;
  *t = NULL;
  opd_iter it = {&opd_cpu_binary->mul, {{"self", self}, {"other", other}}, .contiguous = true};
  return opd_iter_run(cx, &it, opd_to_new(t));
}

/* Replaces each channel's sum with minus the mean over its group's elements, weighted by `gain`. */
static opd_status pool_group(opd_ctx *cx, opd_tensor **sums, const opd_tensor *gain,
                             const int64_t size[4]) {
  OPD_TRY(multiply(cx, sums, gain));
  OPD_TRY(sum_along(cx, sums, 2));
  OPD_TEMPORARY opd_tensor *totals = *sums;
  *sums = NULL;
  return per_channel(cx, totals, -1 / (double)(size[2] * size[3]), size, sums);
}

static opd_status of_groups(opd_ctx *cx, const gradients *g, int64_t groups) {
  if (cx->device == OPD_META || g->input->numel == 0) return of_no_elements(cx, g);
  const int64_t size[] = {g->size[0], groups, g->size[1] / groups, g->size[2]};
  const int64_t by_group[] = {size[0], groups, 1, 1};
  const opd_dtype dtype = opd_parameter_dtype(g->input->dtype);
  OPD_TEMPORARY opd_tensor *in = NULL;
  OPD_TEMPORARY opd_tensor *grad_out = NULL;
  OPD_TEMPORARY opd_tensor *grad = NULL;
  OPD_TEMPORARY opd_tensor *mean = NULL;
  OPD_TEMPORARY opd_tensor *rstd = NULL;
  OPD_TEMPORARY opd_tensor *centre = NULL;
  OPD_TEMPORARY opd_tensor *gain = NULL;
  OPD_TEMPORARY opd_tensor *zeros = NULL;
  OPD_TEMPORARY opd_tensor *work = NULL;
  OPD_TRY(view_groups(cx, g->input, size, &in));
  OPD_TRY(view_groups(cx, g->grad_out, size, &grad_out));
  OPD_TRY(opd_stage_input(cx, grad_out, dtype, in->stride, &grad));
  OPD_TRY(view_groups(cx, g->mean, by_group, &mean));
  OPD_TRY(view_groups(cx, g->rstd, by_group, &rstd));
  OPD_TRY(per_channel(cx, mean, 1, size, &centre));
  OPD_TRY(per_channel(cx, rstd, 1, size, &gain));
  OPD_TRY(opd_zeros(cx, dtype, 2, g->size, &zeros));
  /* The result is the workspace, if it is laid out as the input's view is. */
  const bool last = !opd_tensor_is_contiguous(in);
  const opd_tensor *out = g->of[0];
  const bool direct = out && out->dtype == dtype && last != opd_tensor_is_contiguous(out);
  OPD_TRY(direct ? opd_tensor_view(out, 4, size, in->stride, 0, &work, cx->err)
                 : opd_tensor_new_strided(cx, dtype, cx->device, 4, size, in->stride, &work));
  opd_channels c = {work->data, in->data,     g->size[0], g->size[1],  g->size[2], last,
                    true,       centre->data, gain->data, zeros->data, grad->data};
  OPD_TRY(opd_rescale_channels(cx, dtype, c));

  OPD_TEMPORARY opd_tensor *scale = opd_tensor_retain(work);
  OPD_TEMPORARY opd_tensor *shift = opd_tensor_retain(grad);
  OPD_TRY(sum_along(cx, &scale, 3));
  OPD_TRY(sum_along(cx, &shift, 3));
  if (g->of[1]) OPD_TRY(sum_by_weight(cx, g, scale, g->of[1]));
  if (g->of[2]) OPD_TRY(sum_by_weight(cx, g, shift, g->of[2]));
  if (!out) return OPD_OK;

  /* The input's gradient is (in - centre) * scale + shift + grad * gain. */
  OPD_TEMPORARY opd_tensor *weight = NULL;
  if (g->weight) {
    OPD_TRY(view_groups(cx, g->weight, (int64_t[]){1, groups, size[2], 1}, &weight));
    OPD_TRY(multiply(cx, &gain, weight));
  }
  OPD_TRY(multiply(cx, &scale, rstd));
  OPD_TRY(pool_group(cx, &scale, gain, size));
  OPD_TRY(pool_group(cx, &shift, gain, size));
  c.scale = scale->data;
  c.shift = shift->data;
  c.gain = gain->data;
  OPD_TRY(opd_rescale_channels(cx, dtype, c));
  if (direct) return OPD_OK;
  OPD_TEMPORARY opd_tensor *shaped = NULL;
  OPD_TRY(opd_tensor_view(work, (size_t)out->ndim, out->size, last ? out->stride : NULL, 0, &shaped,
                          cx->err));
  return opd_copy_fresh(cx, out, shaped);
}

static opd_status group_norm_backward(opd_ctx *cx, const opd_tensor *grad_out,
                                      const opd_tensor *input, const opd_tensor *mean,
                                      const opd_tensor *rstd, const opd_tensor *weight,
                                      int64_t samples, int64_t channels, int64_t pixels,
                                      int64_t groups, opd_list output_mask, opd_value *grad_input,
                                      opd_value *grad_weight, opd_value *grad_bias) {
  OPD_TRY(
      opd_norm_check_groups(input, (opd_groups){samples, channels, pixels, groups}, 0, cx->err));
  gradients g = {grad_out, input, mean, rstd, weight, {samples, channels, pixels}};
  opd_dtype dtype = opd_norm_dtype(input, mean, NULL);
  OPD_TRY(check(&g, product((int64_t[]){samples, groups}, 2), dtype, output_mask, cx->err));
  OPD_TRY(opd_norm_check_count("weight", weight, channels, dtype, cx->err));
  opd_value *results[] = {grad_input, grad_weight, grad_bias};
  for (int i = 0; i < 3; i++) {
    if (!output_mask.at[i].boolean) continue;
    opd_tensor **out = opd_unbox_tensor_result(results[i]);
    OPD_TRY(i == 0 ? opd_norm_new_result(cx, input, out)
                   : opd_tensor_new(cx, weight ? dtype : input->dtype, 1, &channels, out));
    g.of[i] = *out;
  }
  return of_groups(cx, &g, groups);
}
OPD_BOX(group_norm_backward, Tensor, Tensor, Tensor, Tensor, OptTensor, Int, Int, Int, Int,
        BoolList, RetOptTensor, RetOptTensor, RetOptTensor);

const opd_impl opd_norm_gradients_impls[] = {
    {"aten::native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, "
     "Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, "
     "Tensor, Tensor)",
     "CPU Meta", &layer_norm_backward_kernel},
    {"aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
     "Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) -> (Tensor, "
     "Tensor, Tensor)",
     "CPU Meta", &group_norm_backward_kernel},
    {0},
};
