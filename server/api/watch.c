/* The methods `watch` and `read_watch`. See Note [Callers never wait for watchers]. */
#include <inttypes.h>

#include "answer.h"
#include "drain.h"
#include "journal.h"
#include "limit.h"
#include "method.h"

/* Answers are made on the callers' thread. So a reader that waits gets a batch a tick at most. */
enum { BATCH = 512, TICK_MS = 10 };

typedef struct {
  opd_registration held;
  uint64_t cursor;
  uint64_t began;
  int64_t pid, depth, min_ns;
  bool errors, hops;
  char op[256], key[OPD_MAX_LAYER_NAME + 1];
} watcher;

/* Beginning and ending */

enum { OP, KEY, PID, DEPTH, MIN_NS, ERRORS, HOPS };

static void end_watch(opd_registration *held) {
  opd_journal_hop_readers -= ((watcher *)held)->hops;
  opd_journal_close();
}

static opd_status set_op(watcher *w, opd_bytes text, opd_error *err) {
  if (text.len >= sizeof w->op)
    return opd_invalid(err, "expected at most %zu bytes", sizeof w->op - 1);
  memcpy(w->op, text.at, text.len);
  return OPD_OK;
}

/* By name, so that it follows a key that ends and is created again. */
static opd_status set_key(watcher *w, const opd_value *name, opd_error *err) {
  opd_key key;
  OPD_TRY(opd_field_key(name, &key, err));
  if (key >= OPD_SLOT_COUNT)
    return opd_invalid(err, "no call selects the alias key %s; name a runtime key",
                       opd_key_name(key));
  memcpy(w->key, opd_key_name(key), strlen(opd_key_name(key)));
  return OPD_OK;
}

static opd_status watch(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_value *const *field = request->field;
  OPD_TRY_AT(opd_client_check_lasts(request->client, err), err, "watch");
  if (!opd_user_has(opd_request_user(request), OPD_RIGHT_WATCH))
    return opd_deny(err, OPD_RIGHT_WATCH, "watch: a guest may not see what others call");
  watcher w = {.cursor = opd_journal_end(),
               .began = opd_journal_now(),
               .pid = field[PID] ? field[PID]->integer : 0,
               .depth = field[DEPTH] ? field[DEPTH]->integer : INT64_MAX,
               .min_ns = field[MIN_NS] ? field[MIN_NS]->integer : 0,
               .errors = opd_field_flag(field[ERRORS], false),
               .hops = opd_field_flag(field[HOPS], false)};
  if (field[OP]) OPD_TRY_AT(set_op(&w, field[OP]->string, err), err, "watch: field 'op'");
  if (field[KEY]) OPD_TRY_AT(set_key(&w, field[KEY], err), err, "watch: field 'key'");

  OPD_TRY(opd_journal_open(err));
  opd_registration *held;
  if (opd_registry_hold(&request->client->owner, OPD_A_WATCH, sizeof w, end_watch, &held, err) !=
      OPD_OK) {
    opd_journal_close();
    return err->code;
  }
  w.held = *held;
  *(watcher *)held = w;
  opd_journal_hop_readers += w.hops;
  *result = opd_value_int(held->id);
  return OPD_OK;
}

/* Reading */

static const char *next_key(const opd_entry *entry, const char *key) {
  key = key ? key + strlen(key) + 1 : entry->keys;
  return key < entry->keys + entry->keys_len ? key : NULL;
}

static bool wants(const watcher *w, const opd_entry *entry) {
  if (entry->is_hop && !w->hops) return false;
  if (entry->start < w->began || (int64_t)(entry->end - entry->start) < w->min_ns ||
      (int64_t)entry->depth > w->depth || (w->pid && w->pid != entry->caller.process.pid) ||
      (w->errors && entry->status == OPD_OK) || !strcasestr(entry->op->schema->name, w->op))
    return false;
  for (const char *key = NULL; *w->key && (key = next_key(entry, key));)
    if (strcmp(key, w->key) == 0) return true;
  return !*w->key;
}

