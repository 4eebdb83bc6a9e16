/* turn.h: has each user's long reports made one at a time.
 *
 * A report on the whole daemon can be megabytes, for a request of a dozen bytes, and no limit sees
 * it until it is encoded. Making it gives way, so without turns a client would hold one for each of
 * its streams. Users don't wait for one another. */
#ifndef OPD_TURN_H
#define OPD_TURN_H

#include "request.h"

/* Waits for the earlier reports of the request's user. The turn lasts until the request is
 * answered, so the handler must wait for no client after this. It fails if the request is stopped.
 */
opd_status opd_turn_take(opd_request *request, opd_context *context);

#endif
