#include "grpc.h"

#include <stdlib.h>

#include "discard.h"
#include "door.h"
#include "grpc_text.h"
#include "limit.h"
#include "request.h"

typedef struct opd_grpc_inbox inbox;

const opd_grpc_service *const opd_grpc_services[] = {&opd_grpc_dispatcher, &opd_grpc_health,
                                                     &opd_grpc_reflection,
                                                     &opd_grpc_reflection_v1alpha, NULL};

const opd_grpc_service *opd_grpc_find_service(const char *name) {
  const opd_grpc_service *const *service = opd_grpc_services;
  while (*service && strcmp((*service)->name, name) != 0) service++;
  return *service;
}

size_t opd_grpc_tally(opd_grpc_call *call) {
  call->channel->tallied += call->output.size - call->tallied;
  call->tallied = call->output.size;
  return call->channel->tallied;
}

static size_t all_open_count;

static void count_output(opd_grpc_call *call) {
  size_t size = call->output.size;
  if (size < call->unsent) opd_stall_moved(&call->reading, call->unsent - size);
  call->channel->unsent += size - call->unsent;
  opd_backlog_count(&opd_backlog.unread, &call->unsent, size);
}

opd_status opd_grpc_admit(opd_grpc_call *call, opd_outbox before, opd_error *err) {
  OPD_TRY(opd_backlog_admit(&call->output, before, err));
  count_output(call);
  return OPD_OK;
}

/* A connection may spread what it holds over many calls, so it is the sum that must be small. */
static void watch_for_stalls(opd_grpc_call *call) {
  const opd_grpc_channel *channel = call->channel;
  opd_stall_turn(&call->sending, call->in.len && !call->paused && channel->held > OPD_FEW_BYTES);
  opd_stall_turn(&call->reading, call->unsent && channel->unsent > OPD_FEW_BYTES);
}

/* Ending */

void opd_grpc_touch(opd_grpc_call *call) {
  opd_grpc_channel *channel = call->channel;
  if (!call->touched) TAILQ_INSERT_TAIL(&channel->touched, call, in_touched);
  call->touched = true;
  channel->link->changed(channel->link);
}

static void untouch(opd_grpc_call *call) {
  if (call->touched) TAILQ_REMOVE(&call->channel->touched, call, in_touched);
  call->touched = false;
}

/* Gives the bytes that have come, for the caller to free. */
static char *take_held(opd_grpc_call *call) {
  char *bytes = call->in.bytes;
  call->channel->held -= call->in.len;
  opd_backlog.arriving -= call->in.len;
  opd_stall_turn(&call->sending, false);
  call->in.bytes = NULL;
  call->in.len = call->in.capacity = 0;
  return bytes;
}

void opd_grpc_finish(opd_grpc_call *call, const opd_error *err) {
  if (call->finished) return;
  call->finished = true;
  call->paused = false;
  call->channel->unfinished--;
  call->code = err ? err->code : OPD_OK;
  call->why = err ? opd_grpc_write_message(err->message) : NULL;
  opd_alarm_drop(&call->deadline);
  opd_discard_block(take_held(call));
  opd_grpc_touch(call);
}

static void abort_call(opd_grpc_call *call, const opd_error *err) {
  const opd_grpc_service *service = call->service;
  if (!call->finished) call->channel->aborted = true;
  opd_grpc_finish(call, err);
  call->service = NULL;
  if (service && service->close) service->close(call);
}

static void abort_for(opd_grpc_call *call, opd_stop stop) {
  opd_error err;
  opd_error_set(&err, stop.code, "%s", stop.why);
  abort_call(call, &err);
}

static void on_deadline(void *call) {
  abort_for(call, (opd_stop){OPD_DEADLINE_EXCEEDED, "the call's deadline has passed"});
}

static void on_stalled_sending(opd_stall *stall, opd_error *err) {
  abort_call(OPD_CONTAINER(stall, opd_grpc_call, sending), err);
}

/* The output is lost, so this end replaces any earlier one. */
static void on_stalled_reading(opd_stall *stall, opd_error *err) {
  opd_grpc_call *call = OPD_CONTAINER(stall, opd_grpc_call, reading);
  abort_call(call, err);
  opd_outbox_clear(&call->output);
  free(call->why);
  call->code = err->code;
  call->why = opd_grpc_write_message(err->message);
  opd_grpc_touch(call);
}

void opd_grpc_close(opd_grpc_call *call) {
  abort_call(call, NULL);
  untouch(call);
  LIST_REMOVE(call, in_channel);
  call->channel->tallied -= call->tallied;
  opd_outbox_clear(&call->output);
  count_output(call);
  opd_stall_turn(&call->reading, false);
  call->channel->open_count--;
  all_open_count--;
  free(call->why);
  free(call);
}

