/* grpc_parts.h: what grpc.c, grpc_begin.c and grpc_inbox.c share. */
#ifndef OPD_GRPC_PARTS_H
#define OPD_GRPC_PARTS_H

#include "grpc.h"

size_t opd_grpc_open_count(void); /* of all connections */

/* Finishes the call, and has its service forget it. */
void opd_grpc_abort(opd_grpc_call *call, const opd_error *err);
void opd_grpc_expire(void *call); /* likewise, as its deadline passes */

/* Gives the bytes that have come, for the caller to free. */
char *opd_grpc_take_held(opd_grpc_call *call);

void opd_grpc_watch_for_stalls(opd_grpc_call *call);

static inline bool opd_grpc_lacks_token(const opd_grpc_call *call) {
  return call->channel->link->is_tcp && !call->is_bearer;
}

#endif
