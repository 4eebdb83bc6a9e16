/* tally.h: the counters of each operator at each key, which are always on.
 *
 * Note [Tallies go by name]: a tally lasts as long as the daemon, so no counter goes down when an
 * operator or a key ends, and one that comes back goes on where it was. Names that are built in are
 * few. Past --max-series tallies with other names, the rest share the one called "other".
 *
 * Note [Few readings]: a program's instruction costs little more than a look at the clock, so runs
 * of kernels are only counted. What is timed is a client's outermost call, as it starts and as it
 * ends. Its arrival takes the reading that began the slice, and a small one that comes straight
 * after another starts where that ended. So a pipelined call costs one reading. */
#ifndef OPD_TALLY_H
#define OPD_TALLY_H

#include "registry.h"

/* Only the benchmark that measures the counters' cost turns them off. */
#ifndef OPD_COUNTING
#define OPD_COUNTING 1
#endif

/* Bucket i has the calls that took at most 2^i microseconds and fit no earlier one. The last has
 * the rest. */
enum { OPD_BUCKET_COUNT = 27, OPD_FIRST_BUCKET_NS = 1000 };

/* Each moment of a call, from its arrival to its answer, is in exactly one of these. */
typedef struct {
  uint64_t queue_ns;  /* before it started */
  uint64_t kernel_ns; /* the daemon ran it, or a request that a remote kernel made inside it */
  uint64_t remote_ns; /* a kernel in another process had it */
} opd_phases;

static inline uint64_t opd_phases_total(const opd_phases *phases) {
  return phases->queue_ns + phases->kernel_ns + phases->remote_ns;
}

typedef struct {
  uint64_t runs; /* of a kernel, nested or not */
  opd_phases time;
  uint64_t buckets[OPD_BUCKET_COUNT];
  uint64_t errors[OPD_STATUS_END];
  uint64_t fallbacks; /* to the CPU, or at BatchRule to vmap's loop */
  const char *op, *key;
  opd_map_node by_name; /* the rest is private */
  uint16_t number;
} opd_tally;

/* An outermost call on its way, which all that is nested in it can reach by its scope. */
typedef struct opd_timing {
  uint64_t arrived, started; /* by uv_hrtime; `started` is 0 until then */
  int64_t remote_ns;         /* waits for hosts, less the requests that those made meanwhile */
  opd_operator *op;          /* borrowed; NULL until it is chosen */
  opd_tally *tally;          /* that of its first kernel, passing over BackendSelect */
} opd_timing;

/* In the order of their making, from 1. Each is good until opd_tallies_drop. */
extern opd_tally **opd_tallies;
size_t opd_tally_count(void);
void opd_tallies_drop(void); /* after the last operator */

/* It can't fail. Without an operator, it gives "other". */
opd_tally *opd_tally_find(opd_operator *op, opd_key key);

/* Likewise, and quicker. An own key's number may have passed to another name. */
static inline opd_tally *opd_tally_of(opd_operator *op, opd_key key) {
  return op->tallies[key] && !opd_key_is_own(key) ? opd_tallies[op->tallies[key]]
                                                  : opd_tally_find(op, key);
}

/* Notes that a kernel is about to run. `timing` may be NULL. */
static inline void opd_tally_run(opd_timing *timing, opd_operator *op, opd_key key) {
  if (!OPD_COUNTING) return;
  opd_tally *tally = opd_tally_of(op, key);
  tally->runs++;
  if (timing && !timing->tally && timing->op == op && key != OPD_KEY_BackendSelect)
    timing->tally = tally;
}

/* Counts a call that has ended just now, and says where its time went. It sets timing->tally. */
opd_phases opd_tally_call(opd_timing *timing, opd_status status);

#endif