/* A call whose one request has come, and whose answers go on for ever. */
static bool is_subscription(const opd_grpc_call *call) {
  return call->service && call->state && call->method->output_streams &&
         !call->method->input_streams;
}

void opd_grpc_stop(opd_grpc_channel *channel, opd_phase phase) {
  opd_grpc_call *call;
  LIST_FOREACH (call, &channel->calls, in_channel) {
    const opd_grpc_service *service = call->service;
    if (call->finished || (phase == OPD_DRAINING && !is_subscription(call))) continue;
    if (!(service && service->stop && service->stop(call))) abort_for(call, opd_daemon_stopping);
  }
}

bool opd_grpc_has_work(const opd_grpc_channel *channel) {
  const opd_grpc_call *call;
  LIST_FOREACH (call, &channel->calls, in_channel) {
    if (call->finished) continue;
    if (!call->method || !call->method->input_streams) return true;
    if (call->service && call->service->has_work && call->service->has_work(call)) return true;
  }
  return false;
}

bool opd_grpc_is_too_late(const opd_grpc_call *call) {
  return opd_stopping_phase() != OPD_SERVING && call->method && call->method->input_streams;
}

opd_grpc_call *opd_grpc_tend_next(opd_grpc_channel *channel) {
  opd_grpc_call *call = TAILQ_FIRST(&channel->touched);
  if (!call) return NULL;
  if (call->tallied) opd_grpc_tally(call);
  count_output(call);
  if (call->service && call->service->tend) call->service->tend(call);
  watch_for_stalls(call);
  untouch(call);
  return call;
}

/* Beginning */

opd_grpc_call *opd_grpc_open(opd_grpc_channel *channel, int32_t stream) {
  opd_grpc_call *call = malloc(sizeof *call);
  if (!call) return NULL;
  *call = (opd_grpc_call){.stream = stream,
                          .channel = channel,
                          .sending = {on_stalled_sending},
                          .reading = {on_stalled_reading, &call->unsent}};
  LIST_INSERT_HEAD(&channel->calls, call, in_channel);
  channel->unfinished++;
  channel->open_count++;
  all_open_count++;
  return call;
}

static bool is(opd_bytes bytes, const char *text) {
  return bytes.len == strlen(text) && memcmp(bytes.at, text, bytes.len) == 0;
}

typedef enum { METHOD, TYPE, AUTHORIZATION, PATH, ENCODING, TIMEOUT, SESSION, IGNORED } header;

/* Only the first of a name counts. HPACK repeats one for a byte, and each would be work for the
 * daemon, or one more guess at the token. */
static header identify(opd_grpc_call *call, opd_bytes name) {
  static const char *const names[IGNORED] = {":method",    "content-type",  "authorization",
                                             ":path",      "grpc-encoding", "grpc-timeout",
                                             "opd-session"};
  header found = 0;
  while (found < IGNORED && !is(name, names[found])) found++;
  if (call->headers_seen & 1U << found) return IGNORED;
  call->headers_seen |= 1U << found;
  return found;
}

/* How much of a header's value goes in a message. */
static int shown(opd_bytes value) { return value.len < 100 ? (int)value.len : 100; }

static opd_status read_header(opd_grpc_call *call, header which, opd_bytes value, opd_error *err) {
  if (which == PATH) {
    call->method = opd_pb_find_method(value);
    if (!call->method)
      return opd_fail(err, OPD_UNIMPLEMENTED, "unknown method '%.*s'", shown(value), value.at);
  } else if (which == ENCODING && !is(value, "identity")) {
    return opd_fail(err, OPD_UNIMPLEMENTED, "the daemon takes no compression, such as '%.*s'",
                    shown(value), value.at);
  } else if (which == TIMEOUT) {
    uint64_t ms;
    if (!opd_grpc_read_timeout(value, &ms))
      return opd_invalid(err, "grpc-timeout: '%.*s' is no time", shown(value), value.at);
    if (!ms) return opd_fail(err, OPD_DEADLINE_EXCEEDED, "the call's deadline has passed");
    return opd_alarm_set(ms, on_deadline, call, &call->deadline, err);
  } else if (which == SESSION) {
    call->has_token = true;
    if (value.len == sizeof call->token) memcpy(call->token, value.at, value.len);
  }
  return OPD_OK;
}

