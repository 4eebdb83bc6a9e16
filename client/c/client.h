/* client.h: one connection's state, its lifetime, and whose turn it is.
 *
 * The structure outlives opd_disconnect while any handle or pending call refers to it. All but the
 * atomic members belong to the thread that has entered. */
#ifndef OPD_CLIENT_H
#define OPD_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "map.h"
#include "opd.h"
#include "rpc.h"
#include "transport.h"

typedef struct opd_handle opd_handle;
typedef struct opd_frame opd_frame;
typedef struct opd_place opd_place;

/* An `invoke` that has been read and not yet served. It lives in its message's arena. */
typedef struct opd_invoke {
  TAILQ_ENTRY(opd_invoke) link;
  uint64_t arrival; /* how many came before it */
  opd_message message;
} opd_invoke;

/* A vmap that is under way. It lives on the stack of opd_vmap. */
typedef struct opd_level {
  int64_t id;
  bool keeps; /* the results of its calls may be batched */
  const struct opd_level *outer;
} opd_level;

/* What a client lets itself send, within the daemon's limits. All are in bytes. */
typedef struct {
  size_t small;        /* a larger tensor crosses in shared memory */
  size_t modest;       /* a larger one does so even if that takes another round trip */
  size_t piece;        /* a larger tensor moves in ranges of this size */
  size_t inline_bytes; /* of all the tensors in one message */
  size_t window;       /* this and the next: see Note [Windows] */
  size_t kernel_window;
} opd_allowance;

struct opd_client {
  atomic_size_t refs;
  pthread_mutex_t turn; /* recursive, since kernels call back in */
  int entered;          /* how many times its holder has */
  atomic_uint forks;    /* how many lay between the first process and the last to use it */

  opd_transport transport;
  const char *lost;        /* why the connection ended, or NULL */
  char farewell[2048];     /* why the daemon is ending the connection, if it has said */
  bool daemon_is_stopping; /* it has said so, and itself refuses what it will not run */
  opd_allowance allowance;
  opd_rpc_reader reader;
  opd_outbox writer;
  opd_map pending; /* the requests that have no reply yet, by id */
  size_t load;     /* the sum of their loads */
  int64_t last_request;
  /* The innermost vmap of the running kernel, or else of the program. A kernel starts with none,
   * since the daemon knows the levels of the call that reached it. */
  const opd_level *level;

  _Atomic(opd_handle *) released; /* handles that the daemon has yet to be told to free */
  atomic_bool released_much;      /* one of them is too large to wait for the next request */
  opd_handle *spare;              /* freed handles, whose ids can be used again */
  int64_t last_handle;

  struct {
    bool tried;
    opd_handle *segment;
    LIST_HEAD(, opd_place) places;
  } staging; /* see Note [Staging] */

  TAILQ_HEAD(opd_invokes, opd_invoke) invokes;
  uint64_t arrivals;
  opd_frame *frame; /* the innermost running kernel, or NULL */
  opd_map kernels;  /* by registration id */
  opd_map schemas;  /* by operator name */
  void *scratch;    /* for opd_parallel, made on first use */
  bool serving;     /* a thread is in opd_serve */
  bool sleeping;    /* and has given up its turn to wait for input */
  atomic_bool stopping;

  char input[65536];
};

opd_status opd_client_open(const opd_target *target, opd_client **out, opd_error *err);

void opd_client_retain(opd_client *client);
void opd_client_release(opd_client *client);

/* Takes a turn, and a reference for as long as that lasts. */
void opd_client_enter(opd_client *client);
bool opd_client_try_enter(opd_client *client);
void opd_client_end_turn(opd_client *client);

/* Ends the turn, and passes on its outcome. */
static inline opd_status opd_client_leave(opd_client *client, opd_status status) {
  opd_client_end_turn(client);
  return status;
}

/* Gives up the turn while it waits as opd_transport_sleep does. */
void opd_client_sleep(opd_client *client, int timeout_ms);

/* Ends the connection, and fails all that is pending. `why` is a literal. */
void opd_client_lose(opd_client *client, const char *why);

/* For when memory ran out, and the daemon would wait in vain for a message. */
static inline void opd_client_starve(opd_client *client) {
  opd_client_lose(client, "the connection was closed for lack of memory");
}

static inline opd_status opd_client_check(const opd_client *client, opd_error *err) {
  return client->lost ? opd_fail(err, OPD_UNAVAILABLE, "%s", client->lost) : OPD_OK;
}

#endif
