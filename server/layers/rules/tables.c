/* tables.c: the list of the built-in batching rules. */
#include "rule.h"

extern const opd_rule_row opd_along_rules[];
extern const opd_rule_row opd_copy_rules[];
extern const opd_rule_row opd_elementwise_rules[];
extern const opd_rule_row opd_query_rules[];
extern const opd_rule_row opd_random_rules[];
extern const opd_rule_row opd_reduction_rules[];
extern const opd_rule_row opd_view_rules[];
extern const opd_rule_row opd_product_rules[];
extern const opd_rule_row opd_norm_rules[];
extern const opd_rule_row opd_attention_rules[];
extern const opd_rule_row opd_image_rules[];
extern const opd_rule_row opd_indexing_rules[];
extern const opd_rule_row opd_subscript_rules[];

static const opd_rule_row *const tables[] = {
    opd_along_rules,       opd_copy_rules,
    opd_elementwise_rules, opd_query_rules,
    opd_random_rules,      opd_reduction_rules,
    opd_view_rules,        opd_product_rules,
    opd_norm_rules,        opd_attention_rules,
    opd_image_rules,       opd_indexing_rules,
    opd_subscript_rules,   NULL,
};

opd_status opd_rules_register(opd_error *err) {
  for (const opd_rule_row *const *table = tables; *table; table++)
    OPD_TRY(opd_rules_add(*table, err));
  return OPD_OK;
}
