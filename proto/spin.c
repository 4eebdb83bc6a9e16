#include "spin.h"

#include <sched.h>
#include <time.h>

/* The window covers a peer that has to be woken, and then answers at once. */
enum { WINDOW_NS = 200000, FULL_CREDIT = 2 };

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

void opd_spin_begin(opd_spin *spin) { spin->until = now_ns() + WINDOW_NS; }

bool opd_spin_again(const opd_spin *spin) {
  if (!spin->credit || now_ns() >= spin->until) return false;
  sched_yield();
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
