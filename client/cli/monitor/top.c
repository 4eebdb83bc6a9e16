/* opctl top: shows the difference between two samples of `metrics` and `clients`. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "options.h"
#include "quantity.h"
#include "report.h"
#include "screen.h"

typedef struct {
  const opd_value *now, *before; /* `before` is NULL if it is new */
  double calls, ns;              /* between the two */
  int64_t weight;                /* decides among those that are equally busy */
} row;

typedef struct {
  row *at; /* the busiest first */
  size_t len;
} table;

/* Its tables point into the sample before it. */
typedef struct {
  opd_arena *arena;
  const opd_value *metrics, *clients;
  double seconds, cpu; /* since that one */
  table operators, callers;
} sample;

/* Comparing */

static double growth(const row *r, const char *field) {
  return (double)(opctl_int_of(r->now, field) - opctl_int_of(r->before, field));
}

static int busiest_first(const void *a, const void *b) {
  const row *x = a;
  const row *y = b;
  if (x->ns != y->ns) return x->ns > y->ns ? -1 : 1;
  if (x->weight != y->weight) return x->weight > y->weight ? -1 : 1;
  return (x->now > y->now) - (x->now < y->now);
}

static opd_list items_of(const opd_value *list) {
  return list->kind == OPD_VALUE_LIST ? list->list : (opd_list){0};
}

/* A series keeps its place from one sample to the next. */
static void compare_operators(opd_list now, opd_list before, table *t) {
  for (size_t i = 0; i < now.len; i++) {
    row r = {&now.at[i], i < before.len ? &before.at[i] : NULL};
    r.calls = growth(&r, "calls");
    r.ns = growth(&r, "kernel_ns") + growth(&r, "remote_ns");
    r.weight = (int64_t)growth(&r, "runs");
    if (opctl_int_of(r.now, "calls") || opctl_int_of(r.now, "runs")) t->at[t->len++] = r;
  }
}

/* Both lists are in the order of the clients' numbers. */
static void compare_clients(opd_list now, opd_list before, table *t) {
  for (size_t i = 0, old = 0; i < now.len; i++) {
    int64_t number = opctl_int_of(&now.at[i], "client");
    while (old < before.len && opctl_int_of(&before.at[old], "client") < number) old++;
    bool is_old = old < before.len && opctl_int_of(&before.at[old], "client") == number;
    row r = {&now.at[i], is_old ? &before.at[old] : NULL};
    r.calls = growth(&r, "calls");
    r.ns = growth(&r, "call_ns");
    r.weight = opctl_int_of(r.now, "tensor_bytes") + opctl_int_of(r.now, "segment_bytes") +
               opctl_int_of(r.now, "pending");
    t->at[t->len++] = r;
  }
}

static opd_status compare(sample *s, const sample *before, opd_error *err) {
  opd_list series = opctl_list_of(s->metrics, "series");
  s->operators.at = opd_arena_alloc(s->arena, series.len + 1, sizeof(row));
  s->callers.at = opd_arena_alloc(s->arena, items_of(s->clients).len + 1, sizeof(row));
  if (!s->operators.at || !s->callers.at) return opd_no_memory(err);
  row totals = {s->metrics, before->metrics};
  s->seconds = fmax(growth(&totals, "now_ns"), 1) / 1e9;
  s->cpu = growth(&totals, "cpu_ns") / 1e9 / s->seconds;
  compare_operators(series, opctl_list_of(before->metrics, "series"), &s->operators);
  compare_clients(items_of(s->clients), items_of(before->clients), &s->callers);
  qsort(s->operators.at, s->operators.len, sizeof(row), busiest_first);
  qsort(s->callers.at, s->callers.len, sizeof(row), busiest_first);
  return OPD_OK;
}

static opd_status take_sample(opctl_session *session, sample *s) {
  *s = (sample){opd_arena_new()};
  if (!s->arena) return opd_no_memory(session->err);
  opd_arena *lasting = session->arena;
  session->arena = s->arena;
  opd_status status = opctl_ask(session, "metrics", NULL, 0, &s->metrics);
  if (status == OPD_OK) status = opctl_ask(session, "clients", NULL, 0, &s->clients);
  session->arena = lasting;
  return status;
}

