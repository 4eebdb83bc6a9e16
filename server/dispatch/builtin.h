/* builtin.h: fills the registry with what the daemon brings itself, or loads as it starts. */
#ifndef OPD_BUILTIN_H
#define OPD_BUILTIN_H

#include "opd/kernel.h"

/* Registers the fallthroughs, then each table of `families`, which ends with NULL. */
opd_status opd_builtins_register(const opd_impl *const *families, opd_error *err);

opd_status opd_builtins_add(const opd_impl *table, opd_error *err); /* one more of those */

/* Adds the table of a kernel library. A failure may leave part of it, so the daemon must not serve.
 */
opd_status opd_builtins_load(const char *path, opd_error *err);
size_t opd_builtins_loaded_count(void); /* of the registrations that libraries made */

void opd_builtins_drop(void);

#endif
