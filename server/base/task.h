/* task.h: decides what the loop thread runs next.
 *
 * Note [Waiting holds no thread]: every request runs in a task, which is a coroutine on the loop
 * thread. One that waits for a remote kernel is suspended; one that computes gives way whenever it
 * has had a slice of time. So the daemon's state needs no lock, but across any call that may wait
 * or give way, hold a reference to what you use: the registry and the clients may have changed. */
#ifndef OPD_TASK_H
#define OPD_TASK_H

#include <stdbool.h>
#include <stdint.h>

#include "opd/status.h"
#include "share.h"

typedef struct opd_task opd_task;

/* Work that needs no stack of its own, so that starting it cannot fail. It runs once for each time
 * that it is queued, and should return when the slice is over. */
typedef struct opd_chore {
  opd_share share; /* first, so that it converts to the chore; give it a parent */
  void (*run)(struct opd_chore *chore);
} opd_chore;

void opd_chore_queue(opd_chore *chore, opd_queue queue);
bool opd_slice_is_over(void);
uint64_t opd_slice_start(void); /* by uv_hrtime */

/* Keeps a reading of the clock for the next work, which may take it once in place of its own. It is
 * 0 again if another chore or slice has begun since. */
void opd_slice_leave_reading(uint64_t now);
uint64_t opd_slice_take_reading(void);

/* Makes a task that will call `run(arg)` once it is woken or started, and then end. Its time comes
 * out of `share`. */
opd_status opd_task_new(opd_share *share, void (*run)(void *arg), void *arg, opd_task **out,
                        opd_error *err);

/* Runs a new task at once if no task is running and the slice has time left; else wakes it. */
void opd_task_start(opd_task *task);

/* Runs `run(arg)` at once, in a task that may give way. To the tasks that it
 * starts, it is no task but the loop itself. False if memory ran out. */
bool opd_task_run_input(opd_share *share, void (*run)(void *arg), void *arg);

/* Has a task run soon. Waking one that is not waiting does nothing, so wait in a loop. */
void opd_task_wake(opd_task *task);

/* From inside a task */
opd_task *opd_task_current(void);
void opd_task_wait(void);
void opd_task_give_way(void); /* lets others run, if the slice is over and this is a task */
bool opd_task_is_deep(void);  /* its stack has no room for more nested calls */

/* From the loop */
/* Begins a slice for some input. False if this turn has had its fill: make a chore of the rest. */
bool opd_tasks_begin_input(void);
void opd_tasks_run(void);       /* for two slices at most */
bool opd_tasks_are_ready(void); /* if so, the loop must not sleep */
bool opd_tasks_exist(void);
void opd_tasks_free_spares(void);

#endif
