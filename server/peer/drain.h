/* drain.h: which requests the daemon still takes once it has been told to stop. */
#ifndef OPD_DRAIN_H
#define OPD_DRAIN_H

#include "request.h"

void opd_drain_begin(void);
bool opd_is_draining(void);

/* Fails with UNAVAILABLE if the daemon is stopping. For a wait that is no work. */
opd_status opd_drain_check(opd_error *err);

/* Likewise, unless running calls may need this request, whose fields have been accepted. */
opd_status opd_drain_admit(const opd_request *request, opd_error *err);

/* A call is no use if its results can't be read. So one that keeps some gives its client a moment
 * to start reading, and each read another. Call this as a request succeeds. */
void opd_drain_note(const opd_request *request);
bool opd_drain_awaits(const opd_client *client); /* it has requests pending, or such a moment */

#endif
