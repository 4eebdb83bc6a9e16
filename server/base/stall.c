#include "stall.h"

#include <uv.h>

#include "limit.h"

static size_t all_excused;

static void end_excuse(opd_stall *stall) {
  all_excused -= stall->excused;
  stall->excused = 0;
}

static void restart(opd_stall *stall) {
  end_excuse(stall);
  uv_update_time(uv_default_loop());
  stall->since = uv_now(uv_default_loop());
  stall->moved = 0;
}

/* See Note [Pauses are excused]. It is judged again after each timeout, since output may grow. */
static bool excuse(opd_stall *stall) {
  restart(stall);
  if (!stall->unread || all_excused + *stall->unread > opd_limit.max_all_unread / 8) return false;
  stall->excused = *stall->unread;
  all_excused += stall->excused;
  return true;
}

/* Progress leaves the alarm alone, so it may ring early. */
static void on_alarm(void *arg) {
  opd_stall *stall = arg;
  opd_alarm_drop(&stall->alarm);
  uint64_t waited = uv_now(uv_default_loop()) - stall->since;
  opd_error err;
  if (waited >= opd_limit.stall_timeout && excuse(stall)) waited = 0;
  if (waited >= opd_limit.stall_timeout)
    (void)opd_past_limit(&err, stall_timeout);
  else if (opd_alarm_set(opd_limit.stall_timeout - waited, on_alarm, stall, &stall->alarm, &err) ==
           OPD_OK)
    return;
  end_excuse(stall);
  stall->expire(stall, &err);
}

/* Without memory for an alarm it stays off, until it is next turned on. */
void opd_stall_toggle(opd_stall *stall) {
  opd_error err;
  end_excuse(stall);
  if (stall->alarm)
    opd_alarm_drop(&stall->alarm);
  else if (opd_alarm_set(opd_limit.stall_timeout, on_alarm, stall, &stall->alarm, &err) == OPD_OK)
    restart(stall);
}

void opd_stall_add(opd_stall *stall, size_t len) {
  stall->moved += len;
  if (stall->moved >= OPD_FEW_BYTES) restart(stall);
}
