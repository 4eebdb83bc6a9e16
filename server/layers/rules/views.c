/* views.c: rules for the operators that give a sample another shape. */
#include "geometry.h"
#include "ops/checks.h"
#include "rule.h"

static opd_status unsqueeze(opd_rule *r) {
  opd_operand *self = &r->args[0];
  OPD_TRY(opd_rule_shift_dims(r, &r->args[1], opd_logical_rank(self) + 1, self->bdim));
  return opd_rule_run(r, self->bdim + (r->args[1].value.integer < self->bdim));
}

static opd_status squeeze(opd_rule *r) {
  opd_operand *self = &r->args[0];
  OPD_TRY(opd_rule_move_batch(r, self, 0));
  int64_t dims[OPD_MAX_DIMS];
  int rank = opd_logical_rank(self);
  for (int d = 0; d < rank; d++) dims[d] = d + 1;
  return OPD_RULE_CALL(r, "aten::squeeze.dims", r->results, 0, self->value,
                       opd_value_ints(dims, (size_t)rank));
}

static opd_status permute(opd_rule *r) {
  opd_operand *self = &r->args[0];
  opd_operand *dims = &r->args[1];
  int rank = opd_logical_rank(self);
  if (dims->value.ints.len != (size_t)rank)
    return opd_bad_argument(r->err, "dims", "expected %d, got %zu", rank, dims->value.ints.len);
  OPD_TRY(opd_rule_shift_dims(r, dims, rank, self->bdim));
  OPD_TRY(opd_rule_prepend(r, dims, self->bdim));
  return opd_rule_run(r, 0);
}

static opd_status matrix_transpose(opd_rule *r) {
  opd_operand *self = &r->args[0];
  int rank = opd_logical_rank(self);
  if (rank > 2)
    return opd_bad_argument(r->err, "self", "expected at most 2 dimensions, got %d", rank);
  *r->results = *self;
  return opd_rule_transpose(r, r->results);
}

static opd_status reshape(opd_rule *r) {
  opd_operand *size = &r->args[1];
  if (r->size == 0) { /* the batch would fit any shape, and leave a -1 open */
    opd_operand sample = r->args[0];
    OPD_TRY(opd_rule_sample(r, &sample));
    OPD_TRY(OPD_RULE_CALL(r, r->schema->name, &sample, OPD_UNBATCHED, sample.value, size->value));
    size->value = opd_value_ints(sample.value.tensor->size, (size_t)sample.value.tensor->ndim);
  }
  OPD_TRY(opd_rule_move_batch(r, &r->args[0], 0));
  OPD_TRY(opd_rule_prepend(r, size, r->size));
  return opd_rule_run(r, 0);
}

/* Readies `self` for a list of sizes that may add dimensions, and puts `first` before those. */
static opd_status line_up(opd_rule *r, const char *name, opd_operand *size, int64_t first) {
  OPD_TRY(opd_expect_rank_fits(name, size->value.ints.len + 1, r->err));
  OPD_TRY(opd_rule_pad(r, &r->args[0], (int)size->value.ints.len));
  return opd_rule_prepend(r, size, first);
}

static opd_status expand(opd_rule *r) {
  opd_ints size = r->args[1].value.ints;
  for (size_t d = 0; d + (size_t)opd_logical_rank(&r->args[0]) < size.len; d++)
    if (size.at[d] < 0) return opd_bad_argument(r->err, "size", "a new dimension needs a size");
  OPD_TRY(line_up(r, "size", &r->args[1], r->size));
  return opd_rule_run(r, 0);
}

static opd_status expand_as(opd_rule *r) {
  opd_operand *self = &r->args[0];
  int64_t room[OPD_MAX_DIMS];
  opd_ints shape = opd_logical_shape(&r->args[1], room);
  opd_operand size = opd_operand_of(opd_value_ints(shape.at, shape.len), OPD_UNBATCHED);
  if (opd_is_batched(self)) OPD_TRY(line_up(r, "other", &size, r->size));
  return OPD_RULE_CALL(r, "aten::expand", r->results, self->bdim, self->value, size.value);
}

static opd_status repeat(opd_rule *r) {
  OPD_TRY(line_up(r, "repeats", &r->args[1], 1));
  return opd_rule_run(r, 0);
}

/* The place in the storage of the last element, or -1. The sizes and strides are not negative. */
static int64_t last_place(const opd_geometry *g) {
  int64_t place = g->offset;
  for (int d = 0; d < g->ndim; d++) {
    if (g->size[d] == 0) return -1;
    place = opd_saturating_sum(place, opd_saturating_product(g->size[d] - 1, g->stride[d]));
  }
  return place;
}

/* As in PyTorch, the offset is that of the first sample, and each later one is as far on as it is
 * in `self`. So a view that left its sample's range would see another's elements. */
static opd_status as_strided(opd_rule *r) {
  opd_operand *self = &r->args[0];
  const opd_value *offset = &r->args[3].value;
  opd_geometry sample = opd_geometry_of(self->value.tensor);
  int64_t step = sample.stride[self->bdim];
  opd_geometry_drop(&sample, self->bdim);
  opd_geometry view;
  OPD_TRY(opd_geometry_from(r->args[1].value.ints, r->args[2].value.ints,
                            offset->kind == OPD_VALUE_INT ? offset->integer : sample.offset, &view,
                            r->err));
  OPD_TRY(opd_rule_prepend(r, &r->args[1], r->size));
  OPD_TRY(opd_rule_prepend(r, &r->args[2], step));
  OPD_TRY(opd_rule_run(r, 0)); /* which refuses what is negative */
  int64_t last = last_place(&view);
  if (last < 0 || (view.offset >= sample.offset && last <= last_place(&sample))) return OPD_OK;
  return opd_invalid(r->err,
                     "under vmap, the view must lie between the first and the last element "
                     "of a sample");
}

static opd_status resize(opd_rule *r) {
  int64_t room[OPD_MAX_DIMS];
  opd_ints shape = opd_logical_shape(&r->args[0], room);
  opd_ints size = r->args[1].value.ints;
  bool same = size.len == shape.len && r->args[2].value.kind == OPD_VALUE_NONE;
  for (size_t d = 0; same && d < size.len; d++) same = size.at[d] == shape.at[d];
  return same ? OPD_OK : opd_invalid(r->err, "a batched tensor cannot be resized");
}

const opd_rule_row opd_view_rules[] = {
    {"unsqueeze", unsqueeze},
    {"squeeze", squeeze},
    {"permute", permute},
    {"t", matrix_transpose},
    {"view _unsafe_view reshape", reshape},
    {"expand", expand},
    {"expand_as", expand_as, .mixes_devices = true},
    {"repeat", repeat},
    {"as_strided", as_strided},
    {"resize_", resize},
    {0},
};
