/* channel.h: moves one connection's bytes, over its socket or through a ring. With a ring, the
 * socket carries only wake-ups, descriptors and the end. Nothing here blocks. */
#ifndef OPD_CHANNEL_H
#define OPD_CHANNEL_H

#include "descriptors.h"
#include "lookout.h"
#include "opd/value.h"
#include "segment.h"

/* Start with zeros and a socket. */
typedef struct {
  int socket;
  bool broken;            /* a cursor was impossible, or a descriptor lost: close it */
  bool overflowed;        /* one came while `passed` was full */
  opd_descriptors passed; /* those that no message has taken yet */
  opd_segment memory;     /* of the ring, if there is one */
  opd_watched watched;
} opd_channel;

static inline bool opd_channel_has_ring(const opd_channel *channel) { return channel->memory.data; }

/* Answers a client whose first bytes, `input`, begin with OPD_RING_HELLO, and consumes the hello.
 * On failure nothing has been sent, and the channel stays on its socket. */
opd_status opd_channel_open_ring(opd_channel *channel, opd_bytes *input, opd_error *err);

void opd_channel_close(opd_channel *channel);

/* These give the number of bytes moved, which may be 0, or -1 if no more will ever move that way.
 */
ssize_t opd_channel_receive(opd_channel *channel, char *buffer, size_t size);
ssize_t opd_channel_send(opd_channel *channel, struct iovec *vectors, size_t count);

/* Reads once from the socket of a ring. True if there may be more. */
bool opd_channel_hear(opd_channel *channel);

int opd_channel_take_descriptor(opd_channel *channel); /* see opd_wire */

#endif
