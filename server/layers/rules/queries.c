/* queries.c: rules for the operators that give a plain value, or only check something. */
#include "rule.h"

static opd_status ask_a_sample(opd_rule *r) {
  OPD_TRY(opd_rule_sample(r, &r->args[0]));
  return opd_rule_run(r, OPD_UNBATCHED);
}

static opd_status item(opd_rule *r) {
  return opd_invalid(r->err,
                     "item() cannot be called on a batched tensor: under vmap it has a "
                     "value for each sample");
}

const opd_rule_row opd_query_rules[] = {
    {"sym_size.int sym_stride.int sym_numel sym_storage_offset sym_is_contiguous "
     "_assert_tensor_metadata",
     ask_a_sample},
    {"_local_scalar_dense", item},
    {0},
};
