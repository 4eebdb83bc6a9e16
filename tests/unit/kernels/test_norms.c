#include <math.h>

#include "support.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const double EPS = 1e-5;

/* Below, at and above each vector width, block and longest whole row. */
static const int64_t lengths[] = {1,  2,  3,  4,  5,    8,    15,   16,
                                  17, 63, 64, 65, 1000, 2049, 4097, 140000};

static opd_value optional(const opd_tensor *t) {
  return t ? opd_value_tensor(t) : opd_value_none();
}

static opd_tensor *softmax(opd_ctx *cx, const opd_tensor *self, int64_t dim) {
  opd_value args[] = {opd_value_tensor(self), opd_value_int(dim), opd_value_none()};
  return test_call(cx, "aten::softmax.int", args);
}

/* Over the last dimension, which is said to have `length` elements. */
static opd_tensor *layer_norm(opd_ctx *cx, const opd_tensor *input, int64_t length,
                              const opd_tensor *weight, const opd_tensor *bias) {
  opd_value args[] = {opd_value_tensor(input), opd_value_ints(&length, 1), optional(weight),
                      optional(bias),          opd_value_float(EPS),       opd_value_bool(true)};
  return test_call(cx, "aten::layer_norm", args);
}

/* Each element is within its dtype's precision of `want`, relative to that plus `floor`. */
static void assert_near(const opd_tensor *out, const double *want, double floor) {
  static const double precision[] = {
      [OPD_F16] = 5e-4, [OPD_BF16] = 4e-3, [OPD_F32] = 2e-6, [OPD_F64] = 1e-13};
  assert_non_null(out);
  assert_true(opd_tensor_is_contiguous(out));
  double subnormal = out->dtype == OPD_F16 ? 0x1p-24 : 0;
  for (int64_t i = 0; i < out->numel; i++) {
    double allowed = precision[out->dtype] * (fabs(want[i]) + floor) + subnormal;
    if (!(fabs(test_get(out, i) - want[i]) <= allowed))
      fail_msg("%s, %s%s at %d: got %.9g, expected %.9g", opd_cpu_capability(),
               opd_dtype_name(out->dtype), opd_shape(out).text, (int)i, test_get(out, i), want[i]);
  }
}

/* Along the middle one of three dimensions. */
static void assert_softmax_is_right(opd_ctx *cx, const opd_tensor *self) {
  int64_t length = self->size[1];
  int64_t width = self->size[2];
  double *want = test_calloc((size_t)self->numel, sizeof *want);
  for (int64_t line = 0; line < self->numel / length; line++) {
    int64_t first = line / width * length * width + line % width;
    int64_t end = first + length * width;
    long double sum = 0;
    for (int64_t i = first; i < end; i += width) sum += want[i] = exp(test_get(self, i));
    for (int64_t i = first; i < end; i += width) want[i] /= (double)sum;
  }
  FOR_EACH_CAPABILITY() assert_near(softmax(cx, self, 1), want, 0);
  test_free(want);
}

static void assert_layer_norm_is_right(opd_ctx *cx, const opd_tensor *input,
                                       const opd_tensor *weight, const opd_tensor *bias) {
  int64_t n = input->size[input->ndim - 1];
  double *want = test_calloc((size_t)input->numel, sizeof *want);
  for (int64_t first = 0; first < input->numel; first += n) {
    double *row = want + first;
    long double sum = 0;
    long double squares = 0;
    for (int64_t i = 0; i < n; i++) sum += row[i] = test_get(input, first + i);
    for (int64_t i = 0; i < n; i++) row[i] = (double)(row[i] - sum / n);
    for (int64_t i = 0; i < n; i++) squares += row[i] * row[i];
    double scale = 1 / sqrt((double)(squares / n) + EPS);
    for (int64_t i = 0; i < n; i++)
      row[i] = row[i] * scale * (weight ? test_get(weight, i) : 1) + (bias ? test_get(bias, i) : 0);
  }
  FOR_EACH_CAPABILITY() assert_near(layer_norm(cx, input, n, weight, bias), want, 1);
  test_free(want);
}

static void softmax_matches_the_reference_along_rows_and_columns(void **state) {
  static const int64_t widths[] = {1, 3, 16, 83};
  for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    for (size_t i = 0; i < COUNT(lengths) * COUNT(widths); i++) {
      int64_t n = lengths[i / COUNT(widths)];
      int64_t width = widths[i % COUNT(widths)];
      if (n * width > 200000) continue;
      assert_softmax_is_right(*state, test_random(*state, dtype, DIMS(2, n, width), NULL));
      test_release_all(*state);
    }
  }
}

