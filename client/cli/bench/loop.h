/* loop.h: keeps calls in flight on connected clients for a while, and counts what comes back. */
#ifndef OPCTL_LOOP_H
#define OPCTL_LOOP_H

#include "histogram.h"
#include "run.h"

typedef struct {
  opd_bytes request;
  double share_up_to;        /* the sum of the shares of this call and those before it */
  const opd_value *expected; /* NULL until there has been a good answer */
  bool shapes_only;
  opd_bytes encoded; /* of `expected`; the loop makes it */
  /* The loop adds to the rest. */
  opctl_counts counts;
  opctl_histogram latencies;
  opd_error first_error; /* if `counts` has any */
} opctl_loop_call;

/* Times are in nanoseconds. */
typedef struct {
  const opctl_settings *settings;
  opctl_point point;
  opctl_link **links;
  opctl_loop_call *calls;
  size_t ncalls;
  size_t number; /* of the run. It and the phase are for the progress line */
  const char *phase;
  int64_t duration;
  opd_arena *arena;
  opd_error *err;
  /* The loop sets the rest. */
  int64_t elapsed;
  int64_t sent, unsent;
  int64_t busy, late;
  int64_t longest_delay; /* of one call, by the generator */
  opctl_histogram unsent_waits;
} opctl_loop;

/* After a failure the counts still hold, but the links are of no more use. */
opd_status opctl_loop_run(opctl_loop *loop);

#endif
