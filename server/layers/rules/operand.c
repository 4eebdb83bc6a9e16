/* operand.c: the changes that rules make to their operands. */
#include "geometry.h"
#include "ops/checks.h"
#include "rule.h"

opd_ints opd_logical_shape(const opd_operand *x, int64_t *size) {
  int rank = opd_logical_rank(x);
  for (int d = 0; d < rank; d++) size[d] = opd_logical_size(x, d);
  return (opd_ints){size, (size_t)rank};
}

/* Dimensions */

opd_status opd_rule_wrap_dim(opd_rule *r, const char *name, int64_t dim, int rank, int *out) {
  return opd_wrap_dim(name, dim, rank, out, r->err);
}

opd_status opd_rule_shift_dims(opd_rule *r, opd_operand *dim, int rank, int bdim) {
  const char *name = r->schema->args[dim - r->args].name;
  const int64_t *given = &dim->value.integer;
  int64_t *shifted = &dim->value.integer;
  size_t count = dim->value.kind == OPD_VALUE_INT;
  if (dim->value.kind == OPD_VALUE_INTS) {
    given = dim->value.ints.at;
    count = dim->value.ints.len;
    dim->value.ints.at = shifted = opd_arena_alloc(r->arena, count, sizeof *shifted);
    if (!shifted) return opd_no_memory(r->err);
  }
  for (size_t i = 0; i < count; i++) {
    int at;
    OPD_TRY(opd_rule_wrap_dim(r, name, given[i], rank, &at));
    shifted[i] = at + (bdim != OPD_UNBATCHED && at >= bdim);
  }
  return OPD_OK;
}

opd_status opd_rule_prepend(opd_rule *r, opd_operand *ints, int64_t first) {
  opd_ints rest = ints->value.ints;
  int64_t *all = opd_arena_alloc(r->arena, rest.len + 1, sizeof *all);
  if (!all) return opd_no_memory(r->err);
  all[0] = first;
  for (size_t i = 0; i < rest.len; i++) all[i + 1] = rest.at[i];
  ints->value = opd_value_ints(all, rest.len + 1);
  return OPD_OK;
}

/* Views */

opd_status opd_rule_move_batch(opd_rule *r, opd_operand *x, int to) {
  if (!opd_is_tensor(x) || !opd_is_batched(x) || x->bdim == to) return OPD_OK;
  int rank = opd_logical_rank(x);
  int64_t order[OPD_MAX_DIMS + 1];
  for (int d = 0; d < rank; d++) order[d + (d >= to)] = opd_physical_dim(x, d);
  order[to] = x->bdim;
  return OPD_RULE_CHANGE(r, "aten::permute", x, rank + 1, to,
                         opd_value_ints(order, (size_t)rank + 1));
}

opd_status opd_rule_batch_first(opd_rule *r, opd_operand *x) {
  if (!opd_is_tensor(x) || opd_is_batched(x)) return opd_rule_move_batch(r, x, 0);
  int64_t size[OPD_MAX_DIMS + 1] = {r->size};
  size_t rank = opd_logical_shape(x, size + 1).len;
  return OPD_RULE_CHANGE(r, "aten::expand", x, (int)rank + 1, 0, opd_value_ints(size, rank + 1));
}

opd_status opd_rule_pad(opd_rule *r, opd_operand *x, int rank) {
  if (!opd_is_tensor(x) || !opd_is_batched(x)) return OPD_OK;
  OPD_TRY(opd_rule_move_batch(r, x, 0));
  int missing = rank - opd_logical_rank(x);
  if (missing <= 0) return OPD_OK;
  OPD_TRY(opd_expect_rank_fits("the batch", (size_t)rank + 1, r->err));
  int64_t size[OPD_MAX_DIMS] = {r->size};
  for (int d = 0; d < rank; d++) size[d + 1] = d < missing ? 1 : opd_logical_size(x, d - missing);
  return OPD_RULE_CHANGE(r, "aten::view", x, rank + 1, 0, opd_value_ints(size, (size_t)rank + 1));
}

opd_status opd_rule_reshape(opd_rule *r, opd_operand *x, opd_ints size, int bdim) {
  if (!opd_is_tensor(x)) return OPD_OK;
  const opd_tensor *t = x->value.tensor;
  bool same = size.len == (size_t)t->ndim;
  for (int d = 0; same && d < t->ndim; d++) same = size.at[d] == t->size[d];
  x->bdim = bdim;
  if (same) return OPD_OK;
  return OPD_RULE_CHANGE(r, "aten::reshape", x, (int)size.len, bdim,
                         opd_value_ints(size.at, size.len));
}

