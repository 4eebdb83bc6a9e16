/* batch_norm.c: the norm whose statistics are of one channel in all samples. */
#include "channel_norm.h"
#include "iter.h"
#include "kernels.h"
#include "layout.h"
#include "opd/box.h"
#include "ops/norm_checks.h"
#include "overlap.h"
#include "running_norm.h"
#include "temporary.h"

typedef struct {
  const opd_tensor *input, *weight, *bias;
  const opd_tensor *running_mean, *running_var; /* see Note [Writes that a schema omits] */
  bool training;
  double momentum, eps;
} batch;

static opd_status infer(opd_ctx *cx, const batch *b, opd_channel_norm j) {
  opd_running_norm norm = {b->weight, b->bias, b->running_mean, b->running_var, b->eps};
  OPD_NORM_TERMS terms = {0};
  OPD_TRY(opd_running_norm_terms(cx, &norm, opd_parameter_dtype(j.in->dtype), &terms));
  j.channels.centre = terms.centre->data;
  j.channels.scale = terms.scale->data;
  j.channels.shift = terms.shift->data;
  return opd_rescale_channels(cx, j.in->dtype, j.channels);
}

typedef struct {
  double *running;
  const double *latest;
  double momentum, factor;
} blend;

static void blend_in(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const blend *b = arg;
  for (int64_t i = begin; i < end; i++)
    b->running[i] = b->momentum * (b->latest[i] * b->factor) + (1 - b->momentum) * b->running[i];
}

static opd_status update(opd_ctx *cx, const opd_tensor *running, const opd_tensor *latest,
                         double momentum, double factor) {
  OPD_TEMPORARY opd_tensor *next = NULL;
  OPD_TRY(opd_packed_copy(cx, running, OPD_F64, &next));
  OPD_TRY(opd_parallel(cx, next->numel, OPD_STATISTICS_GRAIN, blend_in,
                       &(blend){next->data, latest->data, momentum, factor}));
  return opd_copy(cx, (opd_tensor *)running, next);
}

/* `mean` and `rstd` may be NULL. */
static opd_status train(opd_ctx *cx, const batch *b, opd_channel_norm j, const opd_tensor *mean,
                        const opd_tensor *rstd) {
  const opd_channels *c = &j.channels;
  int64_t count = c->samples * c->pixels;
  int64_t size[] = {c->channels_last ? count : c->samples, c->channels,
                    c->channels_last ? 1 : c->pixels};
  OPD_STATISTICS s = {0};
  OPD_TRY(opd_find_moments(cx, j.in, size, (opd_ints){(const int64_t[]){0, 2}, 2}, &s));
  OPD_TRY(opd_rescale_by(cx, j, &s));
  if (mean) OPD_TRY(opd_copy_fresh(cx, mean, s.mean));
  if (rstd) OPD_TRY(opd_copy_fresh(cx, rstd, s.rstd));
  if (!b->running_mean) return OPD_OK;
  OPD_TRY(update(cx, b->running_mean, s.mean, b->momentum, 1));
  return update(cx, b->running_var, s.variance, b->momentum, (double)count / (double)(count - 1));
}

static opd_status check_batch(const batch *b, opd_dtype dtype, opd_error *err) {
  OPD_TRY(opd_expect_float("input", b->input, err));
  if (b->input->ndim < 2)
    return opd_bad_argument(err, "input", "expected 2 or more dimensions, got shape %s",
                            opd_shape(b->input).text);
  if (b->training && b->input->numel == 0)
    return opd_bad_argument(err, "input", "training needs an element, got shape %s",
                            opd_shape(b->input).text);
  if (!b->running_mean != !b->running_var || (!b->running_mean && !b->training))
    return opd_bad_argument(
        err, b->running_mean ? "running_var" : "running_mean", "%s",
        b->training ? "give both running statistics or neither" : "is needed unless training");
  int64_t channels = b->input->size[1];
  OPD_TRY(opd_norm_check_count("weight", b->weight, channels, dtype, err));
  OPD_TRY(opd_norm_check_count("bias", b->bias, channels, dtype, err));
  OPD_TRY(opd_norm_check_count("running_mean", b->running_mean, channels, dtype, err));
  OPD_TRY(opd_norm_check_count("running_var", b->running_var, channels, dtype, err));
  if (!b->training || !b->running_mean) return OPD_OK;
  OPD_TRY(opd_overlap_refuse_repeats("running_mean", b->running_mean, err));
  return opd_overlap_refuse_repeats("running_var", b->running_var, err);
}

/* Where sizes of 1 leave the format in doubt, PyTorch keeps a dense input's if all else is dense.
 */
static bool keeps_strides(const batch *b) {
  const opd_tensor *others[] = {b->weight, b->bias, b->running_mean, b->running_var};
  for (size_t i = 0; i < sizeof others / sizeof(const opd_tensor *); i++) {
    if (others[i] && !opd_tensor_is_contiguous(others[i])) return false;
  }
  opd_format format = b->input->ndim == 4 ? OPD_CHANNELS_LAST : OPD_CHANNELS_LAST_3D;
  return !opd_tensor_is_contiguous(b->input) && opd_layout_is_in_format(b->input, format);
}

