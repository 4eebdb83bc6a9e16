/* estimate.h: tells from a call's arguments whether its results are likely to be large.
 *
 * A call must say beforehand whether its results stay in the daemon. Large ones should, to be read
 * in ranges, while for small ones that would be a second round trip. A wrong guess only costs time
 * or memory, up to the daemon's limit on one message. */
#ifndef OPD_ESTIMATE_H
#define OPD_ESTIMATE_H

#include "client.h"

bool opd_estimate_is_large(const opd_client *client, const opd_value *args, size_t nargs,
                           const opd_kwarg *kwargs, size_t nkwargs);

#endif
