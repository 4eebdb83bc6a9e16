/* lookout.h: notices when a ring can move bytes, as the loop's poll does for a socket.
 *
 * Note [Only busy rings are looked at]: a ring that has just been used is looked at in every turn,
 * which takes no system call. One that falls quiet, or any when the loop would sleep, dozes: its
 * client is asked for a byte on the socket, and until then it costs nothing.
 *
 * Note [An idle ring is its client's]: once a ring has dozed for a second or two, the daemon keeps
 * only its header resident. It doesn't free the other pages: the client may be writing to them,
 * and punching a hole waits for a lock on the file, which the client could hold. */
#ifndef OPD_LOOKOUT_H
#define OPD_LOOKOUT_H

#include <sys/queue.h>

#include "ring.h"
#include "segment.h"

/* Start with zeros, a ring and its memory. */
typedef struct opd_watched {
  opd_ring ring;
  const opd_segment *memory;
  bool mute; /* its client has shut down its side of the socket, so no wake-up can come */
  /* The rest is private. */
  int wanted;
  bool listed;
  bool used; /* since the last sweep */
  LIST_ENTRY(opd_watched) link;
} opd_watched;

/* Counts as a use. `wanted` is as for opd_ring_is_ready; the end of a mute ring is input too. */
void opd_lookout_watch(opd_watched *watched, int wanted);
void opd_lookout_forget(opd_watched *watched);

bool opd_lookout_is_busy(void); /* some ring is being looked at */

/* Calls `on_ready`, which must not watch or forget, for each such ring. False if there was none. */
bool opd_lookout_look(void (*on_ready)(opd_watched *watched));

/* Lets the quiet rings doze. Call it once a turn. */
void opd_lookout_sweep(void);

/* Lets every ring doze. False if one is ready, and so the loop must not sleep. */
bool opd_lookout_rest(void);

#endif
