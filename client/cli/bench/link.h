/* link.h: one client's connection, over any transport. A new transport is a row in link.c.
 *
 * A request is encoded once and sent many times, with only its id changed. Nothing here blocks.
 *
 * Note [Answers are known by sight]: decoding a response would be most of what a call costs the
 * generator. So the expected one is encoded once too, and a response with just those bytes is
 * passed on undecoded, with no arena. Any other is decoded, and so is one that a transport has in
 * pieces. */
#ifndef OPCTL_LINK_H
#define OPCTL_LINK_H

#include "message.h"
#include "outbox.h"
#include "transport.h"

typedef struct opctl_link opctl_link;

/* Is given each response. It keeps one by taking its arena and leaving NULL. */
typedef opd_status opctl_receiver(void *arg, opd_message *response);

/* The encoded response that the request with this id should get. Empty if that is not known. */
typedef opd_bytes opctl_foresight(void *arg, uint64_t id);

typedef struct {
  const char *name;
  bool wants_ring;
  bool authenticates; /* by a request of that name, over TCP; else `start` shows the token */
  size_t link_size;   /* of its own structure, which starts with an opctl_link */
  size_t blank_head;  /* how much of what `encode` writes is dropped, as it depends on the id */
  opd_status (*encode)(const char *method, const opd_value *fields, opd_outbox *out,
                       opd_error *err);
  opd_status (*start)(opctl_link *link);
  void (*end)(opctl_link *link); /* also after a `start` that failed, or never ran */
  bool (*queue)(opctl_link *link, uint32_t id, opd_bytes request); /* false if memory ran out */
  opd_status (*flush)(opctl_link *link);
  opd_status (*parse)(opctl_link *link, opd_bytes input);
} opctl_transport;

struct opctl_link {
  const opctl_transport *transport;
  const opd_target *target;
  opd_transport socket;
  opd_outbox requests; /* queued, and not yet passed on */
  bool blocked;        /* the last flush filled the socket or the ring */
  opctl_receiver *receiver;
  opctl_foresight *foresight; /* may be NULL */
  void *arg;
  opd_error *err;
};

extern const opctl_transport opctl_msgpack_transport, opctl_ring_transport, opctl_grpc_transport;
extern const opctl_transport *const opctl_transports[]; /* the default first, and NULL last */

/* With no `method`, encodes the response to a call whose results are `fields`. */
opd_status opctl_link_encode(const opctl_transport *transport, const char *method,
                             const opd_value *fields, opd_arena *arena, opd_bytes *out,
                             opd_error *err);

/* The arena closes the link. All its later failures are described in `err` too. */
opd_status opctl_link_open(const opctl_transport *transport, const opd_target *target,
                           opd_arena *arena, opctl_link **out, opd_error *err);

/* Reads once. `any` is set if something had come. Flush afterwards: a transport may owe an answer.
 */
opd_status opctl_link_receive(opctl_link *link, bool *any);

/* For transports: sends as much as the socket takes, and hands a response to the receiver. */
opd_status opctl_link_write(opctl_link *link, opd_outbox *outbox);
opd_status opctl_link_deliver(opctl_link *link, opd_message *response);

/* For transports: the length of the expected response, if `rest` starts with it; else 0. */
size_t opctl_link_recognize(const opctl_link *link, uint64_t id, opd_bytes rest);

#endif
