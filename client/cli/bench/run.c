#include "run.h"

#include <inttypes.h>
#include <math.h>

#include "answer.h"
#include "loop.h"

volatile sig_atomic_t opctl_run_interrupted;

/* Past these shares of the time, the figures say more about the generator than the daemon. */
static const double TOO_BUSY = 0.9;
static const double TOO_LATE = 0.01;

/* Before the clock starts */

opd_status opctl_ask_over_grpc(opctl_session *session, const char *method, const opd_kwarg *fields,
                               size_t nfields, const opd_value **result) {
  opd_error *err = session->err;
  opd_value *pairs = opd_arena_alloc(session->arena, 2 * nfields, sizeof *pairs);
  opd_message *response = opd_arena_alloc(session->arena, 1, sizeof *response);
  if (!pairs || !response) return opd_no_memory(err);
  for (size_t i = 0; i < nfields; i++) {
    pairs[2 * i] = opd_value_string(fields[i].name);
    pairs[2 * i + 1] = fields[i].value;
  }
  opd_value map = opd_value_map(pairs, nfields);
  opd_bytes request;
  OPD_TRY(opctl_link_encode(&opctl_grpc_transport, method, &map, session->arena, &request, err));
  OPD_TRY(opctl_find_target(session));
  opd_arena *brief = opd_arena_new(); /* a link that stayed would count as load on its replica */
  if (!brief) return opd_no_memory(err);
  opctl_link *link;
  opd_status status = opctl_link_open(&opctl_grpc_transport, session->target, brief, &link, err);
  if (status == OPD_OK)
    status = opctl_answer_await(link, request, (double)session->timeout_ms / 1e3, session->arena,
                                response);
  opd_arena_free(brief);
  OPD_TRY(status);
  *result = &response->body;
  return opctl_answer_status(response, err);
}

static opd_status ask(const opctl_loop *loop, opctl_link *link, opd_bytes request,
                      opd_message *out) {
  if (opctl_run_interrupted) return opd_fail(loop->err, OPD_CANCELLED, "interrupted");
  return opctl_answer_await(link, request, fmax(loop->settings->timeout, OPCTL_PATIENCE),
                            loop->arena, out);
}

static opd_status insist(const opctl_loop *loop, opctl_link *link, opd_bytes request) {
  opd_message response;
  OPD_TRY(ask(loop, link, request, &response));
  return opctl_answer_status(&response, loop->err);
}

static opd_status encode_hello(const opctl_loop *loop, const opd_target *target, opd_bytes *out) {
  const opctl_transport *transport = loop->settings->transport;
  bool with_token = target->is_tcp && transport->authenticates;
  opd_value pair[] = {opd_value_string("token"), opd_value_string(target->token.text)};
  opd_value fields = opd_value_map(pair, with_token);
  return opctl_link_encode(transport, with_token ? "authenticate" : "stats", &fields, loop->arena,
                           out, loop->err);
}

/* Waits for an answer, so that the daemon has accepted the client. */
static opd_status connect_client(const opctl_loop *loop, const opd_target *target, opd_bytes hello,
                                 opd_list puts, opctl_link **out) {
  OPD_TRY(opctl_link_open(loop->settings->transport, target, loop->arena, out, loop->err));
  OPD_TRY(insist(loop, *out, hello));
  for (size_t i = 0; i < puts.len; i++) OPD_TRY(insist(loop, *out, puts.at[i].string));
  return OPD_OK;
}

/* Learns the answer from an idle daemon. A call that can never work is refused here; any other
 * error is for the run to count. */
static opd_status try_call(const opctl_loop *loop, const opctl_load_call *from,
                           opctl_loop_call *call) {
  opd_message *response = opd_arena_alloc(loop->arena, 1, sizeof *response);
  if (!response) return opd_no_memory(loop->err);
  OPD_TRY(ask(loop, *loop->links, call->request, response));
  opd_status status = opctl_answer_status(response, loop->err);
  if (status == OPD_OK) call->expected = &response->body;
  if (status != OPD_INVALID_ARGUMENT && status != OPD_UNIMPLEMENTED && status != OPD_NOT_FOUND)
    return OPD_OK;
  opd_error cause = *loop->err;
  opd_error_set(loop->err, status,
                "%s\nThe call was %s.\nGive it other shapes, another dtype, or NAME=VALUE.",
                cause.message, from->label);
  opctl_workload_locate(loop->settings, from->recipe, loop->err);
  return status;
}

