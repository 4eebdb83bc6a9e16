/* The methods that describe the daemon: `info`, `stats`, `ops`, `schema` and `table`.
 * A result may borrow from the registry unless its method gives way. */
#include <stdlib.h>

#include "answer.h"
#include "api.h"
#include "builtin.h"
#include "frame.h"
#include "kernels.h"
#include "level.h"
#include "limit.h"
#include "method.h"
#include "mode.h"
#include "own_key.h"
#include "pace.h"
#include "shelf.h"
#include "turn.h"

static void clear_result(void *copy) { opd_value_clear(copy, 1); }

/* Answers with a copy of a value that is on the handler's stack. */
static opd_status answer(opd_request *request, opd_value value, opd_value *result, opd_error *err) {
  opd_value *copy = opd_arena_alloc(request->message.arena, 1, sizeof *copy);
  if (!copy) return opd_no_memory(err);
  OPD_TRY(opd_value_copy(&value, copy, err));
  *result = *copy;
  return opd_arena_defer(request->message.arena, clear_result, copy, err);
}

static opd_value count(size_t n) { return opd_value_int((int64_t)n); }

const char *opd_api_tcp_address;

static opd_status info(opd_request *request, opd_context *context, opd_value *result) {
  opd_user user = opd_request_user(request);
  opd_value rights[OPD_RIGHT_COUNT];
  size_t right_count = 0;
  for (opd_right right = 0; right < OPD_RIGHT_COUNT; right++)
    if (opd_user_has(user, right)) rights[right_count++] = opd_value_string(opd_right_names[right]);
  const char *tcp = opd_api_tcp_address;
  opd_value limits[2 * OPD_LIMIT_COUNT];
  for (size_t i = 0; i < OPD_LIMIT_COUNT; i++) {
    limits[2 * i] = opd_value_string(opd_limit_rows[i].name);
    limits[2 * i + 1] = count(opd_limit_value(&opd_limit_rows[i]));
  }
  /* clang-format off */
  opd_value pairs[] = {
      opd_value_string("version"),        opd_value_string(OPD_VERSION),
      opd_value_string("protocol"),       opd_value_int(OPD_PROTOCOL),
      opd_value_string("cpu_capability"), opd_value_string(opd_cpu_capability()),
      opd_value_string("threads"),        opd_value_int(opd_runtime_threads()),
      opd_value_string("limits"),         OPD_VALUE_PAIRS(limits),
      opd_value_string("tcp"),            tcp ? opd_value_string(tcp) : opd_value_none(),
      opd_value_string("role"),           opd_value_string(user == OPD_OWNERS ? "owner" : "guest"),
      opd_value_string("rights"),         opd_value_list(rights, right_count),
  };
  /* clang-format on */
  return answer(request, OPD_VALUE_PAIRS(pairs), result, context->cx.err);
}

static void note_fallback(opd_answer *a, opd_value *list, opd_key key, const opd_operator *op,
                          size_t calls) {
  if (!calls) return;
  opd_answer_append(
      a, list,
      OPD_RECORD(a, {"calls", count(calls)}, {"key", opd_answer_text(a, opd_key_name(key))},
                 {"op", opd_answer_text(a, op->schema->name)}));
}

static int busiest_first(const void *a, const void *b) {
  opd_pace();
  const opd_value *x = ((const opd_value *)a)->list.at;
  const opd_value *y = ((const opd_value *)b)->list.at;
  if (x[1].integer != y[1].integer) return x[1].integer > y[1].integer ? -1 : 1;
  int order = strcmp(x[3].string.at, y[3].string.at);
  return order ? order : strcmp(x[5].string.at, y[5].string.at);
}

static opd_status list_fallbacks(opd_arena *arena, opd_value *out, opd_error *err) {
  opd_answer a = {arena};
  *out = OPD_EMPTY_LIST;
  for (opd_operator *op = NULL; (op = opd_registry_walk(op));) {
    note_fallback(&a, out, OPD_KEY_BatchRule, op, op->slow_fallbacks);
    for (opd_device device = OPD_CPU; device < OPD_DEVICE_END; device++)
      note_fallback(&a, out, opd_key_of_device(device), op, op->cpu_fallbacks[device]);
  }
  OPD_TRY(opd_answer_check(&a, err));
  if (out->list.len) qsort(out->list.at, out->list.len, sizeof *out, busiest_first);
  return OPD_OK;
}

