/* greeting.h: the first requests of a connection, which learn what the daemon speaks and allows. */
#ifndef OPD_GREETING_H
#define OPD_GREETING_H

#include "client.h"

/* Shows the token over TCP, checks the protocol's version, and fills in client->allowance. Nobody
 * else has the client yet. */
opd_status opd_greeting_exchange(opd_client *client, const opd_target *target, opd_error *err);

/* Makes one more request, with no fields, that must end by the greeting's deadline too. */
opd_status opd_greeting_ask(opd_client *client, const opd_target *target, const char *method,
                            opd_value *result, opd_error *err);

#endif