/* The bound of the bucket that has the 99th percentile, or the last one if it is beyond them. */
static double p99_of(const row *r, opd_list bounds, bool *is_beyond) {
  opd_list now = opctl_list_of(r->now, "buckets");
  opd_list before = opctl_list_of(r->before, "buckets");
  double seen = 0;
  size_t i = 0;
  for (; i < bounds.len; i++) {
    seen += (double)(opctl_int_at(now, i) - opctl_int_at(before, i));
    if (seen >= 0.99 * r->calls) break;
  }
  *is_beyond = i == bounds.len;
  return r->calls > 0 ? (double)opctl_int_at(bounds, i - *is_beyond) / 1e9 : NAN;
}

/* Drawing */

#define FIGURES " %7s %6s %7s %7s %8s %7s %5s"

static opctl_shown rate(const sample *s, double count) {
  return opctl_show_count(count / s->seconds);
}

static opctl_shown mean(const row *r, double ns) {
  return opctl_show_time(r->calls > 0 ? ns / r->calls / 1e9 : NAN);
}

static opctl_shown bytes(const opd_value *record, const char *field) {
  return opctl_show_bytes((double)opctl_int_of(record, field));
}

static void draw_totals(const sample *s) {
  double calls = 0;
  double errors = 0;
  for (const row *r = s->operators.at; r < s->operators.at + s->operators.len; r++) {
    calls += r->calls;
    errors += growth(r, "errors");
  }
  const opd_value *m = s->metrics;
  opctl_screen_print("opd %s: %s calls/s, %s errors/s, %.0f%% CPU, clients %" PRId64
                     ", pending %" PRId64,
                     opctl_text_of(m, "version"), rate(s, calls).text, rate(s, errors).text,
                     100 * s->cpu, opctl_int_of(m, "clients"), opctl_int_of(m, "pending"));
  opctl_screen_end_line();
  opctl_screen_print("Memory: %s resident, %s of %s in tensors, %s cached, %s in segments",
                     bytes(m, "resident_bytes").text, bytes(m, "tensor_bytes").text,
                     bytes(m, "max_tensor_bytes").text, bytes(m, "cached_bytes").text,
                     bytes(m, "segment_bytes").text);
  opctl_screen_end_line();
}

static void draw_operators(const sample *s, size_t count, int width) {
  int key_width = width / 3;
  opctl_screen_emphasize();
  opctl_screen_name("OPERATOR", width - key_width - 1);
  opctl_screen_name(" KEY", key_width + 1);
  opctl_screen_print(FIGURES, "CALLS/s", "ERR/s", "RUNS/s", "MEAN", "P99", "QUEUED", "BUSY");
  opctl_screen_end_line();
  for (const row *r = s->operators.at; r < s->operators.at + count; r++) {
    bool is_beyond;
    double bound = p99_of(r, opctl_list_of(s->metrics, "bounds_ns"), &is_beyond);
    char p99[32];
    char busy[32];
    (void)snprintf(p99, sizeof p99, "%s%s",
                   isnan(bound) ? ""
                   : is_beyond  ? ">"
                                : "<",
                   opctl_show_time(bound).text);
    (void)snprintf(busy, sizeof busy, "%.0f%%", r->ns / 1e7 / s->seconds);
    double queued = growth(r, "queue_ns");
    opctl_screen_name(opctl_text_of(r->now, "op"), width - key_width - 1);
    opctl_screen_print(" ");
    opctl_screen_name(opctl_text_of(r->now, "key"), key_width);
    opctl_screen_print(FIGURES, rate(s, r->calls).text, rate(s, growth(r, "errors")).text,
                       rate(s, growth(r, "runs")).text, mean(r, r->ns + queued).text, p99,
                       mean(r, queued).text, busy);
    opctl_screen_end_line();
  }
}

