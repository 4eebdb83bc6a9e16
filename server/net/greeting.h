/* greeting.h: msgpack-RPC over TCP until its first request, `authenticate`, has been answered. The
 * peer is no client yet, so nothing that it sends gets past the codec. */
#ifndef OPD_GREETING_H
#define OPD_GREETING_H

#include "protocol.h"

extern const opd_protocol opd_protocol_greeting;

/* Takes the place of `feed`. True once the peer is let in; `input` is then what it sent next. */
bool opd_greeting_hear(void *self, opd_bytes *input);

#endif
