/* opctl bench: decides which runs to make, and whether they met the thresholds. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "report.h"
#include "run.h"

enum { EXIT_MISSED = 3, EXIT_SIGNALLED = 128, SEARCH_STEPS = 8 };

/* An open loop that achieves less than this share of what it offered has fallen behind. */
static const double KEEPING_UP = 0.95;

typedef struct {
  opctl_session *session;
  opctl_settings settings;
  opctl_report report;
  opctl_workload workload;
  bool fruitless; /* a search found no rate */
} bench;

/* Runs */

static int64_t failures(const opctl_result *run) {
  return run->counts.errors + run->counts.timeouts;
}

static const char *missed_threshold(const opctl_settings *s, const opctl_result *run) {
  double allowed = s->max_errors < 0 && s->search ? 0 : s->max_errors;
  if (allowed >= 0 && (double)failures(run) > allowed) return "--max-errors";
  if (s->max_p99 >= 0 && run->latency.p99 > s->max_p99 * 1e6) return "--max-p99";
  if (s->search) {
    double answered = run->calls_per_s + (double)failures(run) / run->seconds;
    return answered < KEEPING_UP * run->offered_per_s ? "the offered rate" : NULL;
  }
  return run->calls_per_s < s->min_rate ? "--min-rate" : NULL;
}

/* Fails if there should be no more runs. */
static opd_status run_once(bench *b, opctl_point point, const opctl_result **out) {
  opctl_result *run = &b->report.runs[b->report.nruns];
  OPD_TRY(opctl_run(b->session, &b->settings, &b->workload, point, b->report.nruns + 1, run));
  b->report.nruns++;
  *out = run;
  if (run->cut_short)
    return opd_fail(b->session->err, OPD_ABORTED, "the run was cut short: %s", run->cut_short);
  if (point.rate > 0 || !b->settings.search) run->missed = missed_threshold(&b->settings, run);
  return OPD_OK;
}

/* Bisects below the rate given, or else below what a closed loop achieves. */
static opd_status search(bench *b, opctl_point point) {
  const opctl_result *run;
  double good = 0;
  double bad = point.rate;
  if (point.rate == 0) {
    OPD_TRY(run_once(b, point, &run));
    point.rate = bad = ceil(run->calls_per_s);
  }
  for (int step = 0; step < SEARCH_STEPS && good < point.rate && good < 0.98 * bad; step++) {
    OPD_TRY(run_once(b, point, &run));
    *(run->missed ? &bad : &good) = point.rate;
    if (!run->missed && (!b->report.found || good > b->report.found->point.rate))
      b->report.found = run;
    point.rate = floor((good + bad) / 2);
  }
  b->fruitless |= good == 0 || good < b->settings.min_rate;
  return OPD_OK;
}

static opd_status sweep_load(bench *b, int64_t size) {
  const opctl_settings *s = &b->settings;
  for (size_t c = 0; c < s->clients.len; c++) {
    for (size_t d = 0; d < s->depths.len; d++) {
      for (size_t r = 0; r < s->rates.len; r++) {
        opctl_point point = {size, (int64_t)s->clients.at[c], (int64_t)s->depths.at[d],
                             s->rates.at[r]};
        const opctl_result *run;
        OPD_TRY(s->search ? search(b, point) : run_once(b, point, &run));
      }
    }
  }
  return OPD_OK;
}

static opd_status sweep(bench *b, int64_t max_bytes) {
  for (size_t i = 0; i < b->settings.sizes.len; i++) {
    int64_t size = (int64_t)b->settings.sizes.at[i];
    opd_arena *arena = opd_arena_new();
    if (!arena) return opd_no_memory(b->session->err);
    opd_status status =
        opctl_workload_make(b->session, &b->settings, size, max_bytes, arena, &b->workload);
    if (status == OPD_OK) status = sweep_load(b, size);
    opd_arena_free(arena);
    OPD_TRY(status);
  }
  return OPD_OK;
}

static opd_status give_verdict(bench *b) {
  opd_error *err = b->session->err;
  const opctl_settings *s = &b->settings;
  const char *missed = b->fruitless ? "no rate that was tried met the thresholds" : NULL;
  int64_t failed = 0;
  for (const opctl_result *run = b->report.runs; run < b->report.runs + b->report.nruns; run++) {
    if (run->counts.wrong) return opd_fail(err, OPD_DATA_LOSS, "some answers were wrong");
    if (s->search) continue;
    if (!missed) missed = run->missed;
    failed += failures(run);
  }
  if (failed && s->max_errors < 0)
    return opd_fail(err, OPD_ABORTED, "%" PRId64 " calls failed or timed out", failed);
  if (!missed) return OPD_OK;
  b->session->exit_status = EXIT_MISSED;
  return opd_fail(err, OPD_OUT_OF_RANGE, "%s%s", s->search ? "" : "missed the threshold ", missed);
}

