/* door.h: who is let in. On the Unix socket the kernel says who a peer is; over TCP a token does.
 */
#ifndef OPD_DOOR_H
#define OPD_DOOR_H

#include <sys/types.h>

#include "opd/value.h"
#include "process.h"

/* At start-up. Until these are called, only owners come in. */
void opd_door_admit_group(gid_t group);
opd_status opd_door_read_token(const char *path, opd_error *err);

/* Says who is at the other end of a Unix socket. Fails if that is neither an owner nor a guest. */
opd_status opd_door_identify(int socket, opd_process *out, opd_error *err);

opd_status opd_door_check_token(opd_bytes offered, opd_error *err);
bool opd_door_is_bearer(opd_bytes authorization); /* "Bearer TOKEN", with the right token */

#endif
