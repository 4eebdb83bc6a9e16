#include "vmap.h"

#include <inttypes.h>

#include "batched.h"
#include "builtin.h"
#include "call.h"
#include "level.h"

/* One call at one level. */
typedef struct {
  opd_call *call;
  opd_arena *arena;
  int64_t level;
  const opd_level_terms *terms;
} crossing;

static const opd_batched *batched_here(const crossing *c, const opd_value *value) {
  const opd_batched *found = value->kind == OPD_VALUE_TENSOR ? opd_batched_of(value->tensor) : NULL;
  return found && found->level == c->level ? found : NULL;
}

/* Whether `value` has a tensor that is batched at this level, or with `batched` false one that
 * isn't. */
static bool has(const crossing *c, const opd_value *value, bool batched) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    if (has(c, &value->list.at[i], batched)) return true;
  return value->kind == OPD_VALUE_TENSOR && (batched_here(c, value) != NULL) == batched;
}

/* Arguments */

static void unwrap(const crossing *c, const opd_value *given, opd_value *value, opd_value *dim) {
  const opd_batched *batched = batched_here(c, given);
  *value = batched ? opd_value_tensor(batched->value) : *given;
  *dim = batched ? opd_value_int(batched->dim) : opd_value_none();
}

/* A list that is None has no dimensions. */
static opd_status unwrap_list(const crossing *c, const opd_value *given, opd_value pair[2]) {
  size_t len = given->kind == OPD_VALUE_LIST ? given->list.len : 0;
  opd_value *items = opd_arena_alloc(c->arena, len, 2 * sizeof *items);
  if (!items) return opd_no_memory(c->call->cx.err);
  for (size_t i = 0; i < len; i++) unwrap(c, &given->list.at[i], &items[i], &items[len + i]);
  pair[0] = len ? opd_value_list(items, len) : *given;
  pair[1] = opd_value_list(items + len, len);
  return OPD_OK;
}

static opd_status unwrap_arguments(const crossing *c, const opd_value *args, opd_value *pairs) {
  const opd_schema *schema = c->call->schema;
  const opd_argument *of_rule = c->call->op->rule_schema->args;
  for (size_t i = 0, at = 0; i < schema->nargs; i++) {
    if (opd_schema_writes(schema, i, args) && has(c, &args[i], false))
      return opd_invalid(
          c->call->cx.err,
          "argument '%s': vmap cannot write a whole batch to a tensor that is not batched",
          schema->args[i].name);
    if (!opd_type_is_batched(schema->args[i].type)) {
      pairs[at++] = args[i];
      continue;
    }
    if (of_rule[at + 1].type->kind == OPD_TYPE_LIST)
      OPD_TRY(unwrap_list(c, &args[i], &pairs[at]));
    else
      unwrap(c, &args[i], &pairs[at], &pairs[at + 1]);
    at += 2;
  }
  return OPD_OK;
}

/* Results */

/* Checks a pair that a rule made. Counts its batch dimensions, and makes them 0 or more. */
static opd_status check_pair(const opd_value *value, opd_value *dim, int64_t size, size_t *count,
                             opd_error *err) {
  if (dim->kind == OPD_VALUE_LIST) {
    size_t len = value->kind == OPD_VALUE_LIST ? value->list.len : 0;
    if (len != dim->list.len)
      return opd_invalid(err, "%zu tensors, but %zu batch dimensions", len, dim->list.len);
    for (size_t i = 0; i < len; i++)
      OPD_TRY(check_pair(&value->list.at[i], &dim->list.at[i], size, count, err));
  }
  if (value->kind == OPD_VALUE_NONE && dim->kind == OPD_VALUE_INT) *dim = opd_value_none();
  if (dim->kind != OPD_VALUE_INT) return OPD_OK;
  const opd_tensor *tensor = value->tensor;
  int64_t d = dim->integer < 0 ? dim->integer + tensor->ndim : dim->integer;
  if (d < 0 || d >= tensor->ndim || tensor->size[d] != size)
    return opd_invalid(err,
                       "expected the batch size %" PRId64 " at dimension %" PRId64 ", got shape %s",
                       size, dim->integer, opd_shape(tensor).text);
  dim->integer = d;
  ++*count;
  return OPD_OK;
}

opd_status opd_vmap_check_arguments(const opd_call *rule, opd_value *pairs, opd_error *err) {
  int64_t size = opd_level_of_rule(&rule->cx)->size;
  size_t count = 0;
  for (size_t i = 0; i < rule->schema->nargs; i++) {
    const opd_argument *arg = &rule->schema->args[i];
    if (!opd_type_is_batched(arg->type)) continue;
    size_t before = count;
    OPD_TRY_AT(check_pair(&pairs[i], &pairs[i + 1], size, &count, err), err, "argument '%s'",
               arg->name);
    if (count == before && pairs[i].kind == OPD_VALUE_TENSOR &&
        opd_schema_writes(rule->schema, i, pairs))
      return opd_invalid(err, "argument '%s': it is written, so it must be batched", arg->name);
  }
  if (count || rule->op->is_random) return OPD_OK;
  return opd_invalid(err, "a batching rule needs an argument that has a batch dimension");
}

/* Wraps an owned value in place. */
static opd_status wrap(const crossing *c, opd_value *value, const opd_value *dim) {
  for (size_t i = 0; dim->kind == OPD_VALUE_LIST && i < dim->list.len; i++)
    OPD_TRY(wrap(c, &value->list.at[i], &dim->list.at[i]));
  if (dim->kind != OPD_VALUE_INT) return OPD_OK;
  opd_tensor *tensor = value->tensor;
  OPD_TRY(opd_batched_wrap(tensor, (int)dim->integer, c->level, &value->tensor, c->call->cx.err));
  opd_tensor_release(tensor);
  return OPD_OK;
}

