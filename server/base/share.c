#include "share.h"

#include <stdlib.h>

#include "map.h"

typedef struct {
  opd_share share; /* first, so that it converts to the process */
  opd_map_node by_pid;
  size_t refs;
} process;

static opd_share top;
static opd_map processes;

/* True if it is the only one there. */
static bool append(opd_share *parent, opd_share *child, opd_queue queue) {
  struct opd_turns *turns = &parent->turns[queue];
  bool only = !turns->first;
  child->turns[queue].next = NULL;
  *(only ? &turns->first : &turns->last->turns[queue].next) = child;
  turns->last = child;
  return only;
}

void opd_share_queue(opd_share *leaf, opd_queue queue) {
  opd_share *at = leaf;
  for (; at->parent; at = at->parent)
    if (!append(at->parent, at, queue)) return;
  append(&top, at, queue);
}

static opd_share *take_from(opd_share *parent, opd_queue queue) {
  opd_share *child = parent->turns[queue].first;
  parent->turns[queue].first = child->turns[queue].next;
  if (!child->turns[queue].first) return child;
  opd_share *leaf = take_from(child, queue);
  if (child->turns[queue].first) append(parent, child, queue);
  return leaf;
}

opd_share *opd_share_take(opd_queue queue) { return take_from(&top, queue); }

bool opd_share_any_in(opd_queue queue) { return top.turns[queue].first; }

opd_share *opd_share_join(int pid) {
  opd_map_node *node = opd_map_find(&processes, pid);
  process *p = node ? OPD_CONTAINER(node, process, by_pid) : calloc(1, sizeof *p);
  if (!p) return NULL;
  if (!p->refs++) opd_map_add(&processes, &p->by_pid, pid);
  return &p->share;
}

void opd_share_leave(opd_share *of_process) {
  process *p = (process *)of_process;
  if (!p || --p->refs) return;
  opd_map_remove(&processes, &p->by_pid);
  if (!processes.count) opd_map_clear(&processes);
  free(p);
}
