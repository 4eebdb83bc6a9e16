/* convolve.h: computes convolutions whose arguments have been checked.
 *
 * Note [Image and grid]: a window slides over an image, and its positions form a grid. A
 * convolution takes an image to a grid, and a transposed one takes a grid to an image. So each is
 * the other's gradient, and one description serves both.
 *
 * Tensors have the shape [batch, channels, ...], any strides and one dtype. A weight's shape is
 * [the grid's channels, the image's channels in a group, ...]. `bias` may be NULL. The tensor that
 * is written is new and dense, and no result depends on the number of threads. */
#ifndef OPD_CONVOLVE_H
#define OPD_CONVOLVE_H

#include "cpu/convolution.h"
#include "opd/kernel.h"

/* Depth, height and width. A convolution of fewer dimensions has leading axes of length 1. */
enum { OPD_CONV_AXES = 3 };
typedef struct {
  int64_t groups;
  opd_conv_axis axis[OPD_CONV_AXES];
} opd_conv;

static inline int64_t opd_conv_pixels(const opd_conv *conv) {
  return conv->axis[0].image * conv->axis[1].image * conv->axis[2].image;
}

/* Sees a line, a plane or a volume of depth 1 as a tensor of four dimensions, with no reference. */
opd_tensor opd_conv_as_plane(const opd_tensor *t);

opd_status opd_convolve(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                        const opd_tensor *weight, const opd_tensor *bias, const opd_tensor *grid);

/* The same for planes of float32. See Note [Finishing] in cpu/convolution.h. */
opd_status opd_convolve_and_finish(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                                   const opd_tensor *weight, const opd_tensor *bias,
                                   const opd_conv_finish *finish, const opd_tensor *grid);

/* What follows suits any geometry and dtype: see convolve_columns.c. No operand may be empty. */

opd_status opd_convolve_columns(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                                const opd_tensor *weight, const opd_tensor *bias,
                                const opd_tensor *grid);

opd_status opd_convolve_transposed(opd_ctx *cx, const opd_conv *conv, const opd_tensor *grid,
                                   const opd_tensor *weight, const opd_tensor *bias,
                                   const opd_tensor *image);

/* The gradient of the weight, where one of `image` and `grid` is a gradient too. */
opd_status opd_convolve_for_weight(opd_ctx *cx, const opd_conv *conv, const opd_tensor *image,
                                   const opd_tensor *grid, const opd_tensor *weight);

/* Those three hand over to this where a product would have one row, or columns would be much
 * padding. `result` is the operand to write. */
typedef enum { OPD_CONV_IMAGE, OPD_CONV_GRID, OPD_CONV_WEIGHT, OPD_CONV_OPERANDS } opd_conv_operand;
bool opd_conv_suits_taps(const opd_conv *conv, const opd_tensor *weight, opd_conv_operand result);
opd_status opd_convolve_taps(opd_ctx *cx, const opd_conv *conv,
                             const opd_tensor *const operands[OPD_CONV_OPERANDS],
                             const opd_tensor *bias, opd_conv_operand result);

/* Adds up `columns`, whose elements are ordered as [batch, channels, taps, positions]. */
opd_status opd_convolve_fold(opd_ctx *cx, const opd_conv *conv, const opd_tensor *columns,
                             const opd_tensor *image);

/* Gives each channel of `t`, which may be empty, its bias or 0. */
opd_status opd_convolve_fill(opd_ctx *cx, const opd_tensor *t, const opd_tensor *bias);

#endif
