/* table.h: which registration wins each slot of an operator's table. For the registry's use. */
#ifndef OPD_TABLE_H
#define OPD_TABLE_H

#include "registry.h"

/* The best registration for the slot of `key`: of all, or of the kernels that `after` beats.
 * `fallbacks` has a stack for each key. */
opd_registration *opd_table_choose(const opd_operator *op, const opd_stack *fallbacks, opd_key key,
                                   const opd_registration *after);

/* An operator that has been removed gets empty slots. */
void opd_table_fill(opd_table *table, const opd_operator *op, const opd_stack *fallbacks);

#endif
