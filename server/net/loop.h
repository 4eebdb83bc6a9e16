/* loop.h: the event loop. Each turn reads, runs tasks for a slice or two, and then writes. */
#ifndef OPD_LOOP_H
#define OPD_LOOP_H

#include "listener.h"

/* Serves until SIGTERM or SIGINT. */
opd_status opd_loop_serve(const opd_entrances *at, opd_error *err);

#endif
