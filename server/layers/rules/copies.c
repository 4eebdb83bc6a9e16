/* copies.c: rules for the operators that make a tensor after the model of another. */
#include "layout.h"
#include "ops/checks.h"
#include "rule.h"

static opd_format format_of(const opd_operand *argument) {
  if (argument->value.kind == OPD_VALUE_NONE) return OPD_PRESERVE_FORMAT;
  return opd_format_parse(argument->value.string.at);
}

static opd_status reorder(opd_rule *r, opd_operand *x, const int64_t *order) {
  int ndim = x->value.tensor->ndim;
  return OPD_RULE_CHANGE(r, "aten::permute", x, ndim, 0, opd_value_ints(order, (size_t)ndim));
}

/* No format counts a batch, so the dimensions are put in the format's order and made contiguous. */
opd_status opd_rule_in_format(opd_rule *r) {
  opd_operand *self = &r->args[0];
  opd_operand *argument = opd_rule_argument(r, "memory_format");
  opd_format format = format_of(argument);
  if (format == OPD_PRESERVE_FORMAT) return opd_rule_run(r, self->bdim);
  OPD_TRY(opd_rule_move_batch(r, self, 0));
  if (format == OPD_CONTIGUOUS_FORMAT) return opd_rule_run(r, 0);

  int rank = opd_logical_rank(self);
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_layout_of_format(format, rank, opd_logical_shape(self, size).at, stride, r->err));
  int from_innermost[OPD_MAX_DIMS];
  opd_layout_order(format, rank, from_innermost);
  int64_t there[OPD_MAX_DIMS] = {0};
  int64_t back[OPD_MAX_DIMS] = {0};
  for (int d = 1; d <= rank; d++) {
    there[d] = from_innermost[rank - d] + 1;
    back[there[d]] = d;
  }
  argument->value = opd_value_string(opd_format_name(OPD_CONTIGUOUS_FORMAT));
  OPD_TRY(reorder(r, self, there));
  OPD_TRY(opd_rule_run(r, 0));
  return reorder(r, r->results, back);
}

/* Samples that are contiguous need no copy, even with gaps between them. */
static opd_status contiguous(opd_rule *r) {
  opd_operand sample = r->args[0];
  OPD_TRY(opd_rule_sample(r, &sample));
  opd_format format = format_of(&r->args[1]);
  if (opd_layout_is_in_format(sample.value.tensor, format)) {
    *r->results = r->args[0];
    return OPD_OK;
  }
  if (format != OPD_PRESERVE_FORMAT) return opd_rule_in_format(r);
  return opd_bad_argument(r->err, "memory_format", "preserve_format names no order to copy to");
}

static opd_status contiguous_copy(opd_rule *r) {
  OPD_TRY(opd_rule_move_batch(r, &r->args[0], 0));
  return opd_rule_run(r, 0);
}

/* The result is batched, so that samples can be written to it. */
static opd_status new_of_size(opd_rule *r) {
  OPD_TRY(opd_rule_prepend(r, &r->args[1], r->size));
  return opd_rule_run(r, 0);
}

const opd_rule_row opd_copy_rules[] = {
    {"clone _to_copy to.* empty_like zeros_like ones_like full_like", opd_rule_in_format},
    {"contiguous", contiguous},
    {"lift_fresh_copy", contiguous_copy},
    {"new_empty new_zeros new_ones new_full", new_of_size},
    {0},
};
