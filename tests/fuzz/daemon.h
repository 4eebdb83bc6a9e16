/* daemon.h: the dispatcher and the built-in kernels, in this process. The linker puts daemon.c
 * between a kernel and its memory and threads. */
#ifndef OPD_FUZZ_DAEMON_H
#define OPD_FUZZ_DAEMON_H

#include "call.h"
#include "fuzz.h"

void fuzz_daemon_start(void); /* does nothing the second time */

/* A scope for some calls, with the same random numbers each time. Their work is cancelled after a
 * few pieces. With `contrary`, fresh memory has other bytes and the pieces run last to first, which
 * no result may show. */
opd_scope fuzz_scope(bool contrary);

#endif
