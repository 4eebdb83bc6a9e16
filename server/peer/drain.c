#include "drain.h"

static bool draining;

void opd_drain_begin(void) { draining = true; }

bool opd_is_draining(void) { return draining; }

opd_status opd_drain_check(opd_error *err) {
  if (!draining) return OPD_OK;
  return opd_fail(err, opd_daemon_stopping.code, "%s", opd_daemon_stopping.why);
}

/* A kernel may read its arguments without naming its frame. */
static bool borrows(const opd_request *request) {
  for (const opd_use *use = request->uses.first; use; use = use->next)
    if (use->handle && use->id < 0) return true;
  return false;
}

opd_status opd_drain_admit(const opd_request *request, opd_error *err) {
  /* One with no handler only lets go of something. A fleeting client's is a gRPC call that was let
   * in as a stream; see Note [Two GOAWAYs]. */
  if (!draining || request->parent || !request->handler || request->client->fleeting ||
      borrows(request))
    return OPD_OK;
  return opd_drain_check(err);
}
