/* The methods `clients` and `disconnect`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "answer.h"
#include "log.h"
#include "method.h"
#include "mode.h"
#include "own_key.h"
#include "turn.h"
#include "utf8.h"

/* Each list of what a client owns is cut here, so that one is made without giving way. */
enum { MAX_LISTED = 1000, MAX_TEXT = 256 };

static opd_value count(uint64_t n) { return opd_value_int((int64_t)n); }

static opd_value copy(opd_answer *a, const char *text) {
  char cut[MAX_TEXT + 1] = "";
  memcpy(cut, text, opd_utf8_valid(text, strnlen(text, MAX_TEXT)));
  return opd_answer_text(a, cut);
}

static bool is_visible(const opd_request *request, const opd_client *client) {
  return client->wire && opd_user_reaches(opd_request_user(request), opd_owner_user(&client->owner),
                                          OPD_RIGHT_WATCH);
}

/* Gives a reference. To a guest, a client that it may not see is one that does not exist. */
static opd_status find(const opd_request *request, int64_t number, opd_client **out,
                       opd_error *err) {
  opd_client *client = opd_clients_walk(NULL);
  while (client && client->owner.identity.client < number) client = opd_clients_walk(client);
  *out = client;
  if (client && client->owner.identity.client == number && is_visible(request, client))
    return OPD_OK;
  if (client) opd_client_release(client);
  return opd_fail(err, OPD_NOT_FOUND, "client %" PRId64 " is unknown or has gone", number);
}

/* What one client owns */

static opd_value list_handles(opd_answer *a, const opd_client *client) {
  opd_value list = OPD_EMPTY_LIST;
  size_t seen = 0;
  for (opd_map_node *node = NULL;
       seen++ < MAX_LISTED && (node = opd_map_next(&client->handles.cells, node));) {
    const opd_tensor *t = OPD_CONTAINER(node, opd_handle, by_id)->tensor;
    opd_value shape = OPD_EMPTY_LIST;
    for (int d = 0; t && d < t->ndim; d++) opd_answer_append(a, &shape, opd_value_int(t->size[d]));
    opd_answer_append(
        a, &list,
        OPD_RECORD(a, {"id", opd_value_int(node->id)},
                   {"dtype", copy(a, t ? opd_dtype_name(t->dtype) : "")}, {"shape", shape},
                   {"device", copy(a, t ? opd_device_name(t->device) : "")}));
  }
  return list;
}

static opd_value list_segments(opd_answer *a, const opd_client *client) {
  opd_value list = OPD_EMPTY_LIST;
  for (opd_map_node *node = NULL;
       list.list.len < MAX_LISTED && (node = opd_map_next(&client->attachments.by_id, node));)
    opd_answer_append(a, &list,
                      OPD_RECORD(a, {"id", opd_value_int(node->id)},
                                 {"bytes", count(opd_attachment_size(node))}));
  return list;
}

static const char *name_of(const opd_registration *r) {
  bool for_any;
  if (r->op) return r->op->schema->name;
  if (r->kind == OPD_A_MODE) return opd_mode_name(r);
  if (r->kind == OPD_A_HANDLER) return opd_mode_of_handler(r, &for_any);
  if (r->kind != OPD_A_KEY) return "";
  return opd_key_is_own(r->key) ? opd_key_name(r->key)
                                : opd_device_nickname(opd_key_device(r->key));
}

/* The cut is for each kind, so that many kernels hide no key. */
static opd_value list_registrations(opd_answer *a, const opd_client *client) {
  static const char *const kinds[OPD_KIND_COUNT] = {
      [OPD_A_KERNEL] = "kernel",   [OPD_A_DEFINITION] = "definition",
      [OPD_A_PROGRAM] = "program", [OPD_A_KEY] = "key",
      [OPD_A_MODE] = "mode",       [OPD_A_HANDLER] = "handler",
      [OPD_A_LEVEL] = "level",     [OPD_A_TRACE] = "trace",
      [OPD_A_WATCH] = "watch"};
  size_t seen[OPD_KIND_COUNT] = {0};
  opd_value list = OPD_EMPTY_LIST;
  const opd_registration *r;
  TAILQ_FOREACH (r, &client->owner.registrations, in_owner) {
    if (seen[r->kind]++ >= MAX_LISTED) continue;
    const char *kind = r->kind == OPD_A_KERNEL && !r->kernel ? "fallthrough" : kinds[r->kind];
    opd_answer_append(
        a, &list,
        OPD_RECORD(a, {"id", opd_value_int(r->id)}, {"kind", opd_value_string(kind)},
                   {"name", copy(a, name_of(r))},
                   {"key", copy(a, r->key == OPD_KEY_Undefined ? "" : opd_key_name(r->key))}));
  }
  return list;
}

static opd_value list_requests(opd_answer *a, const opd_client *client) {
  opd_value list = OPD_EMPTY_LIST;
  for (opd_map_node *node = NULL;
       list.list.len < MAX_LISTED && (node = opd_map_next(&client->requests, node));) {
    const opd_request *r = OPD_CONTAINER(node, opd_request, by_id);
    const char *method = r->message.method.at;
    const char *subject = opd_request_subject(r);
    opd_answer_append(a, &list,
                      OPD_RECORD(a, {"id", opd_value_int(node->id)}, {"method", copy(a, method)},
                                 {"op", copy(a, subject == method ? "" : subject)},
                                 {"running", opd_value_bool(opd_request_is_running(r))}));
  }
  return list;
}

