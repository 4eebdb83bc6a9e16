#include "socket_path.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

/* Anyone can make a folder of this name in the temporary directory, and then stand in for the
 * daemon or for its clients. */
static opd_status check_folder(const char *folder, bool create, opd_error *err) {
  if (create && mkdir(folder, 0700) != 0 && errno != EEXIST)
    return opd_fail(err, OPD_UNAVAILABLE, "cannot make %s: %s", folder, strerror(errno));
  struct stat about;
  if (lstat(folder, &about) != 0) return OPD_OK; /* binding or connecting will say why */
  if (S_ISDIR(about.st_mode) && about.st_uid == geteuid() && !(about.st_mode & 077)) return OPD_OK;
  return opd_fail(err, OPD_PERMISSION_DENIED, "%s must be a folder of this user's, with mode 0700",
                  folder);
}

opd_status opd_socket_address(const char *path, bool create, struct sockaddr_un *out,
                              opd_error *err) {
  char folder[PATH_MAX];
  const char *leaf = "";
  if (!path) path = variable("OPD_SOCKET");
  if (path && opd_address_is_tcp(path))
    return opd_invalid(err,
                       "--socket or OPD_SOCKET has a TCP address, and the daemon needs a path "
                       "there; it listens on TCP with --tcp");
  if (!path) {
    leaf = "/opd.sock";
    path = variable("XDG_RUNTIME_DIR");
  }
  if (!path) {
    const char *temporary = variable("TMPDIR");
    (void)snprintf(folder, sizeof folder, "%s/opd-%u", temporary ? temporary : "/tmp", geteuid());
    OPD_TRY(check_folder(folder, create, err));
    path = folder;
  }
  *out = (struct sockaddr_un){.sun_family = AF_UNIX};
  int len = snprintf(out->sun_path, sizeof out->sun_path, "%s%s", path, leaf);
  if (len == 0) return opd_invalid(err, "the socket's path is empty");
  if ((size_t)len >= sizeof out->sun_path)
    return opd_invalid(err, "the socket's path is longer than %zu bytes: %s%s",
                       sizeof out->sun_path - 1, path, leaf);
  return OPD_OK;
}
