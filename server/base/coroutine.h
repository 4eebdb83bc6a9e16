/* coroutine.h: stacks to run on, and switching to and from them. For one thread only.
 * A coroutine is entered from the thread's own stack, never from another coroutine. */
#ifndef OPD_COROUTINE_H
#define OPD_COROUTINE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  void *context; /* where it, or while it runs its caller, goes on from */
  char *stack;
  void (*main)(void);
  void *fiber; /* what ThreadSanitizer knows it by */
} opd_coroutine;

/* Maps a guarded stack for `main`, which must never return. Gives -1 if memory ran out. */
int opd_coroutine_init(opd_coroutine *co, void (*main)(void));
void opd_coroutine_destroy(opd_coroutine *co);

void opd_coroutine_enter(opd_coroutine *co); /* returns when it leaves */
void opd_coroutine_leave(opd_coroutine *co); /* returns when it is next entered */

/* From inside it: whether only the reserve of its stack is left. */
bool opd_coroutine_is_deep(const opd_coroutine *co);

#endif
