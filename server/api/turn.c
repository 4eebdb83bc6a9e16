#include "turn.h"

#include "method.h"
#include "task.h"

typedef struct turn {
  opd_user user;
  opd_task *task;
  bool has_come; /* it is the first of its user's */
  TAILQ_ENTRY(turn) in_line;
} turn;

static TAILQ_HEAD(, turn) line = TAILQ_HEAD_INITIALIZER(line);

static turn *find_from(turn *at, opd_user user) {
  while (at && at->user != user) at = TAILQ_NEXT(at, in_line);
  return at;
}

static void leave(void *arg) {
  turn *own = arg;
  turn *next = own->has_come ? find_from(TAILQ_NEXT(own, in_line), own->user) : NULL;
  TAILQ_REMOVE(&line, own, in_line);
  if (!next) return;
  next->has_come = true;
  opd_task_wake(next->task);
}

opd_status opd_turn_take(opd_request *request, opd_context *context) {
  opd_error *err = context->cx.err;
  opd_user user = opd_request_user(request);
  turn *own = opd_arena_alloc(request->message.arena, 1, sizeof *own);
  if (!own) return opd_no_memory(err);
  *own = (turn){user, opd_task_current(), !find_from(TAILQ_FIRST(&line), user)};
  TAILQ_INSERT_TAIL(&line, own, in_line);
  OPD_TRY(opd_arena_defer(request->message.arena, leave, own, err));
  for (;; opd_task_wait()) {
    OPD_TRY_AT(opd_scope_check(&context->scope, err), err, "%s", request->message.method.at);
    if (own->has_come) return OPD_OK;
  }
}
