/* manager.h: what a service manager such as systemd hands to the daemon, and is told by it.
 *
 * These are the protocols of sd_listen_fds(3) and sd_notify(3): a few variables and a datagram.
 * libsystemd would bring its own dependencies into the wheel and the image for them. */
#ifndef OPD_MANAGER_H
#define OPD_MANAGER_H

#include "opd/status.h"

enum { OPD_FIRST_INHERITED = 3, OPD_MAX_INHERITED = 16 };

/* How many descriptors were passed to this process. They count up from OPD_FIRST_INHERITED. */
opd_status opd_manager_count_inherited(int *out, opd_error *err);

/* Reads NOTIFY_SOCKET and the watchdog's variables. Without the first, the rest does nothing. */
opd_status opd_manager_find(opd_error *err);

/* Also starts to feed the watchdog, from a timer of the default loop. */
void opd_manager_say_ready(void);
void opd_manager_say_stopping(void);

#endif