opd_status opd_rule_unsqueeze(opd_rule *r, opd_operand *x, int dim) {
  if (!opd_is_tensor(x)) return OPD_OK;
  int at = opd_physical_dim(x, dim);
  int bdim = x->bdim + (x->bdim >= at);
  return OPD_RULE_CHANGE(r, "aten::unsqueeze", x, x->value.tensor->ndim + 1, bdim,
                         opd_value_int(at));
}

opd_status opd_rule_transpose(opd_rule *r, opd_operand *x) {
  if (!opd_is_tensor(x) || opd_logical_rank(x) < 2) return OPD_OK;
  return OPD_RULE_CHANGE(r, "aten::transpose.int", x, x->value.tensor->ndim, x->bdim,
                         opd_value_int(opd_physical_dim(x, 0)),
                         opd_value_int(opd_physical_dim(x, 1)));
}

opd_status opd_rule_at_least_1d(opd_rule *r, opd_operand *x) {
  if (!opd_is_tensor(x) || opd_logical_rank(x) > 0) return OPD_OK;
  return opd_rule_unsqueeze(r, x, 0);
}

opd_status opd_rule_fold(opd_rule *r, opd_operand *x, int dim) {
  if (!opd_is_tensor(x)) return OPD_OK;
  int64_t size[OPD_MAX_DIMS];
  opd_ints shape = opd_logical_shape(x, size);
  OPD_TRY(opd_expect_rank_fits("the batch", shape.len + 1, r->err));
  if (dim >= opd_logical_rank(x) || __builtin_mul_overflow(size[dim], r->size, &size[dim]))
    return opd_invalid(r->err, "vmap cannot merge its batch into dimension %d of shape %s", dim,
                       opd_shape(x->value.tensor).text);
  if (!opd_is_batched(x)) OPD_TRY(opd_rule_batch_first(r, x));
  OPD_TRY(opd_rule_move_batch(r, x, dim));
  return opd_rule_reshape(r, x, shape, OPD_UNBATCHED);
}

opd_status opd_rule_unfold(opd_rule *r, opd_operand *x, int dim, int64_t inner) {
  if (!opd_is_tensor(x)) return OPD_OK;
  const opd_tensor *t = x->value.tensor;
  if (dim >= t->ndim)
    return opd_invalid(r->err, "vmap cannot split its batch off dimension %d of shape %s", dim,
                       opd_shape(t).text);
  int64_t size[OPD_MAX_DIMS + 1];
  for (int d = 0; d < t->ndim; d++) size[d + (d > dim)] = t->size[d];
  size[dim] = r->size;
  size[dim + 1] = inner;
  return opd_rule_reshape(r, x, (opd_ints){size, (size_t)t->ndim + 1}, dim);
}

opd_status opd_rule_sample(opd_rule *r, opd_operand *x) {
  if (!opd_is_tensor(x) || !opd_is_batched(x)) return OPD_OK;
  if (r->size)
    return OPD_RULE_CHANGE(r, "aten::select.int", x, opd_logical_rank(x), OPD_UNBATCHED,
                           opd_value_int(x->bdim), opd_value_int(0));
  opd_geometry g = opd_geometry_of(x->value.tensor);
  opd_geometry_drop(&g, x->bdim);
  opd_tensor *hollow;
  OPD_TRY(opd_tensor_wrap(NULL, x->value.tensor->dtype, OPD_META, (size_t)g.ndim, g.size, g.stride,
                          g.offset, &hollow, r->err));
  *x = opd_operand_of(opd_value_tensor(hollow), OPD_UNBATCHED);
  return opd_arena_own(r->arena, hollow, r->err);
}

opd_status opd_rule_cast(opd_rule *r, opd_operand *x, opd_dtype dtype) {
  if (!opd_is_tensor(x) || x->value.tensor->dtype == dtype) return OPD_OK;
  return OPD_RULE_CHANGE(r, "aten::_to_copy", x, x->value.tensor->ndim, x->bdim,
                         opd_value_string(opd_dtype_name(dtype)));
}
