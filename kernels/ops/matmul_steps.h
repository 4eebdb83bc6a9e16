/* matmul_steps.h: the elementwise calls that a product can do for a chain. See Note [Chains]. */
#ifndef OPD_OPS_MATMUL_STEPS_H
#define OPD_OPS_MATMUL_STEPS_H

#include "fusion.h"
#include "product.h"

/* Gives the step that does `stage` to a contiguous result of this dtype and shape, with the loop
 * that its own kernel would run. False if there is none. */
bool opd_product_step_of(const opd_stage *stage, opd_dtype dtype, int ndim, const int64_t *size,
                         opd_product_step *step);

#endif
