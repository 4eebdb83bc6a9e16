/* product_plan.h: chooses the loop for a product, and how to cut it into blocks.
 *
 * Note [Rounds and slabs]: a long k is cut into chunks, which bounds both a block's time and the
 * rounding error of a running sum. A large result takes its chunks in rounds, one after the other,
 * carrying its sums along. A small one can't keep the threads busy that way, so a round takes many
 * chunks at once, each into a slab of its own, and the slabs are added up at the end. */
#ifndef OPD_PRODUCT_PLAN_H
#define OPD_PRODUCT_PLAN_H

#include "product.h"

typedef struct {
  opd_gemm_loop *loop;
  int64_t m, n, k;                /* of a whole block */
  int64_t row_blocks, col_blocks; /* in one matrix */
  int64_t chunks, slabs;          /* like `loop` and `k`, the same for any number of threads */
  int64_t run;                    /* of a sum, within a block of panels */
  bool b_is_far;
  bool packs_a_first; /* once in each round, since many blocks would each pack the same part */
  int64_t grain;      /* blocks to a piece */
} opd_product_plan;

/* `product` has `matrices` results, none of them empty. */
opd_product_plan opd_product_plan_make(const opd_product *product, int64_t matrices, int threads);

/* Whether a plan's chunks are added one by one in the sum type, as a block of panels adds them. */
bool opd_product_plan_adds_in_order(const opd_product_plan *plan);

/* Whether it pays to keep the b of a single product as panels, which must give the bits of `plan`.
 */
bool opd_product_plan_suits_panels(const opd_product *product, const opd_product_plan *plan);

/* The plan that takes the place of `plan` if b is to be panels. */
opd_product_plan opd_product_plan_for_panels(const opd_product *product,
                                             const opd_product_plan *plan, int threads);

#endif
