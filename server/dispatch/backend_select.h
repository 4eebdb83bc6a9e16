/* backend_select.h: sends a factory, which has no tensor to go by, to the backend of its `device`.
 */
#ifndef OPD_BACKEND_SELECT_H
#define OPD_BACKEND_SELECT_H

#include "choice.h"

/* True of an operator with dtype, layout, device and pin_memory, except `*_like` and `new_*`. */
bool opd_backend_select_suits(const opd_schema *schema);

extern const opd_kernel opd_backend_select;

/* Where that kernel goes on, given the keys that it received. */
opd_choice opd_backend_select_choose(const opd_operator *op, opd_keyset received,
                                     const opd_value *args);

#endif
