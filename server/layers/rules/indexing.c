/* indexing.c: batching rules for the operators that index one dimension. No rule does arithmetic on
 * an index, so one that is out of range for its sample can never reach another sample. */
#include "sample.h"

enum { SELF, DIM, INDEX, SOURCE, ALPHA };

/* Rehearses, and gives the logical dimension. Every tensor then has at least one. */
static opd_status begin(opd_rule *r, const opd_value **sample, int *dim) {
  OPD_TRY(opd_rule_rehearse(r, sample));
  for (size_t i = 0; i < r->schema->nargs; i++) OPD_TRY(opd_rule_at_least_1d(r, &r->args[i]));
  return opd_rule_wrap_dim(r, "dim", r->args[DIM].value.integer, opd_logical_rank(r->args), dim);
}

/* One element for each index */

static opd_status by_elements(opd_rule *r) {
  const opd_value *sample;
  int dim;
  OPD_TRY(begin(r, &sample, &dim));
  for (size_t i = 0; i < r->schema->nargs; i++) OPD_TRY(opd_rule_batch_first(r, &r->args[i]));
  r->args[DIM].value.integer = dim + 1;
  OPD_TRY(opd_rule_run(r, 0));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

/* One slice for each index */

/* Slices with no elements leave no index to be checked, so check them against a dummy of `size`. */
static opd_status check_range(opd_rule *r, opd_operand index, int64_t size) {
  opd_operand dummy;
  OPD_TRY(opd_rule_fold(r, &index, 0));
  OPD_TRY(OPD_RULE_CALL(r, "aten::new_empty", &dummy, OPD_UNBATCHED, index.value,
                        opd_value_ints((int64_t[]){size, 0}, 2)));
  return OPD_RULE_CALL(r, "aten::index_select", &dummy, OPD_UNBATCHED, dummy.value,
                       opd_value_int(0), index.value);
}

/* Repeats a batched vector of indices for each element of the slices of `table`. */
static opd_status widen(opd_rule *r, opd_operand *index, const opd_operand *table, int dim) {
  int64_t size[OPD_MAX_DIMS];
  int64_t line[OPD_MAX_DIMS];
  opd_ints shape = opd_logical_shape(table, size);
  for (size_t d = 0; d < shape.len; d++) line[d] = 1;
  line[dim] = size[dim] = opd_logical_size(index, 0);
  OPD_TRY(opd_rule_reshape_samples(r, index, (opd_ints){line, shape.len}));
  return opd_rule_expand_samples(r, index, shape);
}

/* `index` is a vector. */
static opd_status select_slices(opd_rule *r, opd_operand table, int dim, opd_operand index) {
  opd_operand *out = r->results;
  if (!opd_is_batched(&table)) {
    int64_t count = opd_logical_size(&index, 0);
    OPD_TRY(opd_rule_fold(r, &index, 0));
    OPD_TRY(OPD_RULE_CALL(r, "aten::index_select", out, OPD_UNBATCHED, table.value,
                          opd_value_int(dim), index.value));
    return opd_rule_unfold(r, out, dim, count);
  }
  OPD_TRY(opd_rule_move_batch(r, &table, 0));
  if (!opd_is_batched(&index))
    return OPD_RULE_CALL(r, "aten::index_select", out, 0, table.value, opd_value_int(dim + 1),
                         index.value);
  if (table.value.tensor->numel == 0) OPD_TRY(check_range(r, index, opd_logical_size(&table, dim)));
  OPD_TRY(widen(r, &index, &table, dim));
  return OPD_RULE_CALL(r, "aten::gather", out, 0, table.value, opd_value_int(dim + 1), index.value);
}

static opd_status index_select(opd_rule *r) {
  const opd_value *sample;
  int dim;
  OPD_TRY(begin(r, &sample, &dim));
  OPD_TRY(select_slices(r, r->args[SELF], dim, r->args[INDEX]));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

static opd_status embedding(opd_rule *r) {
  opd_operand *weight = &r->args[0];
  opd_operand *indices = &r->args[1];
  if (!opd_is_batched(weight)) {
    OPD_TRY(opd_rule_move_batch(r, indices, 0));
    return opd_rule_run(r, 0);
  }
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  int64_t count = 1;
  for (int d = 0; d < opd_logical_rank(indices); d++) count *= opd_logical_size(indices, d);
  OPD_TRY(opd_rule_reshape_samples(r, indices, OPD_SHAPE(count)));
  OPD_TRY(select_slices(r, *weight, 0, *indices));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

enum { COPIES, ADDS };

/* As the operator does, it converts `alpha` to the source's dtype first. */
static opd_status scale(opd_rule *r, opd_operand *source, opd_value alpha) {
  if (opd_value_number(&alpha) == 1) return OPD_OK;
  opd_operand factor;
  OPD_TRY(OPD_RULE_CALL(r, "aten::new_full", &factor, OPD_UNBATCHED, source->value,
                        opd_value_ints(NULL, 0), alpha));
  return OPD_RULE_CALL(r, "aten::mul.Tensor", source, source->bdim, source->value, factor.value);
}

/* The index is batched, and `self` and the source have their batch first. */
static opd_status scatter_slices(opd_rule *r, int dim) {
  static const char *const scatters[][2] = {[COPIES] = {"aten::scatter.src", "aten::scatter_.src"},
                                            [ADDS] = {"aten::scatter_add", "aten::scatter_add_"}};
  opd_operand *args = r->args;
  if (opd_logical_size(&args[SELF], dim) == 0) OPD_TRY(check_range(r, args[INDEX], 0));
  if (r->option == ADDS) OPD_TRY(scale(r, &args[SOURCE], args[ALPHA].value));
  OPD_TRY(widen(r, &args[INDEX], &args[SELF], dim));
  return OPD_RULE_CALL(r, scatters[r->option][r->schema->args[SELF].written], r->results, 0,
                       args[SELF].value, args[DIM].value, args[INDEX].value, args[SOURCE].value);
}

static opd_status update_slices(opd_rule *r) {
  const opd_value *sample;
  int dim;
  OPD_TRY(begin(r, &sample, &dim));
  OPD_TRY(opd_rule_batch_first(r, &r->args[SELF]));
  OPD_TRY(opd_rule_batch_first(r, &r->args[SOURCE]));
  r->args[DIM].value.integer = dim + 1;
  OPD_TRY(opd_is_batched(&r->args[INDEX]) ? scatter_slices(r, dim) : opd_rule_run(r, 0));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

const opd_rule_row opd_indexing_rules[] = {
    {"gather scatter.* scatter_.* scatter_add scatter_add_ scatter_reduce.two scatter_reduce_.two",
     by_elements},
    {"index_select", index_select},
    {"embedding", embedding},
    {"index_copy index_copy_", update_slices, COPIES},
    {"index_add index_add_", update_slices, ADDS},
    {0},
};
