/* Note [Joining a job]: a job lives on its owner's stack, and the pool offers one job at a time. A
 * worker joins by naming the job in its own `job` and then seeing that it is still on offer. The
 * owner withdraws the offer and then waits for the workers that name the job. Both orders are
 * sequentially consistent, so one of the two sees the other, and a worker that is asleep or late
 * holds up nothing.
 *
 * Note [Lanes]: a job's pieces are dealt out in order, one run for each thread. A thread does its
 * own run and then helps with the others. So a job that is repeated finds its data in each core's
 * cache.
 *
 * Note [Stepping aside]: while a client polls, no core may be idle, so Linux can leave a worker on
 * the owner's core, where it adds nothing. Beside the client it would have a core nearly to itself,
 * since the client only yields, but the scheduler sees the same load either way. So a worker that
 * finds itself on the owner's core moves off it, and is then free to run anywhere again. */
#include "pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "pages.h"
#include "spin.h"

enum {
  CACHE_LINE = 64,
  MAX_LANES = 64,   /* more threads than this share lanes */
  SPIN_NS = 300000, /* several round trips of a client, so its next call finds workers awake */
  SPINS_PER_YIELD = 32,
  NS_PER_MOVE = 1000000, /* at the least, so that moves cost little where they can't help */
};

typedef struct {
  alignas(CACHE_LINE) _Atomic uint64_t next;
  uint64_t end;
} lane;

typedef struct job {
  opd_work *work;
  void *arg;
  int64_t count, grain;
  int lane_count;
  LIST_ENTRY(job) link;
  lane lanes[MAX_LANES];
} job;

typedef struct {
  alignas(CACHE_LINE) job *_Atomic job;
  opd_pool *pool;
  int index;
  pthread_t thread;
  int64_t may_move_at;
  opd_courtesy courtesy;
} worker;

struct opd_pool {
  /* What waiting workers watch. */
  job *_Atomic offer;
  atomic_uint epoch;     /* counts the offers; a futex */
  atomic_int owner_core; /* at the latest offer */
  atomic_bool has_sleepers;
  atomic_bool stopping;

  alignas(CACHE_LINE) int threads;
  char *scratch;
  alignas(CACHE_LINE) int started; /* counting the owner */
  LIST_HEAD(, job) open;           /* the newest first */
  worker workers[];                /* the first is the owner, and unused */
};

/* One turn of a wait. It yields now and then, since what it waits for may need this core. */
static void relax(unsigned turn) {
  if (turn % SPINS_PER_YIELD == 0) sched_yield();
  opd_spin_relax();
}

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void do_piece(const job *j, int64_t begin, void *scratch) {
  j->work(j->arg, begin, j->count - begin > j->grain ? begin + j->grain : j->count, scratch);
}

/* Does one piece on thread `index`, which has found `*drained` lanes empty so far. False if there
 * is none left. See Note [Lanes]. */
static bool do_next_piece(const opd_pool *pool, job *j, int index, int *drained) {
  for (; *drained < j->lane_count; ++*drained) {
    lane *l = &j->lanes[(index + *drained) % j->lane_count];
    if (atomic_load_explicit(&l->next, memory_order_relaxed) >= l->end) continue;
    uint64_t piece = atomic_fetch_add_explicit(&l->next, 1, memory_order_relaxed);
    if (piece >= l->end) continue;
    do_piece(j, (int64_t)piece * j->grain, pool->scratch + (size_t)index * OPD_SCRATCH_SIZE);
    return true;
  }
  return false;
}

/* Works on the job on offer until it has no pieces left, or another is offered. */
static void help(worker *self) {
  opd_pool *pool = self->pool;
  job *j = atomic_load(&pool->offer);
  if (!j) return;
  atomic_store(&self->job, j);
  int drained = 0;
  self->courtesy.next = 0;
  while (atomic_load(&pool->offer) == j && do_next_piece(pool, j, self->index, &drained))
    opd_make_way(&self->courtesy);
  atomic_store_explicit(&self->job, NULL, memory_order_release);
}

