/* rule.c: the kernel that runs a built-in rule, and the calls that a rule makes. */
#include "rule.h"

#include <inttypes.h>

#include "autocast.h"
#include "call.h"

typedef struct {
  opd_kernel kernel; /* first, so that it converts to this */
  const opd_rule_row *row;
} row_kernel;

typedef struct {
  opd_rule rule; /* likewise */
  const opd_value *pairs;
  opd_value *returned;
  bool declined;
} running;

/* Between pairs and operands */

static int bdim_of(const opd_value *dim) {
  return dim->kind == OPD_VALUE_INT ? (int)dim->integer : OPD_UNBATCHED;
}

static opd_status take_pair(opd_rule *r, const opd_value pair[2], opd_operand *x) {
  *x = opd_operand_of(pair[0], bdim_of(&pair[1]));
  if (pair->kind != OPD_VALUE_LIST) return OPD_OK;
  x->items = opd_arena_alloc(r->arena, pair->list.len, sizeof *x->items);
  if (!x->items) return opd_no_memory(r->err);
  for (size_t i = 0; i < pair->list.len; i++)
    x->items[i] = opd_operand_of(pair[0].list.at[i], bdim_of(&pair[1].list.at[i]));
  return OPD_OK;
}

static opd_status give_pair(opd_rule *r, const opd_operand *x, opd_value pair[2]) {
  opd_value dim = opd_is_batched(x) ? opd_value_int(x->bdim) : opd_value_none();
  OPD_TRY(opd_value_copy(&x->value, &pair[0], r->err));
  if (x->value.kind == OPD_VALUE_TENSOR) pair[1] = dim;
  if (x->value.kind != OPD_VALUE_LIST) return OPD_OK;
  OPD_TRY(opd_value_new_list(x->value.list.len, &pair[1], r->err));
  for (size_t i = 0; i < x->value.list.len; i++) pair[1].list.at[i] = dim;
  return OPD_OK;
}

static opd_status take_arguments(opd_rule *r, const opd_value *pair) {
  for (size_t i = 0; i < r->schema->nargs; i++) {
    bool paired = opd_type_is_batched(r->schema->args[i].type);
    r->args[i] = opd_operand_of(*pair, OPD_UNBATCHED);
    if (paired) OPD_TRY(take_pair(r, pair, &r->args[i]));
    pair += 1 + paired;
  }
  for (size_t i = 0; i < r->schema->nreturns; i++)
    r->results[i] = opd_operand_of(opd_value_none(), OPD_UNBATCHED);
  return OPD_OK;
}

/* A written result is the argument as it came, not the view of it that the rule wrote through. */
static opd_status give_results(running *run) {
  opd_rule *r = &run->rule;
  const opd_argument *slots = r->schema->returns;
  opd_value *pair = run->returned;
  for (size_t i = 0; i < r->schema->nreturns; i++) {
    bool paired = opd_type_is_batched(slots[i].type);
    if (slots[i].written) {
      int at = opd_call_of(r->cx)->schema->returns[pair - run->returned].aliases;
      OPD_TRY(take_pair(r, &run->pairs[at], &r->results[i]));
    }
    OPD_TRY(paired ? give_pair(r, &r->results[i], pair)
                   : opd_value_copy(&r->results[i].value, pair, r->err));
    pair += 1 + paired;
  }
  return OPD_OK;
}

/* Devices. A 0-dim tensor on the CPU goes with those of any device, but only while it is 0-dim. */

/* An argument that lists tensors stands for its items. */
static opd_operand *items_of(opd_operand *x, size_t *count) {
  *count = x->items ? x->value.list.len : opd_is_tensor(x);
  return x->items ? x->items : x;
}

static opd_status join_device(opd_rule *r, opd_operand *x) {
  if (!r->device || x->value.tensor->device != OPD_CPU || opd_logical_rank(x) > 0) return OPD_OK;
  return OPD_RULE_CHANGE(r, "aten::_to_copy", x, x->value.tensor->ndim, x->bdim, opd_value_none(),
                         opd_value_none(), opd_value_string(opd_device_name(r->device)));
}

static void find_device(opd_rule *r) {
  for (size_t i = 0, count; i < r->schema->nargs; i++)
    for (const opd_operand *x = items_of(&r->args[i], &count); count--; x++)
      if (opd_is_tensor(x) && x->value.tensor->device != OPD_CPU)
        r->device = x->value.tensor->device;
}