static void draw_clients(const sample *s, size_t count, int width) {
  enum { NUMBERS_WIDTH = 15 };
  opctl_screen_emphasize();
  opctl_screen_print("%6s %7s ", "CLIENT", "PID");
  opctl_screen_name("PROCESS", width - NUMBERS_WIDTH);
  opctl_screen_print(FIGURES, "CALLS/s", "ERR/s", "HANDLES", "MEAN", "TENSORS", "SHARED", "PEND");
  opctl_screen_end_line();
  for (const row *r = s->callers.at; r < s->callers.at + count; r++) {
    int64_t pid = opctl_int_of(r->now, "pid");
    opctl_screen_print("%6" PRId64 " %7" PRId64 " ", opctl_int_of(r->now, "client"), pid);
    opctl_screen_name(opctl_text_of(r->now, pid ? "process" : "wire"), width - NUMBERS_WIDTH);
    opctl_screen_print(FIGURES, rate(s, r->calls).text, rate(s, growth(r, "errors")).text,
                       opctl_show_count((double)opctl_int_of(r->now, "handles")).text,
                       mean(r, r->ns).text, bytes(r->now, "tensor_bytes").text,
                       bytes(r->now, "segment_bytes").text,
                       opctl_show_count((double)opctl_int_of(r->now, "pending")).text);
    opctl_screen_end_line();
  }
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static bool draw(const sample *s) {
  enum { OTHER_ROWS = 6, FIGURES_WIDTH = 54, NARROWEST = 26, PLAIN = 48, WIDEST = 72 };
  opctl_screen_size size = opctl_screen_begin();
  size_t operators = s->operators.len;
  size_t clients = s->callers.len;
  int width = PLAIN;
  if (size.rows) { /* each table gets half, and what the other leaves */
    size_t room = size.rows > OTHER_ROWS ? (size_t)size.rows - OTHER_ROWS : 0;
    operators = smaller(operators, room - smaller(clients, room / 2));
    clients = smaller(clients, room - operators);
    width = (int)fmin(fmax(size.columns - FIGURES_WIDTH, NARROWEST), WIDEST);
  }
  draw_totals(s);
  opctl_screen_end_line();
  draw_operators(s, operators, width);
  opctl_screen_end_line();
  draw_clients(s, clients, width);
  return opctl_screen_end();
}

/* Running */

/* False if the user has quit. `shown` may have no tables yet. */
static bool pause_until(double until, const sample *shown) {
  opctl_screen_event event;
  while ((event = opctl_screen_wait(until)) == OPCTL_REDRAW) draw(shown);
  return event != OPCTL_QUIT;
}

static opd_status show(opctl_session *session, double interval, double count, sample *older,
                       sample *newer) {
  /* A terminal should not stay blank for long. */
  double pause = isatty(STDOUT_FILENO) ? fmin(interval, 0.25) : interval;
  for (int64_t frames = 0; frames < (int64_t)count && pause_until(opctl_seconds() + pause, newer);
       frames++) {
    opd_arena_free(older->arena);
    *older = *newer;
    OPD_TRY(take_sample(session, newer));
    OPD_TRY(compare(newer, older, session->err));
    if (!draw(newer)) break;
    pause = interval;
  }
  return OPD_OK;
}

opd_status opctl_top(opctl_session *session) {
  double interval = 1;
  double count = opctl_count.most;
  OPD_TRY(opctl_number_option(session, "interval", &opctl_duration, &interval));
  OPD_TRY(opctl_number_option(session, "count", &opctl_count, &count));
  if (session->json)
    return opctl_misuse(session, "top has no --json; 'clients' and 'metrics' have its figures");
  OPD_TRY(opctl_find_target(session)); /* in the arena that lasts */
  sample older = {0};
  sample newer;
  opd_status status = take_sample(session, &newer);
  if (status == OPD_OK) {
    newer.seconds = 1;
    opctl_screen_open();
    status = show(session, interval, count, &older, &newer);
    opctl_screen_close();
  }
  opd_arena_free(older.arena);
  opd_arena_free(newer.arena);
  return status;
}
