#include "stranger.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "alarm.h"
#include "limit.h"

struct opd_stranger {
  opd_expel *expel;
  void *connection; /* NULL once it is being seen off */
  int socket;       /* from then on */
  bool given_up;
  size_t heard;
  opd_alarm *deadline;
  TAILQ_ENTRY(opd_stranger) in_all;
};

static TAILQ_HEAD(, opd_stranger) all = TAILQ_HEAD_INITIALIZER(all); /* oldest first */
static size_t count;
static bool stopping;

void opd_stranger_leave(opd_stranger *stranger) {
  if (stranger->socket >= 0) close(stranger->socket);
  opd_alarm_drop(&stranger->deadline);
  TAILQ_REMOVE(&all, stranger, in_all);
  count--;
  free(stranger);
}

void opd_stranger_give_up(opd_stranger *stranger) { stranger->given_up = true; }

static void turn_out(opd_stranger *stranger, opd_error *why) {
  opd_stranger_give_up(stranger);
  if (stranger->connection)
    stranger->expel(stranger->connection, why);
  else
    opd_stranger_leave(stranger);
}

static void on_deadline(void *stranger) {
  opd_error why;
  (void)opd_refuse(&why, greeting_timeout, OPD_UNAUTHENTICATED, "no token came within %zu ms",
                   opd_limit.greeting_timeout);
  turn_out(stranger, &why);
}

opd_stranger *opd_stranger_arrive(opd_expel *expel, void *connection) {
  opd_error err;
  if (count >= opd_limit.max_strangers) {
    (void)opd_past_limit(&err, max_strangers);
    turn_out(TAILQ_FIRST(&all), &err);
  }
  opd_stranger *stranger = malloc(sizeof *stranger);
  if (!stranger) return NULL;
  *stranger = (opd_stranger){expel, connection, .socket = -1};
  if (opd_alarm_set(opd_limit.greeting_timeout, on_deadline, stranger, &stranger->deadline, &err) !=
      OPD_OK) {
    free(stranger);
    return NULL;
  }
  TAILQ_INSERT_TAIL(&all, stranger, in_all);
  count++;
  return stranger;
}

size_t opd_stranger_allowance(const opd_stranger *stranger) {
  return opd_limit.max_greeting - stranger->heard;
}

void opd_stranger_charge(opd_stranger *stranger, size_t len) { stranger->heard += len; }

opd_status opd_stranger_check(const opd_stranger *stranger, opd_error *err) {
  if (opd_stranger_allowance(stranger)) return OPD_OK;
  return opd_refuse(err, max_greeting, OPD_UNAUTHENTICATED, "no token came within %zu bytes",
                    opd_limit.max_greeting);
}

void opd_stranger_see_off(opd_stranger *stranger, int socket) {
  stranger->connection = NULL;
  if (stopping)
    shutdown(socket, SHUT_RDWR); /* or the daemon would linger for as long as the peer sent */
  else if (!stranger->given_up && shutdown(socket, SHUT_WR) == 0)
    stranger->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  if (stranger->socket < 0) opd_stranger_leave(stranger);
}

void opd_strangers_stop(void) {
  stopping = true;
  for (opd_stranger *stranger = TAILQ_FIRST(&all), *next; stranger; stranger = next) {
    next = TAILQ_NEXT(stranger, in_all);
    if (!stranger->connection) opd_stranger_leave(stranger);
  }
}