static opd_value list_owned(opd_answer *a, const opd_client *client) {
  return OPD_RECORD(a, {"handles", list_handles(a, client)}, {"segments", list_segments(a, client)},
                    {"registrations", list_registrations(a, client)},
                    {"requests", list_requests(a, client)});
}

/* All clients */

/* It borrows nothing from the client. */
static opd_value describe(opd_answer *a, const opd_request *request, const opd_client *client,
                          opd_value owns) {
  const opd_owner *owner = &client->owner;
  const opd_process *process = &owner->identity.process;
  opd_value record = OPD_RECORD(
      a, {"client", opd_value_int(owner->identity.client)},
      {"self", opd_value_bool(client == request->client)},
      {"uid", process->user == OPD_TCP_USER ? opd_value_none() : count(process->uid)},
      {"role", opd_value_string(process->user == OPD_OWNERS ? "owner" : "guest")},
      {"pid", opd_value_int(process->pid)}, {"process", copy(a, process->name)},
      {"wire", opd_value_string(client->wire->name(client->wire))},
      {"age_ms", count(uv_now(uv_default_loop()) - client->opened)},
      {"handles", count(client->handles.cells.count)},
      {"tensor_bytes", count(opd_client_tensor_bytes(client))},
      {"segments", count(client->attachments.count)},
      {"segment_bytes", count(client->attachments.bytes)}, {"registrations", count(owner->count)},
      {"keys", count(owner->of_kind[OPD_A_KEY])}, {"modes", count(owner->of_kind[OPD_A_MODE])},
      {"programs", count(owner->of_kind[OPD_A_PROGRAM])}, {"pending", count(client->pending)},
      {"calls", count(client->counts.calls)}, {"errors", count(client->counts.errors)},
      {"call_ns", count(client->counts.ns)}, {"owns", owns});
  if (!a->failed && owns.kind == OPD_VALUE_NONE) record.list.len--;
  return record;
}

static opd_status clients(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  OPD_TRY(opd_turn_take(request, context));
  opd_answer a = {request->message.arena};
  *result = OPD_EMPTY_LIST;
  opd_client *client = NULL;
  if (request->field[0]) {
    OPD_TRY(find(request, request->field[0]->integer, &client, err));
    opd_answer_append(&a, result, describe(&a, request, client, list_owned(&a, client)));
  } else {
    int64_t newest = (int64_t)opd_client_total(); /* or arrivals could keep this going */
    while ((client = opd_clients_walk(client)) && client->owner.identity.client <= newest)
      if (is_visible(request, client))
        opd_answer_append(&a, result, describe(&a, request, client, opd_value_none()));
  }
  if (client) opd_client_release(client);
  request->message.is_long = true;
  return opd_answer_check(&a, err);
}

/* Disconnecting */

enum { CLIENT, REASON };

static opd_status dismiss(const opd_request *request, opd_client *client, opd_error *err) {
  const opd_identity *by = &request->client->owner.identity;
  const opd_identity *whom = &client->owner.identity;
  bool by_owner = by->process.user == OPD_OWNERS;
  if (!by_owner && by->process.user != whom->process.user)
    return opd_fail(err, OPD_PERMISSION_DENIED,
                    "client %" PRId64 " is another user's, which only an owner may disconnect",
                    whom->client);
  if (client->dismissal) return OPD_OK;
  const char *reason = request->field[REASON] ? request->field[REASON]->string.at : "";
  char why[MAX_TEXT + 64];
  (void)snprintf(why, sizeof why, "disconnected by %s%s%s",
                 by_owner ? "an owner of the daemon" : "a client of the same user",
                 *reason ? ": " : "", reason);
  OPD_TRY(opd_client_dismiss(client, why, err));
  opd_log(dismissed, OPD_LOG_CLIENT(*whom), opd_log_number("by_client", by->client),
          opd_log_number(by->process.pid ? "by_pid" : NULL, by->process.pid),
          opd_log_text("reason", why));
  return OPD_OK;
}

static opd_status disconnect(opd_request *request, opd_context *context, opd_value *result) {
  (void)result;
  opd_error *err = context->cx.err;
  if (request->field[REASON] && request->field[REASON]->string.len > MAX_TEXT)
    return opd_invalid(err, "disconnect: field 'reason': expected at most %d bytes", MAX_TEXT);
  opd_client *client;
  OPD_TRY(find(request, request->field[CLIENT]->integer, &client, err));
  opd_status status = dismiss(request, client, err);
  opd_client_release(client);
  return status;
}

/* clang-format off */
const opd_method opd_method_clients = {"clients", clients, {{"client", OPD_FIELD_SIZE}}};
const opd_method opd_method_disconnect = {"disconnect", disconnect, {
    [CLIENT] = {"client", OPD_FIELD_SIZE, .required = true},
    [REASON] = {"reason", OPD_FIELD_NAME},
}};
/* clang-format on */
