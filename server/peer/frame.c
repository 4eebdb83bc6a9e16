#include "frame.h"

#include <uv.h>

#include "export.h"
#include "limit.h"
#include "log.h"

const opd_stop opd_host_gone = {OPD_UNAVAILABLE, "the kernel's client went away"};

static size_t open_count;
static int64_t last_frame_id;
static int64_t last_borrowed_id;

size_t opd_frame_count(void) { return open_count; }

/* Some stock clients cut a message's id to 32 bits, so that of an invoke wraps around. */
static int64_t invoke_id(int64_t frame_id) { return (frame_id - 1) % INT32_MAX + 1; }

static opd_frame *as_frame(opd_map_node *node) {
  return node ? OPD_CONTAINER(node, opd_frame, by_invoke) : NULL;
}

/* The first cause stands. */
static void fail(opd_frame *frame, opd_stop stop) {
  if (frame->stop.code == OPD_OK) frame->stop = stop;
  opd_stream_cancel(&frame->stream, frame->stop);
  opd_task_wake(frame->stream.watcher);
}

static void on_timeout(void *arg) {
  opd_frame *frame = arg;
  opd_log(kernel_timeout, opd_log_text("op", frame->call->schema->name),
          OPD_LOG_CLIENT(frame->host->owner.identity));
  /* A host that waits for a nested request is not at fault, and a caller can make that one slow. */
  if (frame->call->chosen.registration->is_imposed && !frame->stream.task)
    opd_owner_set_presence(&frame->host->owner, OPD_SILENT);
  fail(frame,
       (opd_stop){OPD_DEADLINE_EXCEEDED, "the kernel did not answer in time (--kernel-timeout)"});
}

/* Lending */

typedef struct {
  opd_frame *frame;
  const opd_argument *argument;
  bool written;
} lending;

static void end_loan(void *borrowed) {
  opd_handles_recall(opd_loan_of(borrowed));
  opd_tensor_release(borrowed);
}

static opd_status lend(void *arg, const opd_tensor *tensor, opd_value *out, opd_error *err) {
  const lending *to = arg;
  *out = opd_value_tensor(tensor);
  if (tensor->is_number) return OPD_OK;
  opd_tensor *borrowed;
  OPD_TRY(opd_loan_make(tensor, to->frame, !to->written, &borrowed, err));
  opd_loan_of(borrowed)->may_be_returned = to->argument->aliased;
  OPD_TRY(opd_arena_defer(to->frame->arena, end_loan, borrowed, err));
  *out = opd_value_tensor(borrowed);
  opd_handle *handle;
  OPD_TRY(opd_handles_promise(&to->frame->host->handles, --last_borrowed_id, &handle, err));
  opd_status status = opd_handle_bind(handle, borrowed, err);
  opd_handle_settle(handle);
  return status;
}

/* The waiting task's side */

opd_status opd_frame_open(opd_frame *frame, opd_client *host, const opd_call *call,
                          const opd_value *args, opd_error *err) {
  *frame = (opd_frame){.host = opd_client_retain(host), .call = call, .arena = opd_arena_new()};
  do frame->id = ++last_frame_id;
  while (opd_map_find(&host->frames, invoke_id(frame->id)));
  opd_map_add(&host->frames, &frame->by_invoke, invoke_id(frame->id));
  opd_stream_init(&frame->stream, host, opd_task_current());
  open_count++;
  if (host->input_ended) return opd_fail(err, opd_host_gone.code, "%s", opd_host_gone.why);
  if (host->unsent_invokes + host->preparing_invokes > opd_limit.max_unread_invokes)
    return opd_past_limit(err, max_unread_invokes);

  const opd_schema *schema = call->schema;
  opd_value *lent =
      frame->arena ? opd_arena_alloc(frame->arena, schema->nargs, sizeof *lent) : NULL;
  if (!lent) return opd_no_memory(err);
  frame->args = lent;
  for (size_t i = 0; i < schema->nargs; i++) {
    lending to = {frame, &schema->args[i], opd_schema_writes(schema, i, args)};
    OPD_TRY(opd_map_tensors(frame->arena, &args[i], lend, &to, &lent[i], err));
  }
  return OPD_OK;
}

static opd_status check(opd_frame *frame, opd_error *err) {
  if (frame->stop.code == OPD_OK) frame->stop = *frame->call->scope.stop;
  opd_status code = frame->stop.code;
  return code == OPD_OK ? OPD_OK : opd_fail(err, code, "%s", frame->stop.why);
}

static void wait_for_host(const opd_frame *frame) {
  opd_timing *timing = frame->call->scope.timing;
  uint64_t since = timing ? uv_hrtime() : 0;
  opd_task_wait();
  if (timing) timing->remote_ns += (int64_t)(uv_hrtime() - since);
}

