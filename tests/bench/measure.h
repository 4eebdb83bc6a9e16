/* measure.h: what the benchmarks' C programs share. A failure ends the program with a message. */
#ifndef OPD_BENCH_MEASURE_H
#define OPD_BENCH_MEASURE_H

/* Keeps the calling process on the CPU whose number is `cpu`. */
void bench_pin(const char *cpu);

/* The time on a clock that never goes back. */
double bench_seconds(void);

/* Warms `step` up, runs it `rounds` times, and returns the median of its times in nanoseconds. */
double bench_median(long rounds, void (*step)(void *arg), void *arg);

#endif
