#include "frame.h"

#include "bind.h"
#include "coerce.h"
#include "exchange.h"
#include "keyset.h"
#include "mirror.h"

/* Bounds the stack that the library takes. */
enum { MAX_DEPTH = 1024 };

opd_status opd_frame_each_tensor(opd_frame *frame, const opd_value *value,
                                 opd_tensor_visitor *visit) {
  if (value->kind == OPD_VALUE_TENSOR && value->tensor) return visit(frame, (opd_value *)value);
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(opd_frame_each_tensor(frame, &value->list.at[i], visit));
  return OPD_OK;
}

/* Before the kernel */

static const char *text_field(const opd_value *fields, const char *name) {
  const opd_value *value = opd_value_get(fields, name);
  return value ? opd_coerce_name(value) : NULL;
}

static bool int_field(const opd_value *fields, const char *name, int64_t *out) {
  const opd_value *value = opd_value_get(fields, name);
  return value && opd_coerce_int(value, out);
}

static bool has_key(const opd_value *keys, opd_key key) {
  for (size_t i = 0; keys && keys->kind == OPD_VALUE_LIST && i < keys->list.len; i++) {
    const char *name = opd_coerce_name(&keys->list.at[i]);
    if (name && strcmp(name, opd_key_name(key)) == 0) return true;
  }
  return false;
}

/* Fills the context. Leaves `hosted` NULL if the kernel has been unregistered. */
static opd_status open_frame(opd_frame *frame, const opd_message *invoke) {
  opd_ctx *cx = &frame->cx;
  int64_t registration;
  cx->op = text_field(&invoke->body, "op");
  cx->key = text_field(&invoke->body, "key");
  if (strcmp(invoke->method.at, "invoke") != 0)
    return opd_fail(cx->err, OPD_UNIMPLEMENTED, "unknown method '%s'", invoke->method.at);
  if (!cx->op || !cx->key || !int_field(&invoke->body, "frame", &frame->id) ||
      !int_field(&invoke->body, "registration", &registration))
    return opd_invalid(cx->err, "the invoke lacks a field");
  if (frame->depth >= MAX_DEPTH)
    return opd_fail(cx->err, OPD_RESOURCE_EXHAUSTED,
                    "the kernel's host is at its limit of %d kernels running at once", MAX_DEPTH);

  frame->hosted = opd_host_find(frame->client, registration);
  if (!frame->hosted) return OPD_OK;
  frame->schema = frame->hosted->schema;
  opd_key key;
  if (!opd_key_parse(cx->key, strlen(cx->key), &key)) key = OPD_FIRST_OWN_KEY;
  if (!frame->schema)
    OPD_TRY((key == OPD_KEY_BatchRule ? opd_host_rule_schema : opd_host_schema)(
        frame->client, cx->op, invoke->arena, &frame->schema, cx->err));
  if (opd_key_is_backend(key)) cx->device = opd_key_device(key);
  /* Only the daemon knows the priority of a client's key. */
  frame->under_vmap = opd_key_is_own(key)
                          ? has_key(opd_value_get(&invoke->body, "keys"), OPD_KEY_FuncTorchBatched)
                          : opd_key_sees_batches(key);
  cx->data = frame->hosted->data;
  cx->nargs = frame->schema->nargs;
  return OPD_OK;
}

static opd_status make_writable(opd_frame *frame, opd_value *arg) {
  return opd_mirror_make_writable(frame, arg->tensor, &frame->err);
}

static opd_status note_batched(opd_frame *frame, opd_value *arg) {
  frame->has_batched |= opd_tensor_level(arg->tensor) != 0;
  return OPD_OK;
}

static opd_status expect_elements(opd_frame *frame, opd_value *arg) {
  if (arg->tensor->device != OPD_META) return OPD_OK;
  return opd_invalid(&frame->err, "the %s kernel cannot take a meta tensor", frame->cx.key);
}

/* A typed kernel of a backend with memory reads its tensors without asking where they are. */
static bool reads_elements(const opd_frame *frame) {
  return frame->hosted->kernel->params && !frame->hosted->handles_only &&
         frame->cx.device != OPD_META &&
         strcmp(frame->cx.key, opd_key_name(opd_key_of_device(frame->cx.device))) == 0;
}

static opd_status bind_arguments(opd_frame *frame, const opd_message *invoke, opd_value *args) {
  opd_error *err = &frame->err;
  opd_value *sent = opd_value_get(&invoke->body, "args");
  if (!sent || sent->kind != OPD_VALUE_LIST) return opd_invalid(err, "the invoke lacks 'args'");
  OPD_TRY(opd_unmarshal(frame->client, &(opd_handles){0}, sent, &frame->given, err));
  if (frame->under_vmap) OPD_TRY(opd_frame_each_tensor(frame, &frame->given, note_batched));
  if (!frame->hosted->handles_only) /* those that were too large to come with the invoke */
    OPD_TRY(opd_frame_each_tensor(frame, &frame->given, opd_frame_fetch_mirror));
  opd_binder binder = {&frame->cx, invoke->arena};
  opd_given given = {.args = frame->given.list, .all_in_order = true};
  OPD_TRY(opd_bind_arguments(&binder, frame->schema, &given, args));
  for (size_t i = 0; i < frame->schema->nargs; i++) {
    const opd_argument *arg = &frame->schema->args[i];
    if (opd_schema_writes(frame->schema, i, args))
      OPD_TRY(opd_frame_each_tensor(frame, &args[i], make_writable));
    if (reads_elements(frame))
      OPD_TRY_AT(opd_frame_each_tensor(frame, &args[i], expect_elements), err, "argument '%s'",
                 arg->name);
  }
  return OPD_OK;
}

