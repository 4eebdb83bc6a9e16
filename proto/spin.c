#include "spin.h"

#include <sched.h>
#include <time.h>

enum { FULL_CREDIT = 2 };

/* A yield of CROWDED_NS or more has lost the core to other work, and puts polling off by COST times
 * as long. So such yields take a bounded share of all time. Up to SAVINGS_NS without one count in
 * advance, so that a rare one stops nothing. */
enum { CROWDED_NS = 100000, COST = 16, SAVINGS_NS = 100000000, LONGEST_PAUSE_NS = 200000000 };

/* Watching closely lasts about as long as a switch to another process and back. */
enum { CLOSE_NS = 10000, LOOKS_PER_CLOCK = 8, MAX_PENALTY = 255 };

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
  spin->close_until = spin->until && !spin->skips ? now + CLOSE_NS : 0;
  if (spin->close_until > spin->until) spin->close_until = spin->until;
  spin->looks = 0;
}

bool opd_spin_closely(opd_spin *spin) {
  if (!spin->credit || !spin->close_until) return false;
  opd_spin_relax();
  if (++spin->looks % LOOKS_PER_CLOCK || now_ns() < spin->close_until) return true;
  spin->close_until = 0;
  if (spin->penalty < MAX_PENALTY) spin->penalty = 2 * spin->penalty + 1;
  spin->skips = spin->penalty + 1; /* this wait is one */
  return false;
}

static void yield(int64_t *resumes, int64_t now, int64_t too_long) {
  sched_yield();
  int64_t lost = now_ns() - now;
  if (lost < too_long) return;
  if (*resumes < now - SAVINGS_NS) *resumes = now - SAVINGS_NS;
  *resumes += COST * lost;
  if (*resumes > now + LONGEST_PAUSE_NS) *resumes = now + LONGEST_PAUSE_NS;
}

bool opd_spin_again(opd_spin *spin) {
  if (!spin->credit || !spin->until) return false;
  /* Whoever has many peers may have input already, and should not give up the core before it. */
  if (!spin->has_polled) return spin->has_polled = true;
  int64_t now = now_ns();
  if (now >= spin->until) return false;
  yield(&spin->resumes, now, CROWDED_NS);
  return true;
}

void opd_spin_end(opd_spin *spin) {
  if (!spin->until) return;
  bool came_closely = spin->close_until && spin->looks;
  if (came_closely) spin->penalty /= 2;
  if (spin->skips) spin->skips--;
  if (came_closely || now_ns() < spin->until)
    spin->credit = FULL_CREDIT;
  else if (spin->credit)
    spin->credit--;
  spin->until = spin->close_until = 0;
}

void opd_make_way(opd_courtesy *courtesy) {
  enum { FIRST_NS = 400000, EVERY_NS = 100000, HOGGED_NS = 1000000 };
  int64_t now = now_ns();
  if (!courtesy->next) courtesy->next = now + FIRST_NS;
  if (now < courtesy->next || now < courtesy->resumes) return;
  yield(&courtesy->resumes, now, HOGGED_NS);
  courtesy->next = now + EVERY_NS;
}
