/* The service opd.v1.Dispatcher. A session is one client, whose requests come on its own stream and
 * as unary calls with its token, from any connection. A unary call with no token gets a session to
 * itself. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "api.h"
#include "drain.h"
#include "envelope.h"
#include "grpc.h"
#include "limit.h"
#include "request.h"

typedef struct member member;

typedef struct {
  opd_wire wire; /* first, so that it converts to the session */
  opd_client *client;
  member *owner; /* the call that it ends with */
  LIST_HEAD(, member) members;
  opd_stop ending;       /* what its stream is to end with, unless that is OK */
  opd_map_node by_token; /* if the owner is a stream */
  char token[OPD_GRPC_TOKEN_SIZE + 1];
} session;

/* In the arena of its request. */
typedef struct {
  opd_ticket ticket; /* first, so that it converts */
  opd_pb_answering answering;
  member *asker; /* NULL if it has gone */
} question;

/* A call's state, while its session lasts. */
struct member {
  opd_grpc_call *call;
  session *session;
  LIST_ENTRY(member) in_session;
  size_t unsent;     /* its share of the wire's */
  question *pending; /* of a unary call */
};

static opd_map sessions;

static bool is_stream(const member *m) { return m->call->method->input_streams; }

static void count_unsent(member *m) {
  m->session->wire.unsent += m->call->output.size - m->unsent;
  m->unsent = m->call->output.size;
}

/* The wire */

static opd_status answer_unary(member *m, const opd_message *reply, opd_error *err) {
  if (reply->error.kind == OPD_VALUE_NONE) {
    opd_outbox before = m->call->output;
    OPD_TRY(opd_pb_write_unary(&m->call->output, m->call->method, &reply->body,
                               &m->pending->answering, err));
    OPD_TRY(opd_grpc_admit(m->call, before, err));
    opd_grpc_finish(m->call, NULL);
  } else {
    opd_error failure;
    const opd_value *pair = reply->error.list.at;
    opd_error_set(&failure, (opd_status)pair[0].integer, "%s", pair[1].string.at);
    opd_grpc_finish(m->call, &failure);
  }
  m->pending = NULL;
  return OPD_OK;
}

static opd_status write_streamed(opd_grpc_call *call, const opd_message *message, const question *q,
                                 opd_error *err) {
  opd_outbox before = call->output;
  OPD_TRY(
      opd_pb_write_session(&call->output, call->method, message, q ? &q->answering : NULL, err));
  return opd_grpc_admit(call, before, err);
}

/* Others may write meanwhile, and the call or its session may end. */
static opd_status queue_long(member *m, const opd_message *message, opd_error *err) {
  const question *q = (const question *)message->ticket;
  const opd_client *client = m->session->client;
  const opd_pb_answering *answering = q ? &q->answering : NULL;
  opd_outbox own = {.paced = true};
  OPD_TRY(is_stream(m) ? opd_pb_write_session(&own, m->call->method, message, answering, err)
                       : opd_pb_write_unary(&own, m->call->method, &message->body, answering, err));
  if (client->wire && (!q || q->asker)) {
    opd_outbox before = m->call->output;
    opd_outbox_append(&m->call->output, &own);
    OPD_TRY(opd_grpc_admit(m->call, before, err));
    if (!is_stream(m)) opd_grpc_finish(m->call, NULL);
    m->pending = NULL;
    count_unsent(m);
  }
  opd_outbox_clear(&own);
  return OPD_OK;
}

static opd_status queue_message(opd_wire *wire, const opd_message *message, opd_error *err) {
  const question *q = (const question *)message->ticket;
  member *m = q ? q->asker : ((session *)wire)->owner;
  if (!m) return OPD_OK;
  if (message->is_long) return queue_long(m, message, err);
  OPD_TRY(is_stream(m) ? write_streamed(m->call, message, q, err) : answer_unary(m, message, err));
  count_unsent(m);
  return OPD_OK;
}

static void on_changed(opd_wire *wire) { opd_grpc_touch(((session *)wire)->owner->call); }

static const char *wire_name(const opd_wire *wire) {
  return ((const session *)wire)->owner->call->channel->link->is_tcp ? "grpc/tcp" : "grpc";
}

static void dismiss(opd_wire *wire, opd_stop why) {
  ((session *)wire)->ending = why;
  on_changed(wire);
}

