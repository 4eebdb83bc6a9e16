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

/* Where a tap lies inside the image, if at the first position it lies at `offset`. */
opd_conv_range opd_positions_inside(const opd_conv_axis *a, int64_t offset);

/* Positions in one line of the grid, at which one tap lies inside the image. Its pixels are a
 * stride apart. Positions are counted through the batch, and pixels within the image. */
typedef struct {
  int64_t tap, position, image, pixel, count;
  opd_conv_range channels;
} opd_tap_run;

/* Positions from `first` on are visited a few at a time, and those tap by tap. */
typedef struct {
  const opd_conv *conv;
  int64_t first, count, channels;
  int64_t most_positions, channel_unit; /* that are visited at a time */
  /* If set, it gets each tap with all those positions and no pixel, ahead of its runs. */
  void (*begin)(const void *arg, const opd_tap_run *all);
  void (*visit)(const void *arg, const opd_tap_run *run);
  const void *arg;
} opd_tap_walk;

/* A channel's runs come one after another, in an order that doesn't depend on the threads. */
opd_status opd_walk_taps(opd_ctx *cx, const opd_tap_walk *walk);

#endif
