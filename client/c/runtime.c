/* What a hosted kernel may ask of its context. See Note [Mirrors]. */
#include <stdlib.h>

#include "call.h"
#include "frame.h"
#include "local.h"
#include "mirror.h"
#include "transfer.h"

static opd_status parallel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg) {
  opd_client *client = opd_ctx_client(cx);
  if (!client->scratch) client->scratch = aligned_alloc(64, OPD_SCRATCH_SIZE);
  if (!client->scratch) return opd_no_memory(cx->err);
  if (grain < 1) grain = 1;
  for (int64_t begin = 0, end; begin < count; begin = end) {
    end = count - begin > grain ? begin + grain : count;
    work(arg, begin, end, client->scratch);
  }
  return OPD_OK;
}

/* Arguments */

/* Gives the daemon a tensor of the kernel's own, so that an operator can write to it or view it. */
static opd_status share(opd_frame *frame, opd_value *arg) {
  opd_tensor *local = arg->tensor;
  if (!local->data || local->is_number || opd_mirror_find(frame, local)) return OPD_OK;
  opd_tensor *remote;
  OPD_TRY(opd_transfer_put(frame->client, local, false, &remote, &frame->err));
  opd_status status = opd_mirror_add(frame, local, opd_handle_of(remote), &frame->err);
  opd_tensor_release(remote);
  OPD_TRY(status);
  return opd_mirror_make_writable(frame, local, &frame->err);
}

static opd_status share_aliased(opd_frame *frame, const opd_schema *schema, const opd_value *args,
                                size_t nargs) {
  if (nargs > schema->nargs)
    return opd_invalid(&frame->err, "%s: expected at most %zu arguments, got %zu", schema->name,
                       schema->nargs, nargs);
  OPD_TRY(opd_mirror_push(frame, &frame->err));
  for (size_t i = 0; i < nargs; i++)
    if (schema->args[i].aliased) OPD_TRY(opd_frame_each_tensor(frame, &args[i], share));
  return OPD_OK;
}

static void set_arguments(opd_draft *draft, const opd_schema *schema, const opd_value *args,
                          size_t nargs) {
  size_t positional = 0;
  while (positional < nargs && !schema->args[positional].keyword_only) positional++;
  opd_draft_value(draft, "args", opd_value_list((opd_value *)args, positional));
  size_t named = nargs - positional;
  opd_value *pairs = named ? opd_draft_values(draft, 2 * named) : NULL;
  if (!pairs) return;
  for (size_t i = 0; i < named; i++) {
    pairs[2 * i] = opd_value_string(schema->args[positional + i].name);
    pairs[2 * i + 1] = args[positional + i];
  }
  opd_draft_value(draft, "kwargs", opd_value_map(pairs, named));
}

/* Results */

static bool returns_view(const opd_schema *schema) {
  for (size_t i = 0; i < schema->nreturns; i++)
    if (schema->returns[i].aliased && !schema->returns[i].written) return true;
  return false;
}

/* Replaces a handle by a local tensor, which is its mirror if it `aliases` an argument. */
static opd_status fetch(opd_frame *frame, opd_value *result, bool aliases) {
  opd_tensor *remote = result->tensor;
  if (!remote->handle || remote->device == OPD_META || opd_tensor_level(remote)) return OPD_OK;
  opd_handle *handle = opd_handle_of(remote);
  OPD_TRY(opd_transfer_get_described(remote, &result->tensor, &frame->err));
  opd_status status = aliases ? opd_mirror_add(frame, result->tensor, handle, &frame->err) : OPD_OK;
  opd_tensor_release(remote);
  return status;
}

static opd_status fetch_copy(opd_frame *frame, opd_value *result) {
  return fetch(frame, result, false);
}

opd_status opd_frame_fetch_mirror(opd_frame *frame, opd_value *result) {
  return fetch(frame, result, true);
}

static opd_status fetch_writable_view(opd_frame *frame, opd_value *result) {
  OPD_TRY(fetch(frame, result, true));
  return opd_mirror_make_writable(frame, result->tensor, &frame->err);
}

/* Makes a result what a built-in kernel would get. `source` is the tensor that it aliases. */
static opd_status localise(opd_frame *frame, const opd_argument *declared, const opd_tensor *source,
                           opd_value *result) {
  if (declared->written && source && result->kind == OPD_VALUE_TENSOR &&
      opd_local_same_shape(source, result->tensor)) {
    opd_tensor_release(result->tensor);
    result->tensor = opd_tensor_retain(source);
    return OPD_OK;
  }
  if (frame->hosted->handles_only) return OPD_OK;
  if (!declared->aliased) return opd_frame_each_tensor(frame, result, fetch_copy);
  bool writable = declared->written || opd_mirror_is_writable(frame, source);
  return opd_frame_each_tensor(frame, result,
                               writable ? fetch_writable_view : opd_frame_fetch_mirror);
}

