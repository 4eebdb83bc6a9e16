/* transport.h: moves bytes to and from the daemon. Nothing else in libopd knows of the socket, or
 * of the ring that may carry the bytes in its place.
 *
 * Note [Two waiters, one wake-up]: a thread in opd_transport_sleep shares a ring's flag, and its
 * socket, with the thread that has the turn. So the sleeper never lowers the flag or reads the
 * socket, and the other, which may have used up the wake-up, dozes again as its turn ends. */
#ifndef OPD_TRANSPORT_H
#define OPD_TRANSPORT_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "descriptors.h"
#include "opd/status.h"
#include "ring.h"
#include "segment.h"
#include "spin.h"
#include "target.h"

typedef struct {
  int socket;       /* -1 once it has hung up */
  int bell;         /* ends a sleep early */
  bool is_tcp;      /* which can pass no descriptors */
  int64_t deadline; /* for the greeting, as a time of opd_now_ms */
  opd_spin spin;
  opd_descriptors passing;

  opd_segment memory; /* of the ring, if there is one; the rest is for that */
  opd_ring ring;
  opd_spin idle_spin;      /* the sleeper's */
  bool ended;              /* the socket has, so what is in the ring is the last */
  atomic_bool stirred;     /* set it on seeing the socket readable, and the next receive reads it */
  atomic_bool interrupted; /* the bell, for a sleeper that is still polling */
} opd_transport;

opd_status opd_transport_open(opd_transport *transport, const opd_target *target, opd_error *err);

/* Moves a connection that has sent nothing to a ring. It fails if no ring can be made, and can
 * then go on without. So it can if the daemon refuses, which is an error with the id -1. One that
 * says nothing by the deadline gives OPD_UNAVAILABLE, and the connection is of no more use. */
opd_status opd_transport_offer_ring(opd_transport *transport, const opd_target *target,
                                    opd_error *err);

/* Offers a ring unless the connection is TCP, or the environment says not to. */
opd_status opd_transport_choose(opd_transport *transport, const opd_target *target, opd_error *err);

/* Ends the connection, even if a forked child has the socket too. Hanging up only lets go of it. */
void opd_transport_shut(opd_transport *transport);
void opd_transport_hang_up(opd_transport *transport); /* the bell still works */
void opd_transport_close(opd_transport *transport);

/* Takes over `fd`, which leaves with the next bytes. Call it as the request that takes it is
 * queued, so that the two orders agree. False if too many are waiting to leave. */
bool opd_transport_pass(opd_transport *transport, int fd);

/* These give the number of bytes moved, which may be 0, or -1 if the daemon has gone. Sending never
 * blocks. */
ssize_t opd_transport_send(opd_transport *transport, struct iovec *vectors, size_t count);
ssize_t opd_transport_receive(opd_transport *transport, char *buffer, size_t size, bool block);

/* Waits until bytes can move either way. It may return early. */
void opd_transport_wait(opd_transport *transport);

/* Waits for input, and perhaps for room, without polling first. Gives what poll does. */
int opd_transport_poll(opd_transport *transport, bool for_room, int timeout_ms);

/* The same until the greeting's deadline, whatever signals come. False if that has passed. */
bool opd_transport_await_greeting(opd_transport *transport, bool for_room);

/* For a caller that waits on the socket itself. The first says, with no system call, whether a ring
 * is worth a receive or a send. The second comes before each sleep, and is false if one is. */
bool opd_transport_is_ready(const opd_transport *transport, bool for_room);
bool opd_transport_doze(opd_transport *transport, bool for_room);

/* Waits for input, for the bell, or for `timeout_ms` unless that is negative. It may return early.
 * Another thread may send and receive meanwhile, but must not hang up. */
void opd_transport_sleep(opd_transport *transport, int timeout_ms);
void opd_transport_interrupt(
    opd_transport *transport); /* rings the bell; safe in a signal handler */

#endif
