/* Calls, and requests in general. */
#include "call.h"

#include "frame.h"
#include "mirror.h"
#include "spare.h"
#include "transfer.h"

enum { MAX_CALL_FIELDS = 12 };

static const opd_options defaults = {0};

static void set_names(opd_draft *draft, const char *field, const char *text) {
  static const char separators[] = " ,";
  opd_value *names = text ? opd_draft_values(draft, strlen(text) / 2 + 1) : NULL;
  if (!names) return;
  size_t count = 0;
  for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
    size_t len = strcspn(text, separators);
    names[count++] = (opd_value){.kind = OPD_VALUE_STRING, .string = {text, len}};
    text += len;
  }
  opd_draft_set(draft, field, opd_value_list(names, count));
}

static opd_status promise(opd_draft *draft, opd_tensor **out) {
  opd_handle *handle;
  OPD_TRY(opd_handle_new(draft->client, 0, &handle, draft->err));
  opd_status status = opd_handle_tensor(handle, NULL, out, draft->err);
  opd_storage_release(&handle->storage);
  OPD_TRY(status);
  return opd_handles_add(&draft->handles, opd_handle_of(*out), draft->err);
}

static void set_promises(opd_draft *draft, opd_tensor **promises, size_t count) {
  opd_value *ids = opd_draft_values(draft, count);
  for (size_t i = 0; i < count && ids && draft->status == OPD_OK; i++) {
    draft->status = promise(draft, &promises[i]);
    if (draft->status == OPD_OK) ids[i] = opd_value_int(promises[i]->handle);
  }
  opd_draft_set(draft, "keep", opd_value_list(ids, count));
}

bool opd_call_must_keep(const opd_client *client) {
  return client->level ? client->level->keeps : client->frame && client->frame->has_batched;
}

/* Adds the fields that choose the kernels. */
static void set_call(opd_draft *draft, const char *op, const opd_value *args, size_t nargs,
                     const opd_options *options) {
  opd_draft_text(draft, "op", op);
  opd_draft_value(draft, "args", opd_value_list((opd_value *)args, nargs));
  opd_draft_map(draft, "kwargs", options->kwargs, options->nkwargs);
  set_names(draft, "include", options->include);
  set_names(draft, "exclude", options->exclude);
  set_names(draft, "modes", options->modes);
  opd_draft_levels(draft);
  if (options->no_defaults) opd_draft_set(draft, "defaults", opd_value_bool(false));
  if (options->autocast == OPD_BF16 || options->autocast == OPD_F16)
    opd_draft_text(draft, "autocast", opd_dtype_name(options->autocast));
  else if (options->autocast && draft->status == OPD_OK)
    draft->status = opd_invalid(draft->err, "option 'autocast': expected OPD_BF16 or OPD_F16");
  if (options->stream && !draft->client->frame)
    opd_draft_set(draft, "stream", opd_value_int(options->stream));
  if (options->timeout_ms) opd_draft_set(draft, "timeout_ms", opd_value_int(options->timeout_ms));
}

static opd_status send_call(opd_client *client, const char *op, const opd_value *args, size_t nargs,
                            const opd_options *options, opd_pending *pending, opd_error *err) {
  OPD_TRY(opd_mirror_push(client->frame, err));
  opd_draft draft = opd_draft_new(client, MAX_CALL_FIELDS, err);
  set_call(&draft, op, args, nargs, options);
  if (options->npromises)
    set_promises(&draft, options->promises, options->npromises);
  else if (options->keep || opd_call_must_keep(client))
    opd_draft_set(&draft, "keep", opd_value_bool(true));
  else
    opd_draft_limit_results(&draft);
  pending->unwraps = true; /* so that the usual single result takes no trip to malloc */
  return opd_exchange_begin(&draft, "call", pending);
}

static opd_status begin(opd_client *client, const char *op, const opd_value *args, size_t nargs,
                        const opd_options *options, opd_pending *pending, opd_error *err) {
  if (!options) options = &defaults;
  for (size_t i = 0; i < options->npromises; i++) options->promises[i] = NULL;
  opd_status status =
      pending ? send_call(client, op, args, nargs, options, pending, err) : opd_no_memory(err);
  if (status == OPD_OK) return OPD_OK;
  for (size_t i = 0; i < options->npromises; i++) {
    opd_tensor_release(options->promises[i]);
    options->promises[i] = NULL;
  }
  if (op) opd_error_prefix(err, "%s", op);
  return status;
}

static opd_status refuse_count(size_t expected, size_t got, opd_error *err) {
  return opd_invalid(err, "expected %zu results, but the operator returned %zu", expected, got);
}

opd_status opd_call_unpack(opd_value *list, opd_value *results, size_t nresults, opd_error *err) {
  size_t len = list->kind == OPD_VALUE_LIST ? list->list.len : 0;
  bool fits = !results || len == nresults;
  for (size_t i = 0; results && fits && i < len; i++) {
    results[i] = list->list.at[i];
    list->list.at[i] = opd_value_none();
  }
  opd_value_clear(list, 1);
  return fits ? OPD_OK : refuse_count(nresults, len, err);
}

