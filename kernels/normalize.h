/* normalize.h: runs the loops of norms.h over a tensor of any strides and dtype, on all threads.
 *
 * `out` is a new, contiguous tensor with the shape of `in`, whose elements are cast to its dtype
 * first. On Meta these do nothing. Results don't depend on the number of threads. */
#ifndef OPD_NORMALIZE_H
#define OPD_NORMALIZE_H

#include "norms.h"
#include "opd/kernel.h"

/* Along the last dimensions. Of `rows` it takes the length, weight, bias and eps. */
opd_status opd_normalize_rows(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                              const opd_tensor *in, opd_rows rows);

/* Along any one dimension. */
opd_status opd_normalize_along(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                               const opd_tensor *in, int dim);

#endif
