/* norms.c: batching rules for the norms. */
#include "sample.h"

/* The norms whose statistics are of part of one sample. Their operators take one weight for all
 * rows, so batched weights are applied afterwards. */

typedef struct {
  opd_operand weight, bias;
  bool is_apart; /* the operator no longer has them */
} affine;

/* `bias` may be NULL. The input goes on in float32 if it has 16 bits, so that it is rounded once.
 */
static opd_status set_apart(opd_rule *r, opd_operand *input, opd_operand *weight, opd_operand *bias,
                            affine *a) {
  opd_operand none = opd_operand_of(opd_value_none(), OPD_UNBATCHED);
  *a = (affine){*weight, bias ? *bias : none};
  a->is_apart = opd_is_batched(&a->weight) || opd_is_batched(&a->bias);
  if (!a->is_apart) return OPD_OK;
  *weight = none;
  if (bias) *bias = none;
  return opd_rule_cast(r, input, input->value.tensor->dtype == OPD_F64 ? OPD_F64 : OPD_F32);
}

static opd_status combine(opd_rule *r, const char *op, opd_operand parameter) {
  opd_operand *out = r->results;
  if (!opd_is_tensor(&parameter)) return OPD_OK;
  OPD_TRY(opd_rule_cast(r, &parameter, out->value.tensor->dtype));
  OPD_TRY(opd_rule_pad(r, &parameter, opd_logical_rank(out)));
  int bdim = opd_is_batched(out) || opd_is_batched(&parameter) ? 0 : OPD_UNBATCHED;
  return OPD_RULE_CALL(r, op, out, bdim, out->value, parameter.value);
}

static opd_status apply(opd_rule *r, const affine *a, const opd_value *sample) {
  if (!a->is_apart) return OPD_OK;
  OPD_TRY(combine(r, "aten::mul.Tensor", a->weight));
  OPD_TRY(combine(r, "aten::add.Tensor", a->bias));
  for (size_t i = 0; i < r->schema->nreturns; i++)
    OPD_TRY(opd_rule_cast(r, &r->results[i], sample[i].tensor->dtype));
  return OPD_OK;
}

static opd_status layer_norm(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  opd_operand *input = &r->args[0];
  affine a;
  OPD_TRY(set_apart(r, input, opd_rule_argument(r, "weight"), opd_rule_argument(r, "bias"), &a));
  OPD_TRY(opd_rule_move_batch(r, input, 0));
  OPD_TRY(opd_rule_run(r, input->bdim));
  return apply(r, &a, sample);
}

static opd_status group_norm(opd_rule *r) {
  enum { INPUT, WEIGHT, BIAS, SAMPLES, CHANNELS, PIXELS };
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  opd_operand *input = &r->args[INPUT];
  int64_t samples = r->args[SAMPLES].value.integer;
  int64_t channels = r->args[CHANNELS].value.integer;
  bool is_batched = opd_is_batched(input);
  affine a;
  OPD_TRY(set_apart(r, input, &r->args[WEIGHT], &r->args[BIAS], &a));
  opd_ints planes = OPD_SHAPE(samples, channels, r->args[PIXELS].value.integer);
  /* An input that starts with its samples keeps its shape, and so its memory format. */
  if (a.is_apart || opd_logical_rank(input) == 0 || opd_logical_size(input, 0) != samples)
    OPD_TRY(opd_rule_reshape_samples(r, input, planes));
  if (is_batched) {
    OPD_TRY(opd_rule_fold(r, input, 0));
    r->args[SAMPLES].value.integer = input->value.tensor->size[0];
  }
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  for (size_t i = 0; is_batched && i < r->schema->nreturns; i++)
    OPD_TRY(opd_rule_unfold(r, &r->results[i], 0, samples));
  if (a.is_apart) {
    OPD_TRY(opd_rule_unsqueeze(r, &a.weight, 1));
    OPD_TRY(opd_rule_unsqueeze(r, &a.bias, 1));
  }
  OPD_TRY(apply(r, &a, sample));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

/* The batch norms. Each tensor after the input has an element for each channel. */

static bool is_training(const opd_rule *r) {
  const opd_operand *training = opd_rule_argument(r, "training");
  return training && training->value.boolean;
}

/* The operator updated `folded`, which may be a copy. */
static opd_status write_back(opd_rule *r, opd_operand running, opd_operand folded) {
  int64_t size[OPD_MAX_DIMS];
  OPD_TRY(opd_rule_unfold(r, &folded, 0, folded.value.tensor->size[0] / r->size));
  OPD_TRY(opd_rule_reshape_samples(r, &folded, opd_logical_shape(&running, size)));
  OPD_TRY(opd_rule_move_batch(r, &running, 0));
  return OPD_RULE_CALL(r, "aten::copy_", &running, 0, running.value, folded.value);
}

static opd_status join_channels(opd_rule *r, const opd_value *sample) {
  opd_operand *mean = opd_rule_argument(r, "running_mean");
  bool updates = mean && opd_is_tensor(mean) && is_training(r);
  opd_operand running[2];
  if (updates) memcpy(running, mean, sizeof running); /* the variance follows the mean */
  int64_t channels = opd_logical_size(r->args, 1);
  OPD_TRY(opd_rule_fold(r, r->args, 1));
  for (size_t i = 1; i < r->schema->nargs; i++) {
    OPD_TRY(opd_rule_reshape_samples(r, &r->args[i], OPD_SHAPE(channels)));
    OPD_TRY(opd_rule_fold(r, &r->args[i], 0));
  }
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  for (int i = 0; updates && i < 2; i++) OPD_TRY(write_back(r, running[i], mean[i]));
  for (size_t i = 1; i < r->schema->nreturns; i++)
    OPD_TRY(opd_rule_unfold(r, &r->results[i], 0, sample[i].tensor->numel));
  return opd_rule_unfold(r, r->results, 1, channels);
}

static opd_status batch_norm(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  if (r->size == 0 || sample->tensor->numel == 0) return opd_rule_give_empty(r, sample);
  if (is_training(r) || opd_rule_has_batched(r, 1)) return join_channels(r, sample);
  return opd_rule_run_on_images(r);
}

const opd_rule_row opd_norm_rules[] = {
    {"layer_norm native_layer_norm rms_norm", layer_norm},
    {"native_group_norm", group_norm},
    {"batch_norm _native_batch_norm_legit.* _native_batch_norm_legit_no_training", batch_norm},
    {0},
};
