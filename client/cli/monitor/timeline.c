#include "timeline.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "print.h"
#include "report.h"

/* Ids that no real process has, for the daemon, for hosts whose pid is unknown, and for tracks. */
enum { DAEMON_PID = 1 << 22, FIRST_TRACK = 1 << 24 };

typedef struct lane {
  struct lane *next;
  int64_t pid, tid;
  int64_t free_at;
} lane;

/* The lanes of one host, or in the daemon those of one caller. */
typedef struct {
  opd_map_node by_id;
  int64_t pid;
  lane *lanes;
} process;

typedef struct opctl_slice {
  int64_t id, within, start, end;
  int64_t client, pid; /* the caller's, or of a hop the host's */
  int64_t lost;        /* just before it ended */
  const char *op, *process, *tensors, *keys, *status;
  bool is_hop;
  const lane *lane; /* once it is written */
} slice;

/* Keeping */

/* Texts repeat, so each is kept once. NULL if memory ran out. */
static const char *keep(opctl_timeline *t, const char *text) {
  size_t len = strlen(text);
  opd_map_node *node = opd_map_find_name(&t->texts, text, len);
  if (node) return node->name;
  node = opd_arena_alloc(t->arena, 1, sizeof *node);
  const char *copy = node ? opd_arena_string(t->arena, text, len) : NULL;
  if (copy) opd_map_add_name(&t->texts, node, copy, len);
  return copy;
}

/* The journal's limits keep these texts shorter than this. */
enum { TEXT_SIZE = 2048 };
#define APPEND(text, ...) \
  (void)snprintf((text) + strlen(text), TEXT_SIZE - strlen(text), __VA_ARGS__)

static const char *keep_tensors(opctl_timeline *t, const opd_value *record) {
  char text[TEXT_SIZE];
  *text = '\0';
  opd_list tensors = opctl_list_of(record, "tensors");
  for (size_t i = 0; i < tensors.len; i++) {
    opd_list shape = opctl_list_of(&tensors.at[i], "shape");
    const char *device = opctl_text_of(&tensors.at[i], "device");
    APPEND(text, "%s%s[", i ? ", " : "", opctl_text_of(&tensors.at[i], "dtype"));
    for (size_t d = 0; d < shape.len; d++)
      APPEND(text, "%s%" PRId64, d ? ", " : "", shape.at[d].integer);
    APPEND(text, strcmp(device, "cpu") == 0 ? "]" : "]:%s", device);
  }
  if (opctl_flag_of(record, "cut")) APPEND(text, ", ...");
  return keep(t, text);
}

static const char *keep_keys(opctl_timeline *t, opd_list keys) {
  char text[TEXT_SIZE];
  *text = '\0';
  for (size_t i = 0; i < keys.len; i++)
    if (keys.at[i].kind == OPD_VALUE_STRING)
      APPEND(text, "%s%s", i ? " > " : "", keys.at[i].string.at);
  return keep(t, text);
}

opd_status opctl_timeline_add(opctl_timeline *t, const opd_value *record, opd_error *err) {
  if (t->len == t->capacity) {
    slice *grown = reallocarray(t->slices, 2 * t->len + 1024, sizeof *grown);
    if (!grown) return opd_no_memory(err);
    t->slices = grown;
    t->capacity = 2 * t->len + 1024;
  }
  const opd_value *who = opd_value_get(record, "caller");
  slice s = {.id = opctl_int_of(record, "call"),
             .within = opctl_int_of(record, "within"),
             .start = opctl_int_of(record, "start_ns"),
             .client = opctl_int_of(who, "client"),
             .pid = opctl_int_of(who, "pid"),
             .lost = t->unplaced,
             .op = keep(t, opctl_text_of(record, "op")),
             .process = keep(t, opctl_text_of(who, "process")),
             .tensors = keep_tensors(t, record),
             .keys = keep_keys(t, opctl_list_of(record, "keys")),
             .status = keep(t, opctl_text_of(record, "status")),
             .is_hop = opctl_flag_of(record, "hop")};
  if (!s.op || !s.process || !s.tensors || !s.keys || !s.status) return opd_no_memory(err);
  s.end = s.start + opctl_int_of(record, "duration_ns");
  t->slices[t->len++] = s;
  t->unplaced = 0;
  return OPD_OK;
}

void opctl_timeline_lose(opctl_timeline *t, int64_t count) {
  t->lost += count;
  t->unplaced += count;
}

void opctl_timeline_clear(opctl_timeline *t) {
  opd_map_clear(&t->texts);
  opd_map_clear(&t->processes);
  free(t->slices);
}

/* Events */

typedef struct {
  opctl_timeline *timeline;
  FILE *to;
  bool has_events, failed;
} writer;

/* The file has no `displayTimeUnit`: Perfetto ignores it, and once took it for the unit of times.
 */
static double microseconds(int64_t ns) { return (double)ns / 1e3; }

/* Takes over the event, which is NULL if memory ran out. */
static void emit(writer *w, json_t *event) {
  enum { DIGITS = 15 };
  w->failed |= !event;
  if (!event) return;
  (void)fputs(w->has_events ? ",\n" : "\n", w->to);
  w->has_events = true;
  w->failed |=
      !opctl_write_json(w->to, event, JSON_COMPACT | JSON_REAL_PRECISION(DIGITS)) && !ferror(w->to);
  json_decref(event);
}

static void emit_name(writer *w, const char *of_what, int64_t pid, int64_t tid, const char *name) {
  emit(w, json_pack("{ss ss sI sI s{ss}}", "ph", "M", "name", of_what, "pid", (json_int_t)pid,
                    "tid", (json_int_t)tid, "args", "name", name));
}

