/* loop.h: the event loop. Each turn reads, runs tasks for a slice or two, and then writes. */
#ifndef OPD_LOOP_H
#define OPD_LOOP_H

#include "opd/status.h"

/* Serves at `socket_path`, or with NULL at the default one, until SIGTERM or SIGINT. */
opd_status opd_loop_serve(const char *socket_path, opd_error *err);

#endif
