#include "prometheus.h"

#include <inttypes.h>

#include "escape.h"
#include "report.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
  const char *field, *name, *help;
} metric;

/* The ends of the names give the type and the unit, as Prometheus's conventions have it. */
static const metric of_daemon[] = {
    {"cpu_ns", "cpu_seconds_total", "Processor time of all the daemon's threads."},
    {"clients", "clients", "Connections and sessions."},
    {"clients_opened", "clients_opened_total", "Connections and sessions that there have been."},
    {"pending", "pending_requests", "Requests that are queued or running."},
    {"frames", "frames", "Remote kernels that are running."},
    {"handles", "handles", "Handles of all clients."},
    {"operators", "operators", "Operators, with those that are built in."},
    {"resident_bytes", "resident_memory_bytes", "The daemon's resident set."},
    {"tensor_bytes", "tensor_memory_bytes", "Memory of live tensors."},
    {"max_tensor_bytes", "tensor_memory_limit_bytes", "The limit on that, --max-memory."},
    {"cached_bytes", "cached_memory_bytes", "Freed blocks that are kept for reuse."},
    {"snapshot_bytes", "snapshot_memory_bytes", "Copies of tensors on their way to clients."},
    {"segment_bytes", "segment_memory_bytes", "Clients' shared memory that is mapped."},
    {"program_bytes", "program_memory_bytes", "Programs' code and registers."},
};

static const metric of_series[] = {
    {"calls", "calls_total", "Outermost calls that have ended, by the key of their first kernel."},
    {"runs", "kernel_runs_total", "Runs of kernels, in nested calls and programs too."},
    {"fallbacks", "fallbacks_total", "Runs of a backend's CPU fallback, or of vmap's slow loop."},
};

static const struct {
  const char *field, *label;
} phases[] = {{"queue_ns", "queue"}, {"kernel_ns", "kernel"}, {"remote_ns", "remote"}};

/* Parts of lines */

static void write_head(FILE *to, const char *name, const char *type, const char *help) {
  (void)fprintf(to, "# HELP opd_%s %s\n# TYPE opd_%s %s\n", name, help, name, type);
}

static void write_metric_head(FILE *to, const metric *m) {
  write_head(to, m->name, strstr(m->name, "_total") ? "counter" : "gauge", m->help);
}

/* See Note [Text stays text]. */
static void write_label(FILE *to, const char *before, const char *value) {
  (void)fprintf(to, "%s=\"", before);
  char piece[256];
  for (opd_bytes rest = opd_value_string(value).string; rest.len;) {
    size_t len = opd_escape(piece, sizeof piece, &rest, "");
    for (size_t i = 0; i < len; i++) {
      if (piece[i] == '\\' || piece[i] == '"') (void)fputc('\\', to);
      (void)fputc(piece[i], to);
    }
  }
  (void)fputc('"', to);
}

/* It leaves the braces open. */
static void begin_sample(FILE *to, const char *name, const opd_value *tally) {
  (void)fprintf(to, "opd_%s", name);
  write_label(to, "{op", opctl_text_of(tally, "op"));
  write_label(to, ",key", opctl_text_of(tally, "key"));
}

static void end_with_count(FILE *to, int64_t count) { (void)fprintf(to, "} %" PRId64 "\n", count); }

static void end_with_time(FILE *to, double ns) { (void)fprintf(to, "} %.9f\n", ns / 1e9); }

/* Gives the next entry of a map from names to counts. `*place` starts at 0. */
static bool next_count(const opd_value *map, size_t *place, const char **name, int64_t *count) {
  if (!map || map->kind != OPD_VALUE_MAP || *place == map->list.len) return false;
  opd_list pair = {&map->list.at[2 * (*place)++], 2};
  *name = pair.at->kind == OPD_VALUE_STRING ? pair.at->string.at : "";
  *count = opctl_int_at(pair, 1);
  return true;
}

/* Families */

