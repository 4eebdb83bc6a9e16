/* stopping.h: the daemon's way from a signal to its exit.
 *
 * Every connection stays until no client has work left, because any running call may yet reach any
 * host's kernel. Then all are closed, each once its replies have left. --stop-timeout bounds the
 * whole, and so does a second signal. */
#ifndef OPD_STOPPING_H
#define OPD_STOPPING_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  OPD_SERVING,
  OPD_DRAINING, /* clients are told, new requests fail, and the others go on */
  OPD_CLOSING,  /* no work is left, and the last replies are leaving */
  OPD_CUT,      /* time is up: work fails, and what can't be written at once is dropped */
} opd_phase;

/* How long to wait for what a peer sent before it could know: its first bytes, or the streams ahead
 * of its answer to a PING. */
enum { OPD_CROSSING_MS = 250 };

opd_phase opd_stopping_phase(void);
uint64_t opd_stopping_time_left(void);  /* in milliseconds */
bool opd_stopping_has_just_begun(void); /* less than OPD_CROSSING_MS ago */

/* For the loop. The first signal must come after the listeners have closed. */
void opd_stopping_signal(void);
bool opd_stopping_is_over(void);

#endif
