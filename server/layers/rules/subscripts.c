/* subscripts.c: batching rules for indexing by a list of tensors.
 *
 * The indices broadcast together. Their shape takes the place of the dimensions that they index if
 * those are adjacent, and else comes first. So a rule adds an item to the list for the batch of
 * `self`: None if all samples share the indices, or else 0, 1, 2... just before the first index,
 * where it neither makes nor breaks adjacency. */
#include "ops/checks.h"
#include "sample.h"

enum { SELF, INDICES, VALUES, ACCUMULATE };

/* What the list means for one sample. */
typedef struct {
  size_t first;   /* the first item that indexes a dimension */
  int first_dim;  /* and that dimension */
  int count;      /* of the tensors */
  int index_rank; /* of their broadcast shape */
  int rank;       /* of the indexed shape */
  bool adjacent, has_mask, has_batched, has_batched_mask;
} subscript;

static bool is_mask(const opd_operand *x) {
  return opd_is_tensor(x) &&
         (x->value.tensor->dtype == OPD_BOOL || x->value.tensor->dtype == OPD_U8);
}

static opd_status parse(opd_rule *r, subscript *s) {
  const opd_operand *list = &r->args[INDICES];
  int rank = opd_logical_rank(&r->args[SELF]);
  bool fits = list->value.list.len <= (size_t)rank;
  int dim = 0;
  int indexed = 0;
  *s = (subscript){.adjacent = true};
  for (size_t i = 0; fits && i < list->value.list.len; i++) {
    const opd_operand *x = &list->items[i];
    int reach = is_mask(x) ? opd_logical_rank(x) : 1;
    s->count += opd_is_tensor(x);
    s->has_batched |= opd_is_batched(x);
    s->has_batched_mask |= opd_is_batched(x) && is_mask(x);
    if (opd_is_tensor(x) && reach > 0) {
      int own_rank = is_mask(x) ? 1 : opd_logical_rank(x);
      if (own_rank > s->index_rank) s->index_rank = own_rank;
      if (!indexed) s->first = i, s->first_dim = dim;
      s->adjacent &= dim == s->first_dim + indexed;
      s->has_mask |= is_mask(x);
      indexed += reach;
    }
    dim += reach;
  }
  if (!fits || dim > rank)
    return opd_bad_argument(r->err, "indices", "too many for a sample of %d dimensions", rank);
  if (!indexed) return opd_bad_argument(r->err, "indices", "expected at least one index");
  s->rank = rank - indexed + s->index_rank;
  return opd_expect_rank_fits("indices", (size_t)s->rank + 1, r->err);
}

static opd_status insert_item(opd_rule *r, size_t at, opd_operand item) {
  opd_operand *list = &r->args[INDICES];
  size_t len = list->value.list.len;
  opd_operand *items = opd_arena_alloc(r->arena, len + 1, sizeof *items);
  if (!items) return opd_no_memory(r->err);
  for (size_t i = 0; i < len; i++) items[i + (i >= at)] = list->items[i];
  items[at] = item;
  list->items = items;
  list->value.list.len++;
  return OPD_OK;
}

/* An index that gives each sample its own number. */
static opd_status number_samples(opd_rule *r, opd_operand *numbers) {
  opd_value device = opd_value_string(opd_device_name(r->args[SELF].value.tensor->device));
  return OPD_RULE_CALL(r, "aten::arange", numbers, 0, opd_value_int(r->size), opd_value_none(),
                       opd_value_none(), device);
}

