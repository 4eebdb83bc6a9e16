/* ring.h: one end of two byte queues in memory that a client shares with the daemon. No I/O.
 * docs/protocol.md gives the layout.
 *
 * Note [The peer may write anything]: an end keeps its own cursors in private, and only publishes
 * copies. It loads the peer's cursor once, checks it, and copies bytes out before anyone looks at
 * them. So the worst that a peer can do is to garble its own messages.
 *
 * Note [No wake-up is lost]: an end that would sleep raises a flag and then looks at the peer's
 * cursor; the peer moves that cursor and then looks at the flag. All four steps are sequentially
 * consistent, so at least one end sees what the other did. */
#ifndef OPD_RING_H
#define OPD_RING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

enum {
  OPD_RING_HEADER = 4096,
  OPD_RING_MIN_ORDER = 12, /* each queue holds 2^order bytes */
  OPD_RING_MAX_ORDER = 20,
  OPD_RING_HELLO = 'R', /* the first byte each way, on the socket of a connection with a ring */
};

typedef enum { OPD_RING_CLIENT, OPD_RING_DAEMON } opd_ring_end;

/* What an end can wait for. */
enum { OPD_RING_INPUT = 1, OPD_RING_ROOM = 2 };

/* For one thread at a time, except that any may wait for OPD_RING_INPUT with opd_ring_is_ready and
 * opd_ring_doze. The members are private. */
typedef struct {
  struct opd_ring_control *in, *out;
  const char *in_bytes;
  char *out_bytes;
  uint32_t capacity;
  _Atomic uint32_t read;
  uint32_t written;
  uint32_t room; /* at least this much is free in `out` */
} opd_ring;

static inline size_t opd_ring_size(int order) { return OPD_RING_HEADER + ((size_t)2 << order); }

/* Borrows `memory`, which is aligned to a page, has that size, and began as zeros. */
void opd_ring_init(opd_ring *ring, void *memory, int order, opd_ring_end end);

/* These give the number of bytes moved, which may be 0, or -1 if the peer's cursor is impossible.
 * They set `wake` if the caller must now wake the peer, and else leave it alone. */
ssize_t opd_ring_write(opd_ring *ring, const struct iovec *vectors, size_t count, bool *wake);
ssize_t opd_ring_read(opd_ring *ring, char *buffer, size_t size, bool *wake);

/* True if a read or a write, whichever is `wanted`, would not give 0. */
bool opd_ring_is_ready(const opd_ring *ring, int wanted);

/* Asks to be woken, once, for what is `wanted`. False if that is there already: don't sleep. */
bool opd_ring_doze(opd_ring *ring, int wanted);

/* Takes that back, which saves the peer a wake-up that nobody needs. */
void opd_ring_rouse(opd_ring *ring);

#endif
