/* table.h: which registration wins each slot of an operator's table. For the registry's use. */
#ifndef OPD_TABLE_H
#define OPD_TABLE_H

#include "registry.h"

/* The best registration for the slot of `key`: of all, or of the kernels that `after` beats.
 * `fallbacks` has a stack for each key. */
opd_registration *opd_table_choose(const opd_operator *op, const opd_stack *fallbacks, opd_key key,
                                   const opd_registration *after);

/* Recomputes the slots and masks. A change at one key can move others, so it does them all. */
void opd_table_refresh(opd_operator *op, const opd_stack *fallbacks);
/* Is enough after a fallback has come or gone at `key`, which has a slot. */
void opd_table_refresh_slot(opd_operator *op, const opd_stack *fallbacks, opd_key key);

#endif
