#include "lookout.h"

#include <uv.h>

enum {
  SWEEP_MS = 1,
  FIRST_RETRY_MS = 10,
  LAST_RETRY_MS = 5000,
  SHED_AFTER_MS = 1000,
  SHEDS_PER_TURN = 8
};

static LIST_HEAD(, opd_watched) busy;
static LIST_HEAD(, opd_watched) stuck; /* mute ones that wait for room, which a timer looks at */
static uv_timer_t retry;
static uint64_t retry_ms; /* doubles while none of those moves */
static uint64_t last_sweep;

/* Dozing rings that have yet to shed their pages. Those that fall asleep join the young, and the
 * two lists swap roles whenever the old have all shed. */
static LIST_HEAD(, opd_watched) dozing[2];
static bool young;
static uv_timer_t shedding;

void opd_lookout_forget(opd_watched *watched) {
  if (watched->listed) LIST_REMOVE(watched, link);
  watched->listed = false;
}

void opd_lookout_watch(opd_watched *watched, int wanted) {
  opd_lookout_forget(watched);
  LIST_INSERT_HEAD(&busy, watched, link);
  watched->listed = watched->used = true;
  watched->wanted = wanted;
  opd_ring_rouse(&watched->ring);
}

bool opd_lookout_is_busy(void) { return !LIST_EMPTY(&busy); }

static bool is_ready(const opd_watched *watched) {
  return opd_ring_is_ready(&watched->ring, watched->wanted) ||
         (watched->mute && (watched->wanted & OPD_RING_INPUT));
}

bool opd_lookout_look(void (*on_ready)(opd_watched *watched)) {
  bool any = false;
  opd_watched *watched;
  LIST_FOREACH (watched, &busy, link) {
    if (!is_ready(watched)) continue;
    on_ready(watched);
    any = true;
  }
  return any;
}

static void on_retry(uv_timer_t *timer) {
  for (opd_watched *watched = LIST_FIRST(&stuck), *next; watched; watched = next) {
    next = LIST_NEXT(watched, link);
    if (is_ready(watched)) opd_lookout_watch(watched, watched->wanted);
  }
  if (retry_ms < LAST_RETRY_MS) retry_ms *= 2;
  if (!LIST_EMPTY(&stuck)) uv_timer_start(timer, on_retry, retry_ms, 0);
}

/* See Note [An idle ring is its client's]. */
static void on_shed(uv_timer_t *timer) {
  for (int i = 0; i < SHEDS_PER_TURN && !LIST_EMPTY(&dozing[!young]); i++) {
    opd_watched *watched = LIST_FIRST(&dozing[!young]);
    opd_lookout_forget(watched);
    opd_segment_shed(watched->memory, OPD_RING_HEADER);
  }
  if (!LIST_EMPTY(&dozing[!young])) {
    uv_timer_start(timer, on_shed, 1, 0);
  } else if (!LIST_EMPTY(&dozing[young])) {
    young = !young;
    uv_timer_start(timer, on_shed, SHED_AFTER_MS, 0);
  }
}

static void shed_later(opd_watched *watched) {
  LIST_INSERT_HEAD(&dozing[young], watched, link);
  watched->listed = true;
  if (!shedding.loop) uv_timer_init(uv_default_loop(), &shedding);
  if (!uv_is_active((uv_handle_t *)&shedding)) uv_timer_start(&shedding, on_shed, 1, 0);
}

static void doze(opd_watched *watched) {
  if (is_ready(watched) || !opd_ring_doze(&watched->ring, watched->wanted)) return;
  opd_lookout_forget(watched);
  if (!watched->mute || !watched->wanted) {
    shed_later(watched);
    return;
  }
  LIST_INSERT_HEAD(&stuck, watched, link);
  watched->listed = true;
  if (!retry.loop) uv_timer_init(uv_default_loop(), &retry);
  if (uv_is_active((uv_handle_t *)&retry) && retry_ms == FIRST_RETRY_MS) return;
  retry_ms = FIRST_RETRY_MS;
  uv_timer_start(&retry, on_retry, retry_ms, 0);
}

static void let_doze(bool even_if_used) {
  for (opd_watched *watched = LIST_FIRST(&busy), *next; watched; watched = next) {
    next = LIST_NEXT(watched, link);
    if (even_if_used || !watched->used) doze(watched);
    watched->used = false;
  }
}

void opd_lookout_sweep(void) {
  uint64_t now = uv_now(uv_default_loop());
  if (now - last_sweep < SWEEP_MS) return;
  last_sweep = now;
  let_doze(false);
}

bool opd_lookout_rest(void) {
  let_doze(true);
  return !opd_lookout_is_busy();
}
