/* reduce.h: all that reductions share: the choice of dimensions, the result's shape, Meta, casts,
 * strides and threads. An operator's body describes itself and runs:
 *
 *   opd_reduction sum = {&opd_cpu_fold->sum, self, .dims = dim, .keepdim = keepdim};
 *   return opd_reduce(cx, &sum, out);
 */
#ifndef OPD_REDUCE_H
#define OPD_REDUCE_H

#include "folds.h"
#include "opd/kernel.h"

typedef struct {
  const opd_folds *folds;
  const opd_tensor *self;
  const opd_ints *dims; /* the argument "dim"; NULL or empty means all */
  bool keepdim;
  bool needs_elements;    /* it has no answer for none, so it refuses an empty dimension */
  opd_dtype dtype;        /* that the elements are cast to first; if not set, their own */
  opd_dtype result_dtype; /* if not set, `dtype` */
  /* Turns `n` totals, of `count` elements each, into answers. May be NULL. */
  void (*finish)(int64_t n, void *totals, int64_t count);
} opd_reduction;

/* The result is contiguous, and doesn't depend on the number of threads. */
opd_status opd_reduce(opd_ctx *cx, const opd_reduction *reduction, opd_tensor **out);

/* For an operator that computes in floats only: sets the argument "dtype", if it is None, to that
 * of `self`, and refuses any but a float. */
opd_status opd_reduce_float_dtype(const opd_tensor *self, opd_dtype *dtype, opd_error *err);

#endif