/* Joining and leaving */

static opd_status join(opd_grpc_call *call, session *s, opd_error *err) {
  member *m = malloc(sizeof *m);
  if (!m) return opd_no_memory(err);
  *m = (member){call, s};
  LIST_INSERT_HEAD(&s->members, m, in_session);
  call->state = m;
  return OPD_OK;
}

static void leave(member *m) {
  m->session->wire.unsent -= m->unsent;
  m->call->state = NULL;
  LIST_REMOVE(m, in_session);
  free(m);
}

/* Its unary calls fail; the owner is for the caller to finish. */
static void end_session(session *s) {
  opd_error err;
  opd_error_set(&err, OPD_UNAVAILABLE, "the session has ended");
  if (s->client) opd_client_close(s->client);
  if (s->by_token.name) opd_map_remove(&sessions, &s->by_token);
  for (member *m = LIST_FIRST(&s->members), *next; m; m = next) {
    next = LIST_NEXT(m, in_session);
    if (m != s->owner) opd_grpc_finish(m->call, &err);
    leave(m);
  }
  free(s);
}

static opd_status open_session(opd_grpc_call *call, opd_error *err) {
  if (opd_client_count() >= opd_limit.max_connections) return opd_past_limit(err, max_connections);
  session *s = malloc(sizeof *s);
  if (!s) return opd_no_memory(err);
  *s = (session){.wire = {queue_message, on_changed, NULL, wire_name, dismiss}};
  s->client = opd_client_open(&s->wire, opd_grpc_process(call));
  if (!s->client || join(call, s, err) != OPD_OK) {
    end_session(s);
    return opd_no_memory(err);
  }
  s->owner = call->state;
  s->client->fleeting = !is_stream(s->owner);
  return OPD_OK;
}

static opd_status welcome(session *s, opd_error *err) {
  uint8_t secret[OPD_GRPC_TOKEN_SIZE / 2];
  if (getentropy(secret, sizeof secret) != 0)
    return opd_fail(err, OPD_UNAVAILABLE, "the system has no random numbers for a token");
  for (size_t i = 0; i < sizeof secret; i++) (void)snprintf(s->token + 2 * i, 3, "%02x", secret[i]);
  opd_map_add_name(&sessions, &s->by_token, s->token, OPD_GRPC_TOKEN_SIZE);
  const char *replica = s->owner->call->replica; /* see Note [Replica names] */
  char token[OPD_GRPC_MAX_REPLICA + 1 + sizeof s->token];
  (void)snprintf(token, sizeof token, "%s%s%s", replica, *replica ? "/" : "", s->token);
  /* clang-format off */
  opd_value pairs[] = {
      opd_value_string("token"),    opd_value_string(token),
      opd_value_string("version"),  opd_value_string(OPD_VERSION),
      opd_value_string("protocol"), opd_value_int(OPD_PROTOCOL),
  };
  /* clang-format on */
  opd_message message = {.type = OPD_NOTIFICATION,
                         .method = opd_value_string("welcome").string,
                         .body = OPD_VALUE_PAIRS(pairs)};
  on_changed(&s->wire);
  return queue_message(&s->wire, &message, err);
}

static opd_status begin(opd_grpc_call *call, opd_error *err) {
  if (!call->method->input_streams) return OPD_OK;
  if (call->has_token) return opd_invalid(err, "a Session is always new, and takes no opd-session");
  OPD_TRY(open_session(call, err));
  return welcome(((member *)call->state)->session, err);
}

static opd_status find_session(opd_grpc_call *call, opd_error *err) {
  if (!call->has_token) return open_session(call, err);
  opd_map_node *node = opd_map_find_name(&sessions, call->token, sizeof call->token);
  session *s = node ? OPD_CONTAINER(node, session, by_token) : NULL;
  if (s && opd_owner_user(&s->client->owner) != opd_grpc_process(call).user) s = NULL;
  if (s && !s->client->input_ended) return join(call, s, err);
  return opd_fail(err, OPD_UNAVAILABLE, "opd-session: the session is unknown or has ended");
}

static void close_call(opd_grpc_call *call) {
  member *m = call->state;
  if (!m) return;
  session *s = m->session;
  question *pending = m->pending;
  if (m == s->owner) {
    end_session(s);
    return;
  }
  leave(m);
  on_changed(&s->wire); /* it has less unread, and may be done */
  if (!pending) return;
  pending->asker = NULL;
  opd_request_cancel(pending->ticket.request, opd_cancelled);
}

