/* channel_norms.c: batch norm and group norm. Both find a centre, scale and shift for each channel,
 * and then rescale the input in the result's memory format. */
#include <math.h>

#include "iter.h"
#include "kernels.h"
#include "layout.h"
#include "normalize.h"
#include "opd/box.h"
#include "ops/norm_checks.h"
#include "overlap.h"
#include "reduce.h"
#include "temporary.h"

enum { GRAIN = 4096 }; /* statistics in a piece */

/* `in` has the result's dtype and strides. */
typedef struct {
  const opd_tensor *in, *weight, *bias;
  opd_channels channels;
  double eps;
  bool zero_for_constants; /* a variance and eps of 0 give an rstd of 0, as in PyTorch's batch norm
                            */
} job;

/* In float64, for each channel of a batch or for each group of each sample. */
typedef struct {
  opd_tensor *mean, *variance, *rstd;
} statistics;

static void end_statistics(statistics *s) {
  opd_tensor_release(s->mean);
  opd_tensor_release(s->variance);
  opd_tensor_release(s->rstd);
}
#define STATISTICS __attribute__((cleanup(end_statistics))) statistics

/* Views a dense tensor in three dimensions, and finds the moments over some of them. */
static opd_status find_moments(opd_ctx *cx, const opd_tensor *t, const int64_t size[3],
                               opd_ints dims, statistics *s) {
  OPD_TEMPORARY opd_tensor *view = NULL;
  OPD_TRY(opd_tensor_view(t, 3, size, NULL, t->offset, &view, cx->err));
  opd_reduction r = {&opd_cpu_fold_twice->moments,
                     view,
                     &dims,
                     .result_dtype = OPD_F64,
                     .finish = opd_finish_moments,
                     .second = &s->mean,
                     .second_dtype = OPD_F64};
  return opd_reduce(cx, &r, &s->variance);
}

/* Rescaling by the input's own statistics. */

typedef struct {
  const job *job;
  const statistics *stats;
  const double *weight, *bias;
  int64_t sharing; /* channels for each statistic */
  int64_t count;
  double *terms; /* `count` centres, then the scales, then the shifts */
} derivation;

static void derive_terms(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const derivation *d = arg;
  const job *j = d->job;
  for (int64_t i = begin; i < end; i++) {
    int64_t k = i / d->sharing;
    int64_t channel = i % j->channels.channels;
    double mean = ((const double *)d->stats->mean->data)[k];
    double variance = ((const double *)d->stats->variance->data)[k];
    bool constant = j->zero_for_constants && variance == 0 && j->eps == 0;
    double rstd = constant ? 0 : 1 / sqrt(variance + j->eps);
    if (i % d->sharing == 0) ((double *)d->stats->rstd->data)[k] = rstd;
    /* The shift makes up for the part of the mean that a float lacks. */
    double centre = j->in->dtype == OPD_F64 ? mean : (float)mean;
    double scale = d->weight ? rstd * d->weight[channel] : rstd;
    d->terms[i] = centre;
    d->terms[d->count + i] = scale;
    d->terms[2 * d->count + i] =
        (d->bias ? d->bias[channel] : 0) + (centre == mean ? 0 : (centre - mean) * scale);
  }
}

