/* linger.h: closes sockets so that what was written to them arrives.
 *
 * Input that meets a closed socket is answered by a reset, which on TCP destroys the replies that
 * are still on their way, and on any socket fails the peer's write before it has read them. So a
 * stopping daemon ends only its own side at first, and drops input until the peer has done. */
#ifndef OPD_LINGER_H
#define OPD_LINGER_H

#include <stdbool.h>

/* Takes over a connected, non-blocking socket. It lingers only while the daemon is stopping. */
void opd_linger_close(int socket);

/* Closes those whose peers have done, or all unless `patient`. True if any is left. */
bool opd_linger_tend(bool patient);

#endif
