#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

#include "pool.h"
#include "unit.h"

enum { MAX_ITEMS = 1000 };

/* A job that counts the visits to each item. It is also the context that `pause` receives. */
typedef struct {
  opd_ctx cx;
  opd_pool *pool;
  int64_t count, grain;
  int visits[MAX_ITEMS];
  atomic_int done, faults;
  int pauses;
} tally;

static void visit(void *arg, int64_t begin, int64_t end, void *scratch) {
  tally *t = arg;
  volatile int64_t *last = (int64_t *)((char *)scratch + OPD_SCRATCH_SIZE) - 1;
  *last = begin;
  for (int64_t i = begin; i < end; i++) t->visits[i]++;
  sched_yield();
  bool whole = end == (begin + t->grain < t->count ? begin + t->grain : t->count);
  t->faults += begin % t->grain != 0 || !whole || (uintptr_t)scratch % 64 != 0 || *last != begin;
  t->done += (int)(end - begin);
}

static opd_status run(tally *t, opd_pause *pause) {
  return opd_pool_run(t->pool, t->count, t->grain, visit, t, pause, &t->cx);
}

static void assert_complete(const tally *t) {
  assert_int_equal(t->faults, 0);
  for (int64_t i = 0; i < MAX_ITEMS; i++) assert_int_equal(t->visits[i], i < t->count);
}

static opd_pool *new_pool(int threads) {
  opd_pool *pool = NULL;
  opd_error err;
  assert_int_equal(opd_pool_new(threads, &pool, &err), OPD_OK);
  return pool;
}

static opd_status carry_on(opd_ctx *cx) {
  ((tally *)cx)->pauses++;
  return OPD_OK;
}

static void every_item_is_done_once_in_pieces_of_the_grain(void **state) {
  (void)state;
  static const int thread_counts[] = {1, 2, 5, 70};
  uint64_t seed = 1;
  for (size_t i = 0; i < sizeof thread_counts / sizeof *thread_counts; i++) {
    opd_pool *pool = new_pool(thread_counts[i]);
    for (int round = 0; round < 40; round++) {
      tally t = {.pool = pool, .count = round * round / 2, .grain = 1 + unit_random(&seed) % 40};
      assert_int_equal(run(&t, carry_on), OPD_OK);
      assert_complete(&t);
    }
    opd_pool_free(pool);
  }
}

static void the_owner_pauses_after_each_piece(void **state) {
  (void)state;
  tally t = {.pool = new_pool(1), .count = 10, .grain = 3};
  assert_int_equal(run(&t, carry_on), OPD_OK);
  assert_int_equal(t.pauses, 4);
  opd_pool_free(t.pool);
}

static opd_status await_the_rest(opd_ctx *cx) {
  tally *t = (tally *)cx;
  while (t->done < t->count) sched_yield();
  return OPD_OK;
}

static void sleeping_workers_wake_and_finish_a_job_whose_owner_is_paused(void **state) {
  (void)state;
  tally t = {.pool = new_pool(3), .count = 100, .grain = 1};
  usleep(20000);
  assert_int_equal(run(&t, await_the_rest), OPD_OK);
  assert_complete(&t);
  opd_pool_free(t.pool);
}

static opd_status run_another(opd_ctx *cx) {
  tally inner = {.pool = ((tally *)cx)->pool, .count = 20, .grain = 2};
  opd_status status = run(&inner, carry_on);
  assert_complete(&inner);
  return status;
}

static void a_pause_may_run_other_jobs(void **state) {
  (void)state;
  tally t = {.pool = new_pool(3), .count = 300, .grain = 2};
  assert_int_equal(run(&t, run_another), OPD_OK);
  assert_complete(&t);
  opd_pool_free(t.pool);
}

/* Jobs on coroutines, which go back to the scheduler at each pause. */
enum { TASKS = 3, STACK_SIZE = 256 << 10 };
static ucontext_t scheduler;
static struct task {
  tally tally;
  ucontext_t context;
  bool ended;
} tasks[TASKS];

static opd_status switch_away(opd_ctx *cx) {
  swapcontext(&((struct task *)cx)->context, &scheduler);
  return OPD_OK;
}

static void run_task(int index) { tasks[index].ended = !run(&tasks[index].tally, switch_away); }

