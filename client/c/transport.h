/* transport.h: moves bytes to and from the daemon. Nothing else in libopd knows of the socket. */
#ifndef OPD_TRANSPORT_H
#define OPD_TRANSPORT_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "descriptors.h"
#include "opd/status.h"
#include "spin.h"

typedef struct {
  int socket; /* -1 once it has hung up */
  int bell;   /* ends a sleep early */
  opd_spin spin;
  opd_descriptors passing;
} opd_transport;

opd_status opd_transport_open(opd_transport *transport, const char *path, opd_error *err);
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

/* Waits for input, for the bell, or for `timeout_ms` unless that is negative. It may return early.
 * Another thread may send and receive meanwhile, but must not hang up. */
void opd_transport_sleep(opd_transport *transport, int timeout_ms);
void opd_transport_ring(opd_transport *transport); /* safe in a signal handler */

#endif
