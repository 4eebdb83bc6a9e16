#include <math.h>

#include "calls.h"
#include "layout.h"
#include "separable.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
  int64_t channels, height, width, kernel, stride, padding, dilation;
} pooling;

/* Around the vector widths, and across tiles, bands and the limits of the shortcut. */
static const pooling poolings[] = {
    {3, 9, 7, 3, 2, 1, 1},    {17, 6, 35, 2, 2, 0, 1},  {70, 4, 5, 3, 1, 1, 1},
    {2, 70, 141, 3, 2, 1, 1}, {2, 3, 1100, 2, 1, 1, 2}, {2, 11, 60, 4, 3, 2, 3},
    {3, 7, 7, 7, 1, 0, 1},    {7, 2, 2, 2, 1, 0, 1},    {5, 8, 8, 8, 1, 0, 1},
    {5, 12, 30, 2, 9, 0, 1},  {2, 35, 40, 34, 5, 9, 1}, {9, 2, 2, 2, 1, 1, 3},
};

static opd_tensor *images(opd_ctx *cx, opd_dtype dtype, const pooling *p, bool channels_last) {
  int64_t size[] = {2, p->channels, p->height, p->width};
  int64_t stride[4];
  opd_format format = channels_last ? OPD_CHANNELS_LAST : OPD_CONTIGUOUS_FORMAT;
  assert_int_equal(opd_layout_of_format(format, 4, size, stride, cx->err), OPD_OK);
  return test_random(cx, dtype, 4, size, stride);
}

typedef struct {
  double max, mean;
  int64_t index; /* -1 if no tap is above minus infinity */
} summary;

/* Of the window of element `i` of `out`. */
static summary summarise(const opd_tensor *self, const pooling *p, const opd_tensor *out,
                         int64_t i) {
  int64_t left = i % out->size[3] * p->stride - p->padding;
  int64_t top = i / out->size[3] % out->size[2] * p->stride - p->padding;
  int64_t channel = i / out->size[3] / out->size[2];
  summary s = {-INFINITY, 0, -1};
  double taps = 0;
  for (int64_t tap = 0; tap < p->kernel * p->kernel; tap++) {
    int64_t y = top + tap / p->kernel * p->dilation;
    int64_t x = left + tap % p->kernel * p->dilation;
    if (y < 0 || y >= p->height || x < 0 || x >= p->width) continue;
    double value = test_get(self, (channel * p->height + y) * p->width + x);
    if (value > s.max || isnan(value)) s.max = value, s.index = y * p->width + x;
    s.mean += (value - s.mean) / ++taps;
  }
  return s;
}

/* test_call takes one result, so this asks the mechanism. */
static const opd_tensor *indices_of(opd_ctx *cx, const opd_tensor *self, const pooling *p,
                                    const opd_tensor *out) {
  opd_windows windows = {2, opd_windows_format(self, 2)};
  for (int a = 0; a < 2; a++) {
    windows.axis[a] = (opd_axis){opd_span_sliding, self->size[2 + a], out->size[2 + a], p->kernel,
                                 p->kernel,        p->stride,         p->dilation,      p->padding};
  }
  opd_tensor *indices;
  assert_int_equal(opd_windows_result(cx, &windows, self, OPD_I64, &indices), OPD_OK);
  assert_int_equal(opd_windows_fold(cx, &windows, OPD_TAPS_MAX, self, out, indices), OPD_OK);
  return test_keep(cx, indices);
}

static void assert_pooling_is_right(opd_ctx *cx, opd_tensor *self, const pooling *p) {
  opd_value args[] = {TENSOR(self), INTS(p->kernel), INTS(p->stride), INTS(p->padding), NO, NO,
                      NONE};
  const opd_tensor *means = p->dilation == 1 ? test_call(cx, "aten::avg_pool2d", args) : NULL;
  for (int64_t i = 0; p->dilation == 1 && i < means->numel; i++) {
    double error = fabs(test_get(means, i) - summarise(self, p, means, i).mean);
    assert_true(error <= (self->dtype == OPD_BF16 ? 4e-3 : 1e-6));
  }
  for (int64_t i = 5; i < self->numel; i += 37) test_set(self, i, i % 2 ? NAN : -INFINITY);
  const opd_tensor *out =
      CALL("max_pool2d", args[0], args[1], args[2], args[3], INTS(p->dilation), NO);
  assert_non_null(out);
  const opd_tensor *again = test_random(cx, out->dtype, 4, out->size, out->stride);
  const opd_tensor *indices = indices_of(cx, self, p, again);
  for (int64_t i = 0; i < out->numel; i++) {
    summary want = summarise(self, p, out, i);
    assert_true(isnan(want.max) ? isnan(test_get(out, i)) && isnan(test_get(again, i))
                                : test_get(out, i) == want.max && test_get(again, i) == want.max);
    if (want.index >= 0) assert_int_equal(test_get_int(indices, i), want.index);
  }
}

static void pooling_matches_the_reference_in_both_formats(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() {
    for (size_t i = 0; i < 2 * COUNT(poolings); i++) {
      const pooling *p = &poolings[i / 2];
      for (opd_dtype dtype = OPD_BF16; dtype <= OPD_F64; dtype++)
        assert_pooling_is_right(cx, images(cx, dtype, p, i % 2), p);
      test_release_all(cx);
    }
  }
}

