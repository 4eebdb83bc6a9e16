/* The method `metrics`. It gives way between tallies, which outlast it and so lend their names. */
#include <time.h>
#include <uv.h>

#include "answer.h"
#include "frame.h"
#include "limit.h"
#include "meter.h"
#include "method.h"
#include "task.h"
#include "turn.h"

static opd_value count(uint64_t n) { return opd_value_int((int64_t)n); }

static opd_value show_tally(opd_answer *a, const opd_tally *tally) {
  opd_value buckets = OPD_EMPTY_LIST;
  uint64_t calls = 0;
  size_t used = OPD_BUCKET_COUNT;
  while (used && !tally->buckets[used - 1]) used--;
  for (size_t i = 0; i < used; i++) {
    opd_answer_append(a, &buckets, count(tally->buckets[i]));
    calls += tally->buckets[i];
  }
  opd_member codes[OPD_STATUS_END];
  size_t code_count = 0;
  uint64_t errors = 0;
  for (opd_status code = OPD_OK; code < OPD_STATUS_END; code++) {
    if (!tally->errors[code]) continue;
    codes[code_count++] = (opd_member){opd_status_name(code), count(tally->errors[code])};
    errors += tally->errors[code];
  }
  return OPD_RECORD(
      a, {"op", opd_value_string(tally->op)}, {"key", opd_value_string(tally->key)},
      {"calls", count(calls)}, {"errors", count(errors)},
      {"codes", opd_answer_record(a, codes, code_count)}, {"queue_ns", count(tally->time.queue_ns)},
      {"kernel_ns", count(tally->time.kernel_ns)}, {"remote_ns", count(tally->time.remote_ns)},
      {"buckets", buckets}, {"runs", count(tally->runs)}, {"fallbacks", count(tally->fallbacks)});
}

static opd_value show_bounds(opd_answer *a) {
  opd_value bounds = OPD_EMPTY_LIST;
  for (int i = 0; i < OPD_BUCKET_COUNT - 1; i++)
    opd_answer_append(a, &bounds, count((uint64_t)OPD_FIRST_BUCKET_NS << i));
  return bounds;
}

static opd_value show_refusals(opd_answer *a) {
  opd_member limits[OPD_LIMIT_COUNT];
  for (size_t i = 0; i < OPD_LIMIT_COUNT; i++)
    limits[i] = (opd_member){opd_limit_rows[i].name, count(opd_limit_refusals(&opd_limit_rows[i]))};
  return opd_answer_record(a, limits, OPD_LIMIT_COUNT);
}

static uint64_t processor_ns(void) {
  struct timespec used = {0};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

static opd_status metrics(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  if (!opd_user_has(opd_request_user(request), OPD_RIGHT_WATCH))
    return opd_deny(err, OPD_RIGHT_WATCH, "metrics: they say what other users call");
  OPD_TRY(opd_turn_take(request, context));
  opd_answer answer = {request->message.arena}, *a = &answer;
  opd_value series = OPD_EMPTY_LIST;
  for (size_t i = 1; i <= opd_tally_count() && !a->failed; i++) {
    opd_answer_append(a, &series, show_tally(a, opd_tallies[i]));
    OPD_TRY_AT(opd_context_pause(&context->cx), err, "metrics");
  }
  size_t resident = 0;
  (void)uv_resident_set_memory(&resident); /* it needs /proc, and a spare descriptor */
  *result = OPD_RECORD(
      a, {"version", opd_value_string(OPD_VERSION)}, {"now_ns", count(uv_hrtime())},
      {"cpu_ns", count(processor_ns())}, {"clients", count(opd_client_count())},
      {"clients_opened", count(opd_client_total())}, {"pending", count(opd_request_count() - 1)},
      {"frames", count(opd_frame_count())}, {"handles", count(opd_handle_count())},
      {"operators", count(opd_registry_operator_count())}, {"resident_bytes", count(resident)},
      {"tensor_bytes", count(opd_runtime_tensor_bytes())},
      {"max_tensor_bytes", count(opd_limit.max_memory)},
      {"cached_bytes", count(opd_runtime_cached_bytes())},
      {"snapshot_bytes", count(opd_runtime_snapshot_bytes())},
      {"segment_bytes", count(opd_attachment_bytes())}, {"program_bytes", count(opd_meter_total())},
      {"refusals", show_refusals(a)}, {"bounds_ns", show_bounds(a)}, {"series", series});
  request->message.is_long = true;
  return opd_answer_check(a, err);
}

const opd_method opd_method_metrics = {"metrics", metrics};
