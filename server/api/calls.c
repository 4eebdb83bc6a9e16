/* The methods that run an operator: `call` and `redispatch`; and `cancel`. */
#include "arguments.h"
#include "batched.h"
#include "export.h"
#include "frame.h"
#include "kernels.h"
#include "method.h"
#include "overload.h"
#include "privacy.h"
#include "scope.h"
#include "traces.h"
#include "vmap.h"

/* The two methods start with the same fields. */
enum { KEEP = OPD_AFTER_ARGUMENTS, INLINE_LIMIT, OP, TRACE, SCOPE, KEYS = OP };

typedef struct {
  opd_request *request;
  opd_ctx *cx;
  opd_operator *op;
  const opd_schema *schema; /* the operator's, unless a batching rule redispatches */
  const opd_value *args;    /* boxed */
  opd_value *results;       /* owned, until the request ends */
  opd_trace *trace;         /* or NULL */
} operation;

/* Arguments */

static bool has_inline(const opd_value *value) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    if (has_inline(&value->list.at[i])) return true;
  return value->kind == OPD_VALUE_TENSOR && !value->tensor->handle &&
         !opd_window_is_watched(value->tensor);
}

static opd_status check_no_write_is_lost(const operation *o) {
  const opd_schema *schema = o->schema;
  for (size_t i = 0; i < schema->nargs; i++) {
    bool lost = opd_schema_writes(schema, i, o->args) && has_inline(&o->args[i]);
    for (size_t r = 0; lost && r < schema->nreturns; r++)
      lost = schema->returns[r].aliases != (int)i;
    if (lost)
      return opd_invalid(o->cx->err,
                         "argument '%s': the operator writes it and doesn't return it, "
                         "so it must be a handle",
                         schema->args[i].name);
  }
  return OPD_OK;
}

/* Results */

static bool keeps_by_id(const opd_request *request) {
  return request->field[KEEP] && request->field[KEEP]->kind == OPD_VALUE_LIST;
}

static opd_status check_keep_count(const operation *o, size_t tensors) {
  if (tensors == o->request->promise_count) return OPD_OK;
  return opd_invalid(o->cx->err, "field 'keep': expected an id for each of %zu tensors, got %zu",
                     tensors, o->request->promise_count);
}

/* Refuses what can be seen to be wrong with `keep` before the operator has written anything. */
static opd_status check_keep(const operation *o) {
  if (o->request->field[INLINE_LIMIT])
    OPD_TRY(opd_client_check_lasts(o->request->client, o->cx->err));
  if (!keeps_by_id(o->request)) return OPD_OK;
  for (const opd_promise *promise = o->request->promises; promise; promise = promise->next)
    OPD_TRY(opd_handle_check_free(promise->handle, o->cx->err));
  size_t tensors = 0;
  for (size_t i = 0; i < o->schema->nreturns; i++) {
    const opd_type *type = o->schema->returns[i].type;
    if (type->element) return OPD_OK; /* the count depends on the results */
    tensors += type->kind == OPD_TYPE_TENSOR;
  }
  return check_keep_count(o, tensors);
}

static size_t count_tensors(const opd_value *value) {
  size_t count = value->kind == OPD_VALUE_TENSOR;
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    count += count_tensors(&value->list.at[i]);
  return count;
}

typedef struct {
  opd_request *request;
  opd_export export;
  opd_promise *next; /* if the results are kept */
  opd_trace *trace;  /* or NULL */
  bool written;      /* the return being shown */
} showing;

static bool fits_inline(const showing *s, const opd_tensor *tensor) {
  const opd_value *limit = s->request->field[INLINE_LIMIT];
  if (!limit || tensor->is_number || tensor->device == OPD_META || opd_batched_of(tensor))
    return true;
  return (int64_t)opd_tensor_bytes(tensor) <= limit->integer - (int64_t)s->export.bytes;
}

/* Keeps what would have come inline: the elements as they are now, whatever is written later. */
static opd_status keep_snapshot(showing *s, const opd_tensor *tensor, opd_value *out,
                                opd_error *err) {
  if (!opd_export_is_unshared(tensor)) OPD_TRY(opd_export_copy(&s->export, &tensor));
  OPD_TRY(opd_request_promise(s->request, 0, err));
  return opd_request_fulfil(s->request, s->request->last_promise, tensor, out, err);
}

