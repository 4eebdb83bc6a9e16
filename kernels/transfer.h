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

OPD_CPU_FAMILY(transfer) {
  void (*gather)(const opd_transfer *t);
  void (*scatter)(const opd_transfer *t, opd_update update); /* in row-major order */
};

#endif
