#include "linger.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "drain.h"

/* An idle peer may never close. So one has also done when no byte has moved for QUIET_MS, and none
 * waits for room in its window. */
enum { QUIET_MS = 50, READ_SIZE = 64 << 10, MAX_READS = 128 };

typedef struct lingerer {
  int socket;
  int queued; /* output that the peer had not taken, at the last look */
  uint64_t last_moved;
  LIST_ENTRY(lingerer) in_all;
} lingerer;

static LIST_HEAD(, lingerer) all;

typedef enum { SILENT, SPOKE, ENDED } hearing;

static hearing drop_input(int socket) {
  static char buffer[READ_SIZE];
  for (int i = 0; i < MAX_READS; i++) {
    ssize_t len = recv(socket, buffer, sizeof buffer, 0);
    if (len < 0 && errno == EAGAIN) return i ? SPOKE : SILENT;
    if (len <= 0) return ENDED;
  }
  return SPOKE;
}

/* A Unix socket has no SIOCOUTQNSD, since what is written is with the peer already. */
static int measure(int socket, unsigned long queue) {
  int bytes;
  return ioctl(socket, queue, &bytes) == 0 ? bytes : 0;
}

static bool has_done(lingerer *l) {
  hearing heard = drop_input(l->socket);
  if (heard == ENDED) return true;
  uint64_t now = uv_now(uv_default_loop());
  int queued = measure(l->socket, SIOCOUTQ);
  if (heard == SPOKE || queued != l->queued) l->last_moved = now;
  l->queued = queued;
  return now - l->last_moved >= QUIET_MS && !measure(l->socket, SIOCOUTQNSD);
}

void opd_linger_close(int socket) {
  lingerer *l = opd_is_draining() ? malloc(sizeof *l) : NULL;
  if (!l) {
    close(socket);
    return;
  }
  shutdown(socket, SHUT_WR);
  *l = (lingerer){.socket = socket, .queued = -1};
  LIST_INSERT_HEAD(&all, l, in_all);
}

bool opd_linger_tend(bool patient) {
  for (lingerer *l = LIST_FIRST(&all), *next; l; l = next) {
    next = LIST_NEXT(l, in_all);
    if (!has_done(l) && patient) continue;
    close(l->socket);
    LIST_REMOVE(l, in_all);
    free(l);
  }
  return !LIST_EMPTY(&all);
}