static opd_status check_and_wrap(const crossing *c, opd_value *value, opd_value *dim) {
  opd_error *err = c->call->cx.err;
  size_t count = 0;
  if (check_pair(value, dim, c->terms->size, &count, err) != OPD_OK)
    return err->code = OPD_INTERNAL;
  return wrap(c, value, dim);
}

/* Replaces what a rule gave for a written return by the caller's own argument. */
static opd_status give_back(const crossing *c, const opd_value *argument, opd_value *result) {
  const opd_batched *batched = batched_here(c, argument);
  if (batched && result->kind == OPD_VALUE_TENSOR &&
      (result->tensor->ndim != batched->value->ndim ||
       memcmp(result->tensor->size, batched->value->size,
              (size_t)batched->value->ndim * sizeof(int64_t)) != 0))
    return opd_invalid(c->call->cx.err, "a batched tensor cannot be resized");
  opd_value_clear(result, 1);
  return opd_value_copy(argument, result, c->call->cx.err);
}

static opd_status wrap_results(const crossing *c, const opd_value *args, opd_value *pairs,
                               opd_value *results) {
  const opd_schema *schema = c->call->schema;
  for (size_t i = 0; i < schema->nreturns; i++) {
    const opd_argument *slot = &schema->returns[i];
    results[i] = *pairs;
    *pairs++ = opd_value_none();
    if (!opd_type_is_batched(slot->type)) continue;
    bool written = slot->written && slot->aliases >= 0 && schema->args[slot->aliases].written;
    OPD_TRY_AT(written ? give_back(c, &args[slot->aliases], &results[i])
                       : check_and_wrap(c, &results[i], pairs),
               c->call->cx.err, "result %zu of the batching rule", i);
    pairs++;
  }
  return OPD_OK;
}

/* The fallback at FuncTorchBatched */

static opd_registration *loop;

opd_status opd_vmap_choose(opd_scope *scope, const opd_operator *op, const opd_value *args,
                           const opd_choice *from, opd_choice *out, opd_error *err) {
  if (!scope->levels) {
    *out = opd_choose_below(scope, op, from);
    return OPD_OK;
  }
  OPD_TRY(opd_level_descend(scope, err));
  crossing c = {.level = scope->ruled->layer->id};
  bool differs = opd_level_terms_of(scope->ruled)->randomness == OPD_RANDOM_DIFFERENT;
  opd_value all = opd_value_list((opd_value *)args, op->schema->nargs);
  if (has(&c, &all, true) || (differs && op->is_random)) {
    opd_registration *rule = opd_operator_slot(op, OPD_KEY_BatchRule);
    *out = (opd_choice){rule && rule->kernel ? rule : loop, OPD_KEY_BatchRule, from->keys};
    return OPD_OK;
  }
  scope->may_not_draw |= differs; /* or all the samples would share one draw */
  *out = scope->levels ? *from : opd_choose_below(scope, op, from);
  return OPD_OK;
}

static opd_status run_rule(const crossing *c, const opd_scope *scope, opd_choice rule,
                           const opd_value *args, opd_value *results) {
  opd_operator *op = c->call->op;
  opd_error *err = c->call->cx.err;
  const opd_schema *schema;
  OPD_TRY(opd_operator_schema_at(op, OPD_KEY_BatchRule, &schema, err));
  opd_value *pairs =
      c->arena ? opd_arena_alloc(c->arena, schema->nargs + schema->nreturns, sizeof *pairs) : NULL;
  if (!pairs) return opd_no_memory(err);
  opd_value *returned = pairs + schema->nargs;
  OPD_TRY(unwrap_arguments(c, args, pairs));
  OPD_TRY(opd_dispatch_to(scope, op, rule, pairs, returned, err));
  opd_status status = wrap_results(c, args, returned, results);
  opd_value_clear(returned, schema->nreturns);
  return status;
}

static opd_status cross_level(opd_ctx *cx, const opd_value *args, opd_value *results) {
  opd_call *call = opd_call_of(cx);
  opd_scope scope = call->scope;
  opd_choice next;
  OPD_TRY(opd_context_pause(cx)); /* each level goes over all the arguments again */
  OPD_TRY(opd_vmap_choose(&scope, call->op, args, &call->chosen, &next, cx->err));
  if (next.key != OPD_KEY_BatchRule)
    return opd_dispatch_to(&scope, call->op, next, args, results, cx->err);
  crossing c = {call, opd_arena_new(), scope.ruled->layer->id, opd_level_terms_of(scope.ruled)};
  opd_status status = run_rule(&c, &scope, next, args, results);
  opd_arena_free(c.arena);
  return status;
}

const opd_kernel opd_vmap_fallback = {cross_level};

opd_status opd_vmap_register(opd_error *err) {
  opd_registration *added;
  opd_proposal plumbing = {.key = OPD_KEY_FuncTorchBatched, .kernel = &opd_vmap_fallback};
  opd_proposal slow = {.key = OPD_KEY_BatchRule, .kernel = &opd_vmap_loop};
  OPD_TRY(opd_registry_add(opd_registry_daemon(), &plumbing, &added, err));
  OPD_TRY(opd_registry_add(opd_registry_daemon(), &slow, &loop, err));
  return opd_builtins_add(opd_vmap_operators, err);
}
