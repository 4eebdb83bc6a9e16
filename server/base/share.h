/* share.h: the order in which those that are ready get the loop thread.
 *
 * Note [Shares]: shares form a tree: processes, their clients, and as leaves the tasks and chores
 * that run. At each level those that are ready take turns. So a process gains nothing by opening
 * more connections, nor a client by using more streams. The pool works for whichever task ran last,
 * and so is divided in the same way. */
#ifndef OPD_SHARE_H
#define OPD_SHARE_H

#include <stdbool.h>

/* What was woken is mostly short, so it doesn't queue behind what gave way. */
typedef enum { OPD_WOKEN, OPD_GAVE_WAY, OPD_QUEUE_COUNT } opd_queue;

/* Start with a parent, which is NULL at the top, and zeros. Don't move one. */
typedef struct opd_share {
  struct opd_share *parent;
  struct opd_turns {
    struct opd_share *first, *last; /* of its children that are ready */
    struct opd_share *next;         /* among its parent's */
  } turns[OPD_QUEUE_COUNT];
} opd_share;

/* The leaf is in no queue yet. It and its ancestors must last until it has been taken. */
void opd_share_queue(opd_share *leaf, opd_queue queue);
opd_share *opd_share_take(opd_queue queue); /* the leaf whose turn it is; there must be one */
bool opd_share_any_in(opd_queue queue);

/* A reference to the share of a process. All that are unknown, with pid 0, have one together. NULL,
 * which is the top, will do if memory ran out. */
opd_share *opd_share_join(int pid);
void opd_share_leave(opd_share *of_process);

#endif
