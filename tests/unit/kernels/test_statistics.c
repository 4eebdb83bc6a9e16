/* Folds, scans and norms against plain references, across the borders of tiles and pieces. */
#include <math.h>

#include "calls.h"

/* Rows and columns: a vector's tail, several strips of columns, and several segments of a row. */
static const int64_t shapes[][2] = {{1, 1}, {5, 49}, {35, 1030}, {2, 33000}};
#define FOR_EACH_MATRIX(m)                                                                 \
  for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++)                              \
    for (opd_tensor * (m) = test_random(cx, OPD_F32, 2, shapes[s], NULL); (m); (m) = NULL) \
  FOR_EACH_CAPABILITY()

static void assert_near(const opd_tensor *t, int64_t index, double want) {
  assert_non_null(t);
  if (!(fabs(test_get(t, index) - want) <= 2e-5 * (1 + fabs(want))))
    fail_msg("%s at %d: got %.9g, expected %.9g", opd_shape(t).text, (int)index, test_get(t, index),
             want);
}

typedef struct {
  double mean, variance, squares, cubes, exponentials, least;
  int64_t least_at;
} facts;

/* Where element `i` of line `line` along `dim` is. */
static int64_t place(const opd_tensor *m, int dim, int64_t line, int64_t i) {
  return line * m->stride[!dim] + i * m->stride[dim];
}

static facts facts_of(const opd_tensor *m, int dim, int64_t line) {
  facts f = {.least = INFINITY};
  for (int64_t i = 0; i < m->size[dim]; i++) {
    double x = ((const float *)m->data)[place(m, dim, line, i)];
    f.mean += x / (double)m->size[dim];
    f.squares += x * x;
    f.cubes += fabs(x * x * x);
    f.exponentials += exp(x);
    f.least_at = x < f.least ? i : f.least_at;
    f.least = fmin(x, f.least);
  }
  f.variance = f.squares / (double)m->size[dim] - f.mean * f.mean;
  return f;
}

static void folds_and_scans_are_right_along_both_dimensions(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_MATRIX(m) for (int dim = 0; dim < 2; dim++) {
    opd_tensor *least[2];
    assert_true(
        test_call_many(cx, "aten::min.dim", (opd_value[]){TENSOR(m), INT(dim), NO}, 2, least));
    opd_tensor *variance = CALL("var.dim", TENSOR(m), INTS(dim), NO, NO);
    opd_tensor *norm = CALL("linalg_vector_norm", TENSOR(m), INT(3), INTS(dim), NO, NONE);
    opd_tensor *sums = CALL("cumsum", TENSOR(m), INT(dim), NONE);
    opd_tensor *logs = CALL("_log_softmax", TENSOR(m), INT(dim), NO);
    for (int64_t line = 0; line < m->size[!dim]; line++) {
      facts f = facts_of(m, dim, line);
      int64_t last = place(m, dim, line, m->size[dim] - 1);
      assert_true(test_get(least[0], line) == f.least);
      assert_int_equal(test_get_int(least[1], line), f.least_at);
      assert_near(variance, line, f.variance);
      assert_near(norm, line, cbrt(f.cubes));
      assert_near(sums, last, f.mean * (double)m->size[dim]);
      assert_near(logs, last, test_get(m, last) - log(f.exponentials));
    }
  }
}

static void norms_rescale_each_row_by_its_own_statistics(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_MATRIX(m) {
    const int64_t rows = m->size[0];
    const int64_t n = m->size[1];
    opd_tensor *layer[3];
    opd_value args[] = {TENSOR(m), INTS(n), NONE, NONE, REAL(0.5)};
    assert_true(test_call_many(cx, "aten::native_layer_norm", args, 3, layer));
    opd_tensor *rms = CALL("rms_norm", TENSOR(m), INTS(n), NONE, REAL(0.5));
    opd_tensor *planes = test_view(cx, m, DIMS(1, rows, n), NULL, 0);
    opd_tensor *batch = CALL("batch_norm", TENSOR(planes), NONE, NONE, NONE, NONE,
                             opd_value_bool(true), REAL(0), REAL(0.5), NO);
    for (int64_t row = 0; row < rows; row++) {
      facts f = facts_of(m, 1, row);
      double rstd = 1 / sqrt(f.variance + 0.5);
      assert_near(layer[1], row, f.mean);
      assert_near(layer[2], row, rstd);
      for (int64_t i = row * n; i < (row + 1) * n; i++) {
        assert_near(batch, i, (test_get(m, i) - f.mean) * rstd);
        assert_near(rms, i, test_get(m, i) / sqrt(f.squares / (double)n + 0.5));
      }
    }
  }
}

