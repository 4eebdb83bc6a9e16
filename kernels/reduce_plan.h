/* reduce_plan.h: how a reduction is cut into work.
 *
 * Note [Blocks, chunks and waves]: the kept dimensions are sorted by stride and merged, and so are
 * the reduced ones. A block is a run of results along the densest kept axis, a tile is a short run
 * of each of those results' elements, and a chunk is as many tiles as make one piece of work.
 *
 * A fold sums only one tile in its own precision. Tiles meet in 64-bit totals, so sums don't drift.
 *
 * If results have several chunks, their totals outlive a piece. With too few blocks to occupy the
 * threads, the chunks are dealt out in order to a few splits, each with totals of its own. A wave
 * is one opd_parallel job that takes every split of every block one chunk further, and a last job
 * merges the splits. So the totals take memory in proportion to the result, however long the input
 * is, and the order of all arithmetic follows from the geometry alone. */
#ifndef OPD_REDUCE_PLAN_H
#define OPD_REDUCE_PLAN_H

#include "reduce.h"

enum {
  OPD_REDUCE_STAGED = 16384, /* most elements in a tile that has to be copied or cast */
  OPD_REDUCE_WIDEST = 1024,  /* results in a block */
};

typedef struct {
  int64_t size;
  int64_t in, out; /* steps: in bytes of the input, and in results */
} opd_reduce_axis;

typedef struct {
  int count; /* at least 1; the first is the densest */
  opd_reduce_axis at[OPD_MAX_DIMS];
} opd_reduce_axes;

typedef struct {
  const opd_reduction *reduction;
  const opd_fold *fold;
  const opd_tensor *out;
  opd_dtype dtype, total_dtype;
  opd_reduce_axes kept, reduced;
  bool by_columns, gathers;
  int64_t length;     /* elements for each result */
  int64_t width, run; /* of a tile: results, and elements for each */
  int64_t blocks_per_row, blocks;
  int64_t chunk, chunks; /* elements for each result, and how many such there are */
  int64_t splits, waves;
  int64_t grain; /* blocks in a piece: to fold if there is one chunk, and else to merge */
  /* Set as it runs, if there are several chunks. */
  int64_t wave;
  int64_t *totals; /* by split, then block */
} opd_reduce_plan;

/* `out` is not empty, and the elements are cast to `dtype`. */
void opd_reduce_plan_make(const opd_reduction *r, opd_dtype dtype, const bool *is_reduced,
                          const opd_tensor *out, opd_reduce_plan *p);

#endif
