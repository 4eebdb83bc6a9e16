/* socket_path.h: where the daemon and its clients meet. */
#ifndef OPD_SOCKET_PATH_H
#define OPD_SOCKET_PATH_H

#include <stdbool.h>
#include <string.h>
#include <sys/un.h>

#include "opd/status.h"

#define OPD_TCP_PREFIX "tcp://"

static inline bool opd_address_is_tcp(const char *address) {
  return strncmp(address, OPD_TCP_PREFIX, strlen(OPD_TCP_PREFIX)) == 0;
}

/* Chooses `path` if that is not NULL, else $OPD_SOCKET, else $XDG_RUNTIME_DIR/opd.sock, else
 * opd-UID/opd.sock in the temporary directory. That last folder, if it exists, must be this user's
 * and closed to others; with `create` it is made. */
opd_status opd_socket_address(const char *path, bool create, struct sockaddr_un *out,
                              opd_error *err);

#endif
