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
  bool empty_means_none;  /* of `dims` */
  bool needs_elements;    /* it has no answer for none, so it refuses an empty dimension */
  opd_dtype dtype;        /* that the elements are cast to first; if not set, their own */
  opd_dtype result_dtype; /* if not set, `dtype` */
  double parameter;       /* for the fold and for `finish` */
  /* Turns `n` totals, of `count` elements each, into answers. May be NULL. */
  void (*finish)(int64_t n, void *totals, int64_t count, double parameter);
  opd_tensor **second; /* if set, gets a result of the totals' second words */
  opd_dtype second_dtype;
} opd_reduction;

/* Results are contiguous, and don't depend on the number of threads. The caller releases them, even
 * after a failure. */
opd_status opd_reduce(opd_ctx *cx, const opd_reduction *reduction, opd_tensor **out);

/* A `finish` for opd_moments: the variance, with `correction` taken off the count, then the mean.
 */
void opd_finish_moments(int64_t n, void *totals, int64_t count, double correction);

/* For an operator that computes in floats only: sets the argument "dtype", if it is None, to that
 * of `self`, and refuses any but a float. */
opd_status opd_reduce_float_dtype(const opd_tensor *self, opd_dtype *dtype, opd_error *err);

#endif
