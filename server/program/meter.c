#include "meter.h"

#include "allocator.h"
#include "limit.h"

static size_t total;

size_t opd_meter_total(void) { return total; }

opd_status opd_meter_add(opd_charge *charge, opd_account *payer, size_t bytes, opd_error *err) {
  opd_account *account = charge->bytes ? charge->account : payer;
  if (bytes > opd_limit.max_program_memory - total) return opd_past_limit(err, max_program_memory);
  if (account && bytes > opd_limit.max_client_program_memory - account->for_programs)
    return opd_refuse(err, max_client_program_memory, OPD_RESOURCE_EXHAUSTED,
                      "past this client's share of --max-program-memory, %zu bytes",
                      opd_limit.max_client_program_memory);
  if (account) {
    account->refs += bytes && !charge->bytes;
    account->for_programs += bytes;
  }
  total += bytes;
  *charge = (opd_charge){charge->bytes + bytes, account};
  return OPD_OK;
}

void opd_meter_clear(opd_charge *charge) {
  if (charge->bytes && charge->account) {
    charge->account->for_programs -= charge->bytes;
    opd_account_close(charge->account);
  }
  total -= charge->bytes;
  *charge = (opd_charge){0};
}

static opd_status charge_and_pause(opd_pacer *pacer, size_t held) {
  opd_meter *m = (opd_meter *)pacer;
  if (held > m->charge.bytes) OPD_TRY(opd_meter_charge(m->cx, &m->charge, held - m->charge.bytes));
  return opd_context_pause(m->cx);
}

opd_meter opd_meter_make(opd_ctx *cx) { return (opd_meter){{charge_and_pause}, cx}; }
