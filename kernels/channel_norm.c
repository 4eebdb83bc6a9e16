#include "channel_norm.h"

#include <math.h>

#include "reduce.h"
#include "temporary.h"

opd_status opd_find_moments(opd_ctx *cx, const opd_tensor *t, const int64_t size[3], opd_ints dims,
                            opd_statistics *s) {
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

typedef struct {
  const opd_channel_norm *job;
  const opd_statistics *stats;
  const double *weight, *bias;
  int64_t sharing; /* channels for each statistic */
  int64_t count;
  double *terms; /* `count` centres, then the scales, then the shifts */
} derivation;

static void derive_terms(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const derivation *d = arg;
  const opd_channel_norm *j = d->job;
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

opd_status opd_rescale_by(opd_ctx *cx, opd_channel_norm j, opd_statistics *s) {
  OPD_TEMPORARY opd_tensor *weight = NULL;
  OPD_TEMPORARY opd_tensor *bias = NULL;
  OPD_TEMPORARY opd_tensor *exact = NULL;
  OPD_TEMPORARY opd_tensor *terms = NULL;
  int64_t count = j.channels.channels * (j.channels.per_sample ? j.channels.samples : 1);
  OPD_TRY(opd_stage_input(cx, j.weight, OPD_F64, NULL, &weight));
  OPD_TRY(opd_stage_input(cx, j.bias, OPD_F64, NULL, &bias));
  OPD_TRY(opd_tensor_new(cx, OPD_F64, (size_t)s->mean->ndim, s->mean->size, &s->rstd));
  OPD_TRY(opd_tensor_new(cx, OPD_F64, 2, (int64_t[]){3, count}, &exact));
  derivation d = {
      &j,    s,          opd_data_or_null(weight), opd_data_or_null(bias), count / s->mean->numel,
      count, exact->data};
  OPD_TRY(opd_parallel(cx, count, OPD_STATISTICS_GRAIN, derive_terms, &d));
  OPD_TRY(opd_stage_input(cx, exact, opd_parameter_dtype(j.in->dtype), NULL, &terms));
  size_t third = opd_tensor_bytes(terms) / 3;
  j.channels.centre = terms->data;
  j.channels.scale = (const char *)terms->data + third;
  j.channels.shift = (const char *)terms->data + 2 * third;
  return opd_rescale_channels(cx, j.in->dtype, j.channels);
}

opd_channels opd_channels_of(const opd_tensor *in, const opd_tensor *out, int64_t samples,
                             int64_t channels) {
  return (opd_channels){out->data,
                        in->data,
                        samples,
                        channels,
                        in->numel / samples / channels,
                        .channels_last = !opd_tensor_is_contiguous(out)};
}
