/* convolve_channelwise.c: depthwise convolutions of any geometry, and their gradients. With the
 * channels innermost, each operand is a sum of the other two's products, channel by channel. */
#include "iter.h"
#include "unfold.h"

enum {
  LEAST_CHANNELS = 8,
  POSITIONS = 256, /* whose pixels stay in the cache from tap to tap */
};

typedef struct {
  const opd_conv *conv;
  opd_conv_operand result;
  opd_tensor *of[OPD_CONV_OPERANDS]; /* float32, with the channels innermost */
} job;

bool opd_conv_suits_channelwise(const opd_conv *conv, const opd_tensor *weight) {
  return opd_gemm_sum_type(weight->dtype) == OPD_F32 && conv->groups >= LEAST_CHANNELS &&
         weight->size[0] == conv->groups && weight->size[1] == 1;
}

/* Gives a reference to `t` if it has the job's form, and else room for it in that form. */
static opd_status room_for(opd_ctx *cx, const opd_tensor *t, int channels, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  stride[channels] = 1;
  int64_t extent = t->size[channels];
  bool suits = t->dtype == OPD_F32 && t->stride[channels] == 1;
  for (int d = t->ndim - 1; d >= 0; d--) {
    if (d == channels) continue;
    stride[d] = extent;
    extent *= t->size[d];
    if (t->size[d] > 1 && t->stride[d] != stride[d]) suits = false;
  }
  if (!suits)
    return opd_tensor_new_strided(cx, OPD_F32, OPD_CPU, (size_t)t->ndim, t->size, stride, out);
  *out = opd_tensor_retain(t);
  return OPD_OK;
}

static opd_conv_pixel_run run_in(const job *j, opd_conv_operand o, const opd_tap_run *run,
                                 int64_t first, int64_t step) {
  int64_t channels = j->conv->groups;
  return (opd_conv_pixel_run){(float *)j->of[o]->data + first * channels + run->channels.first,
                              run->count > 1 ? step * channels : 0};
}

static void add_run(const void *arg, const opd_tap_run *run) {
  const job *j = arg;
  int64_t pixel = run->image * opd_conv_pixels(j->conv) + run->pixel;
  opd_conv_pixel_run runs[] = {run_in(j, OPD_CONV_IMAGE, run, pixel, j->conv->axis[2].stride),
                               run_in(j, OPD_CONV_GRID, run, run->position, 1),
                               run_in(j, OPD_CONV_WEIGHT, run, run->tap, 0)};
  opd_cpu_convolution->add_products(
      runs[j->result], runs[j->result == OPD_CONV_IMAGE ? OPD_CONV_GRID : OPD_CONV_IMAGE],
      runs[j->result == OPD_CONV_WEIGHT ? OPD_CONV_GRID : OPD_CONV_WEIGHT], run->count,
      run->channels.count);
}

static opd_status compute(opd_ctx *cx, job *j, const opd_tensor *const operands[OPD_CONV_OPERANDS],
                          const opd_tensor *bias) {
  for (opd_conv_operand o = 0; o < OPD_CONV_OPERANDS; o++) {
    OPD_TRY(room_for(cx, operands[o], o == OPD_CONV_WEIGHT ? 0 : 1, &j->of[o]));
    if (o == j->result)
      OPD_TRY(opd_convolve_fill(cx, j->of[o], bias));
    else if (j->of[o] != operands[o])
      OPD_TRY(opd_copy_fresh(cx, j->of[o], operands[o]));
  }
  int64_t channels = j->conv->groups;
  OPD_TRY(
      opd_walk_taps(cx, &(opd_tap_walk){j->conv, 0, operands[OPD_CONV_GRID]->numel / channels,
                                        channels, POSITIONS, OPD_CONV_CHANNELS, NULL, add_run, j}));
  const opd_tensor *sums = j->of[j->result];
  return sums == operands[j->result] ? OPD_OK : opd_copy_fresh(cx, operands[j->result], sums);
}

opd_status opd_convolve_channelwise(opd_ctx *cx, const opd_conv *conv,
                                    const opd_tensor *const operands[OPD_CONV_OPERANDS],
                                    const opd_tensor *bias, opd_conv_operand result) {
  job j = {conv, result};
  opd_status status = compute(cx, &j, operands, bias);
  for (int o = 0; o < OPD_CONV_OPERANDS; o++) opd_tensor_release(j.of[o]);
  return status;
}
