/* resample.c: operators that read an image between its pixels. */
#include <inttypes.h>
#include <stdatomic.h>

#include "layout.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "sampling.h"
#include "separable.h"
#include "sizes.h"
#include "temporary.h"

static opd_status scaled_size(int64_t size, double factor, int64_t *out, opd_error *err) {
  double scaled = (double)size * factor;
  if (!(scaled >= 1 && scaled < 0x1p63))
    return opd_bad_argument(err, "scale_factors", "%g turns a size of %" PRId64 " into %g", factor,
                            size, scaled);
  *out = (int64_t)scaled;
  return OPD_OK;
}

/* Gives the axes their lengths, and their scales in float64. */
static opd_status resized(const opd_tensor *input, const opd_ints *output_size,
                          const opd_list *factors, opd_windows *windows, opd_error *err) {
  OPD_TRY(opd_expect_ndim("input", input, 4, err));
  OPD_TRY(opd_expect_images("input", input, 2, err));
  if (input->dtype != OPD_U8) OPD_TRY(opd_expect_float("input", input, err));
  if (!output_size == !factors)
    return opd_bad_argument(err, "output_size", "expected either this or 'scale_factors'");
  size_t given = factors ? factors->len : output_size->len;
  if (given != 2)
    return opd_bad_argument(err, factors ? "scale_factors" : "output_size",
                            "expected 2 numbers, got %zu", given);
  *windows = (opd_windows){2, opd_windows_format(input, 2)};
  for (int a = 0; a < 2; a++) {
    opd_axis *axis = &windows->axis[a];
    axis->in = input->size[2 + a];
    if (factors) {
      double factor = opd_value_number(&factors->at[a]);
      OPD_TRY(scaled_size(axis->in, factor, &axis->out, err));
      axis->scale = 1 / factor;
    } else {
      axis->out = output_size->at[a];
      if (axis->out < 1)
        return opd_bad_argument(err, "output_size", "expected 1 or more, got %" PRId64, axis->out);
      axis->scale = (double)axis->in / (double)axis->out;
    }
  }
  return OPD_OK;
}

static opd_status upsample_nearest2d(opd_ctx *cx, const opd_tensor *input,
                                     const opd_ints *output_size, const opd_list *scale_factors,
                                     opd_tensor **out) {
  opd_windows windows;
  OPD_TRY(resized(input, output_size, scale_factors, &windows, cx->err));
  /* For these, PyTorch ignores the factor of a size that stays or doubles, and scales in float32
   * whatever the dtype. That changes which pixels are picked. */
  bool is_coarse = windows.axis[0].out <= 128 - windows.axis[1].out ||
                   (input->size[1] > 3 && opd_layout_is_in_format(input, OPD_CHANNELS_LAST));
  for (opd_axis *axis = windows.axis; axis < windows.axis + 2; axis++) {
    axis->rule = opd_span_nearest;
    axis->in_float32 = is_coarse || input->dtype != OPD_F64;
    if (is_coarse && (axis->out == axis->in || axis->out - axis->in == axis->in))
      axis->scale = (double)axis->in / (double)axis->out;
  }
  OPD_TRY(opd_windows_result(cx, &windows, input, input->dtype, out));
  return opd_windows_pick(cx, &windows, input, *out);
}
OPD_BOX(upsample_nearest2d, Tensor, OptIntList, OptFloatList, RetTensor);

typedef struct {
  const opd_axis *axis;
  atomic_bool reaches_one;
} weight_survey;

static void survey_weights(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  weight_survey *survey = arg;
  for (int64_t i = begin; i < end && !atomic_load(&survey->reaches_one); i++) {
    opd_span span = opd_span_at(survey->axis, i);
    if (span.weight[0] == 1 || span.weight[1] == 1) atomic_store(&survey->reaches_one, true);
  }
}

/* For uint8, PyTorch rounds an axis's weights to as many places as let the largest fit in int16. */
static opd_status choose_weight_bits(opd_ctx *cx, opd_axis *axis) {
  axis->weight_bits = 15;
  weight_survey survey = {axis};
  OPD_TRY(opd_parallel(cx, axis->out, 1 << 12, survey_weights, &survey));
  if (atomic_load(&survey.reaches_one)) axis->weight_bits = 14;
  return OPD_OK;
}

static opd_status upsample_bilinear2d(opd_ctx *cx, const opd_tensor *input,
                                      const opd_ints *output_size, bool align_corners,
                                      const opd_list *scale_factors, opd_tensor **out) {
  opd_windows windows;
  OPD_TRY(resized(input, output_size, scale_factors, &windows, cx->err));
  OPD_TRY(opd_windows_result(cx, &windows, input, input->dtype, out));
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  for (opd_axis *axis = windows.axis; axis < windows.axis + 2; axis++) {
    axis->rule = opd_span_linear;
    axis->longest = 2;
    axis->aligns_corners = align_corners;
    if (align_corners) axis->scale = (double)(axis->in - 1) / (double)opd_max(axis->out - 1, 1);
    axis->in_float32 = input->dtype != OPD_F64 && input->dtype != OPD_U8;
    if (axis->in_float32) axis->scale = (float)axis->scale;
    if (input->dtype == OPD_U8) OPD_TRY(choose_weight_bits(cx, axis));
  }
  if (input->dtype == OPD_U8) return opd_windows_blend_bytes(cx, &windows, input, *out);
  return opd_windows_fold(cx, &windows, OPD_TAPS_BLEND, input, *out, NULL);
}
OPD_BOX(upsample_bilinear2d, Tensor, OptIntList, Bool, OptFloatList, RetTensor);

