#include "stall.h"

#include <uv.h>

#include "limit.h"

static void restart(opd_stall *stall) {
  uv_update_time(uv_default_loop());
  stall->since = uv_now(uv_default_loop());
  stall->moved = 0;
}

/* Progress leaves the alarm alone, so it may ring early. */
static void on_alarm(void *arg) {
  opd_stall *stall = arg;
  opd_alarm_drop(&stall->alarm);
  uint64_t waited = uv_now(uv_default_loop()) - stall->since;
  opd_error err;
  if (waited >= opd_limit.stall_timeout)
    (void)opd_past_limit(&err, stall_timeout);
  else if (opd_alarm_set(opd_limit.stall_timeout - waited, on_alarm, stall, &stall->alarm, &err) ==
           OPD_OK)
    return;
  stall->expire(stall, &err);
}

/* Without memory for an alarm it stays off, until it is next turned on. */
void opd_stall_toggle(opd_stall *stall) {
  opd_error err;
  if (stall->alarm)
    opd_alarm_drop(&stall->alarm);
  else if (opd_alarm_set(opd_limit.stall_timeout, on_alarm, stall, &stall->alarm, &err) == OPD_OK)
    restart(stall);
}

void opd_stall_add(opd_stall *stall, size_t len) {
  stall->moved += len;
  if (stall->moved >= OPD_FEW_BYTES) restart(stall);
}
