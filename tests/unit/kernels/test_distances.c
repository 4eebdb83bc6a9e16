#include <math.h>

#include "calls.h"

static double distance(const opd_tensor *a, int64_t i, const opd_tensor *b, int64_t j, double p) {
  int64_t depth = a->size[1];
  double total = 0;
  for (int64_t k = 0; k < depth; k++) {
    double x = fabs(test_get(a, i * depth + k) - test_get(b, j * depth + k));
    total = isinf(p) ? fmax(total, x) : total + (p == 0 ? x != 0 : pow(x, p));
  }
  return isinf(p) || p == 0 ? total : pow(total, 1 / p);
}

static void assert_near(const opd_tensor *out, int64_t at, double want) {
  double tolerance = out->dtype == OPD_F64 ? 1e-13 : out->dtype == OPD_F32 ? 1e-5 : 1e-3;
  assert_true(fabs(test_get(out, at) - want) <= tolerance * want);
}

static void check_distances(opd_ctx *cx, opd_dtype dtype, int64_t rows, int64_t depth, double p) {
  opd_tensor *a = test_random(cx, dtype, DIMS(rows, depth), NULL);
  opd_tensor *b = test_random(cx, dtype, DIMS(7, depth), STRIDES(1, 7));
  FOR_EACH_CAPABILITY() {
    opd_tensor *cross = CALL("_cdist_forward", TENSOR(b), TENSOR(a), REAL(p), NONE);
    for (int64_t at = 0; at < cross->numel; at += 3)
      assert_near(cross, at, distance(b, at / rows, a, at % rows, p));
    opd_tensor *pairs = CALL("_pdist_forward", TENSOR(a), REAL(p));
    int64_t at = 0;
    for (int64_t i = 0; i < rows; i++)
      for (int64_t j = i + 1; j < rows; j++, at++)
        if (at % 11 == 0) assert_near(pairs, at, distance(a, i, a, j, p));
    assert_int_equal(pairs->numel, at);
  }
  test_release_all(cx);
}

static void distances_match_their_definition_at_every_capability(void **state) {
  const opd_dtype dtypes[] = {OPD_F16, OPD_F32, OPD_F64};
  const double powers[] = {0, 1, 2, 2.5, INFINITY};
  for (int i = 0; i < 15; i++) {
    check_distances(*state, dtypes[i % 3], 263, 3, powers[i / 3]);
    check_distances(*state, dtypes[i % 3], 11, 530, powers[i / 3]);
  }
}

static void a_count_of_pairs_that_overflows_is_refused(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *rows = test_random(cx, OPD_F32, DIMS(1LL << 40, 0), NULL);
  assert_refused(CALL("_pdist_forward", TENSOR(rows), REAL(2)),
                 "argument 'self': the number of pairs of 1099511627776 rows overflows");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(distances_match_their_definition_at_every_capability),
      KERNEL_TEST(a_count_of_pairs_that_overflows_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
