#include "runtime.h"

#include <errno.h>
#include <sys/random.h>

#include "allocator.h"
#include "janitor.h"
#include "limit.h"
#include "pace.h"
#include "pool.h"
#include "spare.h"
#include "task.h"

static opd_allocator *tensors;
static opd_allocator *snapshots;
static opd_pool *pool;
static int thread_count;
static opd_keyset for_everyone;

opd_status opd_runtime_start(int threads, opd_error *err) {
  thread_count = threads;
  opd_discard_hook = &opd_janitor;
  opd_pace_hook = opd_task_give_way;
  tensors = opd_allocator_new(opd_limit.max_memory, "--max-memory");
  snapshots = opd_allocator_new(opd_limit.max_snapshot_memory, "--max-snapshot-memory");
  if (!tensors || !snapshots) return opd_no_memory(err);
  return opd_pool_new(threads, &pool, err);
}

void opd_runtime_end(void) {
  opd_pool_free(pool);
  opd_allocator_free(snapshots);
  opd_allocator_free(tensors);
  opd_discard_finish();
  pool = NULL;
  tensors = snapshots = NULL;
}

int opd_runtime_threads(void) { return thread_count; }
size_t opd_runtime_tensor_bytes(void) { return opd_allocator_used(tensors); }
size_t opd_runtime_snapshot_bytes(void) { return opd_allocator_used(snapshots); }

size_t opd_runtime_cached_bytes(void) {
  return opd_allocator_cached(tensors) + opd_allocator_cached(snapshots);
}

bool opd_runtime_trim(void) {
  opd_spare_trim();
  return opd_allocator_trim(tensors) || opd_allocator_trim(snapshots);
}

void opd_runtime_age(void) {
  opd_allocator_age(tensors);
  opd_allocator_age(snapshots);
}

bool opd_runtime_trim_stale(void) {
  return opd_allocator_trim_stale(tensors) || opd_allocator_trim_stale(snapshots);
}

opd_status opd_runtime_set_aside(size_t bytes, opd_error *err) {
  return opd_allocator_set_aside(tensors, bytes, err);
}

opd_scope opd_scope_default(const opd_stop *stop, opd_generator *generator) {
  opd_keyset include =
      opd_keyset_add(opd_keyset_add(for_everyone, OPD_KEY_BackendSelect), OPD_KEY_ADInplaceOrView);
  return (opd_scope){
      include, opd_keyset_of(OPD_KEY_AutocastCPU), 0, stop, generator, .autocast = OPD_BF16};
}

void opd_scope_include_by_default(opd_key key, bool include) {
  for_everyone = include ? opd_keyset_add(for_everyone, key) : opd_keyset_remove(for_everyone, key);
}

opd_status opd_scope_check(const opd_scope *scope, opd_error *err) {
  opd_status code = scope->stop->code;
  return code == OPD_OK ? OPD_OK : opd_fail(err, code, "%s", scope->stop->why);
}

opd_status opd_context_allocate(opd_ctx *cx, size_t size, opd_storage **out) {
  return opd_allocator_charge(tensors, opd_context_account(cx), size, out, cx->err);
}

opd_status opd_generator_prepare(opd_generator *generator, opd_error *err) {
  if (!generator->seeded && getentropy(&generator->next.key, sizeof generator->next.key) != 0)
    return opd_fail(err, OPD_INTERNAL, "cannot get a random seed: %s", strerror(errno));
  generator->seeded = true;
  return OPD_OK;
}

opd_status opd_context_reserve(opd_ctx *cx, opd_series *out) {
  const opd_scope *scope = &((opd_context *)cx)->scope;
  if (scope->may_not_draw)
    return opd_invalid(cx->err,
                       "it draws random numbers, so vmap needs the randomness 'same', or "
                       "'different' and a batched argument");
  opd_generator *generator = scope->generator;
  OPD_TRY(opd_generator_prepare(generator, cx->err));
  *out = generator->next;
  generator->next.number++;
  return OPD_OK;
}

opd_status opd_context_pause(opd_ctx *cx) {
  opd_task_give_way();
  return opd_scope_check(&((opd_context *)cx)->scope, cx->err);
}

opd_status opd_context_parallel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work,
                                void *arg) {
  return opd_pool_run(pool, count, grain, work, arg, opd_context_pause, cx);
}

opd_context opd_context_make(const opd_scope *scope, opd_error *err) {
  static const opd_runtime computing = {opd_context_allocate, opd_context_parallel};
  opd_ctx cx = {.runtime = &computing, .err = err, .device = OPD_CPU, .threads = thread_count};
  return (opd_context){cx, *scope};
}

/* While others fill that memory, a small one counts as its client's tensor. See Note [Totals]. */
static opd_status allocate_snapshot(opd_ctx *cx, size_t size, opd_storage **out) {
  if (size <= OPD_FEW_BYTES && opd_allocator_used(snapshots) + size > opd_limit.max_snapshot_memory)
    return opd_context_allocate(cx, size, out);
  return opd_allocator_take(snapshots, size, out, cx->err);
}

opd_context opd_context_for_snapshots(const opd_ctx *cx) {
  static const opd_runtime copying = {allocate_snapshot, opd_context_parallel};
  opd_context context = *(const opd_context *)cx;
  context.cx.runtime = &copying;
  return context;
}
