/* reply.h: checks a remote kernel's reply, and turns it into the results of its call. */
#ifndef OPD_REPLY_H
#define OPD_REPLY_H

#include "frame.h"

/* `args` are the call's own, not the lent ones. No result is on the frame's loans or shares storage
 * with the host. Sets `*go_below` instead if the reply was {"redispatch": true}. */
opd_status opd_reply_read(opd_ctx *cx, opd_frame *frame, const opd_value *args, opd_value *results,
                          bool *go_below);

#endif
