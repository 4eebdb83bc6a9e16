/* norms.h: the inner loops of operators that rescale each row by statistics of its own, which cpu/
 * builds for each capability. Rows are dense, and `out` is `in` exactly or apart from it. */
#ifndef OPD_NORMS_H
#define OPD_NORMS_H

#include "cpu.h"
#include "opd/dtype.h"

/* `count` rows of `length` elements, or with a count of 1 a segment of a longer row. */
typedef struct {
  void *out;
  const void *in;
  int64_t count, length;
  const void *weight, *bias; /* NULL, or one for each element of a row: float64 or else float32 */
  double eps;
} opd_rows;

/* For softmax, the maximum and the sum of e^(x - maximum). For layer norm, the mean and the sum of
 * the squares of (x - mean). */
typedef struct {
  double count, centre, spread;
} opd_summary;

/* `width` columns of `length` elements each, in rows that are `stride` elements apart. */
typedef struct {
  void *out;
  const void *in;
  int64_t width, length, stride;
} opd_strip;

enum { OPD_STRIP_WIDTH = 64, OPD_STRIP_LENGTH = 4096 }; /* the most of each */

/* One operator on one dtype. `scratch` is that of an opd_work. */
typedef struct {
  int64_t longest; /* row or segment */
  void (*rows)(const opd_rows *rows, void *scratch);
  /* The same in three steps, for a row in segments. */
  opd_summary (*summarise)(const opd_rows *segment, void *scratch);
  opd_summary (*merge)(opd_summary a, opd_summary b);
  void (*apply)(const opd_rows *segment, opd_summary row);
  /* The same down columns. May be NULL. */
  void (*columns)(const opd_strip *strip, void *scratch);
} opd_norm;

/* By dtype, for the floats. */
OPD_CPU_FAMILY(softmax) { opd_norm of[OPD_DTYPE_END]; };

OPD_CPU_FAMILY(layer_norm) { opd_norm of[OPD_DTYPE_END]; };

#ifdef OPD_CAP
/* Elements that a loop may add up in float32 lanes before it moves the sum to a double. */
enum { OPD_NORM_BLOCK = 2048 };

/* A pass over a row has to wait for the last arithmetic of the one before. So short rows go through
 * each pass in batches, as many as stay in the L1 cache, and the CPU overlaps their waits. */
enum { OPD_NORM_BATCH = 16 };
static inline int64_t opd_batch_size(int64_t length) {
  int64_t fitting = 2048 / length;
  return fitting > OPD_NORM_BATCH ? OPD_NORM_BATCH : fitting + (fitting == 0);
}

/* Row `index` alone. */
static inline opd_rows opd_row_at(opd_rows rows, int64_t index, opd_dtype dtype) {
  int64_t offset = index * rows.length * (int64_t)opd_dtype_size(dtype);
  rows.out = (char *)rows.out + offset;
  rows.in = (const char *)rows.in + offset;
  return rows;
}
#endif

#endif