static void emit_loss(writer *w, int64_t count, int64_t at) {
  emit(w, json_pack("{ss ss ss sf si si s{sI}}", "ph", "i", "s", "g", "name", "records lost", "ts",
                    microseconds(at), "pid", DAEMON_PID, "tid", DAEMON_PID, "args", "count",
                    (json_int_t)count));
}

static void emit_slice(writer *w, const slice *s, bool is_orphan) {
  json_t *args =
      json_pack("{ss ss sI sI ss* so*}", "keys", s->keys, "status", s->status, "call",
                (json_int_t)s->id, "client", (json_int_t)s->client, "tensors",
                s->is_hop ? NULL : s->tensors, "parent_missing", is_orphan ? json_true() : NULL);
  emit(w,
       json_pack("{ss ss ss sf sf sI sI so}", "ph", "X", "cat", s->is_hop ? "hop" : "call", "name",
                 s->op, "ts", microseconds(s->start), "dur", microseconds(s->end - s->start), "pid",
                 (json_int_t)s->lane->pid, "tid", (json_int_t)s->lane->tid, "args", args));
}

/* Perfetto binds each end to the slice that began last on its track, even if that has ended. So an
 * end goes just inside the start of its slice, before anything is nested there. There is no arrow
 * back, since Perfetto points every arrow at the slice that began later. */
static void emit_arrow(writer *w, const slice *from, const slice *to) {
  enum { INSET_NS = 4 }; /* so that no rounding puts an end before its slice */
  for (int is_end = 0; is_end < 2; is_end++) {
    const slice *on = is_end ? to : from;
    emit(w, json_pack("{ss ss ss sI sf sI sI ss*}", "ph", is_end ? "f" : "s", "cat", "hop", "name",
                      "invoke", "id", (json_int_t)to->id, "ts", microseconds(on->start + INSET_NS),
                      "pid", (json_int_t)on->lane->pid, "tid", (json_int_t)on->lane->tid, "bp",
                      is_end ? "e" : NULL));
  }
}

/* Laying out; see Note [Lanes] */

static void name_process(const slice *s, char *name) {
  *name = '\0';
  if (s->pid)
    APPEND(name, "%s (pid %" PRId64 ")", s->process, s->pid);
  else if (s->is_hop)
    APPEND(name, "client %" PRId64, s->client);
  else
    APPEND(name, "callers with no pid");
}

static process *process_of(writer *w, const slice *s) {
  opctl_timeline *t = w->timeline;
  int64_t id = 2 * (s->pid || !s->is_hop ? s->pid : -s->client) + s->is_hop;
  opd_map_node *node = opd_map_find(&t->processes, id);
  if (node) return OPD_CONTAINER(node, process, by_id);
  process *p = opd_arena_alloc(t->arena, 1, sizeof *p);
  if (!p) return NULL;
  *p = (process){.pid = DAEMON_PID};
  opd_map_add(&t->processes, &p->by_id, id);
  if (!s->is_hop) return p;
  char name[TEXT_SIZE];
  name_process(s, name);
  p->pid = s->pid ? s->pid : DAEMON_PID + (int64_t)t->processes.count;
  emit_name(w, "process_name", p->pid, p->pid, s->pid ? s->process : name);
  return p;
}

static const lane *take_lane(writer *w, const slice *s) {
  process *p = process_of(w, s);
  if (!p) return NULL;
  lane **place = &p->lanes;
  while (*place && (*place)->free_at >= s->start) place = &(*place)->next;
  if (!*place) {
    *place = opd_arena_alloc(w->timeline->arena, 1, sizeof **place);
    if (!*place) return NULL;
    **place = (lane){.pid = p->pid, .tid = FIRST_TRACK + w->timeline->track_count++};
    char name[TEXT_SIZE];
    name_process(s, name);
    emit_name(w, "thread_name", p->pid, (*place)->tid, s->is_hop ? "kernels" : name);
  }
  (*place)->free_at = s->end;
  return *place;
}

static int by_id(const void *a, const void *b) {
  int64_t x = ((const slice *)a)->id;
  int64_t y = ((const slice *)b)->id;
  return (x > y) - (x < y);
}

static void write_slice(writer *w, slice *s) {
  const slice *first = w->timeline->slices;
  const slice *around = bsearch(&(slice){s->within}, first, (size_t)(s - first), sizeof *s, by_id);
  s->lane = around && !s->is_hop ? around->lane : take_lane(w, s);
  w->failed |= !s->lane;
  if (!s->lane) return;
  emit_slice(w, s, s->within && !around);
  if (s->lost) emit_loss(w, s->lost, s->end);
  if (s->is_hop && around) emit_arrow(w, around, s);
}

/* Records are numbered as they start, so in that order each follows what it is within. */
opd_status opctl_timeline_write(opctl_timeline *t, FILE *to, opd_error *err) {
  writer w = {t, to};
  int64_t last_end = t->len ? t->slices[t->len - 1].end : 0;
  if (t->len) qsort(t->slices, t->len, sizeof *t->slices, by_id);
  (void)fputs("{\"traceEvents\":[", to);
  emit_name(&w, "process_name", DAEMON_PID, DAEMON_PID, "opd");
  for (size_t i = 0; i < t->len && !w.failed && !ferror(to); i++) write_slice(&w, &t->slices[i]);
  if (t->unplaced) emit_loss(&w, t->unplaced, last_end);
  (void)fprintf(to, "\n],\"otherData\":{\"lost\":%" PRId64 "}}\n", t->lost);
  return w.failed ? opd_no_memory(err) : OPD_OK;
}
