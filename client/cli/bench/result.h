/* result.h: what one run measured. Its text and arrays are in the session's arena. */
#ifndef OPCTL_RESULT_H
#define OPCTL_RESULT_H

#include "opd/dtype.h"

/* One combination of the settings that can be swept. */
typedef struct {
  int64_t size, clients, depth;
  double rate; /* 0 in a closed loop */
} opctl_point;

/* In microseconds. */
typedef struct {
  double mean, p50, p90, p99, p999, max;
} opctl_latency;

typedef struct {
  int64_t calls; /* answered rightly and in time */
  int64_t errors;
  int64_t wrong; /* of the errors, answers that failed the check */
  int64_t timeouts;
} opctl_counts;

typedef struct {
  const char *label;
  double weight;
  opctl_counts counts;
  opctl_latency latency;
  const char *first_error; /* or NULL */
} opctl_call_result;

/* Point i of a curve is the latency that all but 10^(-i / OPCTL_CURVE_STEPS) of the calls meet. */
enum { OPCTL_CURVE_STEPS = 10, OPCTL_CURVE_SIZE = 6 * OPCTL_CURVE_STEPS + 1 };

typedef struct {
  opctl_point point;
  double seconds;
  double offered_per_s, calls_per_s;
  opctl_counts counts;
  int64_t unsent; /* were due, but the run ended first */
  opctl_latency latency;
  double curve[OPCTL_CURVE_SIZE];
  int curve_size; /* as far as there were samples for */
  opctl_call_result *each;
  size_t ncalls;
  double busy, late; /* the shares of the time that the generator worked, and was behind */
  bool generator_limited;
  const char *cut_short; /* why, or NULL */
  const char *missed;    /* the first threshold that it missed, or NULL */
} opctl_result;

#endif
