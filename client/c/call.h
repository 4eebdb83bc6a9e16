/* call.h: what the calls of programs and of kernels have in common. */
#ifndef OPD_CALL_H
#define OPD_CALL_H

#include "exchange.h"

/* Ends the owned `list` that a call gave, moving its values to `results` unless that is NULL. */
opd_status opd_call_unpack(opd_value *list, opd_value *results, size_t nresults, opd_error *err);

/* Whether a call made now works on batched tensors, whose results can come back only as handles. */
bool opd_call_must_keep(const opd_client *client);

#endif
