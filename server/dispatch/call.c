#include "call.h"

#include "bind.h"
#include "guard.h"
#include "limit.h"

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

/* The kernel, where it was found, and where its new tensors belong. */
typedef struct {
  opd_registration *registration; /* NULL if there is none */
  opd_key key;
  opd_keyset keys;
  opd_device device;
} choice;

static opd_status check_and_run(opd_call *call, const opd_value *args, opd_value *results) {
  opd_error *err = call->cx.err;
  opd_registration *chosen = call->registration;
  if (!chosen || !chosen->kernel)
    return opd_fail(err, OPD_UNIMPLEMENTED, "no kernel for the key %s", call->cx.key);
  if (call->scope.depth > opd_limit.max_depth) return opd_past_limit(err, max_depth);
  OPD_TRY(opd_scope_check(&call->scope, err));
  OPD_TRY(opd_guard_writes(call->op->schema, args, err));
  if (chosen->in_daemon && opd_key_is_backend(chosen->key))
    OPD_TRY(opd_guard_devices(call->op->schema, chosen, args, err));
  opd_registration_retain(chosen);
  opd_status status = chosen->kernel->run(&call->cx, args, results);
  opd_registration_release(chosen);
  return status;
}

static opd_status run(const opd_scope *scope, opd_operator *op, const choice *chosen,
                      const opd_value *args, opd_value *results, opd_error *err) {
  const opd_schema *schema = op->schema;
  opd_call call = {.context = opd_context_make(scope, err),
                   .op = op,
                   .registration = chosen->registration,
                   .key = chosen->key,
                   .keys = chosen->keys};
  call.scope.depth++;
  call.cx.runtime = &runtime;
  call.cx.op = schema->name;
  call.cx.key = opd_key_name(chosen->key);
  call.cx.nargs = schema->nargs;
  call.cx.nresults = schema->nreturns;
  if (chosen->device) call.cx.device = chosen->device;

  for (size_t i = 0; i < schema->nreturns; i++) results[i] = opd_value_none();
  opd_status status = check_and_run(&call, args, results);
  if (status == OPD_OK) return OPD_OK;
  opd_value_clear(results, schema->nreturns);
  opd_error_prefix(err, "%s", schema->name);
  return status;
}

/* Choosing a kernel */

bool opd_type_has_keys(const opd_type *type) {
  if (type->kind == OPD_TYPE_LIST) type = type->element;
  if (type->kind == OPD_TYPE_OPTIONAL) type = type->element;
  return type->kind == OPD_TYPE_TENSOR;
}

static opd_keyset keys_of(const opd_value *value) {
  if (value->kind == OPD_VALUE_TENSOR) return value->tensor->keys;
  opd_keyset keys = OPD_NO_KEYS;
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    keys = opd_keyset_union(keys, keys_of(&value->list.at[i]));
  return keys;
}

opd_status opd_dispatch(const opd_scope *scope, opd_operator *op, const opd_value *args,
                        opd_value *results, opd_error *err) {
  opd_keyset keys = scope->include;
  for (size_t i = 0; i < op->schema->nargs; i++)
    if (opd_type_has_keys(op->schema->args[i].type))
      keys = opd_keyset_union(keys, keys_of(&args[i]));
  return opd_dispatch_at(scope, op, opd_keyset_difference(keys, scope->exclude), args, results,
                         err);
}

opd_status opd_dispatch_at(const opd_scope *scope, opd_operator *op, opd_keyset keys,
                           const opd_value *args, opd_value *results, opd_error *err) {
  keys = opd_keyset_intersection(keys, op->masks[opd_keyset_highest_backend(keys)]);
  opd_key key = opd_keyset_highest(keys);
  choice chosen = {op->slots[key], key, keys, opd_key_device(key)};
  return run(scope, op, &chosen, args, results, err);
}

opd_status opd_dispatch_below(const opd_scope *scope, const opd_call *from, const opd_value *args,
                              opd_value *results, opd_error *err) {
  opd_operator *op = from->op;
  if (from->key != OPD_KEY_Undefined && !opd_key_is_backend(from->key)) {
    opd_keyset keys = opd_keyset_intersection(from->keys, opd_keyset_full_after(from->key));
    return opd_dispatch_at(scope, op, keys, args, results, err);
  }
  choice chosen = {opd_registry_covered(op, from->key, from->registration), from->key, from->keys,
                   from->cx.device};
  if (!chosen.registration && opd_key_is_private_backend(from->key)) {
    chosen.registration = op->slots[OPD_KEY_CPU];
    chosen.key = OPD_KEY_CPU;
    chosen.keys = opd_keyset_of(OPD_KEY_CPU);
  } else if (!chosen.registration) {
    /* In PyTorch there is only Undefined below a backend, so the message names that too. */
    return opd_fail(err, OPD_UNIMPLEMENTED, "%s: no kernel below this one at %s, nor at Undefined",
                    op->schema->name, opd_key_name(from->key));
  }
  return run(scope, op, &chosen, args, results, err);
}
