/* kernels.h: what the daemon needs of the built-in kernels. */
#ifndef OPD_KERNELS_H
#define OPD_KERNELS_H

#include "opd/kernel.h"

/* Chooses the build of the inner loops, before any kernel runs: the one called `name`, or with NULL
 * the best that the CPU and OS support. Refuses a name that is unknown or not supported here. */
opd_status opd_cpu_select(const char *name, opd_error *err);
const char *opd_cpu_capability(void); /* the name of the build in use */

/* The table of each family of operators, then NULL. */
extern const opd_impl *const opd_builtin_families[];

/* Sets the elements of `to` from `from`, broadcasting and converting as copy_ does, whatever their
 * devices; if `to` is on Meta it only checks. Refuses to give one address two values.
 * Of the context it uses `err`, `allocate` and `parallel`. */
opd_status opd_copy(opd_ctx *cx, opd_tensor *to, const opd_tensor *from);

/* Copies between `run`, which is contiguous, and as many of the row-major elements of `tensor`,
 * from `start` on. They must exist. Uses the context likewise. */
opd_status opd_copy_range(opd_ctx *cx, const opd_tensor *tensor, int64_t start,
                          const opd_tensor *run, bool into_run);

/* Makes a copy on `device`, with the stride order that clone keeps. Uses the context likewise. */
opd_status opd_clone(opd_ctx *cx, const opd_tensor *from, opd_device device, opd_tensor **out);

#endif
