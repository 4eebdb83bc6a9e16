/* backend_select.h: sends a factory, which has no tensor to go by, to the backend of its `device`.
 */
#ifndef OPD_BACKEND_SELECT_H
#define OPD_BACKEND_SELECT_H

#include "schema.h"

/* True of an operator with dtype, layout, device and pin_memory, except `*_like` and `new_*`. */
bool opd_backend_select_suits(const opd_schema *schema);

extern const opd_kernel opd_backend_select;

#endif