static void start_task(int index, opd_pool *pool, void *stack) {
  struct task *task = &tasks[index];
  *task = (struct task){.tally = {.pool = pool, .count = index == 1 ? 900 : 30, .grain = 1}};
  getcontext(&task->context);
  task->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
  task->context.uc_link = &scheduler;
  makecontext(&task->context, (void (*)(void))run_task, 1, index);
}

static void open_jobs_may_end_in_any_order(void **state) {
  (void)state;
  static char stacks[TASKS][STACK_SIZE];
  opd_pool *pool = new_pool(3);
  for (int i = 0; i < TASKS; i++) start_task(i, pool, stacks[i]);
  for (int i = 0, ended = 0; ended < TASKS; i = (i + 1) % TASKS) {
    if (tasks[i].ended) continue;
    swapcontext(&scheduler, &tasks[i].context);
    ended += tasks[i].ended;
  }
  for (int i = 0; i < TASKS; i++) assert_complete(&tasks[i].tally);
  opd_pool_free(pool);
}

static void count_busy(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)begin, (void)end, (void)scratch;
  atomic_int *busy = arg;
  ++*busy;
  usleep(100);
  --*busy;
}

static opd_status cancel(opd_ctx *cx) {
  (void)cx;
  return OPD_CANCELLED;
}

static void a_failed_pause_ends_an_endless_job_with_no_thread_left_in_it(void **state) {
  (void)state;
  for (int threads = 1; threads <= 4; threads++) {
    opd_pool *pool = new_pool(threads);
    for (int round = 0; round < 20; round++) {
      atomic_int busy = 0;
      assert_int_equal(opd_pool_run(pool, INT64_MAX, 1, count_busy, &busy, cancel, NULL),
                       OPD_CANCELLED);
      assert_int_equal(busy, 0);
    }
    opd_pool_free(pool);
  }
}

static void add_one(void *arg, int64_t begin, int64_t end, void *scratch) {
  for (int64_t i = begin; i < end; i++) ((int *)arg)[i]++;
  *(int64_t *)scratch = begin;
  if (begin % 8 == 0) sched_yield();
}

/* The work has no atomics of its own, so ThreadSanitizer sees only the order that the pool gives.
 * Each job takes the place of the last on the stack, while late workers are still joining that. */
static void short_jobs_see_the_writes_of_those_before(void **state) {
  (void)state;
  enum { ITEMS = 16, ROUNDS = 300 };
  int items[ITEMS] = {0};
  opd_pool *pool = new_pool(4);
  tally t = {0};
  for (int round = 1; round <= ROUNDS; round++) {
    assert_int_equal(opd_pool_run(pool, ITEMS, 1 + round % 3, add_one, items, carry_on, &t.cx),
                     OPD_OK);
    for (int i = 0; i < ITEMS; i++) assert_int_equal(items[i], round);
  }
  opd_pool_free(pool);
}

typedef struct {
  cpu_set_t allowed;
  atomic_int confined;
} core_check;

static void check_cores(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)begin, (void)end, (void)scratch;
  core_check *check = arg;
  cpu_set_t own;
  check->confined +=
      sched_getaffinity(0, sizeof own, &own) != 0 || !CPU_EQUAL(&own, &check->allowed);
  sched_yield();
}

/* With more threads than cores, some worker finds itself on the owner's. */
static void a_worker_that_steps_aside_keeps_all_its_cores(void **state) {
  (void)state;
  core_check check = {0};
  assert_int_equal(sched_getaffinity(0, sizeof check.allowed, &check.allowed), 0);
  int threads = 2 * CPU_COUNT(&check.allowed) + 1;
  opd_pool *pool = new_pool(threads);
  tally t = {0};
  for (int round = 0; round < 20; round++)
    assert_int_equal(
        opd_pool_run(pool, 2 * (int64_t)threads, 1, check_cores, &check, carry_on, &t.cx), OPD_OK);
  opd_pool_free(pool);
  assert_int_equal(check.confined, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_item_is_done_once_in_pieces_of_the_grain),
      cmocka_unit_test(the_owner_pauses_after_each_piece),
      cmocka_unit_test(sleeping_workers_wake_and_finish_a_job_whose_owner_is_paused),
      cmocka_unit_test(a_pause_may_run_other_jobs),
      cmocka_unit_test(open_jobs_may_end_in_any_order),
      cmocka_unit_test(a_failed_pause_ends_an_endless_job_with_no_thread_left_in_it),
      cmocka_unit_test(short_jobs_see_the_writes_of_those_before),
      cmocka_unit_test(a_worker_that_steps_aside_keeps_all_its_cores),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
