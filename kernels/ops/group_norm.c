/* group_norm.c: the norm whose statistics are of a group of channels in one sample. */
#include "channel_norm.h"
#include "iter.h"
#include "opd/box.h"
#include "ops/norm_checks.h"
#include "temporary.h"

static void add_variances(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const opd_statistics *pair = arg;
  for (int64_t i = begin; i < end; i++)
    ((double *)pair[0].variance->data)[i] += ((const double *)pair[1].mean->data)[i];
}

static opd_status find_group_moments(opd_ctx *cx, const opd_channel_norm *j, int64_t groups,
                                     opd_statistics *s) {
  const opd_channels *c = &j->channels;
  const opd_ints middle = {(const int64_t[]){1}, 1};
  const opd_ints last = {(const int64_t[]){2}, 1};
  int64_t size[] = {c->samples, groups, c->channels / groups * (c->channels_last ? 1 : c->pixels)};
  if (!c->channels_last) return opd_find_moments(cx, j->in, size, last, s);
  /* A group's elements lie in short runs, so go by channel. Then a group's variance is that of its
   * channels' means, plus the mean of their variances. */
  OPD_STATISTICS channels = {0};
  OPD_STATISTICS variances = {0};
  OPD_TRY(opd_find_moments(cx, j->in, (int64_t[]){c->samples, c->pixels, c->channels}, middle,
                           &channels));
  OPD_TRY(opd_find_moments(cx, channels.mean, size, last, s));
  OPD_TRY(opd_find_moments(cx, channels.variance, size, last, &variances));
  return opd_parallel(cx, s->mean->numel, OPD_STATISTICS_GRAIN, add_variances,
                      (opd_statistics[]){*s, variances});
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
  OPD_STATISTICS s = {0};
  OPD_TRY(opd_stage_input(cx, input, input->dtype, (*out)->stride, &in));
  opd_channel_norm j = {in, weight, bias, opd_channels_of(in, *out, samples, channels), eps};
  j.channels.per_sample = true;
  OPD_TRY(find_group_moments(cx, &j, groups, &s));
  OPD_TRY(opd_rescale_by(cx, j, &s));
  OPD_TRY(opd_copy_fresh(cx, *mean, s.mean));
  return opd_copy_fresh(cx, *rstd, s.rstd);
}
OPD_BOX(native_group_norm, Tensor, OptTensor, OptTensor, Int, Int, Int, Int, Float, RetTensor,
        RetTensor, RetTensor);

const opd_impl opd_group_norm_impls[] = {
    {"aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, "
     "SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
     "CPU Meta", &native_group_norm_kernel},
    {0},
};
