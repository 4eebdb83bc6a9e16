#include "manager.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <uv.h>

#include "limit.h"
#include "log.h"

static int channel = -1;
static struct sockaddr_un address;
static socklen_t address_len;
static uint64_t watchdog_us; /* 0 for none */
static uv_timer_t feeding;

/* Leaves `*out` alone if the variable is unset. */
static opd_status read_variable(const char *name, uint64_t most, uint64_t *out, opd_error *err) {
  const char *text = getenv(name);
  if (!text || !*text) return OPD_OK;
  char *end;
  errno = 0;
  *out = strtoull(text, &end, 10);
  if (isdigit((unsigned char)*text) && !*end && !errno && *out <= most) return OPD_OK;
  return opd_invalid(err, "%s: expected a whole number up to %ju, got '%s'", name, (uintmax_t)most,
                     text);
}

opd_status opd_manager_count_inherited(int *out, opd_error *err) {
  uint64_t pid = 0;
  uint64_t count = 0;
  OPD_TRY(read_variable("LISTEN_PID", INT32_MAX, &pid, err));
  if (pid == (uint64_t)getpid())
    OPD_TRY(read_variable("LISTEN_FDS", OPD_MAX_INHERITED, &count, err));
  *out = (int)count;
  return OPD_OK;
}

opd_status opd_manager_find(opd_error *err) {
  const char *path = getenv("NOTIFY_SOCKET");
  if (!path || !*path) return OPD_OK;
  size_t len = strlen(path);
  if (!strchr("/@", *path) || len >= sizeof address.sun_path)
    return opd_invalid(err, "NOTIFY_SOCKET: expected a Unix socket's /PATH or @NAME, got '%s'",
                       path);
  address.sun_family = AF_UNIX;
  memcpy(address.sun_path, path, len);
  if (*path == '@') address.sun_path[0] = '\0';
  address_len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);

  uint64_t pid = (uint64_t)getpid();
  OPD_TRY(read_variable("WATCHDOG_PID", INT32_MAX, &pid, err));
  if (pid == (uint64_t)getpid())
    OPD_TRY(read_variable("WATCHDOG_USEC", UINT64_MAX, &watchdog_us, err));

  /* Now, since clients may take every descriptor later. */
  channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  struct timeval patience = {.tv_sec = 5};
  if (channel < 0 || setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0)
    return opd_fail(err, OPD_UNAVAILABLE, "NOTIFY_SOCKET: %s", strerror(errno));
  return OPD_OK;
}

static void say(const char *state, int flags) {
  if (channel < 0 || sendto(channel, state, strlen(state), flags | MSG_NOSIGNAL,
                            (const struct sockaddr *)&address, address_len) >= 0)
    return;
  const char *reason = strerror(errno);
  opd_log(notify_failed, opd_log_text("state", state), opd_log_text("reason", reason));
}

static void feed(uv_timer_t *timer) {
  (void)timer;
  say("WATCHDOG=1", MSG_DONTWAIT);
}

void opd_manager_say_ready(void) {
  say("READY=1", 0); /* the one message that is worth a wait: without it the start fails */
  if (!watchdog_us) return;
  uint64_t period_ms = watchdog_us / 1000 / 3 + 1; /* so that one may be lost */
  uv_timer_init(uv_default_loop(), &feeding);
  uv_timer_start(&feeding, feed, 0, period_ms);
}

/* Asks for the time that --stop-timeout allows, in case the unit's own is shorter. */
void opd_manager_say_stopping(void) {
  enum { TO_EXIT_MS = 5000 };
  char state[64];
  (void)snprintf(state, sizeof state, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%zu",
                 (opd_limit.stop_timeout + TO_EXIT_MS) * 1000);
  say(state, MSG_DONTWAIT);
}
