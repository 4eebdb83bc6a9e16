/* stall.h: bounds how long a peer can hold memory by not sending, or by not reading. Progress is
 * OPD_FEW_BYTES or more, so a trickle is a stall too.
 *
 * Note [Pauses are excused]: a client that sits in a debugger reads nothing, and to close it would
 * cost it all its handles. So those that stall in reading are left alone for as long as their
 * output together fits in an eighth of --max-all-unread. */
#ifndef OPD_STALL_H
#define OPD_STALL_H

#include <stdbool.h>
#include <stddef.h>

#include "alarm.h"

/* Start with `expire` and zeros. Turn it off before its memory goes. */
typedef struct opd_stall {
  /* Called, with the stall off, after --stall-timeout with no progress. `err` says so. */
  void (*expire)(struct opd_stall *stall, opd_error *err);
  const size_t *unread; /* the output that waits, if this is a stall in reading */
  /* The rest is private. */
  size_t excused;   /* see Note [Pauses are excused] */
  opd_alarm *alarm; /* while it is on */
  uint64_t since;   /* the last progress, in the loop's milliseconds */
  size_t moved;     /* since then */
} opd_stall;

/* Private */
void opd_stall_toggle(opd_stall *stall);
void opd_stall_add(opd_stall *stall, size_t len);

/* Turn it on while the daemon holds much and waits for the peer. */
static inline void opd_stall_turn(opd_stall *stall, bool on) {
  if (on != (stall->alarm != NULL)) opd_stall_toggle(stall);
}

/* The peer has sent, or read, `len` bytes. */
static inline void opd_stall_moved(opd_stall *stall, size_t len) {
  if (stall->alarm) opd_stall_add(stall, len);
}

#endif