/* Requests */

/* A stream outlives a message that it can't take, if that says which it is. */
static opd_status refuse_message(const member *m, const opd_message *message, opd_error *err) {
  if (message->type == OPD_NO_MESSAGE) return err->code;
  opd_api_refuse(m->session->client, message, err);
  return OPD_OK;
}

static opd_status refuse(opd_grpc_call *call, opd_bytes head, opd_error *err) {
  opd_message message = opd_pb_identify(head);
  return refuse_message(call->state, &message, err);
}

/* Leaves `out` with no type if the message was dropped or has been refused. */
static opd_status read_streamed(opd_pb_decoder *decoder, const opd_grpc_call *call, opd_bytes bytes,
                                opd_message *out, question *q) {
  const member *m = call->state;
  if (m->session->client->input_ended) return OPD_OK;
  opd_status status = opd_pb_read_session(decoder, call->method, bytes, out, &q->answering);
  if (status == OPD_OK || call->finished) return OPD_OK;
  opd_message refused = *out;
  out->type = OPD_NO_MESSAGE;
  return refuse_message(m, &refused, decoder->err);
}

static opd_status read_unary(opd_pb_decoder *decoder, opd_grpc_call *call, opd_bytes bytes,
                             opd_message *out, question *q) {
  OPD_TRY(opd_pb_read_unary(decoder, call->method, bytes, out, &q->answering));
  if (call->finished) return OPD_OK;
  OPD_TRY(find_session(call, decoder->err));
  ((member *)call->state)->pending = q;
  return OPD_OK;
}

/* Decoding and admitting may give way, and the call may be finished meanwhile. */
static opd_status receive(opd_grpc_call *call, opd_arena *arena, opd_bytes bytes, opd_error *err) {
  opd_pb_decoder decoder = {arena, opd_limit.max_values, err};
  opd_message message = {0};
  question *q = opd_arena_alloc(arena, 1, sizeof *q);
  opd_status status = !q ? opd_no_memory(err)
                      : call->method->input_streams
                          ? read_streamed(&decoder, call, bytes, &message, q)
                          : read_unary(&decoder, call, bytes, &message, q);
  if (status != OPD_OK || call->finished || message.type == OPD_NO_MESSAGE) {
    opd_arena_free(arena);
    return status;
  }
  member *m = q->asker = call->state;
  message.ticket = &q->ticket;
  opd_client *client = opd_client_retain(m->session->client);
  opd_api_receive(client, &message);
  call->paused = !call->finished && call->method->input_streams && opd_client_is_full(client);
  opd_client_release(client);
  return OPD_OK;
}

static void end_input(opd_grpc_call *call) {
  opd_client_end_input(((member *)call->state)->session->client);
  opd_grpc_touch(call);
}

static void tend(opd_grpc_call *call) {
  member *m = call->state;
  if (!m) return;
  session *s = m->session;
  count_unsent(m);
  opd_client_did_read(s->client);
  if (!is_stream(m)) return;
  call->paused = opd_client_is_full(s->client);
  if (!opd_client_is_done(s->client)) return;
  opd_error err;
  if (s->ending.code) opd_error_set(&err, s->ending.code, "%s", s->ending.why);
  opd_grpc_finish(call, s->ending.code ? &err : NULL);
  end_session(s);
}

static bool is_ahead(const opd_grpc_call *call) {
  const member *m = call->state;
  return m && opd_client_is_ahead(m->session->client);
}

static bool has_work(const opd_grpc_call *call) {
  const member *m = call->state;
  return m && opd_drain_awaits(m->session->client);
}

static bool stop(opd_grpc_call *call) {
  const member *m = call->state;
  if (m && m == m->session->owner) {
    m->session->ending = opd_daemon_stopping;
    opd_client_stop(m->session->client, opd_daemon_stopping);
    opd_grpc_touch(call);
  }
  return m != NULL;
}

const opd_grpc_service opd_grpc_dispatcher = {"opd.v1.Dispatcher", begin,   receive,  refuse,
                                              end_input,           tend,    is_ahead, stop,
                                              close_call,          has_work};
