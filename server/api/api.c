#include "api.h"

#include <inttypes.h>
#include <unistd.h>

#include "coerce.h"
#include "drain.h"
#include "frame.h"
#include "method.h"

#define METHOD_ROW(name) &opd_method_##name,
static const opd_method *const methods[] = {OPD_METHODS(METHOD_ROW)};

enum { TIMEOUT, STREAM, PARENT, COMMON_COUNT };
static const char *const common_names[] = {"timeout_ms", "stream", "parent"};

static const opd_method *find_method(opd_bytes name) {
  for (size_t i = 0; i < sizeof methods / sizeof(const opd_method *); i++)
    if (opd_coerce_is(name, methods[i]->name)) return methods[i];
  return NULL;
}

static opd_status accept_common(opd_request *request, opd_value *const *common, opd_error *err) {
  for (int i = 0; i < COMMON_COUNT; i++)
    if (common[i])
      OPD_TRY_AT(opd_field_accept(request, OPD_FIELD_INT, common[i], err), err, "field '%s'",
                 common_names[i]);
  if (common[PARENT]) {
    request->parent = opd_frames_find(request->client, common[PARENT]->integer);
    if (!request->parent)
      return opd_fail(err, OPD_NOT_FOUND,
                      "field 'parent': frame %" PRId64 " is unknown or has ended",
                      common[PARENT]->integer);
  }
  if (common[TIMEOUT] && common[TIMEOUT]->integer < 0)
    return opd_coerce_refuse("a 'timeout_ms' of 0 or more", common[TIMEOUT], err);
  return OPD_OK;
}

static opd_status accept_own(opd_request *request, const opd_method *method, size_t count,
                             opd_error *err) {
  for (size_t i = 0; i < count; i++) {
    const opd_field *field = &method->fields[i];
    if (request->field[i])
      OPD_TRY_AT(opd_field_accept(request, field->type, request->field[i], err), err, "field '%s'",
                 field->name);
    else if (field->required)
      return opd_invalid(err, "field '%s' is missing", field->name);
  }
  return OPD_OK;
}

static opd_status accept_fields(opd_request *request, const opd_method *method,
                                opd_value *const **common, opd_error *err) {
  const opd_value *body = &request->message.body;
  if (body->kind != OPD_VALUE_MAP)
    return opd_invalid(err, "params must be an array that holds one map of named fields");
  const char *names[OPD_MAX_FIELDS + COMMON_COUNT];
  size_t count = 0;
  for (; count < OPD_MAX_FIELDS && method->fields[count].name; count++)
    names[count] = method->fields[count].name;
  memcpy(names + count, common_names, sizeof common_names);
  request->handler = method->handler;
  request->field =
      opd_arena_alloc(request->message.arena, count + COMMON_COUNT, sizeof(opd_value *));
  if (!request->field) return opd_no_memory(err);
  OPD_TRY(opd_coerce_fields(body, names, count + COMMON_COUNT, request->field, err));

  *common = request->field + count;
  return accept_own(request, method, count, err);
}

/* The descriptor is taken first, or a refusal would leave it for the next request. */
static opd_status serve_with_descriptor(opd_request *request, const opd_method *method,
                                        opd_error *err) {
  opd_wire *wire = request->client->wire;
  if (!wire->take_descriptor)
    return opd_fail(
        err, OPD_UNIMPLEMENTED,
        "gRPC and TCP cannot carry a file descriptor; use msgpack-RPC on the Unix socket");
  int fd = wire->take_descriptor(wire);
  if (fd < 0) return opd_invalid(err, "no file descriptor came with the request");
  opd_value *const *common;
  opd_status status = accept_fields(request, method, &common, err);

  if (status == OPD_OK) status = method->with_descriptor(request, fd, err);
  close(fd);
  opd_value nothing = opd_value_none();
  if (status == OPD_OK) opd_request_finish(request, &nothing, err);
  return status;
}

static opd_status admit(opd_request *request, const opd_method *method, opd_error *err) {
  if (method->with_descriptor) return serve_with_descriptor(request, method, err);
  opd_value *const *common;
  OPD_TRY(accept_fields(request, method, &common, err));
  if (!method->handler && request->message.type == OPD_NOTIFICATION) {
    opd_request_finish(request, &request->message.body, err);
    return OPD_OK;
  }
  OPD_TRY(accept_common(request, common, err));
  request->fetches = method == &opd_method_get;
  OPD_TRY(opd_drain_admit(request, err));
  if (common[TIMEOUT]) OPD_TRY(opd_request_set_deadline(request, common[TIMEOUT]->integer, err));
  return opd_request_submit(request, common[STREAM] ? common[STREAM]->integer : 0, err);
}

void opd_api_receive(opd_client *client, const opd_message *message) {
  if (client->owner.presence == OPD_SILENT) opd_owner_set_presence(&client->owner, OPD_PRESENT);
  if (message->type == OPD_RESPONSE) {
    opd_frames_answer(client, message);
    return;
  }
  opd_request *request = opd_request_new(client, message);
  if (!request) return;
  opd_error err;
  const opd_method *method = find_method(message->method);
  request->is_call = method == &opd_method_call;
  if (!method) {
    opd_error_set(&err, OPD_UNIMPLEMENTED, "unknown method '%.100s'", message->method.at);
  } else if (admit(request, method, &err) == OPD_OK) {
    return;
  } else {
    opd_error_prefix(&err, "%s", opd_request_subject(request));
  }
  opd_request_finish(request, NULL, &err);
}

void opd_api_refuse(opd_client *client, const opd_message *message, opd_error *err) {
  if (message->type == OPD_RESPONSE) {
    opd_frames_refuse(client, message, err);
    return;
  }
  /* A descriptor that was left would go to the next request. */
  opd_wire *wire = client->wire;
  const opd_method *method = message->method.len ? find_method(message->method) : NULL;
  bool takes = method && method->with_descriptor && wire && wire->take_descriptor;
  int fd = takes ? wire->take_descriptor(wire) : -1;
  if (fd >= 0) close(fd);
  opd_client_answer(client, message, NULL, err);
}
