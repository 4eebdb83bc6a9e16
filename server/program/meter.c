#include "meter.h"

#include "limit.h"

static size_t total;

opd_status opd_meter_add(size_t *charge, size_t bytes, opd_error *err) {
  if (bytes > opd_limit.max_program_memory - total) return opd_past_limit(err, max_program_memory);
  total += bytes;
  *charge += bytes;
  return OPD_OK;
}

void opd_meter_clear(size_t *charge) {
  total -= *charge;
  *charge = 0;
}

static opd_status charge_and_pause(opd_pacer *pacer, size_t held) {
  opd_meter *m = (opd_meter *)pacer;
  if (held > m->charge) OPD_TRY(opd_meter_add(&m->charge, held - m->charge, m->cx->err));
  return opd_context_pause(m->cx);
}

opd_meter opd_meter_make(opd_ctx *cx) { return (opd_meter){{charge_and_pause}, cx}; }
