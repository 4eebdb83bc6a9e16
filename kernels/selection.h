/* selection.h: all that the indexing operators share. An operator turns its indices into checked
 * offsets, says how these combine with the strides of the indexed tensor, the table, and then
 * gathers or scatters.
 *
 * Note [Offsets are private]: indices are read once, into a tensor that no client can reach, and
 * all of them are checked before an element moves. So no race leads outside the table, and a bad
 * index leaves it untouched. On Meta the functions here only check and describe. */
#ifndef OPD_SELECTION_H
#define OPD_SELECTION_H

#include "opd/kernel.h"
#include "temporary.h"

/* Element i of a selection is table[dot(i, stride) + offsets[dot(i, offset_stride)]]. Two of them
 * can be the same only if they differ in dimensions whose `stride` is 0. */
typedef struct {
  int ndim;
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
  int64_t offset_stride[OPD_MAX_DIMS];
  const opd_tensor *offsets; /* borrowed */
} opd_selection;

/* A dimension of the table, and the argument that indexes it. */
typedef struct {
  const char *name;
  const opd_tensor *table;
  int dim;
  bool wraps;   /* a negative index counts from the end */
  bool is_idle; /* nothing is selected, and PyTorch then lets any index pass */
} opd_axis;

/* Refuses any dtype but int64 and int32. */
opd_status opd_expect_index(const char *name, const opd_tensor *index, opd_error *err);

/* Gives int64 offsets in the shape of `index`. They repeat by a stride of 0 where it does. */
opd_status opd_offsets_of_index(opd_ctx *cx, opd_axis axis, const opd_tensor *index,
                                opd_tensor **offsets);

/* Gives dot(i, stride) for each position i of `mask` that is not zero, in row-major order. With no
 * `stride` it gives the positions themselves, one to a row. Refuses a mask on Meta. */
opd_status opd_offsets_of_mask(opd_ctx *cx, const char *name, const opd_tensor *mask,
                               const int64_t *stride, opd_tensor **offsets);

/* Slices: the dimensions of `offsets` take the place of `count` of the table's, from `dim` on. The
 * rank that results must fit. */
void opd_select_slices(const opd_tensor *table, int dim, int count, const opd_tensor *offsets,
                       opd_selection *selection);

/* Elements: `offsets` has the rank of the table, and replaces the position along `dim`. */
void opd_select_elements(const opd_tensor *table, int dim, const opd_tensor *offsets,
                         opd_selection *selection);

/* Fills `out`, which is new and has the selection's shape and the table's dtype. */
opd_status opd_gather(opd_ctx *cx, const opd_selection *selection, const opd_tensor *table,
                      const opd_tensor *out);

typedef enum { OPD_REPLACE, OPD_ADD_TO, OPD_MULTIPLY, OPD_KEEP_LEAST, OPD_KEEP_MOST } opd_update;

/* Updates the selection with `values`, which broadcast to it and have the table's dtype. Those for
 * one element apply in row-major order, whatever the number of threads. If they overlap the table
 * they are read as they were. */
opd_status opd_scatter(opd_ctx *cx, const opd_selection *selection, const opd_tensor *table,
                       const opd_tensor *values, opd_update update);

/* `t`, or if it has no dimensions `*room`, made a vector of its one element. */
const opd_tensor *opd_at_least_1d(const opd_tensor *t, opd_tensor *room);

#endif
