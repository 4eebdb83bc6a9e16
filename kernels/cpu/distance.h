/* distance.h: the loop that measures between the rows of two matrices, on one thread. */
#ifndef OPD_CPU_DISTANCE_H
#define OPD_CPU_DISTANCE_H

#include "cpu/gemm.h"

/* How differences add up. The two maxima differ in whether they keep a NaN. */
typedef enum {
  OPD_BY_COUNT,
  OPD_BY_SUM,
  OPD_BY_SQUARES,
  OPD_BY_MAX,
  OPD_BY_MAX_OR_NAN,
  OPD_BY_POWERS,
} opd_distance_norm;

enum { OPD_DISTANCE_ROWS = 64, OPD_DISTANCE_COLS = 256, OPD_DISTANCE_DEPTH = 256 };

/* The distances of one row of `a` to the rows of `b` from `first` on. Both arrays start there. */
typedef struct {
  int64_t first;
  char *carry; /* of the sum type: the sums of the earlier columns of `a` and `b` */
  char *out;
} opd_distance_row;

/* `a` is m by k and `b` is n by k, within the limits above. */
typedef struct {
  opd_dtype dtype;
  opd_distance_norm norm;
  double p;
  int64_t m, n, k;
  opd_matrix a, b;
  bool is_first, is_last; /* of the blocks along k, of which only the last writes `out` */
  const opd_distance_row *rows;
} opd_distance_block;

OPD_CPU_FAMILY(distance) { void (*measure)(const opd_distance_block *block, char *scratch); };

#endif
