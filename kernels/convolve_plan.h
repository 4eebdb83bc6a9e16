/* convolve_plan.h: chooses the loop for a convolution in two dimensions, and cuts its grid into
 * blocks. Only geometry: no element is read. The loop, which shows in the result's
 * last bits, doesn't depend on the number of threads. */
#ifndef OPD_CONVOLVE_PLAN_H
#define OPD_CONVOLVE_PLAN_H

#include "cpu/convolution.h"

/* A dimension of the grid, in `count` blocks of at most `side`. They share out its units evenly,
 * and the last unit may be short. */
typedef struct {
  int64_t whole, unit, side, count;
} opd_conv_cut;

typedef struct {
  opd_conv2d conv;
  int64_t batch, groups;
  bool weight_is_constant; /* so its panels are likely to be ready */

  opd_conv_loop *loop;
  opd_conv_cut n, c, y, x; /* `c` is of one group, unless the loop is depthwise */
  int64_t blocks, grain;
  bool channels_outermost;
  /* If not 0, each run of `c.count` blocks shares so many elements of `conv.points`. */
  int64_t points_size;
} opd_conv_plan;

/* Completes a plan that has its first four members.
 * False if no loop suits it. */
bool opd_conv_plan_blocks(opd_conv_plan *plan, int threads);

/* Whether that would choose the loop `pointwise`. */
bool opd_conv_suits_pointwise(const opd_conv_plan *plan);

/* Cuts blocks for no loop, but for finishing a grid that is already computed. */
void opd_conv_plan_finishing(opd_conv_plan *plan);

opd_conv_block opd_conv_plan_block(const opd_conv_plan *plan, int64_t index);

#endif
