#include "request.h"

#include <uv.h>

#include "drain.h"
#include "export.h"
#include "frame.h"
#include "limit.h"
#include "spare.h"

const opd_stop opd_cancelled = {OPD_CANCELLED, "the call was cancelled"};
static const opd_stop too_late = {OPD_DEADLINE_EXCEEDED, "the request's timeout_ms ran out"};

/* Of all clients */
static size_t all_pending, all_pending_bytes;
static size_t running_count; /* streams that have a task */

size_t opd_request_count(void) { return all_pending; }

/* Timing; see Note [Few readings] */

void (*opd_slow_call_hook)(const opd_request *request, opd_status status, const opd_phases *time);
uint64_t opd_slow_call_ns;

/* For a call that failed before its overload was chosen. Apart, for the size of an error. */
static __attribute__((noinline)) opd_operator *named_operator(const opd_request *request) {
  opd_operator *op;
  opd_error ignored;
  return opd_registry_find(opd_request_subject(request), &op, &ignored) == OPD_OK ? op : NULL;
}

static void count_call(opd_request *request, opd_status status) {
  if (!request->timing.op) request->timing.op = named_operator(request);
  opd_phases time = opd_tally_call(&request->timing, status);
  uint64_t ns = opd_phases_total(&time);
  request->client->counts.calls++;
  request->client->counts.errors += status != OPD_OK;
  request->client->counts.ns += ns;
  bool is_slow = opd_slow_call_hook && ns >= opd_slow_call_ns;
  if (is_slow) opd_slow_call_hook(request, status, &time);
  opd_slice_leave_reading(is_slow ? 0 : request->timing.arrived + ns);
}

/* While a host's own request runs, the outermost call is back in the daemon. */
static void count_request(opd_request *request, opd_status status) {
  if (request->is_call && !request->parent) {
    count_call(request, status);
    return;
  }
  opd_slice_leave_reading(0);
  opd_timing *outermost = request->timing.started ? request->parent->call->scope.timing : NULL;
  if (outermost) outermost->remote_ns -= (int64_t)(uv_hrtime() - request->timing.started);
}

static void start_timing(opd_request *request, opd_scope *scope) {
  enum { QUICK_TO_DECODE = 4096 }; /* in bytes */
  uint64_t last_end = opd_slice_take_reading();
  if (request->parent) {
    request->timing.started = uv_hrtime();
  } else if (request->is_call) {
    bool follows = last_end && request->message.size <= QUICK_TO_DECODE;
    request->timing.started = follows ? last_end : uv_hrtime();
    scope->timing = &request->timing;
  }
}

/* Requests */

opd_request *opd_request_new(opd_client *client, const opd_message *message) {
  opd_request *request = opd_arena_alloc(message->arena, 1, sizeof *request);
  if (!request) {
    opd_error err;
    (void)opd_no_memory(&err);
    opd_client_answer(client, message, NULL, &err);
    opd_arena_free(message->arena);
    return NULL;
  }
  *request = (opd_request){.client = client, .message = *message, .uses.paced = true};
  if (OPD_COUNTING) request->timing.arrived = opd_slice_start();
  if (message->ticket) message->ticket->request = request;
  client->pending++;
  client->pending_bytes += message->size;
  all_pending++;
  all_pending_bytes += message->size;
  return request;
}

const char *opd_request_subject(const opd_request *request) {
  const opd_value *op = opd_value_get(&request->message.body, "op");
  return op && op->kind == OPD_VALUE_STRING ? op->string.at : request->message.method.at;
}

opd_status opd_request_promise(opd_request *request, int64_t id, opd_error *err) {
  OPD_TRY(opd_client_check_lasts(request->client, err));
  opd_promise *promise = opd_arena_alloc(request->message.arena, 1, sizeof *promise);
  if (!promise) return opd_no_memory(err);
  *promise = (opd_promise){0};
  OPD_TRY(opd_handles_promise(&request->client->handles, id, &promise->handle, err));
  *(request->last_promise ? &request->last_promise->next : &request->promises) = promise;
  request->last_promise = promise;
  request->promise_count++;
  return OPD_OK;
}

opd_status opd_request_fulfil(opd_request *request, opd_promise *promise, const opd_tensor *tensor,
                              opd_value *description, opd_error *err) {
  opd_handle *handle = promise->handle;
  OPD_TRY(opd_handle_check_free(handle, err));
  OPD_TRY(opd_handle_bind(handle, tensor, err));
  promise->bound = true;
  return opd_export_description(request->message.arena, tensor, handle->by_id.id, description, err);
}

