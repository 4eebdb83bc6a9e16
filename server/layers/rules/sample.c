#include "sample.h"

#include "call.h"

/* Rehearsal */

static void clear_list(void *list) { opd_value_clear(list, 1); }

/* A list of Nones, whose items end with the rule. */
static opd_status new_values(opd_rule *r, size_t count, opd_value **values) {
  opd_value *list = opd_arena_alloc(r->arena, 1, sizeof *list);
  if (!list) return opd_no_memory(r->err);
  OPD_TRY(opd_value_new_list(count, list, r->err));
  *values = list->list.at;
  return opd_arena_defer(r->arena, clear_list, list, r->err);
}

static opd_status stand_in(opd_rule *r, const opd_operand *x, opd_value *out) {
  int64_t size[OPD_MAX_DIMS];
  opd_ints shape = opd_logical_shape(x, size);
  opd_dtype dtype = x->value.tensor->dtype;
  *out = opd_value_tensor(NULL);
  return opd_tensor_new_strided(r->cx, dtype, OPD_META, shape.len, size, NULL, &out->tensor);
}

/* Not a client's, which would cost a round trip, and whose checks the rules could not trust. */
static opd_choice own_meta_kernel(const opd_operator *op) {
  opd_choice meta = {opd_operator_slot(op, OPD_KEY_Meta), OPD_KEY_Meta, opd_keyset_of(OPD_KEY_Meta),
                     OPD_META};
  while (meta.registration && !meta.registration->in_daemon)
    meta.registration = opd_registry_covered(op, OPD_KEY_Meta, meta.registration);
  return meta;
}

opd_status opd_rule_rehearse(opd_rule *r, const opd_value **sample) {
  opd_call *call = opd_call_of(r->cx);
  size_t nargs = r->schema->nargs;
  opd_value *owned;
  OPD_TRY(new_values(r, nargs + r->schema->nreturns, &owned));
  opd_value *args = opd_arena_alloc(r->arena, nargs, sizeof *args);
  if (!args) return opd_no_memory(r->err);
  for (size_t i = 0; i < nargs; i++) {
    bool is_tensor = opd_is_tensor(&r->args[i]);
    if (is_tensor) OPD_TRY(stand_in(r, &r->args[i], &owned[i]));
    args[i] = is_tensor ? owned[i] : r->args[i].value;
  }
  opd_scope unseen = call->scope;
  unseen.include = OPD_NO_KEYS;
  unseen.modes = unseen.levels = NULL;
  *sample = owned + nargs;
  return opd_dispatch_to(&unseen, call->op, own_meta_kernel(call->op), args, owned + nargs, r->err);
}

/* Running */

bool opd_rule_has_batched(const opd_rule *r, size_t first) {
  for (size_t i = first; i < r->schema->nargs; i++)
    if (opd_is_batched(&r->args[i])) return true;
  return false;
}

opd_status opd_rule_run_on_images(opd_rule *r) {
  int64_t images = opd_logical_size(r->args, 0);
  OPD_TRY(opd_rule_fold(r, r->args, 0));
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  return opd_rule_unfold(r, r->results, 0, images);
}

/* Shapes */

/* `room` holds OPD_MAX_DIMS + 1. */
static opd_ints with_batch(const opd_rule *r, opd_ints shape, int64_t *room) {
  room[0] = r->size;
  for (size_t d = 0; d < shape.len; d++) room[d + 1] = shape.at[d];
  return (opd_ints){room, shape.len + 1};
}

opd_status opd_rule_give_empty(opd_rule *r, const opd_value *sample) {
  for (size_t i = 0; i < r->schema->nreturns; i++) {
    int64_t room[OPD_MAX_DIMS + 1];
    opd_ints shape = with_batch(r, opd_shape_of(&sample[i]), room);
    OPD_TRY(OPD_RULE_CALL(r, "aten::new_empty", &r->results[i], 0, r->args[0].value,
                          opd_value_ints(shape.at, shape.len),
                          opd_value_string(opd_dtype_name(sample[i].tensor->dtype))));
  }
  return OPD_OK;
}

opd_status opd_rule_reshape_samples(opd_rule *r, opd_operand *x, opd_ints shape) {
  if (!opd_is_batched(x)) return opd_rule_reshape(r, x, shape, OPD_UNBATCHED);
  int64_t room[OPD_MAX_DIMS + 1];
  OPD_TRY(opd_rule_move_batch(r, x, 0));
  return opd_rule_reshape(r, x, with_batch(r, shape, room), 0);
}

opd_status opd_rule_expand_samples(opd_rule *r, opd_operand *x, opd_ints shape) {
  if (!opd_is_tensor(x)) return OPD_OK;
  int64_t room[OPD_MAX_DIMS + 1];
  OPD_TRY(opd_rule_pad(r, x, (int)shape.len));
  if (opd_is_batched(x)) shape = with_batch(r, shape, room);
  return OPD_RULE_CHANGE(r, "aten::expand", x, (int)shape.len, x->bdim,
                         opd_value_ints(shape.at, shape.len));
}

opd_status opd_rule_fold_broadcast(opd_rule *r, opd_operand *x, int rank, int dim, int64_t inner) {
  if (!opd_is_tensor(x)) return OPD_OK;
  int64_t size[OPD_MAX_DIMS];
  int missing = rank - opd_logical_rank(x);
  for (int d = 0; d < rank; d++) size[d] = d < missing ? 1 : opd_logical_size(x, d - missing);
  if (!opd_is_batched(x) && (dim < missing || opd_logical_size(x, dim - missing) == 1))
    return OPD_OK;
  size[dim] = inner;
  OPD_TRY(opd_rule_expand_samples(r, x, (opd_ints){size, (size_t)rank}));
  return opd_rule_fold(r, x, dim);
}
