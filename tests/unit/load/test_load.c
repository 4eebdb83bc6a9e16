#include <math.h>
#include <stdlib.h>

#include "schedule.h"
#include "unit.h"

enum { SAMPLES = 10000, SECOND = 1000000000 };

static int ascending(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void quantiles_err_upward_by_under_one_in_128(void **state) {
  (void)state;
  static opctl_histogram halves[2];
  static int64_t values[SAMPLES];
  uint64_t seed = 1;
  for (int i = 0; i < SAMPLES; i++) {
    uint64_t bits = (uint64_t)unit_random(&seed) << 31;
    bits ^= unit_random(&seed);
    values[i] = (int64_t)(bits >> unit_random(&seed) % 63);
    opctl_histogram_add(&halves[i % 2], values[i], 1);
  }
  opctl_histogram_merge(&halves[0], &halves[1]);
  qsort(values, SAMPLES, sizeof *values, ascending);
  for (int rank = 7; rank <= SAMPLES; rank += 7) {
    int64_t exact = values[rank - 1];
    int64_t error = opctl_histogram_quantile(halves, (double)rank / SAMPLES) - exact;
    assert_true(error >= 0 && error <= exact / 128);
  }
  assert_int_equal(opctl_histogram_quantile(halves, 1), values[SAMPLES - 1]);
}

static void a_histogram_takes_the_extremes(void **state) {
  (void)state;
  static opctl_histogram histogram;
  assert_int_equal(opctl_histogram_quantile(&histogram, 0.5), 0);
  opctl_histogram_add(&histogram, -5, 99);
  opctl_histogram_add(&histogram, INT64_MAX, 1);
  assert_int_equal(opctl_histogram_quantile(&histogram, 0.99), 0);
  assert_int_equal(opctl_histogram_quantile(&histogram, 0.991), INT64_MAX);
}

static void a_constant_schedule_does_not_drift(void **state) {
  (void)state;
  opctl_schedule schedule = opctl_schedule_start(30001, false, 0);
  while (schedule.due < 10.0 * SECOND) opctl_schedule_advance(&schedule);
  assert_int_equal(schedule.taken, 300010);
}

static void poisson_gaps_are_exponential(void **state) {
  (void)state;
  opctl_schedule schedule = opctl_schedule_start(1000, true, 7);
  int above_the_mean = 0;
  for (int i = 0; i < SAMPLES; i++) {
    double before = schedule.due;
    opctl_schedule_advance(&schedule);
    above_the_mean += schedule.due - before > 1e6;
  }
  assert_true(fabs(schedule.due / SAMPLES / 1e6 - 1) < 0.03);
  assert_true(fabs((double)above_the_mean / SAMPLES - exp(-1)) < 0.02);
}

static void abandoned_calls_count_with_their_waits(void **state) {
  (void)state;
  static opctl_histogram waits;
  opctl_schedule schedule = opctl_schedule_start(1e9, false, 0);
  assert_int_equal(opctl_schedule_abandon(&schedule, 0, SECOND, &waits), 0);
  assert_int_equal(opctl_schedule_abandon(&schedule, SECOND, 2 * SECOND, &waits), SECOND);
  assert_int_equal(waits.count, SECOND);
  assert_int_equal(waits.max, 2 * SECOND);
  assert_in_range(opctl_histogram_quantile(&waits, 0.5), 1490000000, 1520000000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(quantiles_err_upward_by_under_one_in_128),
      cmocka_unit_test(a_histogram_takes_the_extremes),
      cmocka_unit_test(a_constant_schedule_does_not_drift),
      cmocka_unit_test(poisson_gaps_are_exponential),
      cmocka_unit_test(abandoned_calls_count_with_their_waits),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
