/* norm_gradients.c: the gradients of layer norm and group norm. To both, the input is rows that
 * each have a mean and an rstd. They differ in how the weights are spread over those. */
#include "fresh.h"
#include "normalize.h"
#include "opd/box.h"
#include "ops/norm_checks.h"
#include "reduce.h"
#include "temporary.h"

typedef struct {
  const opd_tensor *grad_out, *input, *mean, *rstd, *weight;
  /* The input's elements in three dimensions. The weights are along the second. */
  int64_t size[3];
  bool by_channel;         /* else each row has all the weights, one for each element */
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

/* Sums the elements of a contiguous tensor that share a weight. */
static opd_status sum_by_weight(opd_ctx *cx, const gradients *g, const opd_tensor *terms,
                                const opd_tensor *out) {
  OPD_TEMPORARY opd_tensor *view = NULL;
  OPD_TEMPORARY opd_tensor *sums = NULL;
  OPD_TEMPORARY opd_tensor *flat = NULL;
  OPD_TRY(opd_tensor_view(terms, 3, g->size, NULL, terms->offset, &view, cx->err));
  opd_reduction r = {&opd_cpu_fold->sum, view, &(opd_ints){(const int64_t[]){0, 2}, 2}};
  OPD_TRY(opd_reduce(cx, &r, &sums));
  OPD_TRY(opd_tensor_view(out, 1, &g->size[1], NULL, 0, &flat, cx->err));
  return opd_stage_copy(cx, flat, sums);
}

/* Leaves the input's gradient at `rows.out`. */
static opd_status of_input(opd_ctx *cx, const gradients *g, opd_dtype dtype, opd_rows rows) {
  OPD_TEMPORARY opd_tensor *weight = NULL;
  OPD_TEMPORARY opd_tensor *zeros = NULL;
  OPD_TRY(opd_stage(cx, g->weight, dtype, NULL, &weight));
  if (weight && g->by_channel) {
    OPD_TRY(opd_zeros(cx, dtype, 1, &g->size[1], &zeros));
    opd_channels weighting = {rows.out,
                              rows.grad,
                              g->size[0],
                              g->size[1],
                              g->size[2],
                              .centre = zeros->data,
                              .scale = weight->data,
                              .shift = zeros->data};
    OPD_TRY(opd_rescale_channels(cx, dtype, weighting));
    rows.grad = rows.out;
  } else {
    rows.weight = opd_data_or_null(weight);
  }
  return opd_normalize_dense(cx, &opd_cpu_norm_gradients->layer_norm[dtype], dtype, rows);
}

static opd_status compute(opd_ctx *cx, const gradients *g) {
  if (cx->device == OPD_META) return OPD_OK;
  if (g->input->numel == 0) {
    for (int i = 1; i < 3; i++)
      if (g->of[i]) OPD_TRY(opd_fill(cx, g->of[i], opd_value_float(0)));
    return OPD_OK;
  }
  const opd_dtype dtype = opd_parameter_dtype(g->input->dtype);
  OPD_TEMPORARY opd_tensor *grad = NULL;
  OPD_TEMPORARY opd_tensor *in = NULL;
  OPD_TEMPORARY opd_tensor *mean = NULL;
  OPD_TEMPORARY opd_tensor *rstd = NULL;
  OPD_TEMPORARY opd_tensor *work = NULL;
  OPD_TRY(opd_stage(cx, g->grad_out, dtype, NULL, &grad));
  OPD_TRY(opd_stage(cx, g->input, dtype, NULL, &in));
  OPD_TRY(opd_stage(cx, g->mean, dtype, NULL, &mean));
  OPD_TRY(opd_stage(cx, g->rstd, dtype, NULL, &rstd));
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
  OPD_TRY(of_input(cx, g, dtype, rows));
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
  return compute(cx, &g);
}
OPD_BOX(layer_norm_backward, Tensor, Tensor, IntList, Tensor, Tensor, OptTensor, OptTensor,
        BoolList, RetOptTensor, RetOptTensor, RetOptTensor);

static opd_status group_norm_backward(opd_ctx *cx, const opd_tensor *grad_out,
                                      const opd_tensor *input, const opd_tensor *mean,
                                      const opd_tensor *rstd, const opd_tensor *weight,
                                      int64_t samples, int64_t channels, int64_t pixels,
                                      int64_t groups, opd_list output_mask, opd_value *grad_input,
                                      opd_value *grad_weight, opd_value *grad_bias) {
  OPD_TRY(
      opd_norm_check_groups(input, (opd_groups){samples, channels, pixels, groups}, 0, cx->err));
  gradients g = {grad_out,          input, mean, rstd, weight, {samples, channels, pixels},
                 .by_channel = true};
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
  return compute(cx, &g);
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
