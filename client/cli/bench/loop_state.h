/* loop_state.h: what the two halves of a loop share. loop.c sends calls and waits, and
 * loop_answers.c judges and counts what comes back. */
#ifndef OPCTL_LOOP_STATE_H
#define OPCTL_LOOP_STATE_H

#include <time.h>

#include "loop.h"
#include "schedule.h"

enum {
  MS = 1000000,
  SECOND = 1000 * MS,
  MAX_QUEUED = 1 << 20, /* bytes, past which a client is given no more calls */
};

typedef struct {
  opctl_loop_call *call; /* NULL if the slot is free */
  int64_t due, sent;
} slot;

typedef struct client {
  struct state *state;
  opctl_link *link;
  slot *slots;    /* a call's id is its index here, plus 1 */
  uint32_t *free; /* a stack of indices */
  size_t nfree;
  struct client *next_ready, *next_touched;
  bool ready, touched, watched_for_room;
} client;

/* Times are nanoseconds since `origin`. */
typedef struct state {
  opctl_loop *loop;
  client *clients;
  client *first_ready, *last_ready; /* those that can take a call, in turn */
  client *touched;                  /* those to flush */
  int epoll;
  bool has_rings;
  int64_t polled; /* when the sockets of rings were last looked at */
  opd_spin spin;
  opctl_schedule schedule;
  uint64_t random;
  int64_t origin, now, timeout;
  int64_t in_flight;
  int64_t heard;     /* when the daemon last answered, or had nothing to answer */
  int64_t free_from; /* since when only the generator has kept the next call from leaving */
  int64_t idle;
} state;

static inline int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

static inline void update_time(state *s) { s->now = read_clock(CLOCK_MONOTONIC) - s->origin; }

static inline void touch(state *s, client *c) {
  if (c->touched) return;
  c->touched = true;
  c->next_touched = s->touched;
  s->touched = c;
}

static inline void offer(state *s, client *c) {
  if (c->ready || !c->nfree || c->link->requests.size > MAX_QUEUED) return;
  if (!s->first_ready) s->free_from = s->now;
  c->ready = true;
  c->next_ready = NULL;
  *(s->first_ready ? &s->last_ready->next_ready : &s->first_ready) = c;
  s->last_ready = c;
}

/* Encodes the answers that are known already. */
opd_status opctl_loop_prepare_answers(opctl_loop *loop);

/* From now on, each response on the client's link frees its slot and is counted. */
void opctl_loop_await_answers(client *c);

/* What is still out when a run is cut short has taken at least as long as it has waited. */
void opctl_loop_abandon_calls(const state *s, opd_status why);

#endif
