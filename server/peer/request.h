/* request.h: a request from its arrival to its answer, and the streams that keep requests in order.
 * A stream has a task while it has requests, and runs them one after another. */
#ifndef OPD_REQUEST_H
#define OPD_REQUEST_H

#include "alarm.h"
#include "client.h"
#include "tally.h"
#include "task.h"
#include "use.h"

typedef struct opd_request opd_request;

typedef struct opd_stream {
  opd_map_node by_number; /* unless it is a frame's */
  opd_client *client;
  TAILQ_HEAD(, opd_request) queue;
  opd_request *running;
  opd_task *task;    /* NULL while it is idle */
  opd_task *watcher; /* of a frame's stream: woken when it becomes idle */
  LIST_ENTRY(opd_stream) in_blocked;
} opd_stream;

/* An id that a request will bind. */
typedef struct opd_promise {
  struct opd_promise *next;
  opd_handle *handle;
  bool bound;
} opd_promise;

/* Does the work of a request. `result` starts as None, and borrows from the request. */
typedef opd_status opd_handler(opd_request *request, opd_context *context, opd_value *result);

struct opd_request {
  opd_client *client;
  opd_message message; /* its arena holds this structure too */
  opd_handler *handler;
  opd_value **field;        /* for the handler */
  struct opd_frame *parent; /* or NULL */
  opd_uses uses;
  opd_promise *promises, *last_promise;
  size_t promise_count;
  opd_keyset pinned; /* see Note [Own keys] */
  bool writes;       /* it has begun to change a tensor, so its client can no longer withdraw it */
  bool fetches;      /* it is a `get` */
  bool is_call;      /* it is a `call`, which is counted unless it has a parent */
  opd_timing timing;
  /* The rest is private. */
  opd_stream *stream;
  TAILQ_ENTRY(opd_request) in_queue;
  opd_map_node by_id;
  bool listed; /* by that id */
  opd_stop stop;
  opd_alarm *deadline;
};

/* If set, it is told of each outermost call that took at least opd_slow_call_ns, once that is
 * answered. request->timing.tally names its operator and key. It must not give way. */
extern void (*opd_slow_call_hook)(const opd_request *request, opd_status status,
                                  const opd_phases *time);
extern uint64_t opd_slow_call_ns;

size_t opd_request_count(void); /* of those that are pending */

/* Takes over the message. If this fails, the message has been answered. */
opd_request *opd_request_new(opd_client *client, const opd_message *message);

/* What an error of its own should start with: its operator if it names one, else its method. */
const char *opd_request_subject(const opd_request *request);

static inline bool opd_request_is_running(const opd_request *request) {
  return request->stream && request->stream->running == request;
}

/* Promises `id`, or with 0 one that the daemon chooses. If the request fails, it is not bound. */
opd_status opd_request_promise(opd_request *request, int64_t id, opd_error *err);

/* Binds a promised id, and gives the handle's description. */
opd_status opd_request_fulfil(opd_request *request, opd_promise *promise, const opd_tensor *tensor,
                              opd_value *description, opd_error *err);

opd_status opd_request_set_deadline(opd_request *request, int64_t ms, opd_error *err);

/* Queues the request in its parent's stream, or else in stream `number`, and may run it at once.
 * If this succeeds the request is no longer the caller's. */
opd_status opd_request_submit(opd_request *request, int64_t number, opd_error *err);

/* Answers the request, with `err` if `result` is NULL, and frees it. */
void opd_request_finish(opd_request *request, const opd_value *result, opd_error *err);

extern const opd_stop opd_cancelled; /* by its own client */

/* Fails a submitted request that is queued, or tells one that is running to stop. */
void opd_request_cancel(opd_request *request, opd_stop stop);

/* Cancels the pending request with this message id, if there is one. */
void opd_requests_withdraw(opd_client *client, int64_t id);

void opd_stream_init(opd_stream *stream, opd_client *client, opd_task *watcher);

/* Fails the queued requests, and tells the running one to stop. */
void opd_stream_cancel(opd_stream *stream, opd_stop stop);

/* Lets the client's streams go on, if they waited for it to read and it has. */
void opd_streams_unblock(opd_client *client);

/* The streams of a client that has closed keep their tasks until those have had a turn. */
void opd_streams_abandon(const opd_client *client);
size_t opd_streams_abandoned(void); /* of all clients */

#endif
