/* attention.c: batching rules for attention. */
#include "sample.h"

enum { QUERY, KEY };

/* The batch is one more dimension that broadcasts, so shared keys and masks are not copied. */
static opd_status attention(opd_rule *r) {
  bool drops = opd_rule_argument(r, "dropout_p")->value.real > 0;
  if (!drops && !opd_rule_has_batched(r, 0)) return opd_rule_run(r, OPD_UNBATCHED);
  if (drops && opd_level_of_rule(r->cx)->randomness == OPD_RANDOM_SAME) return opd_rule_decline(r);
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  /* A mask may not have a dimension that the scores lack. */
  OPD_TRY(opd_rule_batch_first(r, &r->args[QUERY]));
  for (size_t i = 0; i < r->schema->nargs; i++)
    OPD_TRY(opd_rule_pad(r, &r->args[i], sample->tensor->ndim));
  return opd_rule_run(r, 0);
}

/* This operator takes four dimensions and no more, so the batch joins the first. */
static opd_status flash_attention(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  int64_t inner = opd_logical_size(&r->args[QUERY], 0);
  OPD_TRY(opd_rule_fold(r, &r->args[QUERY], 0));
  for (size_t i = KEY; i < r->schema->nargs; i++)
    OPD_TRY(opd_rule_fold_broadcast(r, &r->args[i], 4, 0, inner));
  OPD_TRY(opd_rule_run(r, OPD_UNBATCHED));
  OPD_TRY(opd_rule_unfold(r, &r->results[0], 0, inner));
  return opd_rule_unfold(r, &r->results[1], 0, inner);
}

const opd_rule_row opd_attention_rules[] = {
    {"scaled_dot_product_attention", attention, .is_random = true},
    {"_scaled_dot_product_flash_attention_for_cpu", flash_attention},
    {0},
};
