#include "running_norm.h"

#include "channel_norm.h"
#include "temporary.h"

typedef struct {
  const opd_tensor *scale, *weight, *variance;
  double eps;
} job;

static void derive_scales(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const job *j = arg;
  int64_t at = begin * (int64_t)opd_dtype_size(j->scale->dtype);
  opd_cpu_rescale->scales(j->scale->dtype, end - begin, (char *)j->scale->data + at,
                          j->weight ? (const char *)j->weight->data + at : NULL,
                          (const char *)j->variance->data + at, j->eps);
}

opd_status opd_running_norm_terms(opd_ctx *cx, const opd_running_norm *norm, opd_dtype dtype,
                                  opd_norm_terms *terms) {
  int64_t channels = norm->mean->numel;
  OPD_TEMPORARY opd_tensor *weight = NULL;
  OPD_TEMPORARY opd_tensor *variance = NULL;
  OPD_TRY(opd_stage_input(cx, norm->weight, dtype, NULL, &weight));
  OPD_TRY(opd_stage_input(cx, norm->variance, dtype, NULL, &variance));
  OPD_TRY(opd_stage_input(cx, norm->mean, dtype, NULL, &terms->centre));
  OPD_TRY(norm->bias ? opd_stage_input(cx, norm->bias, dtype, NULL, &terms->shift)
                     : opd_zeros(cx, dtype, 1, &channels, &terms->shift));
  OPD_TRY(opd_tensor_new(cx, dtype, 1, &channels, &terms->scale));
  return opd_parallel(cx, channels, OPD_STATISTICS_GRAIN, derive_scales,
                      &(job){terms->scale, weight, variance, norm->eps});
}