/* `mean` and `rstd` may be NULL. */
static opd_status run_batch(opd_ctx *cx, batch b, opd_tensor **out, opd_tensor **mean,
                            opd_tensor **rstd) {
  const opd_tensor *input = b.input;
  opd_dtype dtype = opd_norm_dtype(input, b.weight ? b.weight : b.bias, b.running_mean);
  OPD_TRY(check_batch(&b, dtype, cx->err));
  OPD_TRY(keeps_strides(&b)
              ? opd_tensor_new_strided(cx, input->dtype, cx->device, (size_t)input->ndim,
                                       input->size, input->stride, out)
              : opd_norm_new_result(cx, input, out));
  int64_t saved = b.training ? input->size[1] : 0;
  if (mean) OPD_TRY(opd_tensor_new(cx, dtype, 1, &saved, mean));
  if (rstd) OPD_TRY(opd_tensor_new(cx, dtype, 1, &saved, rstd));
  if (cx->device == OPD_META || input->numel == 0) return OPD_OK;

  OPD_TEMPORARY opd_tensor *in = NULL;
  OPD_TRY(opd_stage_input(cx, input, input->dtype, (*out)->stride, &in));
  opd_channel_norm j = {in,     b.weight,
                        b.bias, opd_channels_of(in, *out, in->size[0], in->size[1]),
                        b.eps,  .zero_for_constants = true};
  return b.training ? train(cx, &b, j, mean ? *mean : NULL, rstd ? *rstd : NULL) : infer(cx, &b, j);
}

static opd_status batch_norm(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                             const opd_tensor *bias, const opd_tensor *running_mean,
                             const opd_tensor *running_var, bool training, double momentum,
                             double eps, bool cudnn_enabled, opd_tensor **out) {
  (void)cudnn_enabled;
  if (input->numel == 0) { /* then this overload, in PyTorch, only looks for a first channel */
    if (weight && weight->numel == 0) return opd_bad_argument(cx->err, "weight", "is empty");
    if (bias && bias->numel == 0) return opd_bad_argument(cx->err, "bias", "is empty");
    return opd_clone(cx, input, cx->device, out);
  }
  return run_batch(cx,
                   (batch){input, weight, bias, running_mean, running_var, training, momentum, eps},
                   out, NULL, NULL);
}
OPD_BOX(batch_norm, Tensor, OptTensor, OptTensor, OptTensor, OptTensor, Bool, Float, Float, Bool,
        RetTensor);

static opd_status legit(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                        const opd_tensor *bias, opd_tensor *running_mean, opd_tensor *running_var,
                        bool training, double momentum, double eps, opd_tensor **out,
                        opd_tensor **mean, opd_tensor **rstd) {
  return run_batch(cx,
                   (batch){input, weight, bias, running_mean, running_var, training, momentum, eps},
                   out, mean, rstd);
}
OPD_BOX(legit, Tensor, OptTensor, OptTensor, MutTensor, MutTensor, Bool, Float, Float, RetTensor,
        RetTensor, RetTensor);

static opd_status no_stats(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                           const opd_tensor *bias, bool training, double momentum, double eps,
                           opd_tensor **out, opd_tensor **mean, opd_tensor **rstd) {
  if (!training)
    return opd_bad_argument(cx->err, "training",
                            "must be True, as there are no running statistics");
  return legit(cx, input, weight, bias, NULL, NULL, true, momentum, eps, out, mean, rstd);
}
OPD_BOX(no_stats, Tensor, OptTensor, OptTensor, Bool, Float, Float, RetTensor, RetTensor,
        RetTensor);

static opd_status no_training(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                              const opd_tensor *bias, const opd_tensor *running_mean,
                              const opd_tensor *running_var, double momentum, double eps,
                              opd_tensor **out, opd_tensor **mean, opd_tensor **rstd) {
  return run_batch(cx,
                   (batch){input, weight, bias, running_mean, running_var, false, momentum, eps},
                   out, mean, rstd);
}
OPD_BOX(no_training, Tensor, OptTensor, OptTensor, Tensor, Tensor, Float, Float, RetTensor,
        RetTensor, RetTensor);

const opd_impl opd_batch_norm_impls[] = {
    {"aten::batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
     "running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
     "CPU Meta", &batch_norm_kernel},
    {"aten::_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!) "
     "running_mean, Tensor(b!) running_var, bool training, float momentum, float eps) -> (Tensor, "
     "Tensor, Tensor)",
     "CPU Meta", &legit_kernel},
    {"aten::_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, bool "
     "training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
     "CPU Meta", &no_stats_kernel},
    {"aten::_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, "
     "Tensor running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, Tensor, "
     "Tensor)",
     "CPU Meta", &no_training_kernel},
    {0},
};
