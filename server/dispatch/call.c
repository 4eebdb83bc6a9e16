#include "call.h"

#include "bind.h"
#include "guard.h"
#include "journal.h"
#include "limit.h"
#include "privacy.h"
#include "tally.h"
#include "task.h"

/* What a kernel may ask of the dispatcher */

static opd_status bind_and_dispatch(opd_call *from, opd_operator *op, opd_arena *arena,
                                    const opd_given *given, opd_value *results) {
  opd_value *args = arena ? opd_arena_alloc(arena, op->schema->nargs, sizeof *args) : NULL;
  if (!args) return opd_no_memory(from->cx.err);
  opd_binder binder = {&from->cx, arena};
  OPD_TRY_AT(opd_bind_arguments(&binder, op->schema, given, args), from->cx.err, "%s",
             op->schema->name);
  return opd_dispatch(&from->scope, op, args, results, from->cx.err);
}

static opd_status nested_call(opd_ctx *cx, const char *name, const opd_value *args, size_t nargs,
                              opd_value *results, size_t nresults) {
  opd_operator *op;
  OPD_TRY(opd_registry_find(name, &op, cx->err));
  if (nresults != op->schema->nreturns)
    return opd_fail(cx->err, OPD_INTERNAL, "%s has %zu returns, not %zu", op->schema->name,
                    op->schema->nreturns, nresults);
  opd_given given = {.args = {(opd_value *)args, nargs}, .all_in_order = true};
  opd_arena *arena = opd_arena_new();
  opd_status status =
      bind_and_dispatch(opd_call_of(cx), opd_operator_retain(op), arena, &given, results);
  opd_operator_release(op);
  opd_arena_free(arena);
  return status;
}

static opd_status redispatch(opd_ctx *cx, const opd_value *args, opd_value *results) {
  const opd_call *call = opd_call_of(cx);
  return opd_dispatch_below(&call->scope, call, args, results, cx->err);
}

static const opd_runtime runtime = {opd_context_allocate, opd_context_parallel, nested_call,
                                    redispatch, opd_context_reserve};

/* Running a kernel */

static opd_status check_and_run(opd_call *call, const opd_value *args, opd_value *results) {
  opd_error *err = call->cx.err;
  opd_registration *chosen = call->chosen.registration;
  if (!chosen || !chosen->kernel)
    return opd_fail(err, OPD_UNIMPLEMENTED, "no kernel for the key %s", call->cx.key);
  if (call->scope.depth > opd_limit.max_depth) return opd_past_limit(err, max_depth);
  /* A program can recurse through kernels of any size, so the count alone is no bound. */
  if (opd_task_is_deep())
    return opd_refuse(err, max_depth, OPD_RESOURCE_EXHAUSTED,
                      "%zu nested kernels fill the stack, short of the limit", call->scope.depth);
  OPD_TRY(opd_scope_check(&call->scope, err));
  if (chosen->user != call->scope.user)
    OPD_TRY(opd_privacy_check_kernel(call->scope.user, chosen, err));
  bool sees_batches = opd_key_sees_batches(call->chosen.key);
  if (!sees_batches) call->scope.levels = NULL; /* if it got here, FuncTorchBatched was left out */
  OPD_TRY(opd_guard_arguments(call->schema, sees_batches, args, err));
  if (chosen->in_daemon && opd_key_is_backend(chosen->key))
    OPD_TRY(opd_guard_devices(call->schema, chosen, args, err));
  opd_registration_retain(chosen);
  opd_status status = chosen->kernel->run(&call->cx, args, results);
  opd_registration_release(chosen);
  return status;
}

opd_status opd_dispatch_to(const opd_scope *scope, opd_operator *op, opd_choice chosen,
                           const opd_value *args, opd_value *results, opd_error *err) {
  const opd_schema *schema = chosen.key == OPD_KEY_BatchRule ? op->rule_schema : op->schema;
  opd_call call = {
      .context = opd_context_make(scope, err), .op = op, .schema = schema, .chosen = chosen};
  call.scope.depth++;
  call.cx.runtime = &runtime;
  call.cx.op = schema->name;
  call.cx.key = opd_key_name(chosen.key);
  call.cx.nargs = schema->nargs;
  call.cx.nresults = schema->nreturns;
  if (chosen.device) call.cx.device = chosen.device;
  opd_tally_run(scope->timing, op, chosen.key);
  if (scope->entry) opd_entry_add_key(scope->entry, chosen.key);

  for (size_t i = 0; i < schema->nreturns; i++) results[i] = opd_value_none();
  opd_status status = check_and_run(&call, args, results);
  if (status == OPD_OK) return OPD_OK;
  opd_value_clear(results, schema->nreturns);
  opd_error_prefix(err, "%s", schema->name);
  return status;
}

/* Apart, so that only a watched call has an entry on its stack. */
static __attribute__((noinline)) opd_status dispatch_watched(const opd_scope *outer,
                                                             opd_operator *op, opd_choice chosen,
                                                             const opd_value *args,
                                                             opd_value *results, opd_error *err) {
  opd_entry entry;
  opd_entry_begin(&entry, outer, op, args);
  opd_scope scope = *outer;
  scope.entry = &entry;
  opd_status status = opd_dispatch_to(&scope, op, chosen, args, results, err);
  opd_entry_end(&entry, status);
  return status;
}

opd_status opd_dispatch_chosen(const opd_scope *scope, opd_operator *op, opd_choice chosen,
                               const opd_value *args, opd_value *results, opd_error *err) {
  if (opd_journal_readers) return dispatch_watched(scope, op, chosen, args, results, err);
  return opd_dispatch_to(scope, op, chosen, args, results, err);
}

opd_status opd_dispatch(const opd_scope *scope, opd_operator *op, const opd_value *args,
                        opd_value *results, opd_error *err) {
  opd_choice chosen = opd_choose(scope, op, opd_keys_of_arguments(op->schema, args));
  return opd_dispatch_chosen(scope, op, chosen, args, results, err);
}

opd_status opd_dispatch_below(const opd_scope *scope, const opd_call *from, const opd_value *args,
                              opd_value *results, opd_error *err) {
  opd_choice chosen = opd_choose_below(scope, from->op, &from->chosen);
  /* In PyTorch there is only Undefined below a backend, so the message names that too. */
  if (!chosen.registration && chosen.key == from->chosen.key)
    return opd_fail(err, OPD_UNIMPLEMENTED, "%s: no kernel below this one at %s, nor at Undefined",
                    from->schema->name, opd_key_name(chosen.key));
  return opd_dispatch_to(scope, from->op, chosen, args, results, err);
}

bool opd_call_may_omit(const opd_call *call, const opd_value *args, size_t result) {
  if (call->chosen.key == OPD_KEY_BatchRule) result /= 2; /* each has a batch dimension after it */
  for (size_t i = 0; i < call->schema->nargs; i++) {
    if (strcmp(call->schema->args[i].name, "output_mask") != 0) continue;
    if (args[i].kind != OPD_VALUE_LIST || result >= args[i].list.len) return false;
    const opd_value *wanted = &args[i].list.at[result];
    return wanted->kind == OPD_VALUE_BOOL && !wanted->boolean;
  }
  return false;
}
