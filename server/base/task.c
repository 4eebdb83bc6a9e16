#include "task.h"

#include <stdlib.h>
#include <sys/queue.h>
#include <uv.h>

#include "coroutine.h"

enum { SLICE_NS = 400000, INPUT_NS = 1000000, MAX_SPARES = 64, STARTS_PER_LOOK = 4 };

struct opd_task {
  opd_chore turn; /* first, so that it converts to the task */
  opd_coroutine coroutine;
  void (*run)(void *arg); /* NULL once it has ended */
  void *arg;
  bool waiting;
  bool is_input;
  SLIST_ENTRY(opd_task) in_spares;
};

static SLIST_HEAD(, opd_task) spares;
static size_t spare_count;
static size_t live_count;
static opd_task *current;
static opd_task *handed; /* by a task for input, which goes on once this one has had a turn */
static uint64_t slice_start, slice_end;
static uint64_t left_reading;
static uint64_t input_end;   /* 0 until this turn has had input */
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
  opd_task *task = SLIST_FIRST(&spares);
  if (!task) return NULL;
  SLIST_REMOVE_HEAD(&spares, in_spares);
  spare_count--;
  return task;
}

static void destroy(opd_task *task) {
  opd_coroutine_destroy(&task->coroutine);
  free(task);
}

static void resume(opd_chore *turn) {
  opd_task *task = (opd_task *)turn;
  task->waiting = false;
  for (;;) {
    current = task;
    opd_coroutine_enter(&task->coroutine);
    current = NULL;
    if (!handed) break;
    opd_task *started = handed;
    handed = NULL;
    resume(&started->turn);
  }
  if (task->run) return;
  live_count--;
  if (spare_count == MAX_SPARES) {
    destroy(task);
    return;
  }
  SLIST_INSERT_HEAD(&spares, task, in_spares);
  spare_count++;
}

static opd_task *make(opd_share *share, void (*run)(void *arg), void *arg) {
  opd_task *task = take_spare();
  if (!task) {
    task = malloc(sizeof *task);
    if (!task || opd_coroutine_init(&task->coroutine, task_main) != 0) {
      free(task);
      return NULL;
    }
    task->turn = (opd_chore){.run = resume};
  }
  task->turn.share.parent = share;
  task->run = run;
  task->arg = arg;
  task->waiting = true;
  task->is_input = false;
  live_count++;
  return task;
}

opd_status opd_task_new(opd_share *share, void (*run)(void *arg), void *arg, opd_task **out,
                        opd_error *err) {
  *out = make(share, run, arg);
  return *out ? OPD_OK : opd_no_memory(err);
}

bool opd_task_run_input(opd_share *share, void (*run)(void *arg), void *arg) {
  opd_task *task = make(share, run, arg);
  if (!task) return false;
  task->is_input = true;
  resume(&task->turn);
  return true;
}

uint64_t opd_slice_start(void) { return slice_start; }
void opd_slice_leave_reading(uint64_t now) { left_reading = now; }

uint64_t opd_slice_take_reading(void) {
  uint64_t reading = left_reading;
  left_reading = 0;
  return reading;
}

bool opd_slice_is_over(void) {
  bool over = uv_hrtime() >= slice_end;
  free_starts = over ? 0 : STARTS_PER_LOOK;
  return over;
}

/* A task that runs for long looks at the clock itself, so starting one need not do so each time. */
static bool may_start(void) {
  if (!free_starts && opd_slice_is_over()) return false;
  free_starts--;
  return true;
}

void opd_task_start(opd_task *task) {
  if ((current && !current->is_input) || !may_start()) {
    opd_task_wake(task);
  } else if (current) {
    handed = task;
    opd_coroutine_leave(&current->coroutine);
  } else {
    resume(&task->turn);
  }
}

void opd_task_wake(opd_task *task) {
  if (!task->waiting) return;
  task->waiting = false;
  opd_chore_queue(&task->turn, OPD_WOKEN);
}

opd_task *opd_task_current(void) { return current; }

void opd_task_wait(void) {
  current->waiting = true;
  opd_coroutine_leave(&current->coroutine);
}

bool opd_task_is_deep(void) { return current && opd_coroutine_is_deep(&current->coroutine); }

void opd_task_give_way(void) {
  if (!current || !opd_slice_is_over()) return;
  opd_chore_queue(&current->turn, OPD_GAVE_WAY);
  opd_coroutine_leave(&current->coroutine);
}

void opd_chore_queue(opd_chore *chore, opd_queue queue) { opd_share_queue(&chore->share, queue); }

static void begin_slice_at(uint64_t now) {
  slice_start = now;
  left_reading = 0;
  slice_end = now + SLICE_NS;
  free_starts = STARTS_PER_LOOK;
}

bool opd_tasks_begin_input(void) {
  uint64_t now = uv_hrtime();
  if (!input_end) input_end = now + INPUT_NS;
  begin_slice_at(now);
  return now < input_end;
}

static void run_slice(opd_queue queue) {
  if (!opd_share_any_in(queue)) return;
  begin_slice_at(uv_hrtime());
  do {
    opd_chore *next = (opd_chore *)opd_share_take(queue);
    next->run(next);
    left_reading = 0;
  } while (opd_share_any_in(queue) && !opd_slice_is_over());
}

void opd_tasks_run(void) {
  run_slice(OPD_WOKEN);
  run_slice(OPD_GAVE_WAY);
  input_end = 0;
}

bool opd_tasks_are_ready(void) {
  return opd_share_any_in(OPD_WOKEN) || opd_share_any_in(OPD_GAVE_WAY);
}

bool opd_tasks_exist(void) { return live_count > 0 || opd_tasks_are_ready(); }

void opd_tasks_free_spares(void) {
  for (opd_task *task; (task = take_spare());) destroy(task);
}
