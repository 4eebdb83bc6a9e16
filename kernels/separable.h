/* separable.h: all that pooling, padding and resampling share. An operator describes each spatial
 * dimension by an opd_axis, makes its result, and has the taps folded or picked.
 *
 * Note [Separable windows]: a window is a span on each axis, and the maximum, sum or blend of it is
 * that of its lines' own. So one pass along a single axis, repeated, serves any number of
 * dimensions, and a window costs the sum of its sides and not their product. pooling.h has the
 * shortcut for small windows. */
#ifndef OPD_SEPARABLE_H
#define OPD_SEPARABLE_H

#include "axis.h"
#include "opd/kernel.h"

enum { OPD_MAX_AXES = 3 };

/* The last `dims` dimensions of a tensor. Before them are its channels, and perhaps a batch. */
typedef struct {
  int dims;
  opd_format format; /* of the result */
  opd_axis axis[OPD_MAX_AXES];
} opd_windows;

typedef enum {
  OPD_TAPS_MAX,     /* the first of the highest, or the last NaN */
  OPD_TAPS_AVERAGE, /* the sum over the divisor; for integers, without the fraction */
  OPD_TAPS_BLEND,   /* of floats, by weight */
} opd_taps;

/* The format that the strides of `self` suggest, if it has a batch. */
opd_format opd_windows_format(const opd_tensor *self, int dims);

/* Checks the rank, and that only a batch is empty. */
opd_status opd_expect_images(const char *name, const opd_tensor *t, int dims, opd_error *err);

/* Makes a tensor of the shape that these windows give for `self`. */
opd_status opd_windows_result(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                              opd_dtype dtype, opd_tensor **out);

/* Gives a reference to `t` if it has this dtype and is contiguous in `format`, else to a copy. */
opd_status opd_windows_input(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, opd_format format,
                             opd_tensor **out);

/* These fill tensors from opd_windows_result, and do nothing on Meta. `indices`, which may be NULL,
 * gets the row-major position of each maximum within its channel. */
opd_status opd_windows_fold(opd_ctx *cx, const opd_windows *windows, opd_taps taps,
                            const opd_tensor *self, const opd_tensor *out,
                            const opd_tensor *indices);
/* Blends uint8 in two dimensions, and rounds after each from the last. Weights have at most 15
 * binary places. */
opd_status opd_windows_blend_bytes(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                                   const opd_tensor *out);
/* Copies the first tap of each window. */
opd_status opd_windows_pick(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                            const opd_tensor *out);

/* How many elements lie side by side at each position of a tensor in the windows' format. */
static inline int64_t opd_windows_depth(const opd_windows *windows, const opd_tensor *t) {
  return windows->format == OPD_CONTIGUOUS_FORMAT ? 1 : t->size[1];
}

#endif
