/* The report as one JSON object: the best run's fields, with the settings and every run. */
#include <math.h>

#include "print.h"
#include "report.h"
#include "utf8.h"

enum { MAX_FIELDS = 24 };

/* After memory has run out, nothing more is added. */
typedef struct {
  opd_arena *arena;
  bool failed;
} builder;

static opd_value new_list(builder *b, size_t room) {
  opd_value list = opd_value_list(opd_arena_alloc(b->arena, room, sizeof list), 0);
  b->failed |= !list.list.at;
  return list;
}

static void append(const builder *b, opd_value *list, opd_value item) {
  if (!b->failed) list->list.at[list->list.len++] = item;
}

static opd_value new_map(builder *b) {
  return opd_value_map(new_list(b, 2 * MAX_FIELDS).list.at, 0);
}

static void set(const builder *b, opd_value *map, const char *key, opd_value value) {
  if (b->failed) return;
  map->list.at[2 * map->list.len] = opd_value_string(key);
  map->list.at[2 * map->list.len++ + 1] = value;
}

static opd_value decimal(double x) { return opd_value_float(round(x * 1e3) / 1e3); }

static opd_value optional(double x, bool given) { return given ? decimal(x) : opd_value_none(); }

static opd_value text(const char *at) {
  if (!at) return opd_value_none();
  return (opd_value){.kind = OPD_VALUE_STRING, .string = {at, opd_utf8_valid(at, strlen(at))}};
}

static void set_figures(builder *b, opd_value *map, opctl_counts counts, opctl_latency latency) {
  set(b, map, "calls", opd_value_int(counts.calls));
  set(b, map, "errors", opd_value_int(counts.errors));
  set(b, map, "wrong_answers", opd_value_int(counts.wrong));
  set(b, map, "timeouts", opd_value_int(counts.timeouts));
  opd_value us = new_map(b);
  set(b, &us, "mean", decimal(latency.mean));
  set(b, &us, "p50", decimal(latency.p50));
  set(b, &us, "p90", decimal(latency.p90));
  set(b, &us, "p99", decimal(latency.p99));
  set(b, &us, "p99.9", decimal(latency.p999));
  set(b, &us, "max", decimal(latency.max));
  set(b, map, "latency_us", us);
}

static opd_value from_shapes(builder *b, const opctl_recipe *recipe, int64_t n) {
  opd_value shapes = new_list(b, recipe->nshapes);
  for (const opctl_shape *at = recipe->shapes; at < recipe->shapes + recipe->nshapes; at++) {
    opd_value sizes = new_list(b, OPD_MAX_DIMS);
    for (size_t d = 0; d < at->ndim; d++)
      append(b, &sizes, opd_value_int(at->size[d] == OPCTL_SIZE ? n : at->size[d]));
    append(b, &shapes, sizes);
  }
  return shapes;
}

static opd_value from_settings(builder *b, const opctl_settings *s, opctl_point point) {
  opd_value map = new_map(b);
  set(b, &map, "op", text(s->mix ? NULL : s->recipes->op));
  set(b, &map, "mix", text(s->mix));
  set(b, &map, "shapes", s->mix ? opd_value_none() : from_shapes(b, s->recipes, point.size));
  set(b, &map, "dtype",
      text(s->mix || !s->recipes->dtype ? NULL : opd_dtype_name(s->recipes->dtype)));
  set(b, &map, "size", opd_value_int(point.size));
  set(b, &map, "transport", text(s->transport->name));
  set(b, &map, "clients", opd_value_int(point.clients));
  set(b, &map, "pipeline", opd_value_int(point.depth));
  set(b, &map, "rate", optional(point.rate, point.rate > 0));
  set(b, &map, "arrivals", text(point.rate == 0 ? NULL : s->poisson ? "poisson" : "constant"));
  set(b, &map, "duration_s", decimal(s->duration));
  set(b, &map, "warmup_s", decimal(s->warmup));
  set(b, &map, "timeout_s", decimal(s->timeout));
  set(b, &map, "check", text(s->shapes_only ? "shapes" : "values"));
  set(b, &map, "seed", opd_value_int((int64_t)s->seed));
  set(b, &map, "max_p99_us", optional(s->max_p99 * 1e6, s->max_p99 >= 0));
  set(b, &map, "min_rate", optional(s->min_rate, s->min_rate >= 0));
  set(b, &map, "max_errors", optional(s->max_errors, s->max_errors >= 0));
  return map;
}

static opd_value from_run(builder *b, const opctl_settings *settings, const opctl_result *run) {
  opd_value map = new_map(b);
  set(b, &map, "calls_per_s", decimal(run->calls_per_s));
  set(b, &map, "offered_per_s", decimal(run->offered_per_s));
  set_figures(b, &map, run->counts, run->latency);
  set(b, &map, "unsent", opd_value_int(run->unsent));
  set(b, &map, "elapsed_s", decimal(run->seconds));
  set(b, &map, "generator_limited", opd_value_bool(run->generator_limited));
  set(b, &map, "generator_busy", decimal(run->busy));
  set(b, &map, "generator_late", decimal(run->late));
  set(b, &map, "missed", text(run->missed));
  set(b, &map, "cut_short", text(run->cut_short));
  opd_value calls = new_list(b, run->ncalls);
  for (const opctl_call_result *call = run->each; call < run->each + run->ncalls; call++) {
    opd_value one = new_map(b);
    set(b, &one, "call", text(call->label));
    set(b, &one, "weight", opd_value_float(call->weight));
    set_figures(b, &one, call->counts, call->latency);
    set(b, &one, "first_error", text(call->first_error));
    append(b, &calls, one);
  }
  set(b, &map, "workload", calls);
  set(b, &map, "settings", from_settings(b, settings, run->point));
  return map;
}

opd_status opctl_report_json(const opctl_report *report, opd_arena *arena, opd_error *err) {
  builder b = {arena};
  opd_value all = from_run(&b, report->settings, opctl_report_best(report));
  set(&b, &all, "version", text(report->version));
  set(&b, &all, "capability", text(report->capability));
  if (report->settings->search)
    set(&b, &all, "highest_rate",
        report->found ? decimal(report->found->point.rate) : opd_value_none());
  opd_value runs = new_list(&b, report->nruns);
  for (size_t i = 0; i < report->nruns; i++)
    append(&b, &runs, from_run(&b, report->settings, &report->runs[i]));
  set(&b, &all, "runs", runs);
  return b.failed ? opd_no_memory(err) : opctl_print_json(&all, err);
}
