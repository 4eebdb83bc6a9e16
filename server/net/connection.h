/* connection.h: moves bytes between accepted sockets and their protocols. It holds no rules. */
#ifndef OPD_CONNECTION_H
#define OPD_CONNECTION_H

#include <stdbool.h>
#include <stdint.h>

/* Takes over a non-blocking socket, or refuses and closes it. */
void opd_connection_accept(int fd, bool is_tcp);

/* Writes what this turn of the loop has queued, so replies that are ready together leave together,
 * and closes the connections that are finished. */
void opd_connections_flush(void);

/* Serves the rings that are in use, and goes on for a moment if the loop has nothing else to do. */
void opd_connections_serve_rings(void);

/* Sets the longest that the loop polls before it sleeps. Until this is called it never does. */
void opd_connections_poll_for(int64_t microseconds);

/* True while the loop should poll rather than sleep. See Note [Poll, yield, sleep]. After false,
 * the client of any ring will wake it. */
bool opd_connections_expect_more(void);

/* Tells every connection of the phase that the daemon has entered; see stopping.h. */
void opd_connections_stop(void);
bool opd_connections_have_work(void);
bool opd_connections_exist(void);

#endif
