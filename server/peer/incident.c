#include "incident.h"

#include "limit.h"
#include "log.h"
#include "request.h"

static void log_limit(const opd_limit_row *row, const char *cause) {
  opd_log(limit, opd_log_text("name", row->name), opd_log_text("reason", cause));
}

static opd_log_field microseconds(const char *key, uint64_t ns) {
  return opd_log_number(key, (int64_t)(ns / 1000));
}

/* Not by its tally's name, which past --max-series is "other". */
static void log_slow_call(const opd_request *request, opd_status status, const opd_phases *time) {
  const opd_operator *op = request->timing.op;
  opd_log(slow_call, opd_log_text("op", op ? op->schema->name : opd_request_subject(request)),
          OPD_LOG_CLIENT(request->client->owner.identity),
          microseconds("duration_us", opd_phases_total(time)),
          microseconds("queue_us", time->queue_ns), microseconds("remote_us", time->remote_ns),
          opd_log_text("code", opd_status_name(status)));
}

void opd_incidents_log(size_t slow_ms) {
  opd_limit_hook = log_limit;
  opd_slow_call_hook = slow_ms ? log_slow_call : NULL;
  opd_slow_call_ns = (uint64_t)slow_ms * 1000000;
}
