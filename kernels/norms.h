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
  const void *weight, *bias; /* NULL, or one for each element of a row: see opd_parameter_dtype */
  double eps;
  /* Layer norm writes these and its gradients read them: NULL, or one for each row, like `weight`.
   */
  void *mean, *rstd;
  const void *grad; /* for gradients: that of the result, laid out like `in` */
  int64_t first;    /* how many of its row's elements come before a segment */
} opd_rows;

/* For softmax, the maximum and a multiple of the sum of e^(x - maximum). For layer norm, the mean
 * and the sum of the squares of (x - mean). */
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
OPD_CPU_FAMILY(softmax) { opd_norm plain[OPD_DTYPE_END], log[OPD_DTYPE_END]; };

OPD_CPU_FAMILY(layer_norm) { opd_norm centred[OPD_DTYPE_END], rms[OPD_DTYPE_END]; };

/* For float32 and float64 only. */
OPD_CPU_FAMILY(norm_gradients) {
  opd_norm log_softmax[OPD_DTYPE_END];  /* `in` is the result of log_softmax */
  opd_norm layer_norm[OPD_DTYPE_END];   /* that of the input */
  opd_norm weight_terms[OPD_DTYPE_END]; /* grad * (in - mean) * rstd, whose sums are the weight's */
};

/* out = (in - centre) * scale + shift. These three are of opd_parameter_dtype, and so is `gain`.
 * A gradient in float32 or float64 may have a `grad`, laid out like `in`. That multiplies the
 * result or, if there is a `gain`, is multiplied by that and added. */
typedef struct {
  void *out;
  const void *in;
  int64_t count, length;
  const void *centre, *scale, *shift;
  const void *grad, *gain;
} opd_rescaling;

OPD_CPU_FAMILY(rescale) {
  /* With a centre, scale and shift for each row, or for each column. */
  void (*by_row[OPD_DTYPE_END])(const opd_rescaling *rows);
  void (*by_column[OPD_DTYPE_END])(const opd_rescaling *rows);
  /* scale = weight / sqrt(variance + eps), in float32 or float64. `weight` may be NULL. */
  void (*scales)(opd_dtype dtype, int64_t n, void *scale, const void *weight, const void *variance,
                 double eps);
};

/* The dtype in which the loops for elements of `dtype` take weights and statistics. */
static inline opd_dtype opd_parameter_dtype(opd_dtype dtype) {
  return dtype == OPD_F64 ? OPD_F64 : OPD_F32;
}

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
