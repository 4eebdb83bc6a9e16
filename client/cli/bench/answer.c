#include "answer.h"

#include <errno.h>
#include <math.h>

static opd_status keep(void *arg, opd_message *response) {
  opd_message *out = arg;
  if (out->arena) return OPD_OK;
  *out = *response;
  response->arena = NULL;
  return OPD_OK;
}

static opd_status exchange(opctl_link *link, double seconds, const opd_message *out) {
  while (!out->arena) {
    /* A daemon that refuses the connection has said why, so read even if sending failed. */
    opd_status sent = link->transport->flush(link);
    int ready = opd_transport_poll(&link->socket, link->blocked,
                                   sent == OPD_OK ? (int)fmin(seconds * 1e3, INT32_MAX) : 0);
    if (ready < 0) return opd_fail(link->err, OPD_CANCELLED, "%s", strerror(errno));
    bool any = false;
    OPD_TRY(opctl_link_receive(link, &any));
    if (!out->arena) OPD_TRY(sent);
    if (!ready && !any)
      return opd_fail(link->err, OPD_DEADLINE_EXCEEDED,
                      "the daemon did not answer for %g s; --timeout allows more", seconds);
  }
  return OPD_OK;
}

static void free_arena(void *arena) { opd_arena_free(arena); }

opd_status opctl_answer_keep(opd_arena *owner, opd_arena *response, opd_error *err) {
  return opd_arena_defer(owner, free_arena, response, err);
}

opd_status opctl_answer_await(opctl_link *link, opd_bytes request, double seconds, opd_arena *arena,
                              opd_message *out) {
  *out = (opd_message){0};
  link->receiver = keep;
  link->arg = out;
  if (!link->transport->queue(link, 1, request)) return opd_no_memory(link->err);
  opd_status status = exchange(link, seconds, out);
  link->arg = NULL;
  return out->arena ? opctl_answer_keep(arena, out->arena, link->err) : status;
}

opd_status opctl_answer_status(const opd_message *response, opd_error *err) {
  const opd_value *error = &response->error;
  if (error->kind == OPD_VALUE_NONE) return OPD_OK;
  const opd_value *pair = error->list.at;
  if (error->kind != OPD_VALUE_LIST || error->list.len != 2 || pair[0].kind != OPD_VALUE_INT ||
      pair[0].integer < 1 || pair[0].integer >= OPD_STATUS_END || pair[1].kind != OPD_VALUE_STRING)
    return opd_fail(err, OPD_UNKNOWN, "an error with no code or message");
  return opd_fail(err, (opd_status)pair[0].integer, "%s", pair[1].string.at);
}

bool opctl_answer_matches(const opd_value *expected, const opd_value *got, bool shapes_only) {
  if (expected->kind != got->kind) return false;
  switch (got->kind) {
    case OPD_VALUE_NONE: return true;
    case OPD_VALUE_BOOL: return shapes_only || expected->boolean == got->boolean;
    case OPD_VALUE_STRING:
    case OPD_VALUE_BYTES:
      return shapes_only || (expected->string.len == got->string.len &&
                             memcmp(expected->string.at, got->string.at, got->string.len) == 0);
    case OPD_VALUE_LIST:
    case OPD_VALUE_MAP: break;
    default: return shapes_only || expected->integer == got->integer; /* a float's bits too */
  }
  if (expected->list.len != got->list.len) return false;
  bool is_tensor = got->kind == OPD_VALUE_MAP;
  for (size_t i = 0; i < got->list.len << is_tensor; i++) {
    const opd_value *item = &got->list.at[i];
    bool describes = is_tensor && item->kind != OPD_VALUE_BYTES;
    if (!opctl_answer_matches(&expected->list.at[i], item, shapes_only && !describes)) return false;
  }
  return true;
}
