/* convolve_taps.c: convolutions that columns serve badly, one tap at a time and never over padding.
 * With the channels innermost, each operand of a depthwise layer is a sum of the other two's
 * products, channel by channel. A dense layer is a matrix product for each tap. */
#include "iter.h"
#include "product.h"
#include "temporary.h"
#include "unfold.h"

enum {
  FLOAT = sizeof(float),
  LEAST_CHANNELS = 8,
  LEAST_DENSE_CHANNELS = 64, /* that pay for gathering a tap's operands */
  MOST_DENSE_TAPS = 9,       /* on an axis */
  POSITIONS = 256,           /* whose pixels stay in the cache from tap to tap */
};

typedef struct {
  const opd_conv *conv;
  opd_conv_operand result;
  opd_tensor *of[OPD_CONV_OPERANDS]; /* float32, with the channels innermost */
} job;

static bool is_much_padding(const opd_conv *conv) {
  double share = 1;
  for (const opd_conv_axis *a = conv->axis; a < conv->axis + OPD_CONV_AXES; a++) {
    if (a->taps > MOST_DENSE_TAPS) return false;
    double inside = 0;
    for (int64_t t = 0; t < a->taps; t++)
      inside += (double)opd_positions_inside(a, t * a->dilation - a->padding).count;
    share *= inside / (double)a->taps / (double)a->grid;
  }
  return share < 0.75;
}

bool opd_conv_suits_taps(const opd_conv *conv, const opd_tensor *weight, opd_conv_operand result) {
  if (opd_gemm_sum_type(weight->dtype) != OPD_F32) return false;
  if (conv->groups > 1)
    return conv->groups >= LEAST_CHANNELS && weight->size[0] == conv->groups &&
           weight->size[1] == 1;
  return result == OPD_CONV_GRID &&
         opd_min(weight->size[0], weight->size[1]) >= LEAST_DENSE_CHANNELS && is_much_padding(conv);
}

/* Finds the strides of the job's form, and tells whether `t` has that form. */
static bool has_form(const opd_tensor *t, int channels, int64_t *stride) {
  stride[channels] = 1;
  int64_t extent = t->size[channels];
  bool suits = t->dtype == OPD_F32 && t->stride[channels] == 1;
  for (int d = t->ndim - 1; d >= 0; d--) {
    if (d == channels) continue;
    stride[d] = extent;
    extent *= t->size[d];
    if (t->size[d] > 1 && t->stride[d] != stride[d]) suits = false;
  }
  return suits;
}

static opd_status new_room(opd_ctx *cx, const opd_tensor *t, int channels, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  has_form(t, channels, stride);
  return opd_tensor_new_strided(cx, OPD_F32, OPD_CPU, (size_t)t->ndim, t->size, stride, out);
}

static opd_status room_for(opd_ctx *cx, const opd_tensor *t, int channels, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  if (!has_form(t, channels, stride)) return new_room(cx, t, channels, out);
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

static opd_status add_depthwise(opd_ctx *cx, const job *j) {
  int64_t channels = j->conv->groups;
  int64_t positions = j->of[OPD_CONV_GRID]->numel / channels;
  return opd_walk_taps(cx, &(opd_tap_walk){j->conv, 0, positions, channels, POSITIONS,
                                           OPD_CONV_CHANNELS, NULL, add_run, j});
}

/* `t` is a copy that no one else sees, so it needs no reference. */
static void narrow(opd_tensor *t, int d, int64_t first, int64_t count, int64_t step) {
  t->data = (float *)t->data + first * t->stride[d];
  t->numel = t->numel / t->size[d] * count;
  t->size[d] = count;
  if (count > 1) t->stride[d] *= step;
}

static opd_status add_tap(opd_ctx *cx, const job *j, int64_t tap) {
  opd_tensor image = *j->of[OPD_CONV_IMAGE];
  opd_tensor grid = *j->of[OPD_CONV_GRID];
  const opd_tensor *weight = j->of[OPD_CONV_WEIGHT];
  const char *weights = (char *)weight->data + tap * weight->size[0] * FLOAT;
  for (int d = grid.ndim - 1; d > 1; d--) {
    const opd_conv_axis *a = &j->conv->axis[OPD_CONV_AXES - grid.ndim + d];
    int64_t offset = tap % a->taps * a->dilation - a->padding;
    tap /= a->taps;
    opd_conv_range inside = opd_positions_inside(a, offset);
    if (inside.count == 0) return OPD_OK;
    narrow(&image, d, inside.first * a->stride + offset, inside.count, a->stride);
    narrow(&grid, d, inside.first, inside.count, 1);
  }
  int64_t outs = weight->size[0];
  int64_t ins = weight->size[1];
  OPD_TEMPORARY opd_tensor *pixels = NULL;
  OPD_TEMPORARY opd_tensor *before = NULL;
  OPD_TEMPORARY opd_tensor *after = NULL;
  OPD_TRY(new_room(cx, &image, 1, &pixels));
  OPD_TRY(new_room(cx, &grid, 1, &before));
  OPD_TRY(new_room(cx, &grid, 1, &after));
  OPD_TRY(opd_copy_fresh(cx, pixels, &image));
  OPD_TRY(opd_copy_fresh(cx, before, &grid));
  opd_product p = {OPD_F32,
                   grid.numel / outs,
                   outs,
                   ins,
                   {pixels->data, ins * FLOAT, FLOAT},
                   {weights, weight->stride[1] * FLOAT, FLOAT},
                   {before->data, outs * FLOAT, FLOAT},
                   .alpha = {1, 1},
                   .beta = {1, 1},
                   .out = after->data};
  OPD_TRY(opd_product_run(cx, &p));
  return opd_copy_fresh(cx, &grid, after);
}

static opd_status add_dense(opd_ctx *cx, const job *j) {
  const opd_tensor *weight = j->of[OPD_CONV_WEIGHT];
  for (int64_t tap = 0; tap < weight->numel / weight->size[0] / weight->size[1]; tap++)
    OPD_TRY(add_tap(cx, j, tap));
  return OPD_OK;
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
  OPD_TRY((j->conv->groups > 1 ? add_depthwise : add_dense)(cx, j));
  const opd_tensor *sums = j->of[j->result];
  return sums == operands[j->result] ? OPD_OK : opd_copy_fresh(cx, operands[j->result], sums);
}

opd_status opd_convolve_taps(opd_ctx *cx, const opd_conv *conv,
                             const opd_tensor *const operands[OPD_CONV_OPERANDS],
                             const opd_tensor *bias, opd_conv_operand result) {
  job j = {conv, result};
  opd_status status = compute(cx, &j, operands, bias);
  for (int o = 0; o < OPD_CONV_OPERANDS; o++) opd_tensor_release(j.of[o]);
  return status;
}
