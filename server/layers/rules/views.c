/* views.c: rules for the operators that give another geometry to the same elements. */
#include "rule.h"

static opd_status select_(opd_rule *r) {
  opd_operand *self = &r->args[0];
  if (!opd_logical_rank(self)) return opd_invalid(r->err, "argument 'self': it has no dimensions");
  OPD_TRY(opd_rule_shift_dims(r, &r->args[1], opd_logical_rank(self), self->bdim));
  return opd_rule_run(r, self->bdim - (r->args[1].value.integer < self->bdim));
}

static opd_status unsqueeze(opd_rule *r) {
  opd_operand *self = &r->args[0];
  OPD_TRY(opd_rule_shift_dims(r, &r->args[1], opd_logical_rank(self) + 1, self->bdim));
  return opd_rule_run(r, self->bdim + (r->args[1].value.integer < self->bdim));
}

static opd_status permute(opd_rule *r) {
  opd_operand *self = &r->args[0];
  OPD_TRY(opd_rule_shift_dims(r, &r->args[1], opd_logical_rank(self), self->bdim));
  OPD_TRY(opd_rule_prepend(r, &r->args[1], self->bdim));
  return opd_rule_run(r, 0);
}

static opd_status to_size(opd_rule *r) {
  OPD_TRY(opd_rule_pad(r, &r->args[0], r->option ? (int)r->args[1].value.ints.len : 0));
  OPD_TRY(opd_rule_prepend(r, &r->args[1], r->size));
  return opd_rule_run(r, 0);
}

static opd_status copy_(opd_rule *r) {
  OPD_TRY(opd_rule_move_batch(r, &r->args[0], 0));
  OPD_TRY(opd_rule_pad(r, &r->args[1], opd_logical_rank(&r->args[0])));
  return opd_rule_run(r, 0);
}

const opd_rule_row opd_view_rules[] = {
    {"select.int", select_},
    {"unsqueeze", unsqueeze},
    {"permute", permute},
    {"view reshape new_empty", to_size},
    {"expand", to_size, true},
    {"copy_", copy_},
    {0},
};
