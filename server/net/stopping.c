#include "stopping.h"

#include <uv.h>

#include "connection.h"
#include "drain.h"
#include "limit.h"
#include "linger.h"
#include "task.h"

/* Progress is looked at on a timer, so that serving pays nothing to keep count of it. */
enum { TICK_MS = 2 };

static opd_phase phase;
static uint64_t began;
static uv_timer_t tick;
static bool over;

static uint64_t elapsed(void) { return uv_now(uv_default_loop()) - began; }

opd_phase opd_stopping_phase(void) { return phase; }

uint64_t opd_stopping_time_left(void) {
  return elapsed() < opd_limit.stop_timeout ? opd_limit.stop_timeout - elapsed() : 0;
}

bool opd_stopping_has_just_begun(void) { return elapsed() < OPD_CROSSING_MS; }

bool opd_stopping_is_over(void) { return over; }

static void enter(opd_phase next) {
  if (phase >= next) return;
  phase = next;
  opd_connections_stop();
}

static void on_tick(uv_timer_t *timer) {
  (void)timer;
  if (!opd_stopping_time_left()) enter(OPD_CUT);
  if (phase == OPD_DRAINING && !opd_connections_have_work()) enter(OPD_CLOSING);
  bool lingers = opd_linger_tend(phase != OPD_CUT);
  over = !lingers && !opd_connections_exist() && !opd_tasks_exist();
}

void opd_stopping_signal(void) {
  if (phase != OPD_SERVING) {
    enter(OPD_CUT);
    return;
  }
  uv_loop_t *loop = uv_default_loop();
  uv_update_time(loop);
  began = uv_now(loop);
  opd_drain_begin();
  enter(OPD_DRAINING);
  uv_timer_init(loop, &tick);
  uv_timer_start(&tick, on_tick, 0, TICK_MS);
}