static opd_status show_result(void *arg, const opd_tensor *tensor, opd_value *out, opd_error *err) {
  showing *s = arg;
  if (s->next) {
    opd_promise *promise = s->next;
    s->next = promise->next;
    if (opd_window_is_fleeting(tensor)) OPD_TRY(opd_export_copy(&s->export, &tensor));
    return opd_request_fulfil(s->request, promise, tensor, out, err);
  }
  if (s->written && tensor->handle) {
    if (s->trace) opd_trace_skip(s->trace);
    return opd_export_description(s->export.arena, tensor, tensor->handle, out, err);
  }
  if (s->written && opd_window_is_watched(tensor) && !opd_batched_of(tensor))
    return opd_window_describe(s->export.arena, tensor, out, err);
  if (s->trace) {
    opd_tensor *guarded = opd_trace_show(s->trace, s->export.cx, tensor);
    OPD_TRY(opd_arena_own(s->export.arena, guarded, err));
    tensor = guarded;
  }
  return fits_inline(s, tensor) ? opd_export_inline(&s->export, tensor, 0, out)
                                : keep_snapshot(s, tensor, out, err);
}

/* The handle that gave an argument, or NULL. A frame's own arguments have their borrowed ids. */
static opd_handle *handle_of(const operation *o, const opd_tensor *argument) {
  const opd_request *request = o->request;
  if (!request->parent || o->args != request->parent->args)
    return opd_uses_handle_of(&request->uses, argument);
  opd_handle *handle = opd_handles_find(&request->client->handles, argument->handle);
  if (handle) opd_handle_release(handle); /* the table keeps it */
  return handle;
}

/* Points a handle at the tensor that came back in its place. See Note [Geometry never changes]. */
static opd_status follow_resizes(const operation *o) {
  const opd_schema *schema = o->schema;
  for (size_t i = 0; i < schema->nreturns; i++) {
    const opd_argument *slot = &schema->returns[i];
    opd_value *result = &o->results[i];
    if (!slot->written || slot->aliases < 0 || !schema->args[slot->aliases].written) continue;
    const opd_value *argument = &o->args[slot->aliases];
    if (result->kind != OPD_VALUE_TENSOR || argument->kind != OPD_VALUE_TENSOR ||
        argument->tensor == result->tensor)
      continue;
    if (opd_window_is_watched(argument->tensor))
      return opd_invalid(
          o->cx->err,
          "argument '%s': a tensor in a segment cannot be resized: expected shape %s, got %s",
          schema->args[slot->aliases].name, opd_shape(result->tensor).text,
          opd_shape(argument->tensor).text);
    opd_handle *handle = handle_of(o, argument->tensor);
    if (!handle || !handle->tensor) continue;
    OPD_TRY(opd_handle_bind(handle, result->tensor, o->cx->err));
    opd_value_clear(result, 1);
    *result = opd_value_tensor(opd_tensor_retain(handle->tensor));
  }
  return OPD_OK;
}

static opd_status promise_results(const operation *o) {
  const opd_value *keep = o->request->field[KEEP];
  if (!keep) return OPD_OK;
  opd_value all = opd_value_list(o->results, o->schema->nreturns);
  size_t tensors = count_tensors(&all);
  if (keeps_by_id(o->request)) return check_keep_count(o, tensors);
  for (size_t i = 0; keep->boolean && i < tensors; i++)
    OPD_TRY(opd_request_promise(o->request, 0, o->cx->err));
  return OPD_OK;
}

static opd_status show_results(const operation *o, opd_value *out) {
  opd_request *request = o->request;
  opd_arena *arena = request->message.arena;
  const opd_schema *schema = o->schema;
  OPD_TRY(follow_resizes(o));
  OPD_TRY(promise_results(o));
  *out = opd_value_list(opd_arena_alloc(arena, schema->nreturns, sizeof *out), schema->nreturns);
  if (!out->list.at) return opd_no_memory(o->cx->err);
  showing s = {
      request, {o->cx, arena, &request->client->preparing_replies}, request->promises, o->trace};
  opd_status status = OPD_OK;
  for (size_t i = 0; status == OPD_OK && i < schema->nreturns; i++) {
    s.written = schema->returns[i].written;
    status = opd_map_tensors(arena, &o->results[i], show_result, &s, &out->list.at[i], o->cx->err);
  }
  opd_export_end(&s.export);
  request->message.is_long = status == OPD_OK && opd_value_is_long(out, 2);
  return status;
}

/* The two methods */

static void end_operation(void *arg) {
  operation *o = arg;
  opd_value_clear(o->results, o->schema->nreturns);
  opd_operator_release(o->op);
}

/* The reply borrows from the operator and the results, so they last as long as the request. */
static opd_status begin_operation(opd_request *request, opd_ctx *cx, opd_operator *op,
                                  const opd_schema *schema, operation **out) {
  size_t nreturns = schema->nreturns;
  operation *o =
      opd_arena_alloc(request->message.arena, 1, sizeof *o + nreturns * sizeof(opd_value));
  if (!o) return opd_no_memory(cx->err);
  *o = (operation){request, cx, opd_operator_retain(op), schema, NULL, (opd_value *)(o + 1)};
  for (size_t i = 0; i < nreturns; i++) o->results[i] = opd_value_none();
  *out = o;
  return opd_arena_defer(request->message.arena, end_operation, o, cx->err);
}