/* Makes `self` and the list those of the whole batch, and finds it in the indexed shape. */
static opd_status add_batch(opd_rule *r, const subscript *s, int *bdim) {
  opd_operand *self = &r->args[SELF];
  opd_operand *list = &r->args[INDICES];
  if (s->has_batched_mask)
    return opd_bad_argument(r->err, "indices",
                            "vmap cannot index by a batched mask, since each sample would select a "
                            "different number of elements; use `where` or `masked_fill`");
  if (!s->has_batched) {
    *bdim = s->adjacent ? 0 : s->index_rank;
    OPD_TRY(opd_rule_move_batch(r, self, 0));
    return insert_item(r, 0, opd_operand_of(opd_value_none(), OPD_UNBATCHED));
  }
  *bdim = s->adjacent ? s->first_dim : 0;
  if (opd_is_batched(self)) {
    opd_operand numbers;
    OPD_TRY(number_samples(r, &numbers));
    OPD_TRY(opd_rule_move_batch(r, self, s->first_dim));
    OPD_TRY(insert_item(r, s->first, numbers));
  }
  for (size_t i = 0; i < list->value.list.len; i++)
    OPD_TRY(opd_rule_pad(r, &list->items[i], s->index_rank));
  return OPD_OK;
}

static opd_status index_op(opd_rule *r) {
  subscript s;
  int bdim;
  OPD_TRY(parse(r, &s));
  OPD_TRY(add_batch(r, &s, &bdim));
  return opd_rule_run(r, bdim);
}

/* As in the kernel, one value under one mask may have any rank or dtype. */
static bool fills_a_mask(const opd_rule *r, const subscript *s) {
  const opd_operand *values = &r->args[VALUES];
  bool is_one = true;
  for (int d = 0; d < opd_logical_rank(values); d++) is_one &= opd_logical_size(values, d) == 1;
  return is_one && s->has_mask && s->count == 1 && !r->args[ACCUMULATE].value.boolean;
}

/* x[mask] = value has the same shapes whatever the mask holds, so that may be batched. */
static opd_status fill_batched_mask(opd_rule *r, const subscript *s) {
  opd_operand *self = &r->args[SELF];
  opd_operand *mask = &r->args[INDICES].items[s->first];
  int rank = opd_logical_rank(self);
  int64_t size[OPD_MAX_DIMS];
  for (int d = 0; d < rank; d++) size[d] = 1;
  for (int d = 0; d < opd_logical_rank(mask); d++) {
    int dim = s->first_dim + d;
    size[dim] = opd_logical_size(mask, d);
    if (size[dim] != opd_logical_size(self, dim))
      return opd_bad_argument(r->err, "indices", "a mask does not match 'self' at dimension %d",
                              dim);
  }
  OPD_TRY(opd_rule_cast(r, mask, OPD_BOOL));
  OPD_TRY(opd_rule_reshape_samples(r, mask, (opd_ints){size, (size_t)rank}));
  OPD_TRY(opd_rule_pad(r, &r->args[VALUES], rank));
  OPD_TRY(OPD_RULE_CALL(r, "aten::where.self", r->results, 0, mask->value, r->args[VALUES].value,
                        self->value));
  if (!r->schema->args[SELF].written) return OPD_OK;
  return OPD_RULE_CALL(r, "aten::copy_", self, 0, self->value, r->results->value);
}

static opd_status index_put(opd_rule *r) {
  opd_operand *self = &r->args[SELF];
  opd_operand *values = &r->args[VALUES];
  subscript s;
  OPD_TRY(parse(r, &s));
  OPD_TRY(opd_rule_batch_first(r, self));
  if (fills_a_mask(r, &s)) {
    OPD_TRY(opd_rule_reshape_samples(r, values, (opd_ints){0}));
    OPD_TRY(opd_rule_cast(r, values, self->value.tensor->dtype));
    if (s.has_batched_mask) return fill_batched_mask(r, &s);
  }
  int bdim;
  OPD_TRY(add_batch(r, &s, &bdim));
  if (opd_logical_rank(values) > s.rank)
    return opd_bad_argument(r->err, "values", "has %d dimensions, but the indexed shape only %d",
                            opd_logical_rank(values), s.rank);
  OPD_TRY(opd_rule_batch_first(r, values));
  OPD_TRY(opd_rule_pad(r, values, s.rank));
  OPD_TRY(opd_rule_move_batch(r, values, bdim));
  return opd_rule_run(r, self->bdim);
}

const opd_rule_row opd_subscript_rules[] = {
    {"index.Tensor", index_op},
    {"index_put index_put_", index_put},
    {0},
};
