/* api.h: where a transport hands in what it has decoded. Call it from the loop, not from a task. */
#ifndef OPD_API_H
#define OPD_API_H

#include "client.h"

/* Takes over a message of any type. A request may be answered before this returns. */
void opd_api_receive(opd_client *client, const opd_message *message);

/* Deals with a message of which only the type and id could be read. */
void opd_api_refuse(opd_client *client, const opd_message *message, opd_error *err);

extern const char *opd_api_tcp_address; /* HOST:PORT for `info`, or NULL */

#endif
