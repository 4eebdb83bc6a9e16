/* greeting.h: the first request of a connection, which learns what the daemon speaks and allows. */
#ifndef OPD_GREETING_H
#define OPD_GREETING_H

#include "client.h"

/* Checks the protocol's version, and fills in client->allowance. Nobody else has the client yet. */
opd_status opd_greeting_exchange(opd_client *client, opd_error *err);

#endif
