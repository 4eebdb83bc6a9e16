#include "exchange.h"

#include "coerce.h"
#include "escape.h"
#include "frame.h"

enum { MAX_VECTORS = 64 };

/* Requests leave whenever this many more bytes have gathered, so that the daemon works on the start
 * of a pipeline while the caller makes the rest. */
enum { BATCH_SIZE = 2048 };

static void lose_daemon(opd_client *client) {
  if (*client->farewell) opd_client_lose(client, client->farewell);
  opd_client_lose(client, client->daemon_is_stopping ? "the daemon has stopped"
                                                     : "the daemon has closed the connection");
}

/* Reading */

static void settle(opd_pending *pending, opd_status status, const char *why) {
  opd_map_remove(&pending->client->pending, &pending->node);
  pending->client->load -= pending->load;
  pending->done = true;
  pending->status = status;
  if (status != OPD_OK) {
    opd_error ignored; /* without memory, a failure goes without its text */
    opd_value text = opd_value_string(why);
    opd_value_copy(&text, &pending->outcome, &ignored);
  } else if (pending->on_success) {
    pending->on_success(pending);
  }
  opd_handles_clear(&pending->handles);
}

static opd_status read_failure(const opd_value *error, opd_error *err) {
  const opd_value *part = error->list.at;
  if (error->kind != OPD_VALUE_LIST || error->list.len < 2 || part[0].kind != OPD_VALUE_INT ||
      part[1].kind != OPD_VALUE_STRING)
    return opd_fail(err, OPD_UNKNOWN, "the daemon sent an error that is not [code, message]");
  bool known = part[0].integer > OPD_OK && part[0].integer < OPD_STATUS_END;
  return opd_fail(err, known ? (opd_status)part[0].integer : OPD_UNKNOWN, "%s", part[1].string.at);
}

/* `status` and `err` are those of reading the message. */
static void take_reply(opd_client *client, opd_message *reply, opd_status status, opd_error *err) {
  opd_map_node *node = opd_map_find(&client->pending, reply->id.integer);
  if (!node && status == OPD_OK && !reply->id.integer && reply->error.kind != OPD_VALUE_NONE) {
    (void)read_failure(&reply->error, err);
    opd_bytes why = opd_value_string(err->message).string;
    opd_escape(client->farewell, sizeof client->farewell, &why, "");
  }
  if (!node) return;
  opd_pending *pending = OPD_CONTAINER(node, opd_pending, node);
  if (status == OPD_OK && reply->error.kind != OPD_VALUE_NONE)
    status = read_failure(&reply->error, err);
  pending->unwraps &= reply->body.kind == OPD_VALUE_LIST && reply->body.list.len == 1;
  opd_value *body = pending->unwraps ? reply->body.list.at : &reply->body;
  if (status == OPD_OK)
    status = opd_unmarshal(client, &pending->handles, body, &pending->outcome, err);
  settle(pending, status, err->message);
}

/* Takes over the message's arena. */
static void take_invoke(opd_client *client, opd_message *request) {
  opd_invoke *invoke = request->arena ? opd_arena_alloc(request->arena, 1, sizeof *invoke) : NULL;
  if (!invoke) {
    opd_client_starve(client);
    return;
  }
  *invoke = (opd_invoke){.arrival = client->arrivals++, .message = *request};
  TAILQ_INSERT_TAIL(&client->invokes, invoke, link);
  request->arena = NULL;
}

static void take_notice(opd_client *client, opd_bytes method) {
  static const char stopping[] = "stopping";
  if (method.len == strlen(stopping) && memcmp(method.at, stopping, method.len) == 0)
    client->daemon_is_stopping = true;
}

bool opd_exchange_receive(opd_client *client, bool block) {
  if (client->lost) return false;
  ssize_t len =
      opd_transport_receive(&client->transport, client->input, sizeof client->input, block);
  if (len < 0) lose_daemon(client);
  for (opd_bytes input = {client->input, (size_t)len}; input.len && !client->lost;) {
    opd_error err;
    opd_message message;
    opd_status status = opd_rpc_read(&client->reader, &input, &message, &err);
    if (message.type == OPD_RESPONSE) take_reply(client, &message, status, &err);
    if (message.type == OPD_REQUEST) take_invoke(client, &message);
    if (message.type == OPD_NOTIFICATION) take_notice(client, message.method);
    if (message.type == OPD_NO_MESSAGE && status != OPD_OK)
      opd_client_lose(client, "what answers on the socket does not speak msgpack-RPC");
    opd_arena_free(message.arena);
  }
  return len > 0;
}

/* Writing */

void opd_exchange_send(opd_client *client) {
  opd_handle_collect(client);
  while (client->writer.size) {
    struct iovec vectors[MAX_VECTORS];
    size_t count = opd_outbox_peek(&client->writer, vectors, MAX_VECTORS);
    ssize_t sent = opd_transport_send(&client->transport, vectors, count);
    if (sent == 0) return;
    if (sent > 0) {
      opd_outbox_sent(&client->writer, (size_t)sent);
    } else {
      while (opd_exchange_receive(client, false)) continue; /* its last replies still count */
      lose_daemon(client);
    }
  }
}