/* Sets `s->rstd` too. */
static opd_status rescale_by(opd_ctx *cx, job j, statistics *s) {
  OPD_TEMPORARY opd_tensor *weight = NULL;
  OPD_TEMPORARY opd_tensor *bias = NULL;
  OPD_TEMPORARY opd_tensor *exact = NULL;
  OPD_TEMPORARY opd_tensor *terms = NULL;
  int64_t count = j.channels.channels * (j.channels.per_sample ? j.channels.samples : 1);
  OPD_TRY(opd_stage(cx, j.weight, OPD_F64, NULL, &weight));
  OPD_TRY(opd_stage(cx, j.bias, OPD_F64, NULL, &bias));
  OPD_TRY(opd_tensor_new(cx, OPD_F64, (size_t)s->mean->ndim, s->mean->size, &s->rstd));
  OPD_TRY(opd_tensor_new(cx, OPD_F64, 2, (int64_t[]){3, count}, &exact));
  derivation d = {
      &j,    s,          opd_data_or_null(weight), opd_data_or_null(bias), count / s->mean->numel,
      count, exact->data};
  OPD_TRY(opd_parallel(cx, count, GRAIN, derive_terms, &d));
  OPD_TRY(opd_stage(cx, exact, opd_parameter_dtype(j.in->dtype), NULL, &terms));
  size_t third = opd_tensor_bytes(terms) / 3;
  j.channels.centre = terms->data;
  j.channels.scale = (const char *)terms->data + third;
  j.channels.shift = (const char *)terms->data + 2 * third;
  return opd_rescale_channels(cx, j.in->dtype, j.channels);
}

static opd_channels channels_of(const opd_tensor *in, const opd_tensor *out, int64_t samples,
                                int64_t channels) {
  return (opd_channels){out->data,
                        in->data,
                        samples,
                        channels,
                        in->numel / samples / channels,
                        .channels_last = !opd_tensor_is_contiguous(out)};
}

/* Group norm. */

static void add_variances(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const statistics *pair = arg;
  for (int64_t i = begin; i < end; i++)
    ((double *)pair[0].variance->data)[i] += ((const double *)pair[1].mean->data)[i];
}

static opd_status find_group_moments(opd_ctx *cx, const job *j, int64_t groups, statistics *s) {
  const opd_channels *c = &j->channels;
  const opd_ints middle = {(const int64_t[]){1}, 1};
  const opd_ints last = {(const int64_t[]){2}, 1};
  int64_t size[] = {c->samples, groups, c->channels / groups * (c->channels_last ? 1 : c->pixels)};
  if (!c->channels_last) return find_moments(cx, j->in, size, last, s);
  /* A group's elements lie in short runs, so go by channel. Then a group's variance is that of its
   * channels' means, plus the mean of their variances. */
  STATISTICS channels = {0};
  STATISTICS variances = {0};
  OPD_TRY(
      find_moments(cx, j->in, (int64_t[]){c->samples, c->pixels, c->channels}, middle, &channels));
  OPD_TRY(find_moments(cx, channels.mean, size, last, s));
  OPD_TRY(find_moments(cx, channels.variance, size, last, &variances));
  return opd_parallel(cx, s->mean->numel, GRAIN, add_variances, (statistics[]){*s, variances});
}

static opd_status native_group_norm(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                                    const opd_tensor *bias, int64_t samples, int64_t channels,
                                    int64_t pixels, int64_t groups, double eps, opd_tensor **out,
                                    opd_tensor **mean, opd_tensor **rstd) {
  opd_dtype dtype = opd_norm_dtype(input, weight, bias);
  OPD_TRY(
      opd_norm_check_groups(input, (opd_groups){samples, channels, pixels, groups}, 1, cx->err));
  OPD_TRY(opd_norm_check_affine("weight", weight, (opd_ints){&channels, 1}, dtype, cx->err));
  OPD_TRY(opd_norm_check_affine("bias", bias, (opd_ints){&channels, 1}, dtype, cx->err));
  OPD_TRY(opd_norm_new_result(cx, input, out));
  OPD_TRY(opd_tensor_new(cx, dtype, 2, (int64_t[]){samples, groups}, mean));
  OPD_TRY(opd_tensor_new(cx, dtype, 2, (int64_t[]){samples, groups}, rstd));
  if (cx->device == OPD_META || input->numel == 0) return OPD_OK;

  OPD_TEMPORARY opd_tensor *in = NULL;
  STATISTICS s = {0};
  OPD_TRY(opd_stage(cx, input, input->dtype, (*out)->stride, &in));
  job j = {in, weight, bias, channels_of(in, *out, samples, channels), eps};
  j.channels.per_sample = true;
  OPD_TRY(find_group_moments(cx, &j, groups, &s));
  OPD_TRY(rescale_by(cx, j, &s));
  OPD_TRY(opd_copy_fresh(cx, *mean, s.mean));
  return opd_copy_fresh(cx, *rstd, s.rstd);
}
OPD_BOX(native_group_norm, Tensor, OptTensor, OptTensor, Int, Int, Int, Int, Float, RetTensor,
        RetTensor, RetTensor);

