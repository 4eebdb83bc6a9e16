/* What a run passes to its calls and gives back to its caller. */
#include "batched.h"
#include "bind.h"
#include "compose.h"
#include "steps.h"

static opd_status bind(opd_run *run, const opd_value *given, const opd_type *type, opd_value *out) {
  opd_error *err = run->cx->err;
  if (!run->scratch && !(run->scratch = opd_arena_new())) return opd_no_memory(err);
  size_t count = 0;
  OPD_TRY(opd_count_values(given, &count, err));
  /* One copy as it was given, and one as it is bound. */
  OPD_TRY(opd_meter_charge(run->cx, &run->step_charge, 2 * count * sizeof *given));
  return opd_bind_value(&(opd_binder){run->cx, run->scratch}, type, given, out);
}

opd_status opd_run_fill(opd_run *run, const opd_step *step, bool in_chain, opd_value *args) {
  for (size_t i = 0; i < step->schema->nargs; i++) args[i] = step->args[i];
  for (const opd_gap *gap = step->gaps; gap < step->gaps + step->ngaps; gap++) {
    opd_value *value = &args[gap->position];
    OPD_TRY(opd_operand_value(gap->operand, run->registers, &run->scratch, value, run->cx->err));
    if (gap->takes_tensor && value->kind == OPD_VALUE_TENSOR) continue;
    if (in_chain && gap->position == step->chained) continue;
    const opd_argument *arg = &step->schema->args[gap->position];
    OPD_TRY_AT(bind(run, value, arg->type, value), run->cx->err, "argument '%s'", arg->name);
  }
  return OPD_OK;
}

opd_status opd_run_check_write(opd_run *run, const opd_value *value) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(opd_run_check_write(run, &value->list.at[i]));
  if (value->kind != OPD_VALUE_TENSOR) return OPD_OK;
  OPD_TRY(opd_run_find_claims(run));
  const opd_claim *claim = opd_claim_on(&run->claims, value->tensor);
  if (!claim || claim->written) return OPD_OK;
  return opd_fail(run->cx->err, OPD_PERMISSION_DENIED,
                  "it would write the program's argument '%s', which has no `!` in its type",
                  run->program->schema->args[claim->argument].name);
}

/* Results */

/* Copies each tensor of an owned value that is an argument's, a weight's or a literal's. With
 * `may_view`, it spares those of an argument that has an alias annotation. */
static opd_status make_fresh(opd_run *run, opd_value *value, bool may_view) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(make_fresh(run, &value->list.at[i], may_view));
  if (value->kind != OPD_VALUE_TENSOR) return OPD_OK;
  OPD_TRY(opd_run_find_claims(run));
  const opd_tensor *t = value->tensor;
  const opd_claim *claim = opd_claim_on(&run->claims, t);
  if (may_view && claim && claim->aliased) return OPD_OK;
  if (!claim && !t->is_number && !t->storage->read_only && !opd_claim_on(&run->program->claims, t))
    return OPD_OK;
  OPD_TRY(opd_context_pause(run->cx));
  return OPD_CALL(run->cx, "aten::clone", &value->tensor, *value);
}

static bool is_same(const opd_value *a, const opd_value *b) {
  if (a->kind != b->kind || (a->kind == OPD_VALUE_LIST && a->list.len != b->list.len)) return false;
  for (size_t i = 0; a->kind == OPD_VALUE_LIST && i < a->list.len; i++)
    if (!is_same(&a->list.at[i], &b->list.at[i])) return false;
  return a->kind != OPD_VALUE_TENSOR || a->tensor == b->tensor;
}

/* See Note [Geometry never changes]. */
static bool is_resized(const opd_schema *schema, int index, const opd_value *argument,
                       const opd_value *result) {
  if (argument->kind != OPD_VALUE_TENSOR || result->kind != OPD_VALUE_TENSOR) return false;
  const opd_tensor *was = argument->tensor;
  const opd_tensor *now = result->tensor;
  if (now->dtype != was->dtype || now->device != was->device || opd_batched_of(was) ||
      opd_batched_of(now))
    return false;
  if (strcmp(schema->name, "aten::resize_") == 0) return true;
  return schema->args[index].keyword_only &&
         (now->ndim != was->ndim ||
          memcmp(now->size, was->size, (size_t)was->ndim * sizeof *was->size) != 0);
}

static opd_status give(opd_run *run, const opd_value *given, const opd_argument *slot,
                       opd_value *result) {
  const opd_schema *schema = opd_call_of(run->cx)->schema;
  opd_value bound;
  OPD_TRY(bind(run, given, slot->type, &bound));
  OPD_TRY(opd_value_copy(&bound, result, run->cx->err));
  if (!slot->written || slot->aliases < 0) {
    /* Only an operator's callers take a view to be of their own argument. */
    bool by_name = opd_call_of(run->cx)->chosen.key == OPD_KEY_Program;
    return slot->aliased && by_name ? OPD_OK : make_fresh(run, result, slot->aliased);
  }
  const opd_value *argument = &run->args[slot->aliases];
  if (is_same(argument, result)) return OPD_OK;
  if (is_resized(schema, slot->aliases, argument, result)) return make_fresh(run, result, false);
  return opd_invalid(run->cx->err, "expected the argument '%s', which the operator writes",
                     schema->args[slot->aliases].name);
}

opd_status opd_run_return(opd_run *run, const opd_step *step, opd_value *results) {
  const opd_call *call = opd_call_of(run->cx);
  for (size_t i = 0; i < call->schema->nreturns; i++) {
    opd_value given;
    OPD_TRY(opd_operand_value(&step->code->operands[i], run->registers, &run->scratch, &given,
                              run->cx->err));
    if (given.kind == OPD_VALUE_NONE && opd_call_may_omit(call, run->args, i)) continue;
    OPD_TRY_AT(give(run, &given, &call->schema->returns[i], &results[i]), run->cx->err,
               "return %zu", i + 1);
  }
  return OPD_OK;
}
