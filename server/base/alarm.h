/* alarm.h: a timer on the default loop that, unlike libuv's, its owner can drop at any moment. */
#ifndef OPD_ALARM_H
#define OPD_ALARM_H

#include <stdint.h>

#include "opd/status.h"

typedef struct opd_alarm opd_alarm;

/* Calls `ring(arg)` once, no sooner than `ms` from now. Rung or not, the alarm must be dropped. */
opd_status opd_alarm_set(uint64_t ms, void (*ring)(void *arg), void *arg, opd_alarm **out,
                         opd_error *err);

/* Ends `*alarm`, if there is one, and leaves NULL. */
void opd_alarm_drop(opd_alarm **alarm);

#endif
