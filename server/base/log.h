/* log.h: all that the daemon writes to its standard error. */
#ifndef OPD_LOG_H
#define OPD_LOG_H

#include "opd/status.h"

/* Writes one line, whatever the arguments hold, and adds its end. See Note [Text stays text]. */
OPD_PRINTF(1) void opd_log(const char *format, ...);

#endif
