#include "task.h"

#include <stdlib.h>
#include <sys/queue.h>
#include <uv.h>

#include "coroutine.h"
#include "limit.h"

enum { SLICE_NS = 400000, MAX_SPARES = 64, STARTS_PER_LOOK = 4 };

struct opd_task {
  TAILQ_ENTRY(opd_task) link;
  opd_coroutine coroutine;
  void (*run)(void *arg); /* NULL once it has ended */
  void *arg;
  bool waiting;
};

TAILQ_HEAD(task_queue, opd_task);

/* Tasks that were woken are mostly short, so they don't queue behind those that gave way. */
static struct task_queue woken = TAILQ_HEAD_INITIALIZER(woken);
static struct task_queue gave_way = TAILQ_HEAD_INITIALIZER(gave_way);
static struct task_queue spares = TAILQ_HEAD_INITIALIZER(spares);
static size_t spare_count;
static size_t live_count;
static opd_task *current;
static uint64_t slice_end;
static unsigned free_starts; /* tasks that may start before the clock is read again */

static void task_main(void) {
  opd_task *self = current;
  for (;;) {
    self->run(self->arg);
    self->run = NULL;
    opd_coroutine_leave(&self->coroutine);
  }
}

static opd_task *take_spare(void) {
  opd_task *task = TAILQ_FIRST(&spares);
  if (!task) return NULL;
  TAILQ_REMOVE(&spares, task, link);
  spare_count--;
  return task;
}

static void destroy(opd_task *task) {
  opd_coroutine_destroy(&task->coroutine);
  free(task);
}

opd_status opd_task_new(void (*run)(void *arg), void *arg, opd_task **out, opd_error *err) {
  if (live_count >= opd_limit.max_running) return opd_past_limit(err, max_running);
  opd_task *task = take_spare();
  if (!task) {
    task = malloc(sizeof *task);
    if (!task || opd_coroutine_init(&task->coroutine, task_main) != 0) {
      free(task);
      return opd_no_memory(err);
    }
  }
  task->run = run;
  task->arg = arg;
  task->waiting = true;
  live_count++;
  *out = task;
  return OPD_OK;
}

static void resume(opd_task *task) {
  task->waiting = false;
  current = task;
  opd_coroutine_enter(&task->coroutine);
  current = NULL;
  if (task->run) return;
  live_count--;
  if (spare_count == MAX_SPARES) {
    destroy(task);
    return;
  }
  TAILQ_INSERT_HEAD(&spares, task, link);
  spare_count++;
}

static bool slice_is_over(void) {
  bool over = uv_hrtime() >= slice_end;
  free_starts = over ? 0 : STARTS_PER_LOOK;
  return over;
}

/* A task that runs for long looks at the clock itself, so starting one need not do so each time. */
static bool may_start(void) {
  if (!free_starts && slice_is_over()) return false;
  free_starts--;
  return true;
}

void opd_task_start(opd_task *task) {
  if (current || !may_start())
    opd_task_wake(task);
  else
    resume(task);
}

void opd_task_wake(opd_task *task) {
  if (!task->waiting) return;
  task->waiting = false;
  TAILQ_INSERT_TAIL(&woken, task, link);
}

opd_task *opd_task_current(void) { return current; }

void opd_task_wait(void) {
  current->waiting = true;
  opd_coroutine_leave(&current->coroutine);
}

bool opd_task_is_deep(void) { return current && opd_coroutine_is_deep(&current->coroutine); }

void opd_task_give_way(void) {
  if (!current || !slice_is_over()) return;
  TAILQ_INSERT_TAIL(&gave_way, current, link);
  opd_coroutine_leave(&current->coroutine);
}

void opd_tasks_begin_slice(void) {
  slice_end = uv_hrtime() + SLICE_NS;
  free_starts = STARTS_PER_LOOK;
}

static void run_slice(struct task_queue *queue) {
  if (TAILQ_EMPTY(queue)) return;
  opd_tasks_begin_slice();
  do {
    opd_task *task = TAILQ_FIRST(queue);
    TAILQ_REMOVE(queue, task, link);
    resume(task);
  } while (!TAILQ_EMPTY(queue) && !slice_is_over());
}

void opd_tasks_run(void) {
  run_slice(&woken);
  run_slice(&gave_way);
}

bool opd_tasks_are_ready(void) { return !TAILQ_EMPTY(&woken) || !TAILQ_EMPTY(&gave_way); }

bool opd_tasks_exist(void) { return live_count > 0; }

void opd_tasks_free_spares(void) {
  for (opd_task *task; (task = take_spare());) destroy(task);
}