void opd_grpc_header(opd_grpc_call *call, opd_bytes name, opd_bytes value) {
  opd_error err;
  header which = identify(call, name);
  if (which == METHOD)
    call->is_post = is(value, "POST");
  else if (which == TYPE)
    call->is_grpc = is(value, "application/grpc") || is(value, "application/grpc+proto");
  else if (which == AUTHORIZATION)
    call->is_bearer = call->channel->link->is_tcp && opd_door_is_bearer(value);
  else if (!call->finished && read_header(call, which, value, &err) != OPD_OK)
    abort_call(call, &err);
}

static bool lacks_token(const opd_grpc_call *call) {
  return call->channel->link->is_tcp && !call->is_bearer;
}

/* A call takes a dozen bytes to open, so bytes alone would let strangers fill
 * --max-all-grpc-calls. */
static opd_status check_strangers_calls(const opd_grpc_channel *channel, opd_error *err) {
  enum { BYTES_PER_CALL = 256 };
  size_t most = (opd_limit.max_greeting + BYTES_PER_CALL - 1) / BYTES_PER_CALL;
  if (channel->is_trusted || channel->open_count <= most) return OPD_OK;
  return opd_refuse(err, max_greeting, OPD_RESOURCE_EXHAUSTED,
                    "past the limit of %zu open calls before a token", most);
}

/* Each call shows the token, since a proxy may carry those of many users on one connection. */
static opd_status authenticate(const opd_grpc_call *call, opd_error *err) {
  opd_grpc_channel *channel = call->channel;
  if (!lacks_token(call)) {
    OPD_TRY(channel->link->trust(channel->link, err));
    channel->is_trusted = true;
    return OPD_OK;
  }
  if (strcmp(call->method->service, opd_grpc_health.name) == 0)
    return check_strangers_calls(channel, err);
  return opd_fail(
      err, OPD_UNAUTHENTICATED,
      "over TCP a call needs the metadata 'authorization: Bearer TOKEN', with the token "
      "in the daemon's --token-file");
}

static opd_status begin(opd_grpc_call *call, opd_error *err) {
  if (!call->is_post || !call->is_grpc || !call->method)
    return opd_invalid(err, "expected a POST of application/grpc to a method");
  OPD_TRY(authenticate(call, err));
  const opd_grpc_channel *channel = call->channel;
  if (opd_crowds(all_open_count, opd_limit.max_all_grpc_calls, channel->open_count, OPD_FEW_ITEMS))
    return opd_past_limit(err, max_all_grpc_calls);
  /* A call may bring a client of its own, which nothing unread would hold back. */
  if (opd_backlog_crowds_output(channel->unsent)) return opd_past_limit(err, max_all_unread);
  call->service = opd_grpc_find_service(call->method->service);
  return call->service->begin ? call->service->begin(call, err) : OPD_OK;
}

void opd_grpc_begin(opd_grpc_call *call) {
  opd_error err;
  if (call->finished)
    opd_grpc_touch(call); /* a header was refused, and now that can be said */
  else if (begin(call, &err) != OPD_OK)
    abort_call(call, &err);
}

/* Reading messages */

static opd_bytes take(opd_bytes *input, size_t most) {
  opd_bytes piece = {input->at, input->len < most ? input->len : most};
  *input = (opd_bytes){input->at + piece.len, input->len - piece.len};
  return piece;
}

static bool is_open(const opd_grpc_call *call) { return call->service && !call->finished; }

static bool is_whole(const inbox *in) { return in->prefix_len == sizeof in->prefix && !in->left; }

static bool can_skip(const opd_grpc_call *call) {
  return call->service->refuse && call->method->input_streams;
}

static opd_status read_prefix(opd_grpc_call *call, opd_bytes *input, opd_error *err) {
  inbox *in = &call->in;
  opd_bytes piece = take(input, sizeof in->prefix - in->prefix_len);
  memcpy(in->prefix + in->prefix_len, piece.at, piece.len);
  in->prefix_len += piece.len;
  if (in->prefix_len < sizeof in->prefix) return OPD_OK;
  if (in->prefix[0]) return opd_fail(err, OPD_UNIMPLEMENTED, "the daemon takes no compression");
  for (size_t i = 1; i < sizeof in->prefix; i++) in->left = in->left << 8 | in->prefix[i];
  if (lacks_token(call) && in->left > opd_limit.max_greeting)
    return opd_past_limit(err, max_greeting);
  bool refused = in->left > opd_limit.max_message && !can_skip(call);
  return refused ? opd_message_too_large(opd_limit.max_message, err) : OPD_OK;
}