/* Enough channels for several items, and enough windows for several rounds. */
static void the_gradient_of_a_maximum_is_the_same_in_both_formats(void **state) {
  opd_ctx *cx = *state;
  const pooling p = {37, 25, 26, 3, 1, 1, 1};
  opd_tensor *self[] = {images(cx, OPD_F32, &p, false), images(cx, OPD_F32, &p, true)};
  opd_tensor *grad = images(cx, OPD_F32, &p, true);
  const opd_tensor *indices = indices_of(cx, self[0], &p, images(cx, OPD_F32, &p, false));
  const opd_tensor *got[2];
  for (int i = 0; i < 2; i++) {
    got[i] = CALL("max_pool2d_with_indices_backward", TENSOR(grad), TENSOR(self[i]), INTS(3),
                  INTS(1), INTS(1), INTS(1), NO, TENSOR(indices));
  }
  assert_int_equal(got[1]->stride[1], 1);
  for (int64_t i = 0; i < got[0]->numel; i++)
    assert_true(test_get(got[0], i) == test_get(got[1], i));
}

static void a_window_longer_than_a_round_has_all_its_taps(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_random(cx, OPD_I64, DIMS(1, 1, 10000), NULL);
  for (int64_t i = 0; i < self->numel; i++) test_set(self, i, (double)(i == 2500 ? 7501 : i));
  assert_elements(CALL("max_pool2d", TENSOR(self), INTS(1, 5000), INTS(5000), INTS(0), INTS(1), NO),
                  OPD_I64, VALUES(7501, 9999));
  assert_elements(
      CALL("avg_pool2d", TENSOR(self), INTS(1, 5000), INTS(5000), INTS(0), NO, NO, NONE), OPD_I64,
      VALUES(2500, 7499));
}

static void the_lowest_integer_over_minus_one_wraps(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_random(cx, OPD_I64, DIMS(1, 1, 1), NULL);
  *(int64_t *)self->data = INT64_MIN;
  assert_elements(CALL("avg_pool2d", TENSOR(self), INTS(1), INTS(1), INTS(0), NO, NO, INT(-1)),
                  OPD_I64, VALUES(-0x1p63));
}

static void a_wild_grid_reads_only_the_image(void **state) {
  opd_ctx *cx = *state;
  static const double wild[] = {NAN, INFINITY, -INFINITY, 3e38, -3e38, 0x1p31, 0x1p52, -0x1p63, 0};
  const int64_t n = COUNT(wild);
  for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    opd_tensor *input = test_random(cx, dtype, DIMS(1, 2, 1, 3), NULL);
    for (int64_t i = 0; i < input->numel; i++) test_set(input, i, 1);
    opd_tensor *grid = test_random(cx, dtype, DIMS(1, n, n, 2), NULL);
    for (int64_t i = 0; i < grid->numel; i++)
      test_set(grid, i, wild[i % 2 ? i / 2 % n : i / 2 / n]);
    FOR_EACH_CAPABILITY() {
      for (int mode = 0; mode < 3 * 3 * 2; mode++) {
        const opd_tensor *out = CALL("grid_sampler_2d", TENSOR(input), TENSOR(grid), INT(mode % 3),
                                     INT(mode / 3 % 3), opd_value_bool(mode / 9));
        assert_non_null(out);
        for (int64_t i = 0; i < out->numel; i++) {
          double got = test_get(out, i);
          assert_true(isnan(got) || got == 0 || fabs(got - 1) < 1e-6);
        }
      }
    }
  }
}

static void hostile_sizes_and_indices_are_refused_by_name(void **state) {
  opd_ctx *cx = *state;
  opd_value self = TENSOR(test_random(cx, OPD_F32, DIMS(1, 1, 2, 2), NULL));
  assert_refused(CALL("max_pool2d", self, INTS(INT64_MAX), INTS(1), INTS(0), INTS(1), NO),
                 "argument 'kernel_size': expected 1 to 2147483647, got 9223372036854775807");
  assert_refused(
      CALL("max_pool2d", self, INTS(2), INTS(1), INTS(0), INTS(INT32_MAX), NO),
      "argument 'kernel_size': a window of 2147483648 doesn't fit in a padded size of 2");
  assert_refused(CALL("constant_pad_nd", self, INTS(INT64_MAX, INT64_MAX), INT(0)),
                 "argument 'pad': the padded size overflows");
  assert_refused(CALL("constant_pad_nd", self, INTS(INT64_MIN, 0), INT(0)),
                 "argument 'pad': cuts more than the 2 elements of dimension 3");
  assert_refused(CALL("replication_pad2d", self, INTS(INT64_MIN, INT64_MAX, 0, 0)),
                 "argument 'padding': the padded size overflows");
  assert_refused(CALL("reflection_pad2d", self, INTS(2, 0, 0, 0)),
                 "argument 'padding': expected less than the size 2, got 2");
  assert_null(CALL("_adaptive_avg_pool2d", self, INTS(INT64_MAX, INT64_MAX)));
  assert_null(CALL("upsample_nearest2d.vec", self, INTS(INT64_MAX, INT64_MAX), NONE));
  assert_refused(CALL("grid_sampler_2d", self, self, INT(3), INT(0), NO),
                 "argument 'interpolation_mode': expected 0, 1 or 2, got 3");
  opd_tensor *indices = test_random(cx, OPD_I64, DIMS(1, 1, 2, 2), NULL);
  for (int64_t i = 0; i < 4; i++) test_set(indices, i, (double)(i + 1));
  assert_refused(CALL("max_pool2d_with_indices_backward", self, self, INTS(1), INTS(1), INTS(0),
                      INTS(1), NO, TENSOR(indices)),
                 "argument 'indices': an index is out of range for 4 positions");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(pooling_matches_the_reference_in_both_formats),
      KERNEL_TEST(the_gradient_of_a_maximum_is_the_same_in_both_formats),
      KERNEL_TEST(a_window_longer_than_a_round_has_all_its_taps),
      KERNEL_TEST(the_lowest_integer_over_minus_one_wraps),
      KERNEL_TEST(a_wild_grid_reads_only_the_image),
      KERNEL_TEST(hostile_sizes_and_indices_are_refused_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