/* Output */

static void close_file(void *file) { (void)fclose(file); }

static opd_status cannot_write(const char *path, opd_error *err) {
  return opd_fail(err, OPD_FAILED_PRECONDITION, "cannot write '%s': %s", path, strerror(errno));
}

/* Finds a bad path before the runs rather than after, and leaves what is there, or isn't, as it is.
 */
static opd_status check_path(opctl_session *session, const char *path) {
  if (!path || opctl_is_stdout(path)) return OPD_OK;
  FILE *file = fopen(path, "wxe");
  if (file)
    (void)remove(path);
  else
    file = fopen(path, "ae");
  return file ? opd_arena_defer(session->arena, close_file, file, session->err)
              : cannot_write(path, session->err);
}

static opd_status save(const opctl_report *report, const char *path,
                       void (*write)(FILE *to, const opctl_report *report), opd_error *err) {
  if (!path) return OPD_OK;
  FILE *file = opctl_is_stdout(path) ? stdout : fopen(path, "we");
  if (!file) return cannot_write(path, err);
  write(file, report);
  bool failed = ferror(file);
  failed |= (file == stdout ? fflush(file) : fclose(file)) != 0;
  return failed ? cannot_write(path, err) : OPD_OK;
}

static opd_status publish(const bench *b) {
  const opctl_settings *s = &b->settings;
  opd_error *err = b->session->err;
  if (b->session->json)
    OPD_TRY(opctl_report_json(&b->report, b->session->arena, err));
  else if (!opctl_is_stdout(s->csv) && !opctl_is_stdout(s->html))
    opctl_report_table(stdout, &b->report);
  (void)fflush(stdout); /* so that a verdict follows it */
  OPD_TRY(save(&b->report, s->csv, opctl_report_csv, err));
  return save(&b->report, s->html, opctl_report_html, err);
}

/* The process */

static void interrupt(int signal_number) { opctl_run_interrupted = signal_number; }

static void prepare_process(void) {
  struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  prctl(PR_SET_TIMERSLACK, 1UL);
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

static opd_status meet_daemon(bench *b, int64_t *max_bytes) {
  const opd_value *info;
  b->session->timeout_ms = (int64_t)(1e3 * fmax(b->settings.timeout, OPCTL_PATIENCE));
  OPD_TRY(opctl_ask(b->session, "info", NULL, 0, &info));
  const opd_value *version = opd_value_get(info, "version");
  const opd_value *capability = opd_value_get(info, "cpu_capability");
  const opd_value *limits = opd_value_get(info, "limits");
  const opd_value *limit = limits ? opd_value_get(limits, "max_message") : NULL;
  if (!version || version->kind != OPD_VALUE_STRING || !capability ||
      capability->kind != OPD_VALUE_STRING || !limit || limit->kind != OPD_VALUE_INT)
    return opd_fail(b->session->err, OPD_INTERNAL, "the daemon did not describe itself");
  b->report.version = version->string.at;
  b->report.capability = capability->string.at;
  *max_bytes = limit->integer;
  return OPD_OK;
}

opd_status opctl_bench(opctl_session *session) {
  bench b = {session, .report.settings = &b.settings};
  const opctl_settings *s = &b.settings;
  OPD_TRY(opctl_settings_read(session, &b.settings));
  if (s->transport == &opctl_grpc_transport) session->ask = opctl_ask_over_grpc;
  int64_t max_bytes;
  OPD_TRY(meet_daemon(&b, &max_bytes));
  OPD_TRY(check_path(session, s->csv));
  OPD_TRY(check_path(session, s->html));
  size_t runs =
      s->sizes.len * s->clients.len * s->depths.len * (s->search ? SEARCH_STEPS + 1 : s->rates.len);
  b.report.runs = opd_arena_alloc(session->arena, runs, sizeof *b.report.runs);
  if (!b.report.runs) return opd_no_memory(session->err);

  prepare_process();
  opd_status status = sweep(&b, max_bytes);
  if (opctl_run_interrupted) session->exit_status = EXIT_SIGNALLED + opctl_run_interrupted;
  if (b.report.nruns) OPD_TRY(publish(&b));
  return status == OPD_OK ? give_verdict(&b) : status;
}
