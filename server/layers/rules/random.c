/* random.c: rules for the operators that draw.
 *
 * With the randomness 'different', one call draws for the whole batch, and these run even if
 * nothing is batched. Otherwise one sample is drawn and shared, and with 'error' that draw fails.
 */
#include "rule.h"

static bool differs(const opd_rule *r) {
  return opd_level_of_rule(r->cx)->randomness == OPD_RANDOM_DIFFERENT;
}

/* A new tensor like one sample of `model`. Lower levels that batch the model batch it too. */
static opd_status new_sample(opd_rule *r, const opd_operand *model, opd_operand *sample) {
  int64_t room[OPD_MAX_DIMS];
  opd_ints shape = opd_logical_shape(model, room);
  return OPD_RULE_CALL(r, "aten::new_empty", sample, OPD_UNBATCHED, model->value,
                       opd_value_ints(shape.at, shape.len));
}

/* The next two have no tensor to be batched, so they run only if the samples differ. */

static opd_status of_size(opd_rule *r) {
  OPD_TRY(opd_rule_prepend(r, opd_rule_argument(r, "size"), r->size));
  return opd_rule_run(r, 0);
}

/* Sorts random keys of 53 bits. The one real call checks the arguments, and is the model. */
static opd_status randperm(opd_rule *r) {
  opd_operand *x = r->results;
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  opd_dtype dtype = x->value.tensor->dtype;
  OPD_TRY(opd_rule_batch_first(r, x));
  OPD_TRY(OPD_RULE_CALL(r, "aten::rand_like", x, 0, x->value,
                        opd_value_string(opd_dtype_name(OPD_F64))));
  OPD_TRY(OPD_RULE_CALL(r, "aten::argsort", x, 0, x->value));
  return opd_rule_cast(r, x, dtype);
}

static opd_status like(opd_rule *r) {
  opd_operand *self = &r->args[0];
  if (differs(r)) {
    OPD_TRY(opd_rule_batch_first(r, self));
    return opd_rule_in_format(r);
  }
  OPD_TRY(new_sample(r, self, self));
  return opd_rule_run(r, OPD_UNBATCHED);
}

static opd_status in_place(opd_rule *r) {
  opd_operand self = r->args[0];
  if (differs(r)) return opd_rule_run(r, self.bdim);
  OPD_TRY(new_sample(r, &self, &r->args[0]));
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  OPD_TRY(opd_rule_move_batch(r, &self, 0));
  return OPD_RULE_CALL(r, "aten::copy_", &self, 0, self.value, r->results->value);
}

/* Dropout */

enum { WITH_MASK = 1 };

/* `train` may be None, which means true. */
static bool draws(const opd_rule *r) {
  const opd_value *train = &r->args[2].value;
  double p = r->args[1].value.real;
  for (int d = 0; d < opd_logical_rank(&r->args[0]); d++)
    if (opd_logical_size(&r->args[0], d) == 0) return false;
  if (train->kind == OPD_VALUE_BOOL && !train->boolean) return false;
  return r->option == WITH_MASK || (p != 0 && p != 1);
}

/* Takes the kernel's steps, so that a sample rounds as it would alone. */
static opd_status drop_alike(opd_rule *r) {
  opd_operand *input = &r->args[0];
  opd_operand *out = r->results;
  double p = r->args[1].value.real;
  opd_operand drawn[2];
  OPD_TRY(new_sample(r, input, drawn));
  opd_value args[] = {drawn->value, opd_value_float(p), opd_value_bool(true)};
  OPD_TRY(opd_rule_call(r, "aten::native_dropout", args, 3, drawn, 2, OPD_UNBATCHED));
  if (r->option == WITH_MASK) r->results[1] = drawn[1];
  OPD_TRY(opd_rule_move_batch(r, input, 0));
  OPD_TRY(OPD_RULE_CALL(r, "aten::mul.Tensor", out, input->bdim, input->value, drawn[1].value));
  return OPD_RULE_CALL(r, "aten::mul_.Tensor", out, out->bdim, out->value,
                       opd_value_float(p < 1 ? 1 / (1 - p) : 0));
}

static opd_status dropout(opd_rule *r) {
  opd_operand *input = &r->args[0];
  if (!draws(r)) return opd_rule_run(r, input->bdim);
  if (!differs(r)) return drop_alike(r);
  OPD_TRY(opd_rule_batch_first(r, input));
  OPD_TRY(opd_rule_run(r, 0));
  /* The mask of an empty batch comes in the dtype of the input. */
  return r->option == WITH_MASK ? opd_rule_cast(r, &r->results[1], OPD_BOOL) : OPD_OK;
}

const opd_rule_row opd_random_rules[] = {
    {"rand randn randint.*", of_size, .is_random = true},
    {"randperm", randperm, .is_random = true},
    {"rand_like randn_like", like, .is_random = true},
    {"normal_ uniform_", in_place, .is_random = true},
    {"dropout", dropout, .is_random = true},
    {"native_dropout", dropout, WITH_MASK, .is_random = true},
    {0},
};
