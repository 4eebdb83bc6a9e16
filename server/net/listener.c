/* By hand, because uv_pipe_bind cuts a long path short and takes the mode from the umask. */
#include "listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "manager.h"
#include "socket_path.h"

enum { SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

static opd_status cannot_listen(const opd_listener *listener, const char *why, opd_error *err) {
  return opd_fail(err, OPD_UNAVAILABLE, "cannot listen on %s: %s", listener->address.sun_path, why);
}

/* Of two daemons that start together and find a stale socket, only one may replace it. */
static opd_status take_lock(opd_listener *listener, opd_error *err) {
  for (;;) {
    int fd = open(listener->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0) return cannot_listen(listener, strerror(errno), err);
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
      const char *why = errno == EWOULDBLOCK ? "another daemon is running there" : strerror(errno);
      close(fd);
      return cannot_listen(listener, why, err);
    }
    struct stat about;
    if (fstat(fd, &about) != 0 || about.st_nlink > 0) {
      listener->lock = fd;
      return OPD_OK;
    }
    close(fd); /* its last holder removed it meanwhile */
  }
}

static opd_status remove_if_stale(const opd_listener *listener, opd_error *err) {
  const char *path = listener->address.sun_path;
  struct stat about;
  if (lstat(path, &about) != 0) return OPD_OK;
  if (!S_ISSOCK(about.st_mode))
    return cannot_listen(listener, "it exists and is not a socket", err);
  int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
  if (probe < 0) return cannot_listen(listener, strerror(errno), err);
  bool stale =
      connect(probe, (const struct sockaddr *)&listener->address, sizeof listener->address) != 0 &&
      errno == ECONNREFUSED;
  close(probe);
  if (!stale) return cannot_listen(listener, "another process is listening there", err);
  return unlink(path) == 0 ? OPD_OK : cannot_listen(listener, strerror(errno), err);
}

static opd_status bind_socket(opd_listener *listener, opd_error *err) {
  int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
  /* The file takes the socket's mode, so it is never open to others, even for a moment. */
  if (fd >= 0 && fchmod(fd, 0600) == 0 &&
      bind(fd, (const struct sockaddr *)&listener->address, sizeof listener->address) == 0 &&
      listen(fd, SOMAXCONN) == 0) {
    listener->fd = fd;
    return OPD_OK;
  }
  opd_status status = cannot_listen(listener, strerror(errno), err);
  if (fd >= 0) close(fd);
  return status;
}

/* The group first, so that the file is never open to another. */
static opd_status open_to_group(const opd_listener *listener, gid_t group, opd_error *err) {
  const char *path = listener->address.sun_path;
  if (lchown(path, (uid_t)-1, group) == 0 && chmod(path, 0660) == 0) return OPD_OK;
  return opd_fail(err, OPD_UNAVAILABLE,
                  "--group: cannot give %s to group %u: %s; is the daemon's user a member?", path,
                  group, strerror(errno));
}

opd_status opd_listener_open_tcp(opd_listener *listener, const opd_entrances *at, opd_error *err) {
  *listener = (opd_listener){.fd = -1, .is_tcp = true, .lock = -1};
  OPD_TRY_AT(opd_tcp_listen(&at->tcp, &listener->fd, listener->tcp_name, err), err, "--tcp");
  return OPD_OK;
}

opd_status opd_listener_open(opd_listener *listener, const opd_entrances *at, opd_error *err) {
  *listener = (opd_listener){.fd = -1, .lock = -1};
  OPD_TRY(opd_socket_address(at->socket, true, &listener->address, err));
  (void)snprintf(listener->lock_path, sizeof listener->lock_path, "%s.lock",
                 listener->address.sun_path);
  OPD_TRY(take_lock(listener, err));
  opd_status status = remove_if_stale(listener, err);
  if (status == OPD_OK) status = bind_socket(listener, err);
  if (status == OPD_OK && at->has_group) status = open_to_group(listener, at->group, err);
  if (status != OPD_OK) opd_listener_close(listener);
  return status;
}

/* Returns why the daemon can't accept from `fd`, or NULL. */
static const char *examine(int fd, opd_tcp_address *address) {
  int type;
  int listens;
  address->len = sizeof address->at;
  if (getsockname(fd, (struct sockaddr *)&address->at, &address->len) != 0 ||
      getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0 ||
      getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0)
    return strerror(errno);
  int family = address->at.ss_family;
  if (type != SOCK_STREAM || !listens) return "expected a stream socket that listens (Accept=no)";
  if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
    return "expected a Unix or TCP socket";
  return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? NULL : strerror(errno);
}

/* It is not made to listen again: clients would then see this user behind it, and not root. */
opd_status opd_listener_adopt(opd_listener *listener, int fd, opd_error *err) {
  opd_tcp_address address = {0};
  const char *flaw = examine(fd, &address);
  if (flaw) return opd_invalid(err, "LISTEN_FDS: descriptor %d: %s", fd, flaw);
  *listener = (opd_listener){
      .fd = fd, .is_tcp = address.at.ss_family != AF_UNIX, .is_inherited = true, .lock = -1};
  if (listener->is_tcp) {
    opd_tcp_write_name(&address, listener->tcp_name);
  } else {
    memcpy(&listener->address, &address.at, sizeof listener->address - 1);
    if (!listener->address.sun_path[0]) listener->address.sun_path[0] = '@'; /* it is abstract */
  }
  return OPD_OK;
}

opd_status opd_entrances_inherit(opd_entrances *at, opd_error *err) {
  OPD_TRY(opd_manager_count_inherited(&at->inherited, err));
  for (int i = 0; i < at->inherited; i++) {
    opd_listener listener;
    OPD_TRY(opd_listener_adopt(&listener, OPD_FIRST_INHERITED + i, err));
    *(listener.is_tcp ? &at->inherits_tcp : &at->inherits_unix) = true;
  }
  return OPD_OK;
}

void opd_listener_close(opd_listener *listener) {
  if (listener->fd >= 0) {
    if (listener->lock >= 0) unlink(listener->address.sun_path);
    close(listener->fd);
  }
  if (listener->lock >= 0) {
    unlink(listener->lock_path);
    close(listener->lock);
  }
  listener->fd = listener->lock = -1;
}
