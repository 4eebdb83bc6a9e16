/* client.h: one client's state, apart from its socket and its codec.
 * It owns the client's handles, segments, registrations, streams and frames, which all end when it
 * closes. */
#ifndef OPD_CLIENT_H
#define OPD_CLIENT_H

#include "attachment.h"
#include "handle.h"
#include "message.h"
#include "registry.h"
#include "runtime.h"
#include "task.h"

/* How messages reach a client. A transport puts one in its own structure. It is called from inside
 * tasks, so it queues what it is given and never calls back. */
typedef struct opd_wire {
  /* Takes a copy of the message; see opd_rpc_write for what TENSOR values mean. It gives way if
   * the message is long: hold the client, and see afterwards whether it still has a wire. */
  opd_status (*send)(struct opd_wire *wire, const opd_message *message, opd_error *err);
  /* Asks the transport to look at the client again soon. */
  void (*changed)(struct opd_wire *wire);
  /* Gives up the oldest descriptor that the client passed, or -1. NULL if it can pass none. */
  int (*take_descriptor)(struct opd_wire *wire);
  const char *(*name)(const struct opd_wire *wire); /* for reports; it is a constant */
  /* Says why the client is about to be stopped. It is called from the loop, and the reason lasts as
   * long as the client. */
  void (*dismiss)(struct opd_wire *wire, opd_stop why);
  size_t unsent; /* bytes queued; the transport keeps this up to date */
} opd_wire;

/* For a transport that needs to know more of a request than its id. It goes in a structure of the
 * transport's, in the message's arena. */
typedef struct opd_ticket {
  struct opd_request *request; /* set on arrival, and good until the answer */
} opd_ticket;

typedef struct opd_client {
  int refs;
  opd_wire *wire; /* NULL once it is closed */
  bool input_ended;
  bool fleeting; /* it ends with its one request */
  opd_share share;
  opd_chore clearing; /* of what it made, once it has closed */
  size_t cleared;     /* how far that has come in its handles */
  char *dismissal;    /* why it is being disconnected, or NULL */
  opd_chore dismissing;
  TAILQ_ENTRY(opd_client) in_all;
  uint64_t opened; /* by the loop's clock */
  opd_owner owner;
  opd_generator generator;
  struct opd_account *account;
  opd_handles handles;
  opd_attachments attachments;
  opd_map streams;                 /* the busy ones, by number */
  opd_map requests;                /* the pending ones, by the id of their message */
  opd_map frames;                  /* by the id of their invoke */
  LIST_HEAD(, opd_stream) blocked; /* streams that wait for it to read */
  size_t pending;                  /* requests not yet answered */
  size_t pending_bytes;
  size_t backed_up_answers; /* given since it last had room for replies */
  size_t catching_up;       /* streams that gave way between two requests */
  size_t unsent_invokes;    /* at most this much of wire->unsent is invokes */
  size_t preparing_replies; /* bytes of tensors being copied for it */
  size_t preparing_invokes;
  uint64_t reads_until; /* see drain.h; by the loop's clock */
  struct {
    uint64_t calls, errors, ns; /* its outermost calls that have ended, and their latencies */
  } counts;
} opd_client;

extern const opd_stop opd_daemon_stopping;

size_t opd_client_count(void); /* of those that are open */
size_t opd_client_total(void); /* of all that have ever been */

/* For the transport */

opd_client *opd_client_open(opd_wire *wire, opd_process process); /* NULL if memory ran out */

/* Nothing more will arrive. Its requests are still answered, but its kernels can't be. */
void opd_client_end_input(opd_client *client);

/* Also fails its requests. Those that are running answer once their work has stopped. */
void opd_client_stop(opd_client *client, opd_stop stop);

/* Cancels all its work, drops all that it made, and gives up the transport's reference. Much is
 * dropped a slice at a time, and the client counts as open until that is done. */
void opd_client_close(opd_client *client);

/* Call when wire->unsent has fallen. */
void opd_client_did_read(opd_client *client);

/* True while it has too many replies unread. Invokes don't count: the answer to one may be what
 * all its requests wait for. */
bool opd_client_is_backed_up(const opd_client *client);

/* True while it is backed up and has sent much since. Until then its input is still read, so that
 * a client which writes a batch before it reads anything doesn't block. */
bool opd_client_is_full(const opd_client *client);

/* True while it has a long queue that the daemon is working off, so that input can wait a turn. */
bool opd_client_is_ahead(const opd_client *client);

static inline bool opd_client_is_done(const opd_client *client) {
  return client->input_ended && !client->pending;
}

/* For the rest of the daemon */

opd_client *opd_client_retain(opd_client *client);
void opd_client_release(opd_client *client);

/* The next client by number, or with NULL the first; it may have closed. This may give way, so it
 * takes over a reference to `client`, and gives one. */
opd_client *opd_clients_walk(opd_client *client);

/* Has the loop tell the client why, and fail its requests. It closes once those have stopped. */
opd_status opd_client_dismiss(opd_client *client, const char *why, opd_error *err);

/* The bytes in the live storages that its requests allocated, whoever holds them now. */
size_t opd_client_tensor_bytes(const opd_client *client);

/* Fails if a handle or registration of this client would be gone before it could be used. */
opd_status opd_client_check_lasts(const opd_client *client, opd_error *err);

/* Answers a request with `result`, or if that is NULL or can't be sent, with `err`. */
void opd_client_answer(opd_client *client, const opd_message *request, const opd_value *result,
                       opd_error *err);

#endif
