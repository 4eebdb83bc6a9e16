/* The methods `create_trace` and `end_trace`, and what the methods that are recorded share. */
#include "traces.h"

#include "answer.h"
#include "coerce.h"
#include "shelf.h"

/* Recording */

static void meet_handles(opd_trace *trace, const opd_request *request) {
  opd_tape *tape = opd_trace_tape(trace);
  if (request->parent) opd_tape_spoil(tape, "a kernel made one of its requests");
  for (const opd_use *use = request->uses.first; use; use = use->next) {
    if (use->placed) opd_tape_spoil(tape, "it used shared or borrowed memory");
    if (use->handle && use->handle->tensor && !use->temporary)
      opd_trace_meet(trace, use->handle->tensor, use->handle->serial);
  }
}

opd_status opd_run_in_trace(opd_traced_handler *handler, const opd_value *field,
                            opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_trace *trace;
  OPD_TRY_AT(opd_trace_find(&request->client->owner, field->integer, &trace, err), err,
             "%s: field 'trace'", opd_request_subject(request));
  if (!opd_trace_enter(trace)) return handler(request, context, NULL, result);
  meet_handles(trace, request);
  opd_status status = handler(request, context, trace, result);
  if (status != OPD_OK) opd_tape_spoil(opd_trace_tape(trace), "one of its requests failed");
  for (const opd_promise *promise = request->promises; promise; promise = promise->next)
    if (promise->handle->tensor)
      opd_trace_bind(trace, promise->handle->tensor, promise->handle->serial);
  opd_trace_leave(trace);
  return status;
}

/* The methods */

enum { HANDLES, TRACE };

static opd_status pin_handles(opd_request *request, opd_list *out, opd_error *err) {
  const opd_value *culprit;
  OPD_TRY(opd_uses_pin(&request->uses, &culprit, err));
  *out = request->field[HANDLES] ? request->field[HANDLES]->list : (opd_list){0};
  for (size_t i = 0; i < out->len; i++)
    if (out->at[i].kind != OPD_VALUE_TENSOR || !out->at[i].tensor->handle)
      return opd_coerce_refuse("a handle", &out->at[i], err);
  return OPD_OK;
}

static opd_status create(opd_request *request, opd_value *result, opd_error *err) {
  opd_client *client = request->client;
  opd_list inputs;
  opd_trace *trace;
  OPD_TRY(opd_client_check_lasts(client, err));
  OPD_TRY_AT(pin_handles(request, &inputs, err), err, "field 'inputs'");
  OPD_TRY(opd_trace_create(&client->owner, client->account, client->handles.made, &trace, err));
  *result = opd_value_int(opd_trace_held(trace)->id);
  if (!opd_trace_enter(trace)) return OPD_OK;
  meet_handles(trace, request);
  opd_trace_leave(trace);
  return OPD_OK;
}

static opd_status create_trace(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY_AT(create(request, result, context->cx.err), context->cx.err, "create_trace");
  return OPD_OK;
}

static opd_status make_program(opd_request *request, opd_context *context, opd_trace *trace,
                               opd_list results, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_tape *tape = opd_trace_tape(trace);
  opd_code *code;
  opd_ints ids;
  meet_handles(trace, request);
  OPD_TRY(opd_trace_finish(trace, results, &code, &ids, err));
  opd_answer a = {request->message.arena};
  opd_value taken = OPD_EMPTY_LIST;
  for (size_t i = 0; i < ids.len; i++) opd_answer_append(&a, &taken, opd_value_int(ids.at[i]));
  /* The answer is made first, since nothing may fail once the program has its name. */
  *result = OPD_RECORD(&a, {"op"}, {"registration"}, {"tensors", taken});
  OPD_TRY(opd_answer_check(&a, err));

  opd_arena *arena = tape->arena;
  tape->arena = NULL;
  opd_program *program;
  OPD_TRY(opd_program_new(&context->cx, arena, code, opd_tape_find_weight, tape, &program));
  opd_registration *definition;
  opd_status status = opd_scope_check(&context->scope, err); /* its client may have gone */
  if (status == OPD_OK)
    status = opd_shelf_add(&request->client->owner, NULL, program, OPD_PRIVATE, &definition, err);
  opd_program_release(program);
  OPD_TRY(status);
  result->list.at[1] = opd_value_string(definition->op->schema->name);
  result->list.at[3] = opd_value_int(definition->id);
  return OPD_OK;
}

static opd_status end(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_list results;
  opd_trace *trace;
  OPD_TRY_AT(pin_handles(request, &results, err), err, "field 'results'");
  OPD_TRY(opd_trace_find(&request->client->owner, request->field[TRACE]->integer, &trace, err));
  bool entered = opd_trace_enter(trace);
  opd_status status = entered ? make_program(request, context, trace, results, result)
                              : opd_tape_check(opd_trace_tape(trace), err);
  if (opd_trace_held(trace)->owner) opd_registry_drop(opd_trace_held(trace));
  if (entered) opd_trace_leave(trace);
  return status;
}

static opd_status end_trace(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY_AT(end(request, context, result), context->cx.err, "end_trace");
  return OPD_OK;
}

/* clang-format off */
const opd_method opd_method_create_trace = {"create_trace", create_trace, {
    [HANDLES] = {"inputs", OPD_FIELD_ARGS},
}};
const opd_method opd_method_end_trace = {"end_trace", end_trace, {
    [HANDLES] = {"results", OPD_FIELD_ARGS},
    [TRACE] = {"trace", OPD_FIELD_INT, .required = true},
}};
/* clang-format on */