/* One that is not batched waits for opd_rule_change, since most never gain a dimension. */
static opd_status join_batches(opd_rule *r) {
  for (size_t i = 0, count; r->device && i < r->schema->nargs; i++)
    for (opd_operand *x = items_of(&r->args[i], &count); count--; x++)
      if (opd_is_batched(x) && !r->schema->args[i].written) OPD_TRY(join_device(r, x));
  return OPD_OK;
}

/* The kernel */

static opd_status follow(running *run, const opd_rule_row *row) {
  opd_rule *r = &run->rule;
  size_t count = r->schema->nargs + r->schema->nreturns;
  r->args = r->arena ? opd_arena_alloc(r->arena, count, sizeof *r->args) : NULL;
  if (!r->args) return opd_no_memory(r->err);
  r->results = r->args + r->schema->nargs;
  OPD_TRY(take_arguments(r, run->pairs));
  if (!row->mixes_devices) find_device(r);
  OPD_TRY(join_batches(r));
  OPD_TRY(row->rule(r));
  return run->declined ? OPD_OK : give_results(run);
}

static opd_status follow_row(opd_ctx *cx, const opd_value *args, opd_value *results) {
  const opd_call *call = opd_call_of(cx);
  const opd_rule_row *row = ((const row_kernel *)call->chosen.registration->kernel)->row;
  running run = {{cx, cx->err, call->op->schema, opd_level_of_rule(cx)->size, row->option,
                  .arena = opd_arena_new()},
                 args,
                 results};
  opd_status status = follow(&run, row);
  opd_arena_free(run.rule.arena);
  return status;
}

/* If autocast leaves the operator alone, it must leave the rule's calls alone too. */
static opd_status run_row(opd_ctx *cx, const opd_value *args, opd_value *results) {
  opd_call *call = opd_call_of(cx);
  const opd_registration *caster = opd_operator_slot(call->op, OPD_KEY_AutocastCPU);
  if (!caster || !caster->kernel)
    call->scope.exclude = opd_keyset_add(call->scope.exclude, OPD_KEY_AutocastCPU);
  return opd_autocast_early(&(opd_kernel){follow_row}, cx, args, results);
}

/* Calling */

/* A kernel's complaint about a shape is about the whole batch's, which the caller never saw. */
static opd_status in_callers_terms(opd_status status, opd_error *err) {
  static const char note[] = " (counting vmap's batch)";
  if (status != OPD_INVALID_ARGUMENT || strstr(err->message, note)) return status;
  if (!strstr(err->message, "shape") && !strstr(err->message, "dimension")) return status;
  return opd_invalid(err, "%s%s", err->message, note);
}

static void clear_value(void *value) { opd_value_clear(value, 1); }

/* Gives the arena all of `values`, which are in it, even on failure. */
static opd_status keep(opd_rule *r, opd_value *values, size_t count, opd_operand *results,
                       int bdim) {
  opd_status status = OPD_OK;
  for (size_t i = 0; i < count; i++) {
    bool has_tensors = values[i].kind == OPD_VALUE_TENSOR || values[i].kind == OPD_VALUE_LIST;
    if (opd_arena_defer(r->arena, clear_value, &values[i], r->err) != OPD_OK) status = r->err->code;
    results[i] = opd_operand_of(values[i], has_tensors ? bdim : OPD_UNBATCHED);
  }
  return status;
}

static opd_status check_result(opd_rule *r, const char *op, const opd_operand *x) {
  if (!opd_is_tensor(x)) return opd_invalid(r->err, "%s gave no tensor", op);
  const opd_tensor *t = x->value.tensor;
  if (!opd_is_batched(x) || (x->bdim < t->ndim && t->size[x->bdim] == r->size)) return OPD_OK;
  return opd_invalid(r->err, "%s gave shape %s, with no batch of %" PRId64 " at dimension %d", op,
                     opd_shape(t).text, r->size, x->bdim);
}

static opd_status box(opd_rule *r, const opd_operand *x, opd_value *value) {
  *value = x->value;
  if (!x->items) return OPD_OK;
  value->list.at = opd_arena_alloc(r->arena, value->list.len, sizeof *value);
  if (!value->list.at) return opd_no_memory(r->err);
  for (size_t i = 0; i < value->list.len; i++) value->list.at[i] = x->items[i].value;
  return OPD_OK;
}