static opd_status prepare(operation *o) {
  if (!o->args) OPD_TRY(opd_arguments_bind(o->request, o->cx, o->schema, &o->args));
  OPD_TRY(check_no_write_is_lost(o));
  for (size_t i = 0; i < o->schema->nargs; i++)
    o->request->writes |= opd_schema_writes(o->schema, i, o->args);
  return check_keep(o);
}

static opd_status call_in(opd_request *request, opd_context *context, opd_trace *trace,
                          opd_value *result) {
  opd_error *err = context->cx.err;
  opd_given given = opd_arguments_given(request);
  opd_operator *op;
  operation *o;
  OPD_TRY(opd_overload_choose(request->field[OP]->string.at, &given, &op, err));
  OPD_TRY(begin_operation(request, &context->cx, op, op->schema, &o));
  request->timing.op = op;
  opd_scope scope = context->scope;
  OPD_TRY_AT(opd_scope_apply(request, SCOPE, &scope, err), err, "%s", op->schema->name);
  OPD_TRY_AT(prepare(o), err, "%s", op->schema->name);
  o->trace = trace;
  OPD_TRY(trace ? opd_trace_dispatch(trace, &scope, op, o->args, o->results, err)
                : opd_dispatch(&scope, op, o->args, o->results, err));
  OPD_TRY_AT(show_results(o, result), err, "%s", op->schema->name);
  return OPD_OK;
}
OPD_TRACEABLE(call, call_in, TRACE)

static opd_status dispatch_at_keys(const operation *o, const opd_scope *scope) {
  opd_error *err = o->cx->err;
  if (o->schema != o->op->schema) return opd_invalid(err, "a batching rule cannot choose its keys");
  opd_keyset keys;
  OPD_TRY_AT(opd_field_keys(o->request, o->request->field[KEYS], &keys, err), err, "field 'keys'");
  opd_keyset had = opd_keyset_union(scope->include, o->request->parent->call->chosen.keys);
  OPD_TRY(opd_privacy_check_keys(opd_request_user(o->request), keys, had, err));
  return opd_dispatch_to(scope, o->op, opd_choose_at(o->op, keys), o->args, o->results, err);
}

static opd_status redispatch(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  const opd_frame *frame = request->parent;
  if (!frame) return opd_invalid(err, "redispatch: field 'parent' is missing");
  opd_operator *op = frame->call->op;
  operation *o;
  OPD_TRY(begin_operation(request, &context->cx, op, frame->call->schema, &o));
  if (!request->field[OPD_ARGS] && !request->field[OPD_KWARGS]) o->args = frame->args;
  OPD_TRY_AT(prepare(o), err, "%s", op->schema->name);
  if (o->schema != op->schema && o->args != frame->args)
    OPD_TRY_AT(opd_vmap_check_arguments(frame->call, (opd_value *)o->args, err), err, "%s",
               op->schema->name);
  if (request->field[KEYS])
    OPD_TRY_AT(dispatch_at_keys(o, &context->scope), err, "%s", op->schema->name);
  else
    OPD_TRY(opd_dispatch_below(&context->scope, frame->call, o->args, o->results, err));
  OPD_TRY_AT(show_results(o, result), err, "%s", op->schema->name);
  return OPD_OK;
}

const opd_method opd_method_call = {"call",
                                    call,
                                    {
                                        OPD_ARGUMENT_FIELDS,
                                        [KEEP] = {"keep", OPD_FIELD_KEEP},
                                        [INLINE_LIMIT] = {"inline_limit", OPD_FIELD_SIZE},
                                        [OP] = {"op", OPD_FIELD_NAME, .required = true},
                                        [TRACE] = {"trace", OPD_FIELD_INT},
                                        OPD_SCOPE_FIELDS(SCOPE),
                                    }};

const opd_method opd_method_redispatch = {"redispatch",
                                          redispatch,
                                          {
                                              OPD_ARGUMENT_FIELDS,
                                              [KEEP] = {"keep", OPD_FIELD_KEEP},
                                              [INLINE_LIMIT] = {"inline_limit", OPD_FIELD_SIZE},
                                              [KEYS] = {"keys", OPD_FIELD_NAMES},
                                          }};

const opd_method opd_method_cancel = {
    "cancel", NULL, {{"request", OPD_FIELD_WITHDRAWN, .required = true}}};
