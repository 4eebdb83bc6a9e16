#include "schedule.h"

#include <math.h>

/* SplitMix64. */
double opctl_random(uint64_t *state) {
  uint64_t x = *state += 0x9e3779b97f4a7c15U;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return (double)((x ^ x >> 31) >> 11) * 0x1p-53;
}

opctl_schedule opctl_schedule_start(double per_second, bool poisson, uint64_t seed) {
  return (opctl_schedule){.gap = 1e9 / per_second, .poisson = poisson, .random = seed};
}

void opctl_schedule_advance(opctl_schedule *schedule) {
  schedule->taken++;
  if (schedule->poisson)
    schedule->due -= schedule->gap * log(1 - opctl_random(&schedule->random));
  else
    schedule->due = round(schedule->gap * (double)schedule->taken); /* a sum would drift */
}

int64_t opctl_schedule_abandon(const opctl_schedule *schedule, int64_t end, int64_t now,
                               opctl_histogram *waits) {
  enum { GROUPS = 4096 };
  if (schedule->due >= (double)end) return 0;
  int64_t count = (int64_t)ceil(((double)end - schedule->due) / schedule->gap);
  int64_t group = count / GROUPS + 1;
  for (int64_t i = 0; i < count; i += group)
    opctl_histogram_add(waits, now - (int64_t)(schedule->due + (double)i * schedule->gap),
                        count - i < group ? count - i : group);
  return count;
}
