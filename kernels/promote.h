/* promote.h: which dtype a mix of operands computes in, by PyTorch's rules.
 *
 * Operands are of three ranks: tensors with dimensions, then tensors with none, then bare numbers.
 * A lower rank counts only if its category (bool, then integer, then float) is higher. */
#ifndef OPD_PROMOTE_H
#define OPD_PROMOTE_H

#include "opd/value.h"

/* The smallest dtype that both widen to. OPD_NO_DTYPE gives way to the other. */
opd_dtype opd_promote_types(opd_dtype a, opd_dtype b);

/* The operands seen so far. It starts as {0}. */
typedef struct {
  opd_dtype dimensioned, zero_dim, number;
} opd_promotion;

void opd_promotion_add(opd_promotion *seen, const opd_tensor *operand);
opd_dtype opd_promotion_result(const opd_promotion *seen);

/* The dtype that a Scalar has by itself: bool, int64 or float32. */
opd_dtype opd_scalar_dtype(const opd_value *scalar);

/* Whether a result may be stored in an argument: never in a lower category. */
bool opd_can_cast(opd_dtype from, opd_dtype to);

#endif
