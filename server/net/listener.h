/* listener.h: the listening socket and its file. */
#ifndef OPD_LISTENER_H
#define OPD_LISTENER_H

#include <sys/un.h>

#include "opd/status.h"

typedef struct {
  int fd;
  int lock;
  struct sockaddr_un address;
  char lock_path[sizeof(struct sockaddr_un) + 8];
} opd_listener;

/* Listens at `path`, or with NULL at the default one, with mode 0600. A socket that nobody listens
 * on is replaced. A live one, or any other kind of file, is left alone, and this fails. */
opd_status opd_listener_open(opd_listener *listener, const char *path, opd_error *err);

/* Closes it and removes its files. */
void opd_listener_close(opd_listener *listener);

#endif