static opd_status prepare(opctl_loop *loop, const opd_target *target,
                          const opctl_workload *workload) {
  loop->ncalls = workload->ncalls;
  loop->calls = opd_arena_alloc(loop->arena, loop->ncalls, sizeof *loop->calls);
  loop->links = opd_arena_alloc(loop->arena, (size_t)loop->point.clients, sizeof(opctl_link *));
  if (!loop->calls || !loop->links) return opd_no_memory(loop->err);
  opd_bytes hello;
  OPD_TRY(encode_hello(loop, target, &hello));
  for (int64_t i = 0; i < loop->point.clients; i++)
    OPD_TRY_AT(connect_client(loop, target, hello, workload->puts, &loop->links[i]), loop->err,
               "client %" PRId64, i + 1);
  double total = 0;
  double so_far = 0;
  for (size_t i = 0; i < loop->ncalls; i++) total += workload->calls[i].recipe->weight;
  for (size_t i = 0; i < loop->ncalls; i++) {
    const opctl_load_call *from = &workload->calls[i];
    so_far += from->recipe->weight;
    loop->calls[i] = (opctl_loop_call){from->request, so_far / total, NULL,
                                       from->varies || loop->settings->shapes_only};
    OPD_TRY(try_call(loop, from, &loop->calls[i]));
  }
  return OPD_OK;
}

/* Afterwards */

static double microseconds(const opctl_histogram *histogram, double share) {
  return (double)opctl_histogram_quantile(histogram, share) / 1e3;
}

static opctl_latency latency_of(const opctl_histogram *h) {
  return (opctl_latency){h->sum / fmax(1, (double)h->count) / 1e3,
                         microseconds(h, 0.5),
                         microseconds(h, 0.9),
                         microseconds(h, 0.99),
                         microseconds(h, 0.999),
                         microseconds(h, 1)};
}

static const char *copy_text(opd_arena *arena, const char *text) {
  const char *copy = opd_arena_string(arena, text, strlen(text));
  return copy ? copy : "out of memory";
}

static void summarize(opctl_loop *loop, const opctl_workload *workload, opd_arena *arena,
                      opctl_result *out) {
  opctl_histogram *all = &loop->unsent_waits;
  for (size_t i = 0; i < loop->ncalls; i++) {
    const opctl_loop_call *call = &loop->calls[i];
    out->each[i] = (opctl_call_result){
        workload->calls[i].label, workload->calls[i].recipe->weight, call->counts,
        latency_of(&call->latencies),
        call->counts.errors ? copy_text(arena, call->first_error.message) : NULL};
    opctl_histogram_merge(all, &call->latencies);
    out->counts.calls += call->counts.calls;
    out->counts.errors += call->counts.errors;
    out->counts.wrong += call->counts.wrong;
    out->counts.timeouts += call->counts.timeouts;
  }
  out->latency = latency_of(all);
  while (all->count && out->curve_size < OPCTL_CURVE_SIZE) {
    double beyond = pow(10, -(double)out->curve_size / OPCTL_CURVE_STEPS);
    out->curve[out->curve_size++] = microseconds(all, 1 - beyond);
    if (beyond * (double)all->count < 1) break; /* that was the slowest call */
  }
  double elapsed = fmax(1, (double)loop->elapsed);
  double offering = loop->point.rate > 0 ? fmin(elapsed, (double)loop->duration) : elapsed;
  out->seconds = elapsed / 1e9;
  out->unsent = loop->unsent;
  out->offered_per_s = (double)(loop->sent + loop->unsent) * 1e9 / offering;
  out->calls_per_s = (double)out->counts.calls / out->seconds;
  out->busy = (double)loop->busy / elapsed;
  out->late = (double)loop->late / elapsed;
  bool delays_show = (double)loop->longest_delay / 1e3 > out->latency.p99 / 10;
  out->generator_limited = out->busy > TOO_BUSY || (out->late > TOO_LATE && delays_show);
}

/* Forgets the phase before, but for its wrong answers: no warm-up excuses those. */
static opd_status run_phase(opctl_loop *loop, size_t number, const char *what, double seconds) {
  for (opctl_loop_call *call = loop->calls; call < loop->calls + loop->ncalls; call++) {
    call->counts = (opctl_counts){.errors = call->counts.wrong, .wrong = call->counts.wrong};
    memset(&call->latencies, 0, sizeof call->latencies);
  }
  *loop = (opctl_loop){loop->settings, loop->point, loop->links, loop->calls,
                       loop->ncalls,   number,      what,        llround(seconds * 1e9),
                       loop->arena,    loop->err};
  return opctl_loop_run(loop);
}

opd_status opctl_run(opctl_session *session, const opctl_settings *settings,
                     const opctl_workload *workload, opctl_point point, size_t number,
                     opctl_result *out) {
  opd_error *err = session->err;
  OPD_TRY(opctl_find_target(session));
  opctl_loop loop = {settings, point, .arena = opd_arena_new(), .err = err};
  *out =
      (opctl_result){point, .ncalls = workload->ncalls,
                     .each = opd_arena_alloc(session->arena, workload->ncalls, sizeof *out->each)};
  opd_status status =
      loop.arena && out->each ? prepare(&loop, session->target, workload) : opd_no_memory(err);
  if (status == OPD_OK) {
    opd_status ending = run_phase(&loop, number, "warming up", settings->warmup);
    if (ending == OPD_OK)
      ending = run_phase(&loop, number, "measuring", settings->duration);
    else
      opd_error_prefix(err, "in the warm-up");
    if (ending != OPD_OK) out->cut_short = copy_text(session->arena, err->message);
    summarize(&loop, workload, session->arena, out);
  }
  opd_arena_free(loop.arena);
  return status;
}
