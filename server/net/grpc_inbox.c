/* Gathers a gRPC call's input into messages, and hands them to its service. */
#include <stdlib.h>

#include "discard.h"
#include "grpc_parts.h"
#include "limit.h"
#include "request.h"

typedef struct opd_grpc_inbox inbox;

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
  if (opd_grpc_lacks_token(call) && in->left > opd_limit.max_greeting)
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
  opd_discard_block(opd_grpc_take_held(call));
  in->skipping = true;
  return status;
}

static opd_status deliver(opd_grpc_call *call, opd_error *err) {
  bool skipped = call->in.skipping;
  opd_bytes message = {call->in.len ? call->in.bytes : "", call->in.len};
  char *bytes = opd_grpc_take_held(call);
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
  if (feed(call, input, &err) != OPD_OK) opd_grpc_abort(call, &err);
  opd_grpc_watch_for_stalls(call);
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
  if (is_open(call) && end_input(call, &err) != OPD_OK) opd_grpc_abort(call, &err);
}