opd_status opd_rule_run(opd_rule *r, int bdim) {
  const opd_call *call = opd_call_of(r->cx);
  size_t nargs = r->schema->nargs;
  opd_value *values = opd_arena_alloc(r->arena, nargs + r->schema->nreturns, sizeof *values);
  if (!values) return opd_no_memory(r->err);
  for (size_t i = 0; i < nargs; i++) OPD_TRY(box(r, &r->args[i], &values[i]));
  opd_status status = opd_dispatch(&call->scope, call->op, values, values + nargs, r->err);
  OPD_TRY(in_callers_terms(status, r->err));
  OPD_TRY(keep(r, values + nargs, r->schema->nreturns, r->results, bdim));
  for (size_t i = 0; i < r->schema->nreturns; i++)
    if (r->schema->returns[i].type->kind == OPD_TYPE_TENSOR)
      OPD_TRY(check_result(r, r->schema->name, &r->results[i]));
  return OPD_OK;
}

opd_status opd_rule_call(opd_rule *r, const char *op, const opd_value *args, size_t nargs,
                         opd_operand *results, size_t nresults, int bdim) {
  opd_value *values = opd_arena_alloc(r->arena, nresults, sizeof *values);
  if (!values) return opd_no_memory(r->err);
  OPD_TRY(opd_context_pause(r->cx)); /* a rule may make a call for each item of a list */
  OPD_TRY(in_callers_terms(opd_ctx_call(r->cx, op, args, nargs, values, nresults), r->err));
  OPD_TRY(keep(r, values, nresults, results, bdim));
  for (size_t i = 0; i < nresults; i++) OPD_TRY(check_result(r, op, &results[i]));
  return OPD_OK;
}

opd_status opd_rule_change(opd_rule *r, const char *op, opd_operand *x, int ndim, int bdim,
                           opd_value *args, size_t nargs) {
  if (x->value.tensor->ndim == 0 && ndim > 0) OPD_TRY(join_device(r, x));
  args[0] = x->value;
  OPD_TRY(opd_rule_call(r, op, args, nargs, x, 1, bdim));
  if (x->value.tensor->ndim == ndim) return OPD_OK;
  return opd_invalid(r->err, "%s gave shape %s, not %d dimensions", op,
                     opd_shape(x->value.tensor).text, ndim);
}

opd_status opd_rule_decline(opd_rule *r) {
  running *run = (running *)r;
  run->declined = true;
  return opd_ctx_redispatch(r->cx, run->pairs, run->returned);
}

opd_operand *opd_rule_argument(const opd_rule *r, const char *name) {
  for (size_t i = 0; i < r->schema->nargs; i++)
    if (strcmp(r->schema->args[i].name, name) == 0) return &r->args[i];
  return NULL;
}

/* Registering */

static opd_status add_operator(opd_operator *op, const row_kernel *kernel, opd_error *err) {
  opd_registration *added;
  opd_proposal proposal = {op, OPD_KEY_BatchRule, &kernel->kernel};
  op->is_random = kernel->row->is_random;
  return opd_registry_add(opd_registry_daemon(), &proposal, &added, err);
}

static bool has_out(const opd_schema *schema) {
  for (size_t i = 0; i < schema->nargs; i++)
    if (schema->args[i].written && schema->args[i].keyword_only) return true;
  return false;
}

static opd_status add_name(const char *name, const row_kernel *kernel, opd_error *err) {
  opd_operator *op;
  const opd_family *family = strchr(name, '*') ? opd_registry_family(name) : NULL;
  if (!family) {
    OPD_TRY(opd_registry_find(name, &op, err));
    return add_operator(op, kernel, err);
  }
  TAILQ_FOREACH (op, &family->overloads, in_family) {
    if (!has_out(op->schema)) OPD_TRY(add_operator(op, kernel, err));
  }
  return OPD_OK;
}

opd_status opd_rules_add(const opd_rule_row *table, opd_error *err) {
  static opd_arena *kernels; /* they last as long as the process */
  if (!kernels) kernels = opd_arena_new();
  for (const opd_rule_row *row = table; row->operators; row++) {
    row_kernel *kernel = kernels ? opd_arena_alloc(kernels, 1, sizeof *kernel) : NULL;
    char *names = kernel ? opd_arena_string(kernels, row->operators, strlen(row->operators)) : NULL;
    if (!names) return opd_no_memory(err);
    *kernel = (row_kernel){{run_row}, row};
    while (names) OPD_TRY(add_name(strsep(&names, " "), kernel, err));
  }
  return OPD_OK;
}
