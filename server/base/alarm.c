#include "alarm.h"

#include <stdlib.h>
#include <uv.h>

struct opd_alarm {
  uv_timer_t timer; /* first, so that it converts to the alarm */
  void (*ring)(void *arg);
};

static void on_timer(uv_timer_t *timer) { ((opd_alarm *)timer)->ring(timer->data); }
static void on_closed(uv_handle_t *timer) { free(timer); }

opd_status opd_alarm_set(uint64_t ms, void (*ring)(void *arg), void *arg, opd_alarm **out,
                         opd_error *err) {
  opd_alarm *alarm = malloc(sizeof *alarm);
  if (!alarm) return opd_no_memory(err);
  uv_timer_init(uv_default_loop(), &alarm->timer);
  alarm->timer.data = arg;
  alarm->ring = ring;
  uv_update_time(uv_default_loop());
  uv_timer_start(&alarm->timer, on_timer, ms + 1, 0); /* the loop's clock rounds down */
  *out = alarm;
  return OPD_OK;
}

void opd_alarm_drop(opd_alarm **alarm) {
  if (*alarm) uv_close((uv_handle_t *)&(*alarm)->timer, on_closed);
  *alarm = NULL;
}