static void write_daemon(FILE *to, const opd_value *metrics) {
  write_head(to, "build_info", "gauge", "Always 1, with the daemon's version.");
  write_label(to, "opd_build_info{version", opctl_text_of(metrics, "version"));
  end_with_count(to, 1);
  for (const metric *m = of_daemon; m < of_daemon + COUNT(of_daemon); m++) {
    write_metric_head(to, m);
    int64_t value = opctl_int_of(metrics, m->field);
    if (strstr(m->name, "_seconds"))
      (void)fprintf(to, "opd_%s %.9f\n", m->name, (double)value / 1e9);
    else
      (void)fprintf(to, "opd_%s %" PRId64 "\n", m->name, value);
  }
  write_head(to, "limit_refusals_total", "counter", "Refusals by each limit.");
  const opd_value *refusals = opd_value_get(metrics, "refusals");
  const char *limit;
  int64_t count;
  for (size_t place = 0; next_count(refusals, &place, &limit, &count);) {
    write_label(to, "opd_limit_refusals_total{limit", limit);
    end_with_count(to, count);
  }
}

static void write_counts(FILE *to, const metric *m, opd_list series) {
  write_metric_head(to, m);
  for (size_t i = 0; i < series.len; i++) {
    int64_t count = opctl_int_of(&series.at[i], m->field);
    if (!count) continue;
    begin_sample(to, m->name, &series.at[i]);
    end_with_count(to, count);
  }
}

static void write_errors(FILE *to, const opd_value *tally) {
  const char *code;
  int64_t count;
  for (size_t place = 0; next_count(opd_value_get(tally, "codes"), &place, &code, &count);) {
    begin_sample(to, "call_errors_total", tally);
    write_label(to, ",code", code);
    end_with_count(to, count);
  }
}

static void write_phases(FILE *to, const opd_value *tally) {
  for (size_t i = 0; opctl_int_of(tally, "calls") && i < COUNT(phases); i++) {
    begin_sample(to, "call_phase_seconds_total", tally);
    write_label(to, ",phase", phases[i].label);
    end_with_time(to, (double)opctl_int_of(tally, phases[i].field));
  }
}

static void write_histogram(FILE *to, const opd_value *tally, opd_list bounds) {
  if (!opctl_int_of(tally, "calls")) return;
  opd_list buckets = opctl_list_of(tally, "buckets");
  int64_t count = 0;
  for (size_t i = 0; i <= bounds.len; i++) {
    begin_sample(to, "call_duration_seconds_bucket", tally);
    if (i < bounds.len)
      (void)fprintf(to, ",le=\"%.9g\"", (double)opctl_int_at(bounds, i) / 1e9);
    else
      write_label(to, ",le", "+Inf");
    count += opctl_int_at(buckets, i);
    end_with_count(to, count);
  }
  double ns = 0;
  for (size_t i = 0; i < COUNT(phases); i++) ns += (double)opctl_int_of(tally, phases[i].field);
  begin_sample(to, "call_duration_seconds_sum", tally);
  end_with_time(to, ns);
  begin_sample(to, "call_duration_seconds_count", tally);
  end_with_count(to, count);
}

void opctl_prometheus_write(FILE *to, const opd_value *metrics) {
  write_head(to, "up", "gauge", "Whether the daemon answered.");
  (void)fprintf(to, "opd_up %d\n", metrics != NULL);
  if (!metrics) return;
  write_daemon(to, metrics);
  opd_list series = opctl_list_of(metrics, "series");
  for (size_t i = 0; i < COUNT(of_series); i++) write_counts(to, &of_series[i], series);
  write_head(to, "call_errors_total", "counter", "Outermost calls that failed.");
  for (size_t i = 0; i < series.len; i++) write_errors(to, &series.at[i]);
  write_head(to, "call_phase_seconds_total", "counter",
             "The calls' time in the queue, in the daemon's kernels and in other processes.");
  for (size_t i = 0; i < series.len; i++) write_phases(to, &series.at[i]);
  write_head(to, "call_duration_seconds", "histogram", "Time from a call's arrival to its answer.");
  opd_list bounds = opctl_list_of(metrics, "bounds_ns");
  for (size_t i = 0; i < series.len; i++) write_histogram(to, &series.at[i], bounds);
}
