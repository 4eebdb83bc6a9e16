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

double bench_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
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
    double start = bench_seconds();
    step(arg);
    times[i] = 1e9 * (bench_seconds() - start);
  }
  qsort(times, (size_t)rounds, sizeof *times, ascending);
  double median = times[rounds / 2];
  free(times);
  return median;
}
