#include "greeting.h"

#include <inttypes.h>

#include "coerce.h"
#include "exchange.h"

/* About where shared memory was measured to draw level with the socket or the ring. */
enum { SMALL = 16 << 10, MODEST = 64 << 10 };

enum { PIECE = 1 << 20, MOST_PENDING = 4000, MOST_PENDING_IN_KERNEL = 128 };

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static size_t limit(const opd_value *info, const char *name) {
  const opd_value *limits = opd_value_get(info, "limits");
  const opd_value *value = limits ? opd_value_get(limits, name) : NULL;
  int64_t number;
  return value && opd_coerce_int(value, &number) && number > 0 ? (size_t)number : SIZE_MAX;
}

/* Each limit is used only in part. The rest is for what surrounds a message's tensors, for the
 * request that overfills a window, and for the windows of kernels. */
static opd_allowance allowance_in(const opd_value *info) {
  size_t memory = limit(info, "max_pending_memory") / 4;
  size_t requests = least(limit(info, "max_pending") / 2, limit(info, "max_streams"));
  opd_allowance allowed = {.inline_bytes = least(limit(info, "max_message") / 2, memory)};
  allowed.piece = least(PIECE, allowed.inline_bytes);
  if (allowed.piece < sizeof(int64_t)) allowed.piece = sizeof(int64_t);
  allowed.small = least(SMALL, allowed.piece);
  allowed.modest = least(MODEST, allowed.piece);
  allowed.window = least(least(requests, MOST_PENDING) * OPD_MIN_LOAD, memory);
  allowed.kernel_window = least(allowed.window / 2, (size_t)MOST_PENDING_IN_KERNEL * OPD_MIN_LOAD);
  return allowed;
}

static opd_status check_protocol(const opd_value *info, opd_error *err) {
  const opd_value *protocol = opd_value_get(info, "protocol");
  int64_t theirs;
  if (!protocol || !opd_coerce_int(protocol, &theirs))
    return opd_fail(
        err, OPD_FAILED_PRECONDITION,
        "what answers on the socket names no protocol version; libopd speaks version %d",
        OPD_PROTOCOL);
  if (theirs == OPD_PROTOCOL) return OPD_OK;
  return opd_fail(err, OPD_FAILED_PRECONDITION,
                  "the daemon speaks protocol version %" PRId64 ", and libopd speaks version %d",
                  theirs, OPD_PROTOCOL);
}

/* As opd_exchange_ask, but only until the deadline. */
static opd_status ask(opd_draft *draft, const opd_target *target, const char *method,
                      opd_value *result) {
  opd_client *client = draft->client;
  opd_pending pending = {0};
  OPD_TRY(opd_exchange_begin(draft, method, &pending));
  bool in_time = true;
  for (opd_exchange_send(client); !pending.done; opd_exchange_send(client)) {
    in_time = opd_transport_await_greeting(&client->transport, client->writer.size);
    if (in_time)
      opd_exchange_receive(client, false);
    else
      opd_client_lose(client, "the daemon did not answer");
  }
  opd_status status = opd_exchange_finish(&pending, result, draft->err);
  return in_time ? status : opd_target_is_silent(target, draft->err);
}

opd_status opd_greeting_ask(opd_client *client, const opd_target *target, const char *method,
                            opd_value *result, opd_error *err) {
  opd_draft draft = opd_draft_new(client, 0, err);
  return ask(&draft, target, method, result);
}

static opd_status authenticate(opd_client *client, const opd_target *target, opd_error *err) {
  opd_draft draft = opd_draft_new(client, 1, err);
  opd_draft_text(&draft, "token", target->token.text);
  return ask(&draft, target, "authenticate", NULL);
}

opd_status opd_greeting_exchange(opd_client *client, const opd_target *target, opd_error *err) {
  client->last_request = -1; /* a daemon that refuses the connection says why under the id 0 */
  if (target->is_tcp) OPD_TRY(authenticate(client, target, err));
  opd_value info;
  OPD_TRY(opd_greeting_ask(client, target, "info", &info, err));
  opd_status status = check_protocol(&info, err);
  client->allowance = allowance_in(&info);
  opd_value_clear(&info, 1);
  return status;
}