static void layer_norm_matches_the_reference_with_and_without_parameters(void **state) {
  opd_ctx *cx = *state;
  for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    for (size_t i = 0; i < COUNT(lengths); i++) {
      int64_t n = lengths[i];
      opd_tensor *weight = i % 4 ? test_random(cx, dtype, DIMS(n), NULL) : NULL;
      opd_tensor *bias = i % 2 ? test_random(cx, dtype, DIMS(n), (int64_t[]){2}) : NULL;
      assert_layer_norm_is_right(cx, test_random(cx, dtype, DIMS(3, n), NULL), weight, bias);
      test_release_all(cx);
    }
  }
}

static void strided_and_expanded_inputs_give_contiguous_results(void **state) {
  opd_tensor *self = test_random(*state, OPD_F32, DIMS(5, 300, 21), (int64_t[]){0, 1, 301});
  assert_softmax_is_right(*state, self);
  assert_layer_norm_is_right(*state, self, NULL, NULL);
}

static void a_16_bit_input_takes_float32_parameters(void **state) {
  opd_tensor *weight = test_random(*state, OPD_F32, DIMS(40), NULL);
  assert_layer_norm_is_right(*state, test_random(*state, OPD_BF16, DIMS(3, 40), NULL), weight,
                             weight);
}

static void layer_norm_is_right_for_a_large_mean_with_a_small_variance(void **state) {
  for (size_t k = 0; k < COUNT(lengths); k++) {
    opd_tensor *input = test_random(*state, OPD_F32, DIMS(lengths[k]), NULL);
    for (int64_t i = 0; i < input->numel; i++) test_set(input, i, 30000 + test_get(input, i) / 8);
    assert_layer_norm_is_right(*state, input, NULL, NULL);
  }
}

static void a_row_with_more_segments_than_one_merge_takes_sums_to_one(void **state) {
  enum { LENGTH = 5 << 20 };
  opd_tensor *out = softmax(*state, test_random(*state, OPD_F32, DIMS(LENGTH), NULL), 0);
  double sum = 0;
  for (int64_t i = 0; i < LENGTH; i++) sum += ((const float *)out->data)[i];
  assert_true(fabs(sum - 1) < 1e-6);
}

static void softmax_gives_masked_elements_nothing_and_spreads_nan(void **state) {
  static const double spoilers[] = {NAN, INFINITY, -INFINITY};
  for (size_t k = 0; k < COUNT(lengths) * 2; k++) {
    int64_t n = lengths[k / 2];
    opd_tensor *self = test_random(*state, k % 2 ? OPD_F32 : OPD_F64, DIMS(n), NULL);
    for (int64_t i = 0; i < n; i++) test_set(self, i, -INFINITY);
    FOR_EACH_CAPABILITY() {
      test_set(self, n - 1, -3e38);
      opd_tensor *out = softmax(*state, self, 0);
      assert_true(test_get(out, n - 1) == 1 && (n == 1 || test_get(out, 0) == 0));
      for (size_t s = 0; s < COUNT(spoilers); s++) {
        test_set(self, n - 1, spoilers[s]);
        assert_true(isnan(test_get(softmax(*state, self, 0), 0)));
      }
    }
    test_release_all(*state);
  }
}

static void bad_arguments_are_refused_by_name(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *input = test_random(cx, OPD_F32, DIMS(2, 3), NULL);
  assert_null(softmax(cx, test_random(cx, OPD_I32, DIMS(2), NULL), 0));
  assert_string_equal(cx->err->message,
                      "argument 'self': expected a floating-point dtype, got int32");
  assert_null(layer_norm(cx, input, 2, NULL, NULL));
  assert_string_equal(cx->err->message,
                      "argument 'normalized_shape': expected one or more of the last sizes of the "
                      "input's shape [2, 3], got [2]");
  assert_null(layer_norm(cx, input, 3, input, NULL));
  assert_string_equal(cx->err->message, "argument 'weight': expected shape [3], got [2, 3]");
  assert_null(layer_norm(cx, input, 3, NULL, test_random(cx, OPD_F64, DIMS(3), NULL)));
  assert_string_equal(cx->err->message, "argument 'bias': expected dtype float32, got float64");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(softmax_matches_the_reference_along_rows_and_columns),
      KERNEL_TEST(layer_norm_matches_the_reference_with_and_without_parameters),
      KERNEL_TEST(strided_and_expanded_inputs_give_contiguous_results),
      KERNEL_TEST(a_16_bit_input_takes_float32_parameters),
      KERNEL_TEST(layer_norm_is_right_for_a_large_mean_with_a_small_variance),
      KERNEL_TEST(a_row_with_more_segments_than_one_merge_takes_sums_to_one),
      KERNEL_TEST(softmax_gives_masked_elements_nothing_and_spreads_nan),
      KERNEL_TEST(bad_arguments_are_refused_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
