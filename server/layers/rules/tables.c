/* tables.c: the list of the built-in batching rules. */
#include "rule.h"

extern const opd_rule_row opd_view_rules[];

static const opd_rule_row *const tables[] = {
    opd_view_rules,
};

opd_status opd_rules_register(opd_error *err) {
  for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
    OPD_TRY(opd_rules_add(tables[i], err));
  return OPD_OK;
}
