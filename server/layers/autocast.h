/* autocast.h: the kernels at AutocastCPU, which cast an operator's arguments as PyTorch does. */
#ifndef OPD_AUTOCAST_H
#define OPD_AUTOCAST_H

#include "opd/kernel.h"

opd_status opd_autocast_register(opd_error *err);

/* Runs `body` as the kernel of `cx`, after any casts that the operator's built-in kernel at
 * AutocastCPU would make. vmap lies above that key, and a rule may go on to other operators. So it
 * casts early, and a batch gets the dtypes that its samples would. */
opd_status opd_autocast_early(const opd_kernel *body, opd_ctx *cx, const opd_value *args,
                              opd_value *results);

#endif
