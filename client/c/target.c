#include "target.h"

#include <errno.h>
#include <netinet/in.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "socket_path.h"
#include "tcp_tune.h"

#define DIGITS "0123456789"
#define NAME_LETTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ._-"

enum { DEFAULT_TIMEOUT_MS = 10000, MAX_HOST = 255 };

int64_t opd_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static const char *or_variable(const char *given, const char *name) {
  const char *value = given ? given : getenv(name);
  return given || (value && *value) ? value : NULL;
}

static bool is_number(const char *text) { return *text && !text[strspn(text, DIGITS)]; }

/* Finding */

static bool split_address(const char *text, opd_target *out) {
  bool bracketed = *text == '[';
  const char *host = text + bracketed;
  size_t len = strspn(host, bracketed ? NAME_LETTERS ":%" : NAME_LETTERS);
  const char *joint = bracketed ? "]:" : ":";
  if (!len || len > MAX_HOST || strncmp(host + len, joint, strlen(joint)) != 0) return false;
  const char *port = host + len + strlen(joint);
  if (!is_number(port) || strlen(port) >= sizeof out->port) return false;
  long number = strtol(port, NULL, 10);
  memcpy(out->host, host, len);
  memcpy(out->port, port, strlen(port));
  return number >= 1 && number <= UINT16_MAX;
}

static opd_status find_tcp(const char *address, const char *token_file, opd_target *out,
                           opd_error *err) {
  /* It is not quoted, since a token may have been put in it. */
  if (!split_address(address + strlen(OPD_TCP_PREFIX), out))
    return opd_invalid(err, "a TCP address must be tcp://HOST:PORT, with a port from 1 to 65535");
  (void)snprintf(out->name, sizeof out->name, "%s", address);
  if (token_file) return opd_token_read(token_file, &out->token, err);
  return opd_fail(err, OPD_UNAUTHENTICATED,
                  "%s needs a token: name its file in OPD_TOKEN_FILE, or in the option for it",
                  address);
}

opd_status opd_target_find(const opd_connect_options *options, opd_target *out, opd_error *err) {
  if (options->timeout_ms < 0) return opd_invalid(err, "timeout_ms must not be negative");
  const char *address = or_variable(options->address, "OPD_SOCKET");
  *out = (opd_target){.is_default = !options->address,
                      .timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS,
                      .is_tcp = address && opd_address_is_tcp(address)};
  if (out->is_tcp)
    return find_tcp(address, or_variable(options->token_file, "OPD_TOKEN_FILE"), out, err);
  OPD_TRY(opd_socket_address(address, false, &out->local, err));
  (void)snprintf(out->name, sizeof out->name, "%s", out->local.sun_path);
  return OPD_OK;
}

/* Dialling */

opd_status opd_target_is_silent(const opd_target *target, opd_error *err) {
  return opd_fail(err, OPD_UNAVAILABLE, "the daemon at %s did not answer within %g s", target->name,
                  target->timeout_ms / 1e3);
}

/* Gives 0 or an errno. The timeout for sending bounds connect, and no later send blocks. */
static int reach(int fd, const struct sockaddr *address, socklen_t size, int64_t deadline) {
  for (int64_t left; (left = deadline - opd_now_ms()) > 0;) {
    struct timeval wait = {left / 1000, left % 1000 * 1000};
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof wait) != 0) return errno;
    if (connect(fd, address, size) == 0) return 0;
    if (errno != EINTR && errno != EAGAIN && errno != EINPROGRESS && errno != EALREADY)
      return errno;
  }
  return ETIMEDOUT;
}

static int open_socket(const struct sockaddr *address, socklen_t size, int64_t deadline, int *out) {
  int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  int cause = reach(fd, address, size, deadline);
  if (cause)
    close(fd);
  else
    *out = fd;
  return cause;
}

static opd_status dial_tcp(const opd_target *target, int64_t deadline, int *out, opd_error *err) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found;
  int code = getaddrinfo(target->host, target->port, &hints, &found);
  if (code)
    return opd_fail(err, OPD_UNAVAILABLE, "cannot reach a daemon at %s: %s", target->name,
                    gai_strerror(code));
  int untried = 0;
  for (const struct addrinfo *at = found; at; at = at->ai_next) untried++;
  int cause = EHOSTUNREACH;
  /* Each has a share of the time, so that one which drops packets doesn't hide the next. */
  for (const struct addrinfo *at = found; at && cause; at = at->ai_next, untried--) {
    int64_t now = opd_now_ms();
    cause = open_socket(at->ai_addr, at->ai_addrlen, now + (deadline - now) / untried, out);
  }
  freeaddrinfo(found);
  if (cause == ETIMEDOUT) return opd_target_is_silent(target, err);
  if (cause)
    return opd_fail(err, OPD_UNAVAILABLE,
                    "cannot reach a daemon at %s: %s\nA daemon listens on TCP only with --tcp.",
                    target->name, strerror(cause));
  opd_tcp_tune(*out);
  return OPD_OK;
}

static bool is_trusted(uid_t uid) {
  if (uid == 0 || uid == geteuid()) return true;
  const char *user = or_variable(NULL, "OPD_DAEMON_USER");
  if (!user) return false;
  if (is_number(user)) return strtoull(user, NULL, 10) == uid;
  struct passwd entry;
  struct passwd *found = NULL;
  char strings[4096];
  return getpwnam_r(user, &entry, strings, sizeof strings, &found) == 0 && found &&
         found->pw_uid == uid;
}

static opd_status check_user(const opd_target *target, int fd, opd_error *err) {
  struct ucred peer = {.uid = (uid_t)-1};
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
      is_trusted(peer.uid))
    return OPD_OK;
  return opd_fail(err, OPD_PERMISSION_DENIED,
                  "the daemon at %s belongs to another user, %u; to trust it, set OPD_DAEMON_USER "
                  "to that user's name or number",
                  target->name, peer.uid);
}

static opd_status dial_local(const opd_target *target, int64_t deadline, int *out, opd_error *err) {
  const char *path = target->name;
  int fd = -1;
  int cause =
      open_socket((const struct sockaddr *)&target->local, sizeof target->local, deadline, &fd);
  if (cause == ETIMEDOUT) return opd_target_is_silent(target, err);
  if (cause == EACCES)
    return opd_fail(err, OPD_PERMISSION_DENIED,
                    "this user may not open %s; a daemon lets in other users with --group", path);
  bool named = !target->is_default;
  if (cause)
    return opd_fail(
        err, OPD_UNAVAILABLE, "cannot reach a daemon at %s: %s\nStart one with: opd %s%s%s&", path,
        strerror(cause), named ? "--socket '" : "", named ? path : "", named ? "' " : "");
  opd_status status = check_user(target, fd, err);
  if (status == OPD_OK)
    *out = fd;
  else
    close(fd);
  return status;
}

opd_status opd_target_dial(const opd_target *target, int64_t deadline, int *out, opd_error *err) {
  return (target->is_tcp ? dial_tcp : dial_local)(target, deadline, out, err);
}