void opd_exchange_flush(opd_client *client) {
  for (opd_exchange_send(client); client->writer.size; opd_exchange_send(client)) {
    opd_transport_wait(&client->transport);
    opd_exchange_receive(client, false);
  }
}

/* Requests */

/* Does one thing towards getting replies, and may block. */
static void advance(opd_client *client) {
  if (opd_frame_serve_next(client)) return;
  opd_exchange_send(client);
  if (client->writer.size) opd_transport_wait(&client->transport);
  opd_exchange_receive(client, !client->writer.size);
}

/* Waits for half of a full window, so that requests go on leaving in batches. */
static void make_room(opd_client *client) {
  size_t outside = client->frame ? client->frame->load_outside : 0;
  size_t window = client->frame ? client->allowance.kernel_window : client->allowance.window;
  if (client->load < outside + window) return;
  while (client->load > outside + window / 2) advance(client);
}

/* For a request that is queued already, and would take a later one's descriptor without its own. */
static opd_status pass(opd_client *client, int *descriptor, opd_error *err) {
  if (!opd_transport_pass(&client->transport, *descriptor)) opd_client_starve(client);
  *descriptor = -1;
  return opd_client_check(client, err);
}

static opd_status queue(opd_draft *draft, const char *method, opd_pending *pending) {
  opd_client *client = draft->client;
  if (client->frame) opd_draft_set(draft, "parent", opd_value_int(client->frame->id));
  OPD_TRY(draft->status);
  make_room(client);
  if (!client->writer.size) opd_handle_collect(client); /* their memory may serve this request */
  OPD_TRY(opd_client_check(client, draft->err));
  opd_message request = {.type = OPD_REQUEST,
                         .id = opd_value_int(++client->last_request),
                         .method = {method, strlen(method)},
                         .body = draft->fields};
  size_t queued = client->writer.size;
  OPD_TRY(opd_rpc_write(&client->writer, &request, draft->err));
  if (draft->descriptor) OPD_TRY(pass(client, draft->descriptor, draft->err));
  size_t size = client->writer.size - queued;
  pending->load = size > OPD_MIN_LOAD ? size : OPD_MIN_LOAD;
  client->load += pending->load;
  pending->client = client;
  pending->handles = draft->handles;
  draft->handles = (opd_handles){0};
  opd_map_add(&client->pending, &pending->node, request.id.integer);
  /* The writer borrows the bytes of a tensor from this size up, and the caller may change them. */
  if (client->writer.size >= OPD_OUTBOX_COPY_BELOW)
    opd_exchange_flush(client);
  else if (client->writer.size / BATCH_SIZE > queued / BATCH_SIZE)
    opd_exchange_send(client);
  return OPD_OK;
}

opd_status opd_exchange_begin(opd_draft *draft, const char *method, opd_pending *pending) {
  opd_status status = queue(draft, method, pending);
  opd_draft_end(draft);
  return status;
}

opd_status opd_exchange_finish(opd_pending *pending, opd_value *result, opd_error *err) {
  while (!pending->done) advance(pending->client);
  if (pending->status != OPD_OK) {
    const char *why = opd_coerce_name(&pending->outcome);
    opd_error_set(err, pending->status, "%s", why ? why : opd_status_name(pending->status));
  }
  if (pending->status != OPD_OK || !result) opd_value_clear(&pending->outcome, 1);
  if (result) *result = pending->outcome;
  return pending->status;
}

opd_status opd_exchange_finish_tensor(opd_pending *pending, opd_tensor **out, opd_error *err) {
  opd_value result;
  OPD_TRY(opd_exchange_finish(pending, &result, err));
  if (result.kind != OPD_VALUE_TENSOR || !result.tensor) {
    opd_value_clear(&result, 1);
    return opd_fail(err, OPD_INTERNAL, "the daemon answered with no tensor");
  }
  *out = result.tensor;
  return OPD_OK;
}

opd_status opd_exchange_ask(opd_draft *draft, const char *method, opd_value *result) {
  opd_pending pending = {0};
  if (result) *result = opd_value_none();
  OPD_TRY(opd_exchange_begin(draft, method, &pending));
  return opd_exchange_finish(&pending, result, draft->err);
}

void opd_exchange_abandon(opd_client *client) {
  opd_outbox_clear(&client->writer);
  opd_rpc_reader_clear(&client->reader);
  for (opd_map_node *node = opd_map_next(&client->pending, NULL), *next; node; node = next) {
    next = opd_map_next(&client->pending, node);
    settle(OPD_CONTAINER(node, opd_pending, node), OPD_UNAVAILABLE, client->lost);
  }
  opd_map_clear(&client->pending);
  for (opd_invoke *invoke = TAILQ_FIRST(&client->invokes), *next; invoke; invoke = next) {
    next = TAILQ_NEXT(invoke, link);
    opd_arena_free(invoke->message.arena);
  }
  TAILQ_INIT(&client->invokes);
}