opd_status opd_frame_invoke(opd_frame *frame, const opd_value *fields, opd_error *err) {
  OPD_TRY(check(frame, err));
  OPD_TRY(opd_alarm_set(opd_limit.kernel_timeout, on_timeout, frame, &frame->timeout, err));
  opd_wire *wire = frame->host->wire;
  opd_value args = opd_value_list((opd_value *)frame->args, frame->call->schema->nargs);
  opd_message invoke = {.type = OPD_REQUEST,
                        .id = opd_value_int(frame->by_invoke.id),
                        .method = opd_value_string("invoke").string,
                        .body = *fields,
                        .is_long = opd_value_is_long(&args, 2)};
  size_t before = wire->unsent;
  OPD_TRY(wire->send(wire, &invoke, err));
  if (!frame->host->wire) return check(frame, err); /* a long one gave way */
  if (wire->unsent > before) frame->host->unsent_invokes += wire->unsent - before;
  wire->changed(wire);
  frame->state = OPD_FRAME_SENT;
  OPD_TRY(check(frame, err));
  while (frame->state != OPD_FRAME_ANSWERED || frame->stream.task) {
    wait_for_host(frame);
    OPD_TRY(check(frame, err));
  }
  return OPD_OK;
}

opd_frame *opd_frame_hold(opd_frame *frame) {
  frame->holds++;
  return frame;
}

void opd_frame_let_go(opd_frame *frame) {
  if (--frame->holds == 0 && frame->state == OPD_FRAME_CLOSING)
    opd_task_wake(frame->stream.watcher);
}

static void stop_if_holding(const opd_frame *frame, opd_request *running) {
  static const opd_stop ended = {OPD_NOT_FOUND, "the frame that lent the tensor has ended"};
  for (const opd_use *use = running ? running->uses.first : NULL; use; use = use->next)
    if (use->lender == frame) opd_request_cancel(running, ended);
}

/* Its loans have ended, so no new hold is taken. */
static void await_holders(opd_frame *frame) {
  const opd_client *host = frame->host;
  for (opd_map_node *node = NULL; (node = opd_map_next(&host->streams, node));)
    stop_if_holding(frame, OPD_CONTAINER(node, opd_stream, by_number)->running);
  for (opd_map_node *node = NULL; (node = opd_map_next(&host->frames, node));)
    stop_if_holding(frame, as_frame(node)->stream.running);
  frame->state = OPD_FRAME_CLOSING;
  while (frame->holds) opd_task_wait();
}

void opd_frame_close(opd_frame *frame) {
  opd_client *host = frame->host;
  opd_map_remove(&host->frames, &frame->by_invoke);
  opd_alarm_drop(&frame->timeout);
  opd_stream_cancel(&frame->stream, frame->stop);
  while (frame->stream.task) wait_for_host(frame);
  opd_uses_release(&frame->uses);
  opd_arena_free(frame->reply.arena);
  opd_arena_free(frame->arena);
  if (frame->holds) await_holders(frame);
  open_count--;
  opd_client_release(host);
}

/* The host's side */

static opd_frame *find_waiting(const opd_client *host, int64_t invoke) {
  opd_frame *frame = as_frame(opd_map_find(&host->frames, invoke));
  return frame && frame->state == OPD_FRAME_SENT && frame->stop.code == OPD_OK ? frame : NULL;
}

opd_frame *opd_frames_find(const opd_client *host, int64_t id) {
  opd_frame *frame = id > 0 ? find_waiting(host, invoke_id(id)) : NULL;
  return frame && frame->id == id ? frame : NULL;
}

static opd_status collect_uses(opd_frame *frame, opd_error *err) {
  const opd_value *body = &frame->reply.body;
  for (size_t i = 0; body->kind == OPD_VALUE_LIST && i < body->list.len; i++)
    OPD_TRY(
        opd_uses_collect(&frame->uses, frame->host, frame->reply.arena, &body->list.at[i], err));
  return OPD_OK;
}

/* Fails a frame with a message of its own, which its arena keeps. */
static void refuse_reply(opd_frame *frame, opd_status code, opd_error *err) {
  opd_error_prefix(err, "the kernel's reply");
  const char *why = opd_arena_string(frame->arena, err->message, strlen(err->message));
  fail(frame, (opd_stop){code, why ? why : "out of memory"});
}

void opd_frames_answer(opd_client *host, const opd_message *response) {
  opd_frame *frame = find_waiting(host, response->id.integer);
  if (!frame) {
    opd_arena_free(response->arena);
    return;
  }
  frame->reply = *response;
  frame->state = OPD_FRAME_ANSWERED;
  opd_alarm_drop(&frame->timeout);
  opd_task_wake(frame->stream.watcher);
  opd_error err;
  if (collect_uses(frame, &err) != OPD_OK) refuse_reply(frame, err.code, &err);
}

void opd_frames_refuse(opd_client *host, const opd_message *response, opd_error *err) {
  opd_frame *frame = find_waiting(host, response->id.integer);
  if (frame) refuse_reply(frame, err->code == OPD_INVALID_ARGUMENT ? OPD_INTERNAL : err->code, err);
}

void opd_frames_abandon(opd_client *host, const opd_stop *stop) {
  for (opd_map_node *node = NULL; (node = opd_map_next(&host->frames, node));) {
    opd_frame *frame = as_frame(node);
    bool unfinished = frame->stream.running || !TAILQ_EMPTY(&frame->stream.queue);
    if (frame->state != OPD_FRAME_ANSWERED || (stop && unfinished))
      fail(frame, stop ? *stop : opd_host_gone);
  }
}
