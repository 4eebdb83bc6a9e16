/* gRPC's standard services: health, and reflection under both its names. */
#include "coerce.h"
#include "drain.h"
#include "grpc.h"
#include "limit.h"

enum { MAX_VALUES = 64, MAX_ITEMS = 16 };

typedef opd_status handler(opd_grpc_call *call, const opd_value *request, opd_error *err);

static opd_status serve(handler *handle, opd_grpc_call *call, opd_arena *arena, opd_bytes bytes,
                        opd_error *err) {
  opd_value request;
  opd_status status = opd_pb_decode(&(opd_pb_decoder){arena, MAX_VALUES, err}, call->method->input,
                                    bytes, &request);
  if (status == OPD_OK) status = handle(call, &request, err);
  opd_arena_free(arena);
  return status;
}

static opd_status respond(opd_grpc_call *call, opd_value response, opd_error *err) {
  opd_grpc_touch(call);
  return opd_pb_encode(&call->output, call->method->output, &response, err);
}

/* Health */

enum { SERVING = 1, NOT_SERVING = 2, SERVICE_UNKNOWN = 3 };

static char told_serving, told_unknown; /* the states of a Watch */

static opd_status check(opd_grpc_call *call, const opd_value *service, opd_error *err) {
  const char *name = opd_coerce_name(service);
  bool known = service->kind == OPD_VALUE_NONE || (name && opd_grpc_find_service(name));
  int status = !known ? SERVICE_UNKNOWN : opd_is_draining() ? NOT_SERVING : SERVING;
  if (call->method->output_streams) {
    call->state = known ? &told_serving : &told_unknown;
    OPD_TRY(respond(call, opd_value_int(status), err));
    return opd_drain_check(err);
  }
  if (!known) return opd_fail(err, OPD_NOT_FOUND, "unknown service '%.100s'", service->string.at);
  OPD_TRY(respond(call, opd_value_int(status), err));
  opd_grpc_finish(call, NULL);
  return OPD_OK;
}

static opd_status receive_health(opd_grpc_call *call, opd_arena *arena, opd_bytes bytes,
                                 opd_error *err) {
  return serve(check, call, arena, bytes, err);
}

static bool stop_health(opd_grpc_call *call) {
  opd_error err;
  if (call->state == &told_serving) (void)respond(call, opd_value_int(NOT_SERVING), &err);
  return false;
}

const opd_grpc_service opd_grpc_health = {"grpc.health.v1.Health", .receive = receive_health,
                                          .stop = stop_health};

/* Reflection */

/* The field of the response that is set, and room for what is in it. */
typedef struct {
  const char *field;
  opd_value value;
  opd_value items[MAX_ITEMS];
} finding;

static void add_item(finding *f, opd_value item) {
  if (f->value.list.len < MAX_ITEMS) f->items[f->value.list.len++] = item;
}

static void add_file(finding *f, const opd_pb_file *file) {
  add_item(f, (opd_value){.kind = OPD_VALUE_BYTES, .string = file->descriptor});
  for (size_t i = 0; i < file->import_count; i++) add_file(f, file->imports[i]);
}

static void add_pair(finding *f, const char *name, opd_value value) {
  if (f->value.kind != OPD_VALUE_MAP) f->value = opd_value_map(f->items, 0);
  f->items[2 * f->value.list.len] = opd_value_string(name);
  f->items[2 * f->value.list.len++ + 1] = value;
}

/* No message here has extensions. */
static void look_up(const opd_value *request, finding *f) {
  const opd_value *name = opd_value_get(request, "file_by_filename");
  const opd_value *symbol = opd_value_get(request, "file_containing_symbol");
  const opd_value *extended = opd_value_get(request, "all_extension_numbers_of_type");
  const opd_pb_file *file = name     ? opd_pb_find_file(name->string)
                            : symbol ? opd_pb_file_of(symbol->string)
                                     : NULL;
  f->value = opd_value_list(f->items, 0);
  if (file) {
    f->field = "file_descriptor_response";
    add_file(f, file);
  } else if (opd_value_get(request, "list_services")) {
    f->field = "list_services_response";
    for (const opd_grpc_service *const *service = opd_grpc_services; *service; service++)
      add_item(f, opd_value_string((*service)->name));
  } else if (extended && opd_pb_find_type(extended->string.at)) {
    f->field = "all_extension_numbers_response";
    add_pair(f, "base_type_name", *extended);
  } else {
    f->field = "error_response";
    add_pair(f, "error_code", opd_value_int(OPD_NOT_FOUND));
    add_pair(f, "error_message", opd_value_string("no such file, symbol or extension"));
  }
}

static opd_status reflect(opd_grpc_call *call, const opd_value *request, opd_error *err) {
  /* A short request has a long answer, so flow control alone would let much pile up. */
  if (opd_grpc_tally(call) > OPD_MAX_UNREAD_REFLECTION)
    return opd_refuse(err, max_unread_reflection, OPD_RESOURCE_EXHAUSTED,
                      "past the limit of %d bytes of unread answers", OPD_MAX_UNREAD_REFLECTION);
  finding f;
  look_up(request, &f);
  const opd_value *host = opd_value_get(request, "host");
  /* clang-format off */
  opd_value pairs[] = {
      opd_value_string("valid_host"),       host ? *host : opd_value_none(),
      opd_value_string("original_request"), *request,
      opd_value_string(f.field),            f.value,
  };
  /* clang-format on */
  OPD_TRY(respond(call, OPD_VALUE_PAIRS(pairs), err));
  opd_grpc_tally(call);
  return OPD_OK;
}

static opd_status receive_reflection(opd_grpc_call *call, opd_arena *arena, opd_bytes bytes,
                                     opd_error *err) {
  return serve(reflect, call, arena, bytes, err);
}

static void end_reflection(opd_grpc_call *call) { opd_grpc_finish(call, NULL); }

const opd_grpc_service opd_grpc_reflection = {"grpc.reflection.v1.ServerReflection",
                                              .receive = receive_reflection,
                                              .end_input = end_reflection};
const opd_grpc_service opd_grpc_reflection_v1alpha = {"grpc.reflection.v1alpha.ServerReflection",
                                                      .receive = receive_reflection,
                                                      .end_input = end_reflection};