static void the_gradient_of_group_norm_is_right_in_both_layouts(void **state) {
  opd_ctx *cx = *state;
  enum { N = 2, C = 18, G = 2, P = 35, M = C / G * P };
  opd_value all[] = {opd_value_bool(true), opd_value_bool(true), opd_value_bool(true)};
  const int64_t *layouts[] = {NULL, STRIDES((int64_t)C * P, 1, (int64_t)C * 7, C)};
  FOR_EACH_CAPABILITY() for (int k = 0; k < 4; k++) {
    opd_tensor *grad = test_random(cx, OPD_F32, DIMS(N, C, 5, 7), layouts[k / 2]);
    opd_tensor *in = test_random(cx, OPD_F32, DIMS(N, C, 5, 7), layouts[k % 2]);
    opd_tensor *mean = test_random(cx, OPD_F32, DIMS(N, G), NULL);
    opd_tensor *rstd = test_random(cx, OPD_F32, DIMS(N, G), NULL);
    opd_tensor *weight = test_random(cx, OPD_F32, DIMS(C), NULL);
    opd_tensor *of[3];
    opd_value args[] = {
        TENSOR(grad), TENSOR(in), TENSOR(mean), TENSOR(rstd), TENSOR(weight),
        INT(N),       INT(C),     INT(P),       INT(G),       opd_value_list(all, 3)};
    assert_true(test_call_many(cx, "aten::native_group_norm_backward", args, 3, of));
    double by_group[N * G][2] = {{0}};
    double by_channel[C][2] = {{0}};
    for (int i = 0; i < 2 * N * C * P; i++) { /* one lap to sum, and one to check */
      int at = i % (N * C * P);
      int channel = at / P % C;
      double *means = by_group[at / M];
      double x = (test_get(in, at) - test_get(mean, at / M)) * test_get(rstd, at / M);
      double weighted = test_get(grad, at) * test_get(weight, channel);
      if (i != at) {
        assert_near(of[0], at, (weighted - x * means[0] - means[1]) * test_get(rstd, at / M));
        for (int j = 0; j < 2; j++) assert_near(of[1 + j], channel, by_channel[channel][j]);
        continue;
      }
      for (int j = 0; j < 2; j++) {
        means[j] += weighted * (j ? 1 : x) / M;
        by_channel[channel][j] += test_get(grad, at) * (j ? 1 : x);
      }
    }
  }
}

static void softmax_gives_subnormal_results(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_vector(cx, OPD_F32, VALUES(0, -100, -110));
  FOR_EACH_CAPABILITY()
  assert_elements(CALL("_softmax", TENSOR(x), INT(0), NO), OPD_F32, VALUES(1, (float)exp(-100), 0));
}

static void sizes_that_would_lead_out_of_bounds_are_refused(void **state) {
  opd_ctx *cx = *state;
  opd_value x = TENSOR(test_random(cx, OPD_F32, DIMS(2, 4), NULL));
  opd_value two = TENSOR(test_random(cx, OPD_F32, DIMS(2), NULL));
  opd_tensor *results[3];
  assert_refused(CALL("batch_norm", x, NONE, NONE, two, two, NO, REAL(0), REAL(0), NO),
                 "argument 'running_mean': expected 4 elements, got shape [2]");
  assert_refused(CALL("_log_softmax_backward_data", x, two, INT(0), TEXT("float32")),
                 "argument 'output': expected shape [2, 4], got [2]");
  /* The product wraps to 8. */
  opd_value wraps[] = {x, NONE, NONE, INT(8), INT(1), INT((1LL << 61) + 1), INT(1), REAL(0)};
  assert_false(test_call_many(cx, "aten::native_group_norm", wraps, 3, results));
  opd_value mask = opd_value_list((opd_value[]){NO, NO, NO}, 3);
  opd_value too_few[] = {x, x, two, two, NONE, INT(2), INT(4), INT(1), INT(2), mask};
  assert_false(test_call_many(cx, "aten::native_group_norm_backward", too_few, 3, results));
  assert_string_equal(cx->err->message, "argument 'mean': expected 4 elements, got shape [2]");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(folds_and_scans_are_right_along_both_dimensions),
      KERNEL_TEST(norms_rescale_each_row_by_its_own_statistics),
      KERNEL_TEST(the_gradient_of_group_norm_is_right_in_both_layouts),
      KERNEL_TEST(softmax_gives_subnormal_results),
      KERNEL_TEST(sizes_that_would_lead_out_of_bounds_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
