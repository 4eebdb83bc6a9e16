/* The method `explain`. It makes each choice with the function that a call uses, and runs nothing.
 */
#include "answer.h"
#include "arguments.h"
#include "backend_select.h"
#include "cpu_fallback.h"
#include "limit.h"
#include "mode.h"
#include "overload.h"
#include "scope.h"
#include "vmap.h"

enum { OP = OPD_AFTER_ARGUMENTS, SCOPE };

/* `found` is NULL if no registration has a part in it. */
static opd_value describe_step(opd_answer *a, opd_key key, const char *kind,
                               const opd_registration *found) {
  opd_value none = opd_value_none();
  const opd_owner *owner = found && found->owner ? found->owner : opd_registry_daemon();
  bool is_fallback = found && !found->op;
  const char *mode = found ? opd_mode_of_handler(found, &is_fallback) : NULL;
  return OPD_RECORD(
      a, {"key", opd_value_string(opd_key_name(key))}, {"kind", opd_value_string(kind)},
      {"registration", found && !found->built_in ? opd_value_int(found->id) : none},
      {"registered_at", found ? opd_value_string(opd_key_name(found->key)) : none},
      {"fallback", opd_value_bool(is_fallback)}, {"mode", mode ? opd_value_string(mode) : none},
      {"owner", found ? opd_answer_identity(a, &owner->identity) : none});
}

/* Of the keys that are per backend, only those of the highest backend were ever candidates. */
static opd_value list_masked(opd_answer *a, const opd_scope *scope, const opd_operator *op,
                             opd_keyset all, opd_keyset left) {
  opd_keyset allowed = opd_keyset_difference(all, scope->exclude);
  opd_key members[OPD_SLOT_COUNT];
  opd_value masked = OPD_EMPTY_LIST;
  if (op->body) return masked; /* a program runs whatever the keys */
  for (size_t i = opd_keyset_members(all, members); i-- > 0;) {
    opd_key key = members[i];
    opd_device device = opd_key_device(key);
    if (opd_keyset_has(left, key) || (device && device != opd_keyset_highest_backend(all)))
      continue;
    opd_answer_append(a, &masked,
                      opd_keyset_has(allowed, key)
                          ? describe_step(a, key, "fallthrough", opd_operator_slot(op, key))
                          : describe_step(a, key, "excluded", NULL));
  }
  return masked;
}

static const char *kind_of(const opd_kernel *kernel) {
  if (!kernel) return "none";
  if (kernel == &opd_backend_select) return "backend_select";
  if (kernel == &opd_modes_fallback) return "modes";
  if (kernel == &opd_vmap_fallback) return "vmap";
  if (kernel == &opd_vmap_loop) return "loop";
  return kernel == &opd_cpu_fallback ? "cpu" : "kernel";
}

/* Moves `*at` to where its kernel would pass the call, or sets `*last` if that is nowhere. */
static opd_status pass_on(opd_scope *scope, const opd_operator *op, const opd_value *args,
                          opd_choice *at, bool *last, opd_error *err) {
  const opd_choice from = *at;
  const opd_kernel *kernel = from.registration->kernel;
  if (kernel == &opd_modes_fallback) return opd_modes_choose(scope, op, &from, at, err);
  if (kernel == &opd_vmap_fallback) return opd_vmap_choose(scope, op, args, &from, at, err);
  if (kernel == &opd_backend_select) {
    *at = opd_backend_select_choose(op, from.keys, args);
  } else if (kernel == &opd_cpu_fallback) {
    *at = opd_choose_cpu(op, from.device);
  } else if (from.registration->built_in && from.key != OPD_KEY_AutocastCPU) {
    *last = true; /* it computes the results */
  } else {
    *at = opd_choose_below(scope, op, &from);
    *last = !at->registration && (from.key == at->key || opd_key_is_backend(from.key));
  }
  return OPD_OK;
}

static opd_status list_kernels(opd_answer *a, opd_scope scope, const opd_operator *op,
                               const opd_value *args, opd_choice at, opd_value *out,
                               opd_error *err) {
  *out = OPD_EMPTY_LIST;
  for (bool last = false; !last && scope.depth++ < opd_limit.max_depth;) {
    const opd_kernel *kernel = at.registration ? at.registration->kernel : NULL;
    opd_answer_append(a, out,
                      describe_step(a, at.key, kind_of(kernel), kernel ? at.registration : NULL));
    if (!kernel) break;
    OPD_TRY(pass_on(&scope, op, args, &at, &last, err));
  }
  return OPD_OK;
}

static opd_status explain_overload(opd_request *request, opd_context *context,
                                   const opd_operator *op, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_scope scope = context->scope;
  const opd_value *args;
  OPD_TRY(opd_scope_apply(request, SCOPE, &scope, err));
  OPD_TRY(opd_arguments_bind(request, &context->cx, op->schema, &args));

  opd_answer a = {request->message.arena, .reader = &request->client->owner};
  opd_keyset given = opd_keys_of_arguments(op->schema, args);
  opd_keyset included = opd_keys_included(&scope);
  opd_choice first = opd_choose(&scope, op, given);
  opd_value kernels;
  OPD_TRY(list_kernels(&a, scope, op, args, first, &kernels, err));
  *result = OPD_RECORD(
      &a, {"op", opd_value_string(op->schema->name)},
      {"schema", opd_value_string(op->schema->text)},
      {"from_arguments", opd_answer_keys(&a, given)}, {"included", opd_answer_keys(&a, included)},
      {"masked", list_masked(&a, &scope, op, opd_keyset_union(given, included), first.keys)},
      {"keys", opd_answer_keys(&a, first.keys)}, {"kernels", kernels});
  return opd_answer_check(&a, err);
}

static void release(void *op) { opd_operator_release(op); }

static opd_status explain(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_given given = opd_arguments_given(request);
  opd_operator *op;
  OPD_TRY(opd_overload_choose(request->field[OP]->string.at, &given, &op, err));
  OPD_TRY(opd_arena_defer(request->message.arena, release, opd_operator_retain(op), err));
  OPD_TRY_AT(explain_overload(request, context, op, result), err, "%s", op->schema->name);
  return OPD_OK;
}

const opd_method opd_method_explain = {
    "explain",
    explain,
    {OPD_ARGUMENT_FIELDS, [OP] = {"op", OPD_FIELD_NAME, .required = true},
     OPD_SCOPE_FIELDS(SCOPE)}};