static void await_epoch_after(opd_pool *pool, unsigned seen) {
  int64_t sleep_at = now_ns() + SPIN_NS;
  for (unsigned turn = 1; atomic_load(&pool->epoch) == seen; turn++) {
    relax(turn);
    if (turn % SPINS_PER_YIELD != 0 || now_ns() < sleep_at) continue;
    atomic_store(&pool->has_sleepers, true);
    syscall(SYS_futex, &pool->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
  }
}

/* See Note [Stepping aside]. Where there is no other core, the move is refused. */
static void step_aside(worker *self) {
  int core = sched_getcpu();
  if (core != atomic_load_explicit(&self->pool->owner_core, memory_order_relaxed)) return;
  int64_t now = now_ns();
  if (now < self->may_move_at) return;
  self->may_move_at = now + NS_PER_MOVE;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR((size_t)core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *run_worker(void *arg) {
  worker *self = arg;
  for (;;) {
    unsigned seen = atomic_load(&self->pool->epoch);
    if (atomic_load(&self->pool->stopping)) return NULL;
    help(self);
    await_epoch_after(self->pool, seen);
    step_aside(self);
  }
}

static void alert_workers(opd_pool *pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->has_sleepers) && atomic_exchange(&pool->has_sleepers, false))
    syscall(SYS_futex, &pool->epoch, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

/* Offers `j`, or with NULL nothing, in place of what was on offer. */
static void offer(opd_pool *pool, job *j) {
  if (atomic_load_explicit(&pool->offer, memory_order_relaxed) == j) return;
  atomic_store(&pool->offer, j);
  if (!j) return;
  atomic_store_explicit(&pool->owner_core, sched_getcpu(), memory_order_relaxed);
  alert_workers(pool);
}

static void open_job(opd_pool *pool, job *j) {
  uint64_t pieces = (uint64_t)((j->count - 1) / j->grain) + 1;
  uint64_t lanes = pool->threads < MAX_LANES ? (uint64_t)pool->threads : MAX_LANES;
  if (lanes > pieces) lanes = pieces;
  j->lane_count = (int)lanes;
  uint64_t next = 0;
  for (uint64_t i = 0; i < lanes; i++) {
    atomic_init(&j->lanes[i].next, next);
    next += pieces / lanes + (i < pieces % lanes);
    j->lanes[i].end = next;
  }
  LIST_INSERT_HEAD(&pool->open, j, link);
}

/* See Note [Joining a job]. A worker may have lost its core, so the wait has pauses too. */
static void close_job(opd_pool *pool, job *j, opd_pause *pause, opd_ctx *cx) {
  LIST_REMOVE(j, link);
  offer(pool, LIST_FIRST(&pool->open));
  for (int i = 1; i < pool->threads; i++) {
    for (unsigned turn = 1; atomic_load(&pool->workers[i].job) == j; turn++) {
      relax(turn);
      if (pause && turn % SPINS_PER_YIELD == 0 && pause(cx) != OPD_OK) pause = NULL;
    }
  }
}

opd_status opd_pool_run(opd_pool *pool, int64_t count, int64_t grain, opd_work *work, void *arg,
                        opd_pause *pause, opd_ctx *cx) {
  job j; /* no initialiser, which would clear every lane */
  j.work = work;
  j.arg = arg;
  j.count = count;
  j.grain = grain > 0 ? grain : 1;
  if (pool->threads == 1 || count <= j.grain) {
    for (int64_t left = count; left > 0; left -= j.grain) {
      do_piece(&j, count - left, pool->scratch);
      OPD_TRY(pause(cx));
    }
    return OPD_OK;
  }
  open_job(pool, &j);
  opd_status status = OPD_OK;
  for (int drained = 0; status == OPD_OK; status = pause(cx)) {
    offer(pool, &j); /* each time, as other jobs may have run during the pause */
    if (!do_next_piece(pool, &j, 0, &drained)) break;
  }
  close_job(pool, &j, status == OPD_OK ? pause : NULL, cx);
  return status;
}

/* Returns 0 or an error number. */
static int start_workers(opd_pool *pool) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = 0;
  while (!failure && pool->started < pool->threads) {
    worker *w = &pool->workers[pool->started];
    w->pool = pool;
    w->index = pool->started;
    failure = pthread_create(&w->thread, NULL, run_worker, w);
    if (!failure) pool->started++;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure;
}

opd_status opd_pool_new(int threads, opd_pool **out, opd_error *err) {
  if (threads < 1) return opd_invalid(err, "expected at least 1 thread, got %d", threads);
  size_t size = sizeof(opd_pool) + (size_t)threads * sizeof(worker);
  opd_pool *pool = aligned_alloc(CACHE_LINE, size);
  if (!pool) return opd_no_memory(err);
  memset(pool, 0, size);
  pool->threads = threads;
  pool->started = 1;
  pool->scratch = opd_pages_map((size_t)threads * OPD_SCRATCH_SIZE);
  if (!pool->scratch) {
    free(pool);
    return opd_no_memory(err);
  }
  int failure = start_workers(pool);
  if (failure) {
    opd_pool_free(pool);
    return opd_fail(err, OPD_RESOURCE_EXHAUSTED, "cannot start %d threads: %s", threads,
                    strerror(failure));
  }
  *out = pool;
  return OPD_OK;
}

void opd_pool_free(opd_pool *pool) {
  if (!pool) return;
  atomic_store(&pool->stopping, true);
  alert_workers(pool);
  for (int i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
  munmap(pool->scratch, (size_t)pool->threads * OPD_SCRATCH_SIZE);
  free(pool);
}
