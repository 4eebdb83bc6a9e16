/* folds.h: the inner loops of reductions, which cpu/ builds for each capability.
 * They see only dense lines of one dtype; reduce.h feeds them from any strides. */
#ifndef OPD_FOLDS_H
#define OPD_FOLDS_H

#include "cpu.h"
#include "opd/dtype.h"

/* `length` elements for each of `outputs` results, in dense lines that are `step` bytes apart. */
typedef struct {
  const char *at;
  int64_t step;
  int64_t outputs, length;
  int64_t first; /* how many of each result's elements come before this tile */
  double parameter;
} opd_fold_tile;

/* Writes a partial result for each output, with room to spare up to a multiple of 64 bytes. */
typedef void opd_fold_loop(void *partials, const opd_fold_tile *tile);

/* One reduction of one dtype. A partial result is `words` elements of `gives`. Those are widened to
 * a total, of float64 if they are floats and else of int64. The answer is a total's first word. */
typedef struct {
  opd_fold_loop *rows;    /* a line holds the elements of one result */
  opd_fold_loop *columns; /* a line holds one element of each result */
  void (*merge)(int64_t n, void *totals, const void *later_totals);
  opd_dtype reads, gives;
  int words;
  int extra_cost; /* of an element, in additions */
  bool ordered;   /* it counts positions, so it must meet the elements in row-major order */
} opd_fold;

enum { OPD_FOLD_MAX_WORDS = 3 };

/* A reduction's fold for each dtype of input. */
typedef struct {
  const opd_fold *of[OPD_DTYPE_END];
} opd_folds;

OPD_CPU_FAMILY(fold) {
  opd_folds sum, product, max, min;
  /* Of floats: the sums of x^2, |x|, |x|^parameter and (x != 0), and the extremes of |x|. */
  opd_folds squares, magnitudes, powers, nonzeros, farthest, nearest;
  opd_folds any, all; /* of bools */
};

/* `spread` is the sum of the squares of the deviations from the mean. */
typedef struct {
  double spread, sum, count;
} opd_moments;

OPD_CPU_FAMILY(fold_twice) {
  opd_folds argmax, argmin; /* the first position of the extreme or of NaN, and the element there */
  opd_folds moments;        /* of floats */
};

#endif
