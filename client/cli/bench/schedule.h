/* schedule.h: when the calls of an open loop are due.
 *
 * Note [Timed from the schedule]: a generator that waits for a slow answer before it starts the
 * next clock takes one sample of a stall that many users would have met. So these times depend on
 * nothing that the daemon does, and a call's latency counts from its time here, however late it is
 * sent. */
#ifndef OPCTL_SCHEDULE_H
#define OPCTL_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

#include "histogram.h"

/* Times are nanoseconds from the start. */
typedef struct {
  double due; /* of the next call */
  double gap; /* the mean */
  bool poisson;
  uint64_t random;
  int64_t taken;
} opctl_schedule;

/* The next number, in [0, 1), of the sequence that `state` was seeded for. */
double opctl_random(uint64_t *state);

opctl_schedule opctl_schedule_start(double per_second, bool poisson, uint64_t seed);
void opctl_schedule_advance(opctl_schedule *schedule);

/* Gives up on the calls due before `end`, and returns their number. `waits` gets how long each has
 * waited by `now`. They are taken to be evenly spaced, since there may be billions. */
int64_t opctl_schedule_abandon(const opctl_schedule *schedule, int64_t end, int64_t now,
                               opctl_histogram *waits);

#endif
