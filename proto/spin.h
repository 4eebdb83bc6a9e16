/* spin.h: decides how long to poll for a peer before sleeping.
 *
 * Note [Poll, yield, sleep]: waking a sleeping core is most of a quick round trip, so both ends
 * poll for a moment first. They yield between polls, since the peer may need this very core. They
 * stop polling while their waits outlast it anyway, and while their yields keep losing them the
 * core for long: on a crowded core a sleeper is woken at once, but a poller waits for its turn.
 *
 * Note [Watching closely]: a peer on another core may answer through shared memory in less time
 * than a yield takes. So a wait for memory begins with a few microseconds that have no system call.
 * They are wasted if the peer needs this core, so each miss doubles the number of waits that go
 * without.
 *
 * Note [Making way]: while a large operator has every core, Linux leaves a client that wakes
 * waiting for the next tick, 4 ms on many systems. So threads that compute for long yield now and
 * then. They too give that up while it loses them the core for long. */
#ifndef OPD_SPIN_H
#define OPD_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* The default covers a peer that has to be woken, and then answers at once. */
enum { OPD_SPIN_DEFAULT_US = 200, OPD_SPIN_MAX_US = 1000000 };

typedef struct {
  int64_t window;      /* the longest that one wait polls, in nanoseconds */
  int64_t until;       /* when polling for this wait stops; 0 between waits */
  int64_t resumes;     /* when polling may start again, after the core was found crowded */
  int credit;          /* long waits to go before polling is given up */
  bool has_polled;     /* in this wait */
  int64_t close_until; /* when watching closely stops; 0 if it has, or this wait goes without */
  unsigned looks;      /* taken closely in this wait */
  unsigned penalty;    /* how many waits went without after the last miss */
  unsigned skips;      /* how many still will */
} opd_spin;

/* It doesn't poll until a wait has been short, and with a window of 0 never. */
static inline opd_spin opd_spin_make(int64_t window_us) {
  return (opd_spin){.window = 1000 * window_us};
}

/* A short pause in any loop that watches memory, which spares power and the core's other hardware
 * thread. Arm's `yield` does nothing on most cores, while `isb` waits for the pipeline to drain. */
static inline void opd_spin_relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

void opd_spin_begin(opd_spin *spin);

/* True if it is worth looking at memory once more, at once. Else go on with opd_spin_again. */
bool opd_spin_closely(opd_spin *spin);

/* True if it is worth polling once more, which may yield first. Else the caller should sleep. */
bool opd_spin_again(opd_spin *spin);

/* Call when what was awaited has come, by polling or after a sleep. Once a wait counts. */
void opd_spin_end(opd_spin *spin);

/* See Note [Making way]. One for each thread, from all zeros. */
typedef struct {
  int64_t resumes; /* as in opd_spin */
  int64_t next;    /* when to yield again; 0 as a stretch of work begins */
} opd_courtesy;

/* Call between pieces of work. */
void opd_make_way(opd_courtesy *courtesy);

#endif
