/* builtin.h: fills the registry with what the daemon brings itself. */
#ifndef OPD_BUILTIN_H
#define OPD_BUILTIN_H

#include "opd/kernel.h"

/* Registers the fallthroughs, then each table of `families`, which ends with NULL. */
opd_status opd_builtins_register(const opd_impl *const *families, opd_error *err);
void opd_builtins_drop(void);

#endif
