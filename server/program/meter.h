/* meter.h: counts what programs hold besides tensors against --max-program-memory. A short text can
 * ask for a great deal, and a run asks again at each level of a recursion. */
#ifndef OPD_METER_H
#define OPD_METER_H

#include "code.h"
#include "runtime.h"

/* Start with zeros. While it has bytes it keeps its account open. */
typedef struct {
  size_t bytes;
  struct opd_account *account; /* NULL if nobody pays */
} opd_charge;

/* Adds to a holder's charge. The first `payer` pays for all of it, until it is cleared. */
opd_status opd_meter_add(opd_charge *charge, struct opd_account *payer, size_t bytes,
                         opd_error *err);
void opd_meter_clear(opd_charge *charge);
size_t opd_meter_total(void); /* of all charges */

/* Likewise, for the client whose request `cx` serves. */
static inline opd_status opd_meter_charge(opd_ctx *cx, opd_charge *charge, size_t bytes) {
  return opd_meter_add(charge, opd_context_account(cx), bytes, cx->err);
}

/* Gives way for `cx`, and charges the most that the work has held. Clear `charge` afterwards. */
typedef struct {
  opd_pacer pacer; /* first, so that it converts to this */
  opd_ctx *cx;
  opd_charge charge;
} opd_meter;

opd_meter opd_meter_make(opd_ctx *cx);

#endif
