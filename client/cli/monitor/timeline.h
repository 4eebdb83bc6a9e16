/* timeline.h: keeps the records of a watch with `hops`, and writes them as Trace Event JSON.
 *
 * Note [Lanes]: slices on one track must nest, but calls on different streams overlap freely. So a
 * process has as many tracks as it needs: an outermost call or a hop takes the first that is free
 * when it starts, and all else goes on the track of what it is within. */
#ifndef OPCTL_TIMELINE_H
#define OPCTL_TIMELINE_H

#include <stdio.h>

#include "arena.h"
#include "map.h"

/* All zeros but for `arena` is an empty one. */
typedef struct {
  opd_arena *arena; /* for texts and tracks */
  struct opctl_slice *slices;
  size_t len, capacity;
  int64_t lost;
  int64_t unplaced; /* of those: lost since the last record */
  opd_map texts, processes;
  int64_t track_count;
} opctl_timeline;

opd_status opctl_timeline_add(opctl_timeline *timeline, const opd_value *record, opd_error *err);
void opctl_timeline_lose(opctl_timeline *timeline, int64_t count);

/* Call it once. A failure to write is left in the stream's error flag. */
opd_status opctl_timeline_write(opctl_timeline *timeline, FILE *to, opd_error *err);
void opctl_timeline_clear(opctl_timeline *timeline);

#endif