enum { SAMPLE_CHANNELS = 32, SAMPLE_PIECE = 1 << 13 /* elements of the result */ };

static void sample_tiles(void *arg, int64_t begin, int64_t end, void *scratch) {
  const opd_sampling *s = arg;
  int64_t channels = s->out->size[1];
  int64_t area = s->out->size[2] * s->out->size[3];
  int64_t along = opd_divide_up(area, OPD_SAMPLE_POINTS);
  int64_t deep = opd_divide_up(channels, SAMPLE_CHANNELS);
  for (int64_t i = begin; i < end; i++) {
    opd_sample_tile tile = {.image = i / along / deep,
                            .point = i % along * OPD_SAMPLE_POINTS,
                            .channel = i / along % deep * SAMPLE_CHANNELS};
    tile.points = opd_min(area - tile.point, OPD_SAMPLE_POINTS);
    tile.channels = opd_min(channels - tile.channel, SAMPLE_CHANNELS);
    opd_cpu_sampling->sample(s, &tile, scratch);
  }
}

static opd_status sample(opd_ctx *cx, opd_sampling *s) {
  const int64_t *size = s->out->size;
  int64_t tiles = size[0] * opd_divide_up(size[1], SAMPLE_CHANNELS) *
                  opd_divide_up(size[2] * size[3], OPD_SAMPLE_POINTS);
  int64_t cost = OPD_SAMPLE_POINTS * (opd_min(size[1], SAMPLE_CHANNELS) + 2);
  return opd_parallel(cx, tiles, SAMPLE_PIECE / cost, sample_tiles, s);
}

static opd_status expect_mode(const char *name, int64_t mode, opd_error *err) {
  if (mode >= 0 && mode <= 2) return OPD_OK;
  return opd_bad_argument(err, name, "expected 0, 1 or 2, got %" PRId64, mode);
}

static opd_status check_grid(const opd_tensor *input, const opd_tensor *grid, opd_error *err) {
  OPD_TRY(opd_expect_ndim("input", input, 4, err));
  if (input->numel && grid->numel) OPD_TRY(opd_expect_float("input", input, err));
  if (input->size[2] == 0 || input->size[3] == 0)
    return opd_bad_argument(err, "input", "shape %s has no pixels", opd_shape(input).text);
  if (grid->ndim != 4 || grid->size[0] != input->size[0] || grid->size[3] != 2)
    return opd_bad_argument(err, "grid", "expected shape [%" PRId64 ", H, W, 2], got %s",
                            input->size[0], opd_shape(grid).text);
  return opd_expect_dtype("grid", grid, input->dtype, err);
}

static opd_status grid_sampler_2d(opd_ctx *cx, const opd_tensor *input, const opd_tensor *grid,
                                  int64_t interpolation_mode, int64_t padding_mode,
                                  bool align_corners, opd_tensor **out) {
  OPD_TRY(check_grid(input, grid, cx->err));
  OPD_TRY(expect_mode("interpolation_mode", interpolation_mode, cx->err));
  OPD_TRY(expect_mode("padding_mode", padding_mode, cx->err));
  int64_t size[] = {input->size[0], input->size[1], grid->size[1], grid->size[2]};
  OPD_TRY(opd_tensor_new(cx, input->dtype, 4, size, out));
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  OPD_TEMPORARY opd_tensor *pixels = NULL;
  OPD_TEMPORARY opd_tensor *points = NULL;
  OPD_TRY(opd_windows_input(cx, input, input->dtype == OPD_F64 ? OPD_F64 : OPD_F32,
                            opd_windows_format(input, 2), &pixels));
  OPD_TRY(opd_windows_input(cx, grid, grid->dtype, OPD_CONTIGUOUS_FORMAT, &points));
  opd_sampling s = {
      pixels,       points, *out, (opd_interpolation)interpolation_mode, (opd_outside)padding_mode,
      align_corners};
  return sample(cx, &s);
}
OPD_BOX(grid_sampler_2d, Tensor, Tensor, Int, Int, Bool, RetTensor);

const opd_impl opd_resample_impls[] = {
    {"aten::upsample_nearest2d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) -> "
     "Tensor",
     "CPU Meta", &upsample_nearest2d_kernel},
    {"aten::upsample_bilinear2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
     "float[]? scale_factors) -> Tensor",
     "CPU Meta", &upsample_bilinear2d_kernel},
    {"aten::grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
     "bool align_corners) -> Tensor",
     "CPU Meta", &grid_sampler_2d_kernel},
    {0},
};
