/* cpu_fallback.h: runs the CPU kernel for whatever a backend has not implemented. */
#ifndef OPD_CPU_FALLBACK_H
#define OPD_CPU_FALLBACK_H

#include "registry.h"

extern const opd_kernel opd_cpu_fallback;

/* Registers a proposal of that kernel. As a fallback, it starts the backend's counts again. */
opd_status opd_cpu_fallback_add(opd_owner *owner, const opd_proposal *proposal,
                                opd_registration **out, opd_error *err);

#endif
