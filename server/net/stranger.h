/* stranger.h: a TCP connection that has shown no token yet.
 *
 * Note [Strangers]: each has a few bytes and a few seconds, and they are counted apart from other
 * connections. At their limit the oldest makes room, since a rightful client is a stranger only for
 * a moment: refusing the newest would let idle sockets keep it out. */
#ifndef OPD_STRANGER_H
#define OPD_STRANGER_H

#include <stdbool.h>
#include <stddef.h>

#include "opd/status.h"

typedef struct opd_stranger opd_stranger;

/* Must tell the connection why, and close it at once. */
typedef void opd_expel(void *connection, opd_error *why);

opd_stranger *opd_stranger_arrive(opd_expel *expel, void *connection); /* NULL without memory */

/* How many more bytes may be read from it. */
size_t opd_stranger_allowance(const opd_stranger *stranger);
void opd_stranger_charge(opd_stranger *stranger, size_t len);
opd_status opd_stranger_check(const opd_stranger *stranger,
                              opd_error *err); /* fails if that is 0 */

/* Ends it, because it has shown the token or has gone. */
void opd_stranger_leave(opd_stranger *stranger);

/* Ends one that was refused, but keeps its socket open and unread until its time is up. Closing on
 * unread input would reset the connection, and a peer that is still writing would not learn why. */
void opd_stranger_see_off(opd_stranger *stranger, int socket);

void opd_stranger_give_up(opd_stranger *stranger); /* so that its socket won't be kept */
void opd_strangers_stop(void);                     /* closes those sockets, and keeps no more */

#endif
