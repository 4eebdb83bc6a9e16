#include "measure.h"

#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

void bench_pin(const char *cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(strtoul(cpu, NULL, 10), &only);
  if (sched_setaffinity(0, sizeof only, &only) != 0) err(1, "cannot run on CPU %s", cpu);
}

static int ascending(const void *a, const void *b) {
  double difference = *(const double *)a - *(const double *)b;
  return difference < 0 ? -1 : difference > 0;
}

double bench_median(long rounds, void (*step)(void *arg), void *arg) {
  double *times = rounds > 0 ? calloc((size_t)rounds, sizeof *times) : NULL;
  if (!times) errx(1, "cannot time %ld rounds", rounds);
  for (long i = 0; i < rounds / 4; i++) step(arg);
  for (long i = 0; i < rounds; i++) {
    struct timespec from;
    struct timespec to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    step(arg);
    clock_gettime(CLOCK_MONOTONIC, &to);
    times[i] = 1e9 * (double)(to.tv_sec - from.tv_sec) + (double)(to.tv_nsec - from.tv_nsec);
  }
  qsort(times, (size_t)rounds, sizeof *times, ascending);
  double median = times[rounds / 2];
  free(times);
  return median;
}
