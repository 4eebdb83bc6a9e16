/* along.c: rules for the operators that work along dimensions that they are given. */
#include "ops/checks.h"
#include "promote.h"
#include "rule.h"

static opd_status run_along(opd_rule *r, int rank) {
  for (size_t i = 0; i < r->schema->nargs; i++) {
    opd_operand *x = &r->args[i];
    for (size_t k = 0; x->items && k < x->value.list.len; k++)
      OPD_TRY(opd_rule_batch_first(r, &x->items[k]));
    OPD_TRY(opd_rule_batch_first(r, x));
    if (strstr(r->schema->args[i].name, "dim")) OPD_TRY(opd_rule_shift_dims(r, x, rank, 0));
  }
  return opd_rule_run(r, 0);
}

opd_status opd_rule_along(opd_rule *r) {
  int rank = opd_logical_rank(&r->args[0]);
  if (rank > 0) return run_along(r, rank);
  return opd_bad_argument(r->err, r->schema->args[0].name,
                          "expected at least 1 dimension, got shape []");
}

/* Gives a dimension to each sample that has none. */
static opd_status lift(opd_rule *r) {
  for (size_t i = 0; i < r->schema->nargs; i++) {
    opd_operand *x = &r->args[i];
    if (!opd_is_tensor(x)) continue;
    if (opd_logical_rank(x) > 0)
      return opd_bad_argument(r->err, r->schema->args[i].name, "expected no dimensions");
    OPD_TRY(opd_rule_unsqueeze(r, x, 0));
  }
  return OPD_OK;
}

opd_status opd_rule_along_any(opd_rule *r) {
  if (opd_logical_rank(&r->args[0]) > 0) return opd_rule_along(r);
  OPD_TRY(lift(r));
  OPD_TRY(run_along(r, 1));
  for (size_t i = 0; i < r->schema->nreturns; i++)
    OPD_TRY(opd_rule_reshape(r, &r->results[i], (opd_ints){&r->size, 1}, 0));
  return OPD_OK;
}

static opd_status flatten(opd_rule *r) {
  OPD_TRY(opd_rule_pad(r, &r->args[0], 1));
  return opd_rule_along(r);
}

/* A sample with no dimensions gives its element, even if `k` is 0. */
static opd_status topk(opd_rule *r) {
  opd_value *k = &r->args[1].value;
  if (opd_logical_rank(&r->args[0]) == 0 && k->integer == 0) k->integer = 1;
  return opd_rule_along_any(r);
}

static opd_status triangle(opd_rule *r) {
  int rank = opd_logical_rank(&r->args[0]);
  if (rank >= 2) return run_along(r, rank);
  return opd_bad_argument(r->err, "self", "expected at least 2 dimensions, got %d", rank);
}

/* A bare number would lose its low rank in promotion once it was expanded, so it is cast first. */
static opd_status stack(opd_rule *r) {
  opd_operand *parts = r->args[0].items;
  size_t count = r->args[0].value.list.len;
  opd_promotion seen = {0};
  for (size_t i = 0; i < count; i++) {
    const opd_tensor *t = parts[i].value.tensor;
    if (t->is_number)
      opd_promotion_add(&seen, t);
    else
      seen.dimensioned = opd_promote_types(seen.dimensioned, t->dtype);
  }
  for (size_t i = 0; i < count; i++)
    if (parts[i].value.tensor->is_number)
      OPD_TRY(opd_rule_cast(r, &parts[i], opd_promotion_result(&seen)));
  return run_along(r, opd_logical_rank(parts) + 1);
}

/* cat lets a tensor of shape [0] join those of any shape. */
static bool is_skipped(const opd_operand *x) {
  return opd_logical_rank(x) == 1 && opd_logical_size(x, 0) == 0;
}

static opd_status cat(opd_rule *r) {
  opd_operand *parts = r->args[0].items;
  size_t count = r->args[0].value.list.len;
  int rank = 0;
  for (size_t i = 0; i < count; i++) {
    if (opd_logical_rank(&parts[i]) == 0)
      return opd_bad_argument(r->err, "tensors", "item %zu has no dimension to join along", i);
    if (!rank && !is_skipped(&parts[i])) rank = opd_logical_rank(&parts[i]);
  }
  if (!rank) {
    r->args[1].value.integer = 0;
    return run_along(r, 1);
  }
  for (size_t i = 0; i < count; i++)
    OPD_TRY(is_skipped(&parts[i])
                ? opd_rule_reshape(r, &parts[i], (opd_ints){&(int64_t){0}, 1}, OPD_UNBATCHED)
                : opd_rule_batch_first(r, &parts[i]));
  OPD_TRY(opd_rule_shift_dims(r, &r->args[1], rank, 0));
  return opd_rule_run(r, 0);
}

const opd_rule_row opd_along_rules[] = {
    {"select.int slice.Tensor narrow diagonal split.Tensor split_with_sizes chunk unbind.int "
     "select_scatter slice_scatter diff",
     opd_rule_along},
    {"transpose.int squeeze.dim squeeze.dims flip cumsum cumsum_ sort.* argsort softmax.int "
     "_softmax log_softmax.int _log_softmax _log_softmax_backward_data",
     opd_rule_along_any},
    {"flatten.using_ints", flatten},
    {"topk", topk},
    {"tril tril_ triu triu_", triangle},
    {"stack", stack},
    {"cat", cat},
    {0},
};