static opd_value describe_call(opd_answer *a, const watcher *w, const opd_entry *entry) {
  opd_value keys = OPD_EMPTY_LIST;
  for (const char *key = NULL; (key = next_key(entry, key));)
    opd_answer_append(a, &keys, opd_value_string(key));
  opd_value tensors = OPD_EMPTY_LIST;
  const int64_t *sizes = entry->sizes;
  for (size_t i = 0; i < entry->tensor_count; sizes += entry->tensors[i++].ndim)
    opd_answer_append(
        a, &tensors,
        OPD_RECORD(a, {"dtype", opd_value_string(opd_dtype_name(entry->tensors[i].dtype))},
                   {"shape", opd_value_ints(sizes, entry->tensors[i].ndim)},
                   {"device", opd_value_string(opd_device_name(entry->tensors[i].device))}));
  opd_value record = OPD_RECORD(
      a, {"call", opd_value_int(entry->id)}, {"parent", opd_value_int(entry->parent)},
      {"op", opd_value_string(entry->op->schema->name)}, {"tensors", tensors}, {"keys", keys},
      {"cut", opd_value_bool(entry->cut)}, {"depth", opd_value_int((int64_t)entry->depth)},
      {"caller", opd_answer_identity(a, &entry->caller)},
      {"status", opd_value_string(opd_status_name(entry->status))},
      {"start_ns", opd_value_int((int64_t)(entry->start - w->began))},
      {"duration_ns", opd_value_int((int64_t)(entry->end - entry->start))},
      {"hop", opd_value_bool(entry->is_hop)}, {"within", opd_value_int(entry->within)});
  if (!a->failed && !w->hops) record.list.len -= 2;
  return record;
}

/* Adds a batch to `calls`, and gives the number of entries that were overwritten unread. */
static uint64_t take(opd_answer *a, watcher *w, opd_value *calls) {
  uint64_t end = opd_journal_end();
  uint64_t lost = end - w->cursor > OPD_JOURNAL_SIZE ? end - w->cursor - OPD_JOURNAL_SIZE : 0;
  for (w->cursor += lost; w->cursor < end && calls->list.len < BATCH; w->cursor++) {
    const opd_entry *entry = opd_journal_at(w->cursor);
    if (wants(w, entry)) opd_answer_append(a, calls, describe_call(a, w, entry));
  }
  return lost;
}

static void wake(void *task) { opd_task_wake(task); }

static opd_status await_tick(const opd_context *context) {
  opd_alarm *tick;
  OPD_TRY(opd_alarm_set(TICK_MS, wake, opd_task_current(), &tick, context->cx.err));
  opd_task_wait();
  opd_alarm_drop(&tick);
  return opd_scope_check(&context->scope, context->cx.err);
}

enum { WATCH, WAIT_MS };

static opd_status read_watch(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  int64_t id = request->field[WATCH]->integer;
  int64_t wait_ms = request->field[WAIT_MS] ? request->field[WAIT_MS]->integer : 0;
  if (wait_ms > (int64_t)opd_limit.max_watch_wait) wait_ms = (int64_t)opd_limit.max_watch_wait;
  uint64_t began = opd_journal_now();
  opd_answer a = {request->message.arena, .reader = &request->client->owner};
  opd_value calls = OPD_EMPTY_LIST;
  uint64_t lost;
  do {
    if (wait_ms) OPD_TRY_AT(await_tick(context), err, "read_watch");
    opd_registration *held = opd_registry_find_id(id);
    if (!held || held->end != end_watch || held->owner != &request->client->owner)
      return opd_fail(err, OPD_NOT_FOUND, "watch %" PRId64 " is unknown or has ended", id);
    lost = take(&a, (watcher *)held, &calls);
    if (wait_ms && !lost && !calls.list.len) OPD_TRY_AT(opd_drain_check(err), err, "read_watch");
  } while (!lost && !calls.list.len && (opd_journal_now() - began) / 1000000 < (uint64_t)wait_ms);
  *result = OPD_RECORD(&a, {"calls", calls}, {"lost", opd_value_int((int64_t)lost)});
  return opd_answer_check(&a, err);
}

/* clang-format off */
const opd_method opd_method_watch = {"watch", watch, {
    [OP] = {"op", OPD_FIELD_NAME},
    [KEY] = {"key", OPD_FIELD_NAME},
    [PID] = {"pid", OPD_FIELD_SIZE},
    [DEPTH] = {"depth", OPD_FIELD_SIZE},
    [MIN_NS] = {"min_ns", OPD_FIELD_SIZE},
    [ERRORS] = {"errors", OPD_FIELD_BOOL},
    [HOPS] = {"hops", OPD_FIELD_BOOL},
}};
const opd_method opd_method_read_watch = {"read_watch", read_watch, {
    [WATCH] = {"watch", OPD_FIELD_INT, .required = true},
    [WAIT_MS] = {"wait_ms", OPD_FIELD_SIZE},
}};
/* clang-format on */
