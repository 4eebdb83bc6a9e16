#include "door.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "token.h"

static bool has_group;
static gid_t guests;
static opd_token token; /* empty, it matches nothing */

void opd_door_admit_group(gid_t group) {
  has_group = true;
  guests = group;
}

opd_status opd_door_read_token(const char *path, opd_error *err) {
  return opd_token_read(path, &token, err);
}

static bool has_guests_as_supplementary_group(int socket) {
  socklen_t size = 0;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
    return false;
  gid_t *groups = malloc(size);
  bool found = false;
  if (groups && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0)
    for (size_t i = 0; i < size / sizeof *groups; i++) found |= groups[i] == guests;
  free(groups);
  return found;
}

opd_status opd_door_identify(int socket, opd_process *out, opd_error *err) {
  struct ucred peer;
  *out = (opd_process){.user = OPD_TCP_USER};
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
    return opd_fail(err, OPD_PERMISSION_DENIED, "cannot tell whose this connection is");
  bool is_owner = peer.uid == 0 || peer.uid == geteuid();
  *out = opd_process_of(peer.pid, is_owner ? OPD_OWNERS : peer.uid);
  out->uid = peer.uid;
  if (is_owner || (has_group && (peer.gid == guests || has_guests_as_supplementary_group(socket))))
    return OPD_OK;
  return opd_fail(err, OPD_PERMISSION_DENIED,
                  "user %u is neither the daemon's user nor in a group that --group lets in",
                  peer.uid);
}

opd_status opd_door_check_token(opd_bytes offered, opd_error *err) {
  if (opd_token_matches(&token, offered.at, offered.len)) return OPD_OK;
  return opd_fail(err, OPD_UNAUTHENTICATED,
                  "the token is not the one in the daemon's --token-file");
}

bool opd_door_is_bearer(opd_bytes authorization) {
  static const char scheme[] = "Bearer ";
  size_t len = sizeof scheme - 1;
  return authorization.len > len && strncasecmp(authorization.at, scheme, len) == 0 &&
         opd_token_matches(&token, authorization.at + len, authorization.len - len);
}
