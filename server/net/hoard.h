/* hoard.h: bounds the descriptors that wait for their messages, over all connections. One waits for
 * a moment at most unless its client is at fault, so those that have waited longest must go. */
#ifndef OPD_HOARD_H
#define OPD_HOARD_H

#include <sys/queue.h>

/* One connection's. All zeros is an empty one. */
typedef struct opd_hoard {
  int count;
  TAILQ_ENTRY(opd_hoard) by_age;
} opd_hoard;

void opd_hoard_count(opd_hoard *hoard, int count);

/* The oldest, while all together are past --max-all-passed. Else NULL. */
opd_hoard *opd_hoard_in_excess(void);

#endif
