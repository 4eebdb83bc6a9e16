/* unfold.h: moves elements between images and a slab of columns. A column holds all that the window
 * covers at one position of the grid, so a slab has a row for each tap of each channel. */
#ifndef OPD_UNFOLD_H
#define OPD_UNFOLD_H

#include "convolve.h"

typedef struct {
  const opd_conv *conv;
  opd_dtype dtype; /* float32, float64 or int64 */
  char *images;    /* contiguous, as [batch, channels, ...] */
  int64_t channels;
  char *columns;        /* contiguous, as [channels, taps, count] */
  int64_t first, count; /* positions, which run on from each image's grid into the next's */
} opd_slab;

/* Writes the columns, with zeros for padding. */
opd_status opd_unfold(opd_ctx *cx, const opd_slab *slab);

/* Adds the columns to the images. */
opd_status opd_fold_slab(opd_ctx *cx, const opd_slab *slab);

#endif