/* The buffer grows with what has come, never with what is only promised. */
static opd_status hold(opd_grpc_call *call, opd_bytes piece, opd_error *err) {
  inbox *in = &call->in;
  size_t len = in->len + piece.len;
  if (len > in->capacity) {
    size_t capacity = len + (in->left < 3 * len ? in->left : 3 * len);
    char *old = in->bytes;
    in->bytes = NULL; /* the call may be finished while they move */
    char *grown = opd_move_block(old, in->len, capacity);
    if (call->finished) {
      opd_discard_block(grown ? grown : old);
      return OPD_OK;
    }
    in->bytes = old;
    if (!grown) return opd_no_memory(err);
    in->bytes = grown;
    in->capacity = capacity;
  }
  if (piece.len) memcpy(in->bytes + in->len, piece.at, piece.len);
  in->len = len;
  call->channel->held += piece.len;
  opd_backlog.arriving += piece.len;
  return OPD_OK;
}

/* Each stream may be part of the way through a message, so together they have a limit too. */
static opd_status check_size(const opd_grpc_call *call, opd_error *err) {
  size_t held = call->channel->held;
  if (call->in.len + call->in.left > opd_limit.max_message)
    return opd_message_too_large(opd_limit.max_message, err);
  if (held > call->in.len && held > opd_limit.max_pending_memory)
    return opd_past_limit(err, max_pending_memory);
  return opd_backlog_check_arriving(held, err);
}

static opd_status read_body(opd_grpc_call *call, opd_bytes *input, opd_error *err) {
  enum { HEAD_SIZE = 32 }; /* enough to tell which request a message is */
  inbox *in = &call->in;
  opd_bytes piece = take(input, in->left);
  in->left -= piece.len;
  if (in->skipping) return OPD_OK;
  opd_status status = hold(call, piece, err);
  if (call->finished) return OPD_OK;
  if (status == OPD_OK && (in->len >= HEAD_SIZE || !in->left)) status = check_size(call, err);
  if (status == OPD_OK || !can_skip(call) || !in->len) return status;
  status = call->service->refuse(call, (opd_bytes){in->bytes, in->len}, err);
  opd_discard_block(take_held(call));
  in->skipping = true;
  return status;
}

static opd_status deliver(opd_grpc_call *call, opd_error *err) {
  bool skipped = call->in.skipping;
  opd_bytes message = {call->in.len ? call->in.bytes : "", call->in.len};
  char *bytes = take_held(call);
  call->in = (inbox){0};
  if (skipped) return OPD_OK;
  opd_arena *arena = opd_arena_new();
  if (!arena) {
    free(bytes);
    return opd_no_memory(err);
  }
  if (opd_arena_defer(arena, opd_discard_block, bytes, err) == OPD_OK)
    return call->service->receive(call, arena, message, err);
  opd_arena_free(arena);
  return err->code;
}

static opd_status feed(opd_grpc_call *call, opd_bytes input, opd_error *err) {
  inbox *in = &call->in;
  while (input.len && is_open(call)) {
    if (is_whole(in)) return opd_invalid(err, "%s takes one request, not more", call->method->name);
    OPD_TRY(in->left ? read_body(call, &input, err) : read_prefix(call, &input, err));
    if (is_whole(in) && is_open(call) && call->method->input_streams) OPD_TRY(deliver(call, err));
  }
  return OPD_OK;
}

void opd_grpc_feed(opd_grpc_call *call, opd_bytes input) {
  opd_error err;
  opd_stall_moved(&call->sending, input.len);
  if (feed(call, input, &err) != OPD_OK) abort_call(call, &err);
  watch_for_stalls(call);
}

static opd_status end_input(opd_grpc_call *call, opd_error *err) {
  if (is_whole(&call->in)) return deliver(call, err);
  if (call->in.prefix_len || !call->method->input_streams)
    return opd_invalid(err, "the call ended without a whole request");
  call->service->end_input(call);
  return OPD_OK;
}

void opd_grpc_end_input(opd_grpc_call *call) {
  opd_error err;
  if (is_open(call) && end_input(call, &err) != OPD_OK) abort_call(call, &err);
}

/* A call that is cut short makes room for the next before its task has ended. A peer that did so
 * unchecked would take all of --max-running. */
bool opd_grpc_is_ahead(const opd_grpc_channel *channel, const opd_grpc_call *last_fed) {
  enum { MANY_TASKS = 512 };
  if (channel->aborted && opd_streams_abandoned() > MANY_TASKS) return true;
  const opd_grpc_service *service = last_fed ? last_fed->service : NULL;
  return service && service->is_ahead && service->is_ahead(last_fed);
}