/* Batch norm. */

typedef struct {
  const opd_tensor *input, *weight, *bias;
  const opd_tensor *running_mean, *running_var; /* see Note [Writes that a schema omits] */
  bool training;
  double momentum, eps;
} batch;

typedef struct {
  opd_dtype dtype;
  const opd_tensor *scale, *weight, *variance;
  double eps;
} inference;

static void derive_scales(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const inference *f = arg;
  int64_t at = begin * (int64_t)opd_dtype_size(f->dtype);
  opd_cpu_rescale->scales(f->dtype, end - begin, (char *)f->scale->data + at,
                          f->weight ? (const char *)f->weight->data + at : NULL,
                          (const char *)f->variance->data + at, f->eps);
}

static opd_status infer(opd_ctx *cx, const batch *b, job j) {
  const opd_dtype dtype = opd_parameter_dtype(j.in->dtype);
  OPD_TEMPORARY opd_tensor *weight = NULL;
  OPD_TEMPORARY opd_tensor *bias = NULL;
  OPD_TEMPORARY opd_tensor *mean = NULL;
  OPD_TEMPORARY opd_tensor *variance = NULL;
  OPD_TEMPORARY opd_tensor *scale = NULL;
  OPD_TRY(opd_stage(cx, b->weight, dtype, NULL, &weight));
  OPD_TRY(b->bias ? opd_stage(cx, b->bias, dtype, NULL, &bias)
                  : opd_zeros(cx, dtype, 1, &j.channels.channels, &bias));
  OPD_TRY(opd_stage(cx, b->running_mean, dtype, NULL, &mean));
  OPD_TRY(opd_stage(cx, b->running_var, dtype, NULL, &variance));
  OPD_TRY(opd_tensor_new(cx, dtype, 1, &j.channels.channels, &scale));
  OPD_TRY(opd_parallel(cx, scale->numel, GRAIN, derive_scales,
                       &(inference){dtype, scale, weight, variance, b->eps}));
  j.channels.centre = mean->data;
  j.channels.scale = scale->data;
  j.channels.shift = bias->data;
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
  OPD_TRY(opd_parallel(cx, next->numel, GRAIN, blend_in,
                       &(blend){next->data, latest->data, momentum, factor}));
  return opd_copy(cx, (opd_tensor *)running, next);
}

/* `mean` and `rstd` may be NULL. */
static opd_status train(opd_ctx *cx, const batch *b, job j, const opd_tensor *mean,
                        const opd_tensor *rstd) {
  const opd_channels *c = &j.channels;
  int64_t count = c->samples * c->pixels;
  int64_t size[] = {c->channels_last ? count : c->samples, c->channels,
                    c->channels_last ? 1 : c->pixels};
  STATISTICS s = {0};
  OPD_TRY(find_moments(cx, j.in, size, (opd_ints){(const int64_t[]){0, 2}, 2}, &s));
  OPD_TRY(rescale_by(cx, j, &s));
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
  OPD_TRY(opd_stage(cx, input, input->dtype, (*out)->stride, &in));
  job j = {in,     b.weight,
           b.bias, channels_of(in, *out, in->size[0], in->size[1]),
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

const opd_impl opd_channel_norms_impls[] = {
    {"aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, "
     "SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
     "CPU Meta", &native_group_norm_kernel},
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
