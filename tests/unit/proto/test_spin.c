/* When polling starts and stops. Waits are made long or short through the state, not the clock. */
#include "spin.h"
#include "unit.h"

/* Returns whether the wait polled. */
static bool wait_once(opd_spin *spin, bool outlasts_window) {
  opd_spin_begin(spin);
  bool polled = opd_spin_again(spin);
  if (spin->until) spin->until = outlasts_window ? 1 : INT64_MAX;
  opd_spin_end(spin);
  return polled;
}

static void polling_follows_short_waits_and_stops_after_two_long_ones(void **state) {
  (void)state;
  opd_spin spin = opd_spin_make(OPD_SPIN_DEFAULT_US);
  assert_false(wait_once(&spin, false));
  assert_true(wait_once(&spin, true));
  assert_true(wait_once(&spin, true));
  assert_false(wait_once(&spin, false));
  assert_true(wait_once(&spin, false));
}

static void a_window_of_zero_never_polls(void **state) {
  (void)state;
  opd_spin spin = opd_spin_make(0);
  for (int i = 0; i < 3; i++) assert_false(wait_once(&spin, false));
}

static void a_pause_stops_polling_until_it_is_over(void **state) {
  (void)state;
  opd_spin spin = opd_spin_make(OPD_SPIN_DEFAULT_US);
  wait_once(&spin, false);
  spin.resumes = INT64_MAX;
  assert_false(wait_once(&spin, false));
  spin.resumes = 1;
  assert_true(wait_once(&spin, false));
}

/* Returns whether the wait watched closely. */
static bool watch_once(opd_spin *spin, bool misses) {
  opd_spin_begin(spin);
  if (spin->close_until) spin->close_until = 1;
  bool watched = opd_spin_closely(spin);
  while (misses && opd_spin_closely(spin)) continue;
  spin->until = INT64_MAX;
  opd_spin_end(spin);
  return watched;
}

static void each_miss_doubles_the_waits_that_do_not_watch_closely(void **state) {
  (void)state;
  opd_spin spin = opd_spin_make(OPD_SPIN_DEFAULT_US);
  assert_false(watch_once(&spin, false));
  for (int skipped = 1; skipped < 2000; skipped = 2 * skipped + 1) {
    assert_true(watch_once(&spin, true));
    for (int i = 0; i < skipped && i < 255; i++) assert_false(watch_once(&spin, true));
  }
  for (int i = 0; i < 8; i++) assert_true(watch_once(&spin, false));
  assert_true(watch_once(&spin, true));
  assert_false(watch_once(&spin, false));
  assert_true(watch_once(&spin, false));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(polling_follows_short_waits_and_stops_after_two_long_ones),
      cmocka_unit_test(each_miss_doubles_the_waits_that_do_not_watch_closely),
      cmocka_unit_test(a_window_of_zero_never_polls),
      cmocka_unit_test(a_pause_stops_polling_until_it_is_over),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