static opd_status stats(opd_request *request, opd_context *context, opd_value *result) {
  opd_value fallbacks = opd_value_list(NULL, 0); /* they say what others call */
  if (opd_user_has(opd_request_user(request), OPD_RIGHT_WATCH))
    OPD_TRY(list_fallbacks(request->message.arena, &fallbacks, context->cx.err));
  /* clang-format off */
  opd_value pairs[] = {
      opd_value_string("connections"),   count(opd_client_count()),
      opd_value_string("handles"),       count(opd_handle_count()),
      opd_value_string("tensor_bytes"),  count(opd_runtime_tensor_bytes()),
      opd_value_string("registrations"), count(opd_registry_client_count() - opd_builtins_loaded_count() - opd_shelf_published_count()),
      opd_value_string("frames"),        count(opd_frame_count()),
      opd_value_string("segments"),      count(opd_attachment_count()),
      opd_value_string("segment_bytes"), count(opd_attachment_bytes()),
      opd_value_string("keys"),          count(opd_own_key_count()),
      opd_value_string("modes"),         count(opd_mode_count()),
      opd_value_string("levels"),        count(opd_level_count()),
      opd_value_string("fallbacks"),     fallbacks,
  };
  /* clang-format on */
  return answer(request, OPD_VALUE_PAIRS(pairs), result, context->cx.err);
}

static int by_text(const void *a, const void *b) {
  opd_pace();
  return strcmp(((const opd_value *)a)->string.at, ((const opd_value *)b)->string.at);
}

static opd_status ops(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY(opd_turn_take(request, context));
  opd_answer a = {request->message.arena};
  *result = OPD_EMPTY_LIST;
  for (opd_operator *op = NULL; (op = opd_registry_walk(op));)
    opd_answer_append(&a, result, opd_answer_text(&a, op->schema->name));
  OPD_TRY(opd_answer_check(&a, context->cx.err));
  qsort(result->list.at, result->list.len, sizeof *result, by_text);
  request->message.is_long = true;
  return OPD_OK;
}

static opd_status schema(opd_request *request, opd_context *context, opd_value *result) {
  opd_operator *op;
  OPD_TRY(opd_registry_find(request->field[0]->string.at, &op, context->cx.err));
  opd_key key = OPD_KEY_Undefined;
  if (request->field[1]) OPD_TRY(opd_field_key(request->field[1], &key, context->cx.err));
  const opd_schema *found;
  OPD_TRY(opd_operator_schema_at(op, key, &found, context->cx.err));
  *result = opd_value_string(found->text);
  return OPD_OK;
}

static opd_status table(opd_request *request, opd_context *context, opd_value *result) {
  opd_operator *op;
  OPD_TRY(opd_registry_find(request->field[0]->string.at, &op, context->cx.err));
  opd_key keys[OPD_SLOT_COUNT + 1] = {OPD_KEY_Undefined};
  size_t len = 1 + opd_keyset_members(opd_keyset_full(), keys + 1);

  opd_value slots[OPD_SLOT_COUNT][4];
  opd_value pairs[2 * OPD_SLOT_COUNT];
  for (size_t i = 0; i < len; i++) {
    const opd_registration *winner = opd_operator_slot(op, keys[i]);
    slots[i][0] = opd_value_string("kind");
    slots[i][1] = opd_value_string(!winner ? "none" : winner->kernel ? "kernel" : "fallthrough");
    slots[i][2] = opd_value_string("registration");
    slots[i][3] = winner && !winner->built_in ? opd_value_int(winner->id) : opd_value_none();
    pairs[2 * i] = opd_value_string(opd_key_name(keys[i]));
    pairs[2 * i + 1] = OPD_VALUE_PAIRS(slots[i]);
  }
  return answer(request, opd_value_map(pairs, len), result, context->cx.err);
}

/* A client that gets this far is in already; see greeting.h. */
const opd_method opd_method_authenticate = {"authenticate", NULL, {{"token", OPD_FIELD_NAME}}};
const opd_method opd_method_info = {"info", info};
const opd_method opd_method_stats = {"stats", stats};
const opd_method opd_method_ops = {"ops", ops};
const opd_method opd_method_schema = {
    "schema", schema, {{"op", OPD_FIELD_NAME, .required = true}, {"key", OPD_FIELD_NAME}}};
const opd_method opd_method_table = {"table", table, {{"op", OPD_FIELD_NAME, .required = true}}};