/* After the kernel */

/* The local arguments are copies, so a view of one can't be told to the daemon as a view. */
static opd_status expect_true_view(opd_frame *frame, opd_value *result) {
  const opd_tensor *view = result->tensor;
  if (view->handle || opd_mirror_find(frame, view) || view->storage->refs == 1) return OPD_OK;
  return opd_fail(&frame->err, OPD_UNIMPLEMENTED,
                  "a hosted kernel must get a view from an operator, not from opd_tensor_view");
}

static opd_status finish(opd_frame *frame) {
  for (size_t i = 0; i < frame->cx.nresults && !frame->passes; i++) {
    const opd_argument *declared = &frame->schema->returns[i];
    if (declared->aliased && !declared->written)
      OPD_TRY_AT(opd_frame_each_tensor(frame, &frame->results[i], expect_true_view), &frame->err,
                 "return %zu", i);
  }
  return opd_mirror_push(frame, &frame->err);
}

static opd_status run(opd_frame *frame, const opd_message *invoke) {
  OPD_TRY(open_frame(frame, invoke));
  if (!frame->hosted) return opd_ctx_pass(&frame->cx); /* as if it had gone a moment sooner */
  const opd_schema *schema = frame->schema;
  opd_value *args = opd_arena_alloc(invoke->arena, schema->nargs + schema->nreturns, sizeof *args);
  if (!args) return opd_no_memory(&frame->err);
  frame->results = args + schema->nargs;
  frame->cx.nresults = schema->nreturns;
  for (size_t i = 0; i < schema->nreturns; i++) frame->results[i] = opd_value_none();
  OPD_TRY(bind_arguments(frame, invoke, args));

  opd_status status = frame->hosted->kernel->run(&frame->cx, args, frame->results);
  if (status == OPD_OK) return finish(frame);
  if (frame->err.code == OPD_OK) opd_error_set(&frame->err, status, "the kernel failed");
  return status;
}

static opd_status queue_results(opd_frame *frame, opd_message *reply) {
  opd_draft draft = opd_draft_new(frame->client, 1, &frame->err);
  opd_value results = opd_value_list(frame->results, frame->cx.nresults);
  draft.is_reply = true;
  if (frame->passes) {
    opd_draft_set(&draft, "redispatch", opd_value_bool(true));
    reply->body = draft.fields;
  } else {
    draft.status = opd_marshal(&draft, &results, &reply->body);
  }
  if (draft.status == OPD_OK)
    draft.status = opd_rpc_write(&frame->client->writer, reply, &frame->err);
  opd_draft_end(&draft);
  return draft.status;
}

static void answer(opd_frame *frame, const opd_message *invoke, opd_status status) {
  opd_client *client = frame->client;
  opd_message reply = {.type = OPD_RESPONSE, .id = invoke->id};
  if (status == OPD_OK) status = queue_results(frame, &reply);
  if (status == OPD_OK || client->lost) return;
  opd_value error[] = {opd_value_int(status), opd_value_string(frame->err.message)};
  reply.error = opd_value_list(error, 2);
  reply.body = opd_value_none();
  if (opd_rpc_write(&client->writer, &reply, &frame->err) != OPD_OK) opd_client_starve(client);
}

static void serve(opd_client *client, const opd_message *invoke) {
  opd_frame *outer = client->frame;
  opd_frame *frame = opd_arena_alloc(invoke->arena, 1, sizeof *frame);
  if (!frame) {
    opd_client_starve(client);
    return;
  }
  memset(frame, 0, offsetof(opd_frame, err.message) + 1);
  frame->cx =
      (opd_ctx){.runtime = &opd_frame_runtime, .err = &frame->err, .device = OPD_CPU, .threads = 1};
  frame->client = client;
  frame->depth = outer ? outer->depth + 1 : 0;
  frame->first_arrival = client->arrivals;
  frame->load_outside = client->load;

  const opd_level *level = client->level;
  client->level = NULL;
  client->frame = frame;
  answer(frame, invoke, run(frame, invoke));
  client->frame = outer;
  client->level = level;
  opd_value_clear(frame->results, frame->cx.nresults);
  opd_value_clear(&frame->given, 1);
  opd_mirror_clear(frame);
  opd_host_release(frame->hosted);
  opd_exchange_flush(client);
}

bool opd_frame_serve_next(opd_client *client) {
  const opd_frame *waiting = client->frame; /* see Note [Which invoke to serve] */
  opd_invoke *invoke =
      waiting ? TAILQ_LAST(&client->invokes, opd_invokes) : TAILQ_FIRST(&client->invokes);
  if (!invoke || (waiting && invoke->arrival < waiting->first_arrival)) return false;
  TAILQ_REMOVE(&client->invokes, invoke, link);
  serve(client, &invoke->message);
  opd_arena_free(invoke->message.arena);
  return true;
}
