/* A gRPC call's headers, and whether it may begin. */
#include <ctype.h>

#include "door.h"
#include "grpc_parts.h"
#include "grpc_text.h"
#include "limit.h"

static bool is(opd_bytes bytes, const char *text) {
  return bytes.len == strlen(text) && memcmp(bytes.at, text, bytes.len) == 0;
}

typedef enum {
  METHOD,
  TYPE,
  AUTHORIZATION,
  PATH,
  ENCODING,
  TIMEOUT,
  SESSION,
  REPLICA,
  IGNORED
} header;

/* Only the first of a name counts. HPACK repeats one for a byte, and each would be work for the
 * daemon, or one more guess at the token. */
static header identify(opd_grpc_call *call, opd_bytes name) {
  static const char *const names[IGNORED] = {":method",     "content-type",  "authorization",
                                             ":path",       "grpc-encoding", "grpc-timeout",
                                             "opd-session", "opd-replica"};
  header found = 0;
  while (found < IGNORED && !is(name, names[found])) found++;
  if (call->headers_seen & 1U << found) return IGNORED;
  call->headers_seen |= 1U << found;
  return found;
}

/* How much of a header's value goes in a message. */
static int shown(opd_bytes value) { return value.len < 100 ? (int)value.len : 100; }

/* See Note [Replica names]. */
static void read_token(opd_grpc_call *call, opd_bytes value) {
  call->has_token = true;
  if (value.len < sizeof call->token) return;
  size_t prefix = value.len - sizeof call->token;
  if (!prefix || value.at[prefix - 1] == '/')
    memcpy(call->token, value.at + prefix, sizeof call->token);
}

static opd_status read_replica(opd_grpc_call *call, opd_bytes name, opd_error *err) {
  bool fits = name.len <= OPD_GRPC_MAX_REPLICA;
  for (size_t i = 0; fits && i < name.len; i++)
    fits = isalnum((unsigned char)name.at[i]) || (name.at[i] && strchr("-_.:", name.at[i]));
  if (!fits)
    return opd_invalid(err, "opd-replica: expected at most %d letters, digits or any of -_.:",
                       OPD_GRPC_MAX_REPLICA);
  memcpy(call->replica, name.at, name.len);
  return OPD_OK;
}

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
    return opd_alarm_set(ms, opd_grpc_expire, call, &call->deadline, err);
  } else if (which == SESSION) {
    read_token(call, value);
  } else if (which == REPLICA) {
    return read_replica(call, value, err);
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
    opd_grpc_abort(call, &err);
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
  if (!opd_grpc_lacks_token(call)) {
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
  if (authenticate(call, err) != OPD_OK) {
    opd_link_log_refusal(call->channel->link, err);
    return err->code;
  }
  const opd_grpc_channel *channel = call->channel;
  if (opd_crowds(opd_grpc_open_count(), opd_limit.max_all_grpc_calls, channel->open_count,
                 OPD_FEW_ITEMS))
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
    opd_grpc_abort(call, &err);
}
