/* spool.h: takes lines to the standard error without waiting for its reader.
 *
 * A thread does the writing. O_NONBLOCK would not do: it belongs to the open file, which a shell
 * or other programs share. A regular file has no reader to wait for, and is written at once. */
#ifndef OPD_SPOOL_H
#define OPD_SPOOL_H

#include <stdbool.h>
#include <stddef.h>

#include "opd/status.h"

opd_status opd_spool_start(opd_error *err);

/* Takes a copy of a line that ends in a newline. False if there was no room for it. */
bool opd_spool_add(const char *line, size_t len);

/* For the end. Waits until all is written, but for no more than half a second over all calls. */
void opd_spool_drain(void);

#endif
