/* listener.h: a listening socket and, if it is a Unix one, its file. */
#ifndef OPD_LISTENER_H
#define OPD_LISTENER_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/un.h>

#include "tcp.h"

/* Where to listen. */
typedef struct {
  const char *socket; /* NULL for the default */
  bool has_group;
  gid_t group;
  opd_tcp_address tcp;
  int inherited; /* how many sockets a service manager passed; see manager.h */
  bool inherits_unix, inherits_tcp;
} opd_entrances;

/* Checks the sockets that a service manager passed, and notes them. Call it before opening any. */
opd_status opd_entrances_inherit(opd_entrances *at, opd_error *err);

static inline bool opd_entrances_have_tcp(const opd_entrances *at) {
  return at->tcp.len || at->inherits_tcp;
}

typedef struct {
  int fd;
  bool is_tcp;
  bool is_inherited; /* it outlives the daemon, with its file and its queue */
  char tcp_name[OPD_TCP_NAME_SIZE];
  int lock; /* -1 if it has no files */
  struct sockaddr_un address;
  char lock_path[sizeof(struct sockaddr_un) + 8];
} opd_listener;

/* Listens on the Unix socket, with mode 0600, or 0660 for a group. A socket that nobody listens
 * on is replaced. A live one, or any other kind of file, is left alone, and this fails. */
opd_status opd_listener_open(opd_listener *listener, const opd_entrances *at, opd_error *err);
opd_status opd_listener_open_tcp(opd_listener *listener, const opd_entrances *at, opd_error *err);
opd_status opd_listener_adopt(opd_listener *listener, int fd, opd_error *err);

/* Closes it and removes its files. */
void opd_listener_close(opd_listener *listener);

#endif
