/* grpc.h: a gRPC call, between the HTTP/2 stream that owns it and the service that answers it.
 * Nothing here calls back into HTTP/2: a call that has changed waits in its channel's list. */
#ifndef OPD_GRPC_H
#define OPD_GRPC_H

#include <sys/queue.h>

#include "alarm.h"
#include "protocol.h"
#include "stall.h"
#include "transcode.h"

typedef struct opd_grpc_call opd_grpc_call;

/* A function that a service has no use for is NULL. One that fails aborts the call. */
typedef struct {
  const char *name;
  opd_status (*begin)(opd_grpc_call *call, opd_error *err);
  /* Takes over the arena, which holds the message. A call that has one request gets it only once
   * its input has ended. */
  opd_status (*receive)(opd_grpc_call *call, opd_arena *arena, opd_bytes message, opd_error *err);
  /* Deals with a message of a stream that can't be taken, for the cause in `err`, given its first
   * bytes. If this succeeds the rest of that message is skipped. */
  opd_status (*refuse)(opd_grpc_call *call, opd_bytes head, opd_error *err);
  void (*end_input)(opd_grpc_call *call); /* of a stream of requests */
  void (*tend)(opd_grpc_call *call);      /* after it was touched, or some output has left */
  bool (*is_ahead)(const opd_grpc_call *call);
  /* The daemon is stopping. True if the service will finish the call, once its work has stopped. */
  bool (*stop)(opd_grpc_call *call);
  void (*close)(opd_grpc_call *call);          /* cancels its work and forgets it */
  bool (*has_work)(const opd_grpc_call *call); /* of a stream of requests */
} opd_grpc_service;

/* The last is NULL. */
extern const opd_grpc_service *const opd_grpc_services[];
extern const opd_grpc_service opd_grpc_dispatcher, opd_grpc_health, opd_grpc_reflection,
    opd_grpc_reflection_v1alpha;
const opd_grpc_service *opd_grpc_find_service(const char *name);

/* The calls of one connection. */
typedef struct {
  opd_link *link;
  LIST_HEAD(, opd_grpc_call) calls;
  TAILQ_HEAD(, opd_grpc_call) touched;
  size_t unfinished;
  size_t held;       /* bytes of messages that have not come whole */
  size_t open_count; /* of `calls` */
  size_t unsent;     /* the output of all those, ended or not */
  size_t tallied;    /* see opd_grpc_tally */
  bool is_trusted;   /* it is local, or a call has shown the token */
  bool aborted;      /* a call was cut short since the connection was last read */
} opd_grpc_channel;

/* Note [Replica names]: a proxy names the daemon that it chose in the metadata `opd-replica`. The
 * token of that Session is then NAME/SECRET, so any such proxy can route by it and need remember
 * nothing. The daemon goes by the secret alone. */
enum { OPD_GRPC_TOKEN_SIZE = 32, OPD_GRPC_MAX_REPLICA = 63 };

struct opd_grpc_call {
  /* For the service */
  const opd_pb_method *method;
  void *state;
  opd_outbox output; /* whole messages; touch the call after adding one */
  bool paused;       /* the peer is to get no more room to send */
  bool has_token;    /* the metadata `opd-session`; all zeros if it is of the wrong size */
  char token[OPD_GRPC_TOKEN_SIZE];
  char replica[OPD_GRPC_MAX_REPLICA + 1]; /* empty if there is none */
  /* For HTTP/2 */
  bool finished;
  opd_status code;
  char *why; /* as `grpc-message` has it, or NULL */
  int32_t stream;
  size_t unacknowledged; /* bytes for which the peer has got no new room */
  unsigned headers_seen; /* a bit for each that the daemon knows */
  bool is_post, is_grpc;
  bool is_bearer; /* its `authorization` has the daemon's token */
  enum { OPD_GRPC_OPENING, OPD_GRPC_SILENT, OPD_GRPC_SENDING, OPD_GRPC_CLOSING } phase;
  /* The rest is private. */
  opd_grpc_channel *channel;
  const opd_grpc_service *service; /* while it is open there */
  LIST_ENTRY(opd_grpc_call) in_channel;
  TAILQ_ENTRY(opd_grpc_call) in_touched;
  bool touched;
  size_t tallied;             /* its share of the channel's */
  size_t unsent;              /* likewise */
  opd_stall sending, reading; /* by the peer */
  opd_alarm *deadline;
  struct opd_grpc_inbox { /* the message that is coming */
    uint8_t prefix[OPD_PB_PREFIX_SIZE];
    size_t prefix_len;
    size_t left; /* of the message */
    char *bytes;
    size_t len, capacity;
    bool skipping;
  } in;
};

/* For the service */

static inline opd_process opd_grpc_process(const opd_grpc_call *call) {
  return call->channel->link->process;
}

/* Has the call tended, and its output sent, soon. */
void opd_grpc_touch(opd_grpc_call *call);

/* Counts the message that was added to the output since `before`, or fails and takes it back. */
opd_status opd_grpc_admit(opd_grpc_call *call, opd_outbox before, opd_error *err);

/* Ends the call after its output, with `err` or, if that is NULL, with OK. The first end stands. */
void opd_grpc_finish(opd_grpc_call *call, const opd_error *err);

/* For output that no client's limit covers. Counts the call's until it has left, and gives the
 * bytes so counted on the whole connection. */
size_t opd_grpc_tally(opd_grpc_call *call);

/* For HTTP/2 */

opd_grpc_call *opd_grpc_open(opd_grpc_channel *channel, int32_t stream); /* NULL without memory */
void opd_grpc_header(opd_grpc_call *call, opd_bytes name, opd_bytes value);
void opd_grpc_begin(opd_grpc_call *call); /* after the last header */
void opd_grpc_feed(opd_grpc_call *call, opd_bytes input);
void opd_grpc_end_input(opd_grpc_call *call);
void opd_grpc_close(opd_grpc_call *call);

/* True if input can wait a turn. `last_fed` may be NULL. */
bool opd_grpc_is_ahead(const opd_grpc_channel *channel, const opd_grpc_call *last_fed);

/* Tends a call that was touched, and gives it. NULL if there is none. */
opd_grpc_call *opd_grpc_tend_next(opd_grpc_channel *channel);

/* While the daemon stops. A call that is too late must be refused rather than begun. */
void opd_grpc_stop(opd_grpc_channel *channel, opd_phase phase);
bool opd_grpc_has_work(const opd_grpc_channel *channel);
bool opd_grpc_is_too_late(const opd_grpc_call *call);

#endif