static opd_status localise_all(opd_frame *frame, const opd_schema *schema, const opd_value *args,
                               size_t nargs, opd_value *results) {
  for (size_t i = 0; i < schema->nreturns; i++) {
    const opd_argument *declared = &schema->returns[i];
    size_t from = (size_t)declared->aliases;
    bool has_source = from < nargs && args[from].kind == OPD_VALUE_TENSOR;
    OPD_TRY(localise(frame, declared, has_source ? args[from].tensor : NULL, &results[i]));
  }
  return OPD_OK;
}

/* Calls */

/* Calls `op`, or redispatches if that is NULL. */
static opd_status go(opd_frame *frame, const char *op, const opd_schema *schema,
                     const opd_value *args, size_t nargs, opd_value *results) {
  opd_error *err = &frame->err;
  OPD_TRY(share_aliased(frame, schema, args, nargs));
  opd_draft draft = opd_draft_new(frame->client, 5, err);
  opd_draft_text(&draft, "op", op);
  if (op) opd_draft_levels(&draft);
  set_arguments(&draft, schema, args, nargs);
  if (frame->hosted->handles_only || frame->under_vmap || frame->client->level ||
      returns_view(schema))
    opd_draft_set(&draft, "keep", opd_value_bool(true));
  else
    opd_draft_limit_results(&draft);
  opd_value list;
  OPD_TRY(opd_exchange_ask(&draft, op ? "call" : "redispatch", &list));
  OPD_TRY(opd_call_unpack(&list, results, schema->nreturns, err));
  opd_status status = opd_mirror_pull(frame, err);
  if (status == OPD_OK) status = localise_all(frame, schema, args, nargs, results);
  if (status != OPD_OK) opd_value_clear(results, schema->nreturns);
  return status;
}

/* The name that asks for this overload and no other. NULL if memory ran out. */
static const char *exact_name(const opd_schema *schema, opd_arena *arena) {
  static const char suffix[] = ".default";
  if (schema->name[schema->base_len]) return schema->name;
  char *name = opd_arena_alloc(arena, schema->base_len + sizeof suffix, 1);
  if (name) memcpy(mempcpy(name, schema->name, schema->base_len), suffix, sizeof suffix);
  return name;
}

static opd_status call_in(opd_arena *arena, opd_frame *frame, const char *op, const opd_value *args,
                          size_t nargs, opd_value *results, size_t nresults) {
  const opd_schema *schema;
  OPD_TRY(opd_host_schema(frame->client, op, arena, &schema, &frame->err));
  if (nresults != schema->nreturns)
    return opd_invalid(&frame->err, "%s: expected %zu results, but the operator returns %zu",
                       schema->name, nresults, schema->nreturns);
  const char *name = exact_name(schema, arena);
  return name ? go(frame, name, schema, args, nargs, results) : opd_no_memory(&frame->err);
}

static opd_status call(opd_ctx *cx, const char *op, const opd_value *args, size_t nargs,
                       opd_value *results, size_t nresults) {
  for (size_t i = 0; i < nresults; i++) results[i] = opd_value_none();
  opd_arena *arena = opd_arena_new();
  if (!arena) return opd_no_memory(cx->err);
  opd_status status = call_in(arena, opd_frame_of(cx), op, args, nargs, results, nresults);
  opd_arena_free(arena);
  return status;
}

static opd_status redispatch(opd_ctx *cx, const opd_value *args, opd_value *results) {
  opd_frame *frame = opd_frame_of(cx);
  return go(frame, NULL, frame->schema, args, cx->nargs, results);
}

static opd_status reserve(opd_ctx *cx, opd_series *out) {
  opd_value series;
  OPD_TRY(opd_request(opd_ctx_client(cx), "reserve", NULL, 0, &series, cx->err));
  const opd_value *key = opd_value_get(&series, "key");
  const opd_value *number = opd_value_get(&series, "number");
  bool valid = key && key->kind == OPD_VALUE_INT && number && number->kind == OPD_VALUE_INT;
  if (valid) *out = (opd_series){(uint64_t)key->integer, (uint64_t)number->integer};
  opd_value_clear(&series, 1);
  return valid ? OPD_OK : opd_fail(cx->err, OPD_INTERNAL, "the daemon sent no series");
}

const opd_runtime opd_frame_runtime = {opd_local_allocate, parallel, call, redispatch, reserve};

opd_status opd_ctx_pass(opd_ctx *cx) {
  opd_frame_of(cx)->passes = true;
  return OPD_OK;
}

opd_client *opd_ctx_client(const opd_ctx *cx) { return opd_frame_of(cx)->client; }
