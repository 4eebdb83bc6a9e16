/* meter.h: counts what programs hold besides tensors against --max-program-memory. A short text can
 * ask for a great deal, and a run asks again at each level of a recursion. */
#ifndef OPD_METER_H
#define OPD_METER_H

#include "code.h"
#include "runtime.h"

/* Adds to a holder's `*charge`, which starts at 0. */
opd_status opd_meter_add(size_t *charge, size_t bytes, opd_error *err);
void opd_meter_clear(size_t *charge);

/* Gives way for `cx`, and charges the most that the work has held. Clear `charge` afterwards. */
typedef struct {
  opd_pacer pacer; /* first, so that it converts to this */
  opd_ctx *cx;
  size_t charge;
} opd_meter;

opd_meter opd_meter_make(opd_ctx *cx);

#endif
