#include "drain.h"

#include <uv.h>

enum { READING_MS = 1000 };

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

static bool is_reading(const opd_client *client) {
  return uv_now(uv_default_loop()) < client->reads_until;
}

bool opd_drain_awaits(const opd_client *client) { return client->pending || is_reading(client); }

void opd_drain_note(const opd_request *request) {
  if (!draining || request->parent || !(request->promises || request->fetches)) return;
  uv_update_time(uv_default_loop());
  request->client->reads_until = uv_now(uv_default_loop()) + READING_MS;
}

opd_status opd_drain_admit(const opd_request *request, opd_error *err) {
  /* One with no handler only lets go of something. A fleeting client's is a gRPC call that was let
   * in as a stream; see Note [Two GOAWAYs]. */
  if (!draining || request->parent || !request->handler || request->client->fleeting ||
      borrows(request))
    return OPD_OK;
  const opd_client *client = request->client;
  if (request->fetches && (client->pending > 1 || is_reading(client))) return OPD_OK;
  return opd_drain_check(err);
}