void opd_request_finish(opd_request *request, const opd_value *result, opd_error *err) {
  opd_client *client = request->client;
  if (result) err->code = OPD_OK; /* unless the result can't be sent */
  opd_client_answer(client, &request->message, result, err);
  if (OPD_COUNTING) count_request(request, err ? err->code : OPD_UNAVAILABLE);
  if (result) opd_drain_note(request);
  for (opd_promise *promise = request->promises; promise; promise = promise->next) {
    if (promise->bound && err->code != OPD_OK) opd_handle_unbind(promise->handle);
    opd_handle_settle(promise->handle);
  }
  opd_uses_release(&request->uses);
  opd_keyset_unpin(request->pinned);
  opd_alarm_drop(&request->deadline);
  if (request->listed) opd_map_remove(&client->requests, &request->by_id);
  client->pending--;
  client->pending_bytes -= request->message.size;
  all_pending--;
  all_pending_bytes -= request->message.size;
  opd_arena_free(request->message.arena);
}

void opd_request_cancel(opd_request *request, opd_stop stop) {
  opd_stream *stream = request->stream;
  if (!stream || request == stream->running) {
    if (request->stop.code == OPD_OK) request->stop = stop;
  } else {
    opd_error err;
    opd_error_set(&err, stop.code, "%.200s: not started: %s", opd_request_subject(request),
                  stop.why);
    TAILQ_REMOVE(&stream->queue, request, in_queue);
    opd_request_finish(request, NULL, &err);
  }
  if (stream) opd_task_wake(stream->task);
}

void opd_requests_withdraw(opd_client *client, int64_t id) {
  opd_map_node *node = opd_map_find(&client->requests, id);
  opd_request *request = node ? OPD_CONTAINER(node, opd_request, by_id) : NULL;
  if (request && !request->writes) opd_request_cancel(request, opd_cancelled);
}

static void on_deadline(void *request) { opd_request_cancel(request, too_late); }

opd_status opd_request_set_deadline(opd_request *request, int64_t ms, opd_error *err) {
  if (ms == 0) return opd_fail(err, too_late.code, "%s", too_late.why);
  return opd_alarm_set((uint64_t)ms, on_deadline, request, &request->deadline, err);
}

static void execute(opd_request *request) {
  opd_error err;
  opd_scope scope = request->parent ? request->parent->call->scope
                                    : opd_scope_default(NULL, &request->client->generator);
  scope.stop = &request->stop;
  scope.account = request->client->account;
  if (!request->parent) {
    scope.caller = &request->client->owner.identity;
    scope.user = scope.caller->process.user;
  }
  if (OPD_COUNTING) start_timing(request, &scope);
  opd_keyset_pin(&request->pinned, scope.include);
  opd_context context = opd_context_make(&scope, &err);
  opd_value result = opd_value_none();
  opd_status status = request->handler ? request->handler(request, &context, &result) : OPD_OK;
  opd_request_finish(request, status == OPD_OK ? &result : NULL, &err);
}

/* Streams */

static size_t abandoned_count;

void opd_streams_abandon(const opd_client *client) { abandoned_count += client->streams.count; }

size_t opd_streams_abandoned(void) { return abandoned_count; }

static bool must_wait(const opd_client *client) {
  return opd_client_is_backed_up(client) || client->preparing_replies > opd_limit.max_unread;
}

void opd_streams_unblock(opd_client *client) {
  if (must_wait(client)) return;
  opd_stream *stream;
  LIST_FOREACH (stream, &client->blocked, in_blocked) opd_task_wake(stream->task);
}

static void run_next(opd_stream *stream) {
  opd_client *client = stream->client;
  stream->running = TAILQ_FIRST(&stream->queue);
  TAILQ_REMOVE(&stream->queue, stream->running, in_queue);
  if (client->wire)
    execute(stream->running);
  else
    opd_request_finish(stream->running, NULL, NULL); /* nobody is left to answer */
  stream->running = NULL;
  opd_streams_unblock(client);
  if (TAILQ_EMPTY(&stream->queue)) return;
  client->catching_up++;
  opd_task_give_way();
  client->catching_up--;
}

static void close_stream(opd_stream *stream) {
  opd_client *client = stream->client;
  opd_map_remove(&client->streams, &stream->by_number);
  abandoned_count -= !client->wire;
  opd_spare_give(stream, sizeof *stream);
  opd_client_release(client);
}

