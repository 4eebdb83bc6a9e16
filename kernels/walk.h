/* walk.h: runs a dense inner loop over strided operands of any dtype, on all threads.
 *
 * Note [Tiles]: the dimensions are put in the output's order and merged where every operand allows.
 * The innermost gives the columns of a tile and one other its rows. Where an operand's rows are not
 * dense runs of the dtype that the loop takes, each tile of it is staged in scratch memory. That
 * one step covers casts, broadcasts, gaps and transposes, and joins short rows into one long run.
 */
#ifndef OPD_WALK_H
#define OPD_WALK_H

#include "loops.h"
#include "opd/kernel.h"

typedef struct {
  const opd_tensor *tensor;
  opd_dtype dtype; /* as the loop sees it */
} opd_walk_operand;

typedef struct {
  opd_loop *loop;
  opd_scalar params[OPD_MAX_PARAMS];
  int ninputs;
  opd_walk_operand out; /* overlaps no input, but for one that has the very same elements */
  opd_walk_operand in[OPD_MAX_INPUTS]; /* each broadcasts to the output's shape; its strides may
                                          even be negative */
  bool is_copy; /* the loop only copies its one input, so the walk may do that itself */
  bool is_slow; /* so the pieces are short */
} opd_walk;

/* Fails only if the call is cancelled. */
opd_status opd_walk_run(opd_ctx *cx, const opd_walk *walk);

#endif
