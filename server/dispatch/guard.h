/* guard.h: what the dispatcher checks of a call's tensors, so that no kernel has to. */
#ifndef OPD_GUARD_H
#define OPD_GUARD_H

#include "registry.h"

/* Refuses a read-only tensor where the call writes, and a batched one unless `takes_batches`. */
opd_status opd_guard_arguments(const opd_schema *schema, bool takes_batches, const opd_value *args,
                               opd_error *err);

/* For a backend kernel in the daemon: refuses a Meta tensor, which has no data, unless that is the
 * backend, and devices that differ unless the kernel mixes them (see opd_impl). */
opd_status opd_guard_devices(const opd_schema *schema, const opd_registration *kernel,
                             const opd_value *args, opd_error *err);

#endif