static void run_stream(void *arg) {
  opd_stream *stream = arg;
  while (!TAILQ_EMPTY(&stream->queue)) {
    if (must_wait(stream->client)) {
      LIST_INSERT_HEAD(&stream->client->blocked, stream, in_blocked);
      opd_task_wait();
      LIST_REMOVE(stream, in_blocked);
    } else {
      run_next(stream);
    }
  }
  stream->task = NULL;
  running_count--;
  if (stream->watcher)
    opd_task_wake(stream->watcher);
  else
    close_stream(stream);
}

void opd_stream_init(opd_stream *stream, opd_client *client, opd_task *watcher) {
  *stream = (opd_stream){.client = client, .watcher = watcher};
  TAILQ_INIT(&stream->queue);
}

static opd_status open_stream(opd_client *client, int64_t number, opd_stream **out,
                              opd_error *err) {
  opd_map_node *node = opd_map_find(&client->streams, number);
  if (node) {
    *out = OPD_CONTAINER(node, opd_stream, by_number);
    return OPD_OK;
  }
  if (client->streams.count >= opd_limit.max_streams) return opd_past_limit(err, max_streams);
  *out = opd_spare_take(sizeof **out);
  if (!*out) return opd_no_memory(err);
  opd_stream_init(*out, opd_client_retain(client), NULL);
  opd_map_add(&client->streams, &(*out)->by_number, number);
  return OPD_OK;
}

/* A client may repeat an id. Then it names the older request. */
static void list_by_id(opd_request *request) {
  const opd_message *message = &request->message;
  opd_map *requests = &request->client->requests;
  request->listed = message->id.kind != OPD_VALUE_NONE && message->type == OPD_REQUEST &&
                    !opd_map_find(requests, message->id.integer);
  if (request->listed) opd_map_add(requests, &request->by_id, message->id.integer);
}

static opd_status check_room(const opd_client *client, opd_error *err) {
  if (client->pending > opd_limit.max_pending) return opd_past_limit(err, max_pending);
  if (client->pending > 1 && client->pending_bytes > opd_limit.max_pending_memory)
    return opd_past_limit(err, max_pending_memory);
  if (opd_crowds(all_pending, opd_limit.max_all_pending, client->pending, OPD_FEW_ITEMS))
    return opd_past_limit(err, max_all_pending);
  if (opd_crowds(all_pending_bytes, opd_limit.max_all_pending_memory, client->pending_bytes,
                 OPD_FEW_BYTES))
    return opd_past_limit(err, max_all_pending_memory);
  return OPD_OK;
}

/* A task has a stack, so here a client's allowance is one stream. See Note [Totals]. */
static opd_status give_task(opd_stream *stream, opd_error *err) {
  bool is_first = !stream->watcher && stream->client->streams.count == 1;
  if (running_count >= opd_limit.max_running && !is_first) return opd_past_limit(err, max_running);
  OPD_TRY(opd_task_new(&stream->client->share, run_stream, stream, &stream->task, err));
  running_count++;
  return OPD_OK;
}

opd_status opd_request_submit(opd_request *request, int64_t number, opd_error *err) {
  /* Any of these can happen while a long message is being admitted. */
  if (!request->client->wire) return opd_fail(err, OPD_UNAVAILABLE, "the caller went away");
  if (request->client->dismissal)
    return opd_fail(err, OPD_UNAVAILABLE, "%s", request->client->dismissal);
  if (request->stop.code) return opd_fail(err, request->stop.code, "%s", request->stop.why);
  OPD_TRY(check_room(request->client, err));
  opd_stream *stream = request->parent ? &request->parent->stream : NULL;
  if (!stream) OPD_TRY(open_stream(request->client, number, &stream, err));
  bool idle = !stream->task;
  opd_status status = idle ? give_task(stream, err) : OPD_OK;
  if (status != OPD_OK) {
    if (!stream->watcher) close_stream(stream);
    return status;
  }
  request->stream = stream;
  list_by_id(request);
  TAILQ_INSERT_TAIL(&stream->queue, request, in_queue);
  if (idle) opd_task_start(stream->task);
  return OPD_OK;
}

void opd_stream_cancel(opd_stream *stream, opd_stop stop) {
  if (stream->running) opd_request_cancel(stream->running, stop);
  if (!stream->client->wire) { /* its task drops the rest, a slice at a time */
    if (stream->task) opd_task_wake(stream->task);
    return;
  }
  for (opd_request *request = TAILQ_FIRST(&stream->queue), *next; request; request = next) {
    next = TAILQ_NEXT(request, in_queue);
    opd_request_cancel(request, stop);
  }
}
