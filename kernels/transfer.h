/* transfer.h: the inner loops of gathers and scatters. */
#ifndef OPD_TRANSFER_H
#define OPD_TRANSFER_H

#include "cpu.h"
#include "selection.h"

/* How far one step moves in each operand, in elements. */
typedef struct {
  int64_t table, plain, offsets;
} opd_steps;

/* Rows and columns of a selection, and of the plain tensor that is gathered to or scattered from.
 */
typedef struct {
  opd_dtype dtype;
  void *table, *plain;
  const int64_t *offsets;
  int64_t rows, columns;
  opd_steps row, column;
} opd_transfer;

/* Whether each row is one run of memory on both sides. */
static inline bool opd_transfer_has_runs(opd_steps column) {
  return column.table == 1 && column.plain == 1 && column.offsets == 0;
}

/* A dimension that is indexed. `wrap` is added to a negative index. */
typedef struct {
  int64_t length, stride, wrap;
} opd_bounds;

/* Some columns of some rows of a matrix of float32, float16 or bfloat16, whose rows are dense. */
typedef struct {
  const opd_tensor *table;
  int64_t column, columns;
  const int64_t *rows;
  const double *scales; /* for each row, or NULL */
  int64_t count;
  int64_t known;   /* how many `rows` there are to look ahead in */
  int64_t padding; /* a row to skip */
} opd_bag;

OPD_CPU_FAMILY(transfer) {
  void (*add_rows)(const opd_bag *bag, float *sums);
  /* Turns `n` indices into offsets, perhaps in place, reading each once. Gives how many precede the
   * first that is out of range, which it stores as it is. */
  int64_t (*to_offsets)(int64_t n, int64_t * offsets, const int64_t *indices, opd_bounds bounds);
  void (*gather)(const opd_transfer *t);
  void (*scatter)(const opd_transfer *t, opd_update update); /* in row-major order */
};

#endif
