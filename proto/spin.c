#include "spin.h"

#include <sched.h>
#include <time.h>

enum { FULL_CREDIT = 2 };

/* A yield this long shows a crowded core. The pause that follows is a multiple of the time lost,
 * which bounds the share of all time that yields can lose. */
enum { CROWDED_NS = 100000, PAUSE_FACTOR = 32, LONGEST_PAUSE_NS = 200000000 };

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

void opd_spin_begin(opd_spin *spin) {
  if (!spin->window) return;
  int64_t now = now_ns();
  spin->until = now < spin->resumes ? 0 : now + spin->window;
  spin->has_polled = false;
}

static void yield(opd_spin *spin, int64_t now) {
  sched_yield();
  int64_t lost = now_ns() - now;
  if (lost < CROWDED_NS) return;
  int64_t pause = lost < LONGEST_PAUSE_NS / PAUSE_FACTOR ? lost * PAUSE_FACTOR : LONGEST_PAUSE_NS;
  spin->resumes = now + lost + pause;
  spin->until = 0;
}

bool opd_spin_again(opd_spin *spin) {
  if (!spin->credit || !spin->until) return false;
  /* Whoever has many peers may have input already, and should not give up the core before it. */
  if (!spin->has_polled) return spin->has_polled = true;
  int64_t now = now_ns();
  if (now >= spin->until) return false;
  yield(spin, now);
  return true;
}

void opd_spin_end(opd_spin *spin) {
  if (!spin->until) return;
  if (now_ns() < spin->until)
    spin->credit = FULL_CREDIT;
  else if (spin->credit)
    spin->credit--;
  spin->until = 0;
}