/* Waits for a request that may have written to the tensors of the running kernel. */
static opd_status finish(opd_pending *pending, opd_value *result, opd_error *err) {
  OPD_TRY(opd_exchange_finish(pending, result, err));
  opd_status status = opd_mirror_pull(pending->client->frame, err);
  if (status == OPD_OK && result) status = opd_transfer_fetch(result, err);
  if (status != OPD_OK && result) opd_value_clear(result, 1);
  return status;
}

static void set_none(opd_value *results, size_t count) {
  for (size_t i = 0; results && i < count; i++) results[i] = opd_value_none();
}

static opd_status finish_call(opd_pending *pending, opd_value *results, size_t nresults,
                              opd_error *err) {
  opd_value outcome;
  set_none(results, nresults);
  if (!results) return finish(pending, NULL, err);
  OPD_TRY(finish(pending, &outcome, err));
  if (!pending->unwraps) return opd_call_unpack(&outcome, results, nresults, err);
  if (nresults != 1) {
    opd_value_clear(&outcome, 1);
    return refuse_count(nresults, 1, err);
  }
  *results = outcome;
  return OPD_OK;
}

opd_status opd_call(opd_client *client, const char *op, const opd_value *args, size_t nargs,
                    const opd_options *options, opd_value *results, size_t nresults,
                    opd_error *err) {
  opd_pending pending = {0};
  opd_client_enter(client);
  opd_status status = begin(client, op, args, nargs, options, &pending, err);
  if (status == OPD_OK)
    status = finish_call(&pending, results, nresults, err);
  else
    set_none(results, nresults);
  return opd_client_leave(client, status);
}

opd_status opd_call_begin(opd_client *client, const char *op, const opd_value *args, size_t nargs,
                          const opd_options *options, opd_pending **out, opd_error *err) {
  opd_pending *pending = opd_spare_take_zeroed(sizeof *pending);
  opd_client_enter(client);
  opd_status status = begin(client, op, args, nargs, options, pending, err);
  *out = status == OPD_OK ? pending : NULL;
  if (status == OPD_OK)
    opd_client_retain(client);
  else
    opd_spare_give(pending, sizeof *pending);
  return opd_client_leave(client, status);
}

opd_status opd_wait(opd_pending *pending, opd_value *results, size_t nresults, opd_error *err) {
  opd_client *client = pending->client;
  opd_client_enter(client);
  opd_status status = finish_call(pending, results, nresults, err);
  opd_spare_give(pending, sizeof *pending);
  opd_client_end_turn(client);
  opd_client_release(client);
  return status;
}

opd_status opd_explain(opd_client *client, const char *op, const opd_value *args, size_t nargs,
                       const opd_options *options, opd_value *result, opd_error *err) {
  opd_client_enter(client);
  opd_draft draft = opd_draft_new(client, MAX_CALL_FIELDS, err);
  set_call(&draft, op, args, nargs, options ? options : &defaults);
  return opd_client_leave(client, opd_exchange_ask(&draft, "explain", result));
}

opd_status opd_flush(opd_client *client, opd_error *err) {
  opd_client_enter(client);
  opd_exchange_flush(client);
  return opd_client_leave(client, opd_client_check(client, err));
}

/* Whether the request runs an operator, and doesn't say where its results go. */
static bool leaves_results_open(const opd_draft *draft, const char *method) {
  return (strcmp(method, "call") == 0 || strcmp(method, "redispatch") == 0) &&
         !opd_value_get(&draft->fields, "keep") && !opd_value_get(&draft->fields, "inline_limit");
}

static opd_status request(opd_client *client, const char *method, const opd_kwarg *fields,
                          size_t nfields, opd_value *result, opd_error *err) {
  OPD_TRY(opd_mirror_push(client->frame, err));
  opd_draft draft = opd_draft_new(client, nfields + 2, err);
  for (size_t i = 0; i < nfields; i++) opd_draft_value(&draft, fields[i].name, fields[i].value);
  if (strcmp(method, "call") == 0 && !opd_value_get(&draft.fields, "levels"))
    opd_draft_levels(&draft);
  draft.handles.none = strcmp(method, "read_watch") == 0 || strcmp(method, "clients") == 0;
  if (leaves_results_open(&draft, method)) {
    if (opd_call_must_keep(client))
      opd_draft_set(&draft, "keep", opd_value_bool(true));
    else
      opd_draft_limit_results(&draft);
  }
  opd_pending pending = {0};
  OPD_TRY(opd_exchange_begin(&draft, method, &pending));
  return finish(&pending, result, err);
}

opd_status opd_request(opd_client *client, const char *method, const opd_kwarg *fields,
                       size_t nfields, opd_value *result, opd_error *err) {
  set_none(result, 1);
  opd_client_enter(client);
  return opd_client_leave(client, request(client, method, fields, nfields, result, err));
}

opd_status opd_manual_seed(opd_client *client, uint64_t seed, opd_error *err) {
  return opd_request(client, "seed", &(opd_kwarg){"seed", opd_value_int((int64_t)seed)}, 1, NULL,
                     err);
}
