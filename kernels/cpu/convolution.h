/* convolution.h: the loops that compute one block of a convolution in two dimensions, on one
 * thread, for float32 and the 16-bit floats.
 *
 * Note [Windows]: a loop first copies the part of the image that its block covers, for a chunk of
 * channels, into a window in scratch: as float32, with the channels last and the padding filled in.
 * So the arithmetic sees one layout and no edges, and its vectors run along the grid's channels.
 * A result is summed in an order that depends on the loop, but not on the block. */
#ifndef OPD_CPU_CONVOLUTION_H
#define OPD_CPU_CONVOLUTION_H

#include "cpu/gemm.h"

/* At position p of the grid, tap t of the window lies at p * stride + t * dilation - padding in the
 * image. That never overflows. See Note [Image and grid] in convolve.h. */
typedef struct {
  int64_t image, grid, taps; /* lengths */
  int64_t stride, padding, dilation;
} opd_conv_axis;

/* How much of the padded image `count` positions cover. */
static inline int64_t opd_conv_span(const opd_conv_axis *a, int64_t count) {
  return (count - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
}

/* A tensor that is dense with its channels first or last. Strides count bytes. */
typedef struct {
  char *data;
  int64_t n, c, y, x;
  bool channels_last;
} opd_planes;

/* Note [Finishing]: a block of float32 may go through batch norm, a residual and relu while it is
 * still in the cache. Each step is optional, and rounds as its own operator does. */
typedef struct {
  const float *centre, *scale, *shift; /* for each channel of the grid, or all NULL */
  const float *residual;               /* laid out as the grid is, or NULL */
  bool rectifies;
} opd_conv_finish;

/* Note [Panels]: `direct` and `winograd` read the weights as panels of float32, each for a tile's
 * width of the grid's channels and a chunk of the image's. They make each panel as they need it,
 * unless they are given all of them, ordered as [group, chunk, panel]. */
typedef struct {
  opd_dtype dtype;
  opd_conv_axis y, x;
  int64_t ins, outs; /* channels of the image and of the grid in a group */
  opd_planes image, weight, grid;
  const char *bias;              /* contiguous, or NULL */
  bool weight_is_far;            /* too large to be in this core's cache, so worth fetching ahead */
  char *points;                  /* the block's image as `transform_image` left it, or NULL */
  const char *panels;            /* or NULL: see Note [Panels] */
  const opd_conv_finish *finish; /* or NULL */
} opd_conv2d;

typedef struct {
  int64_t first, count;
} opd_conv_range;

/* A part of the grid. Its channels are of one group, unless it is depthwise. */
typedef struct {
  opd_conv_range n, c, y, x;
} opd_conv_block;

/* What a block may ask of the scratch. Channels count in whole OPD_CONV_CHANNELS. */
enum {
  OPD_CONV_CHANNELS = 32,
  OPD_CONV_WINDOW = 128 << 10, /* elements */
  OPD_CONV_STRIPS = 240 << 10, /* elements: see Note [Strips] in convolution.c */
  OPD_CONV_SUMS = 48 << 10,    /* elements */
  OPD_CONV_STEPS = 2048,       /* taps times the chunk of `direct` */
  OPD_CONV_POINTWISE_CHUNK = 512,
  OPD_CONV_POINTWISE_PIXELS = 56 << 10, /* times the chunk; stays in the second-level cache */
  OPD_CONV_DEPTHWISE_CHANNELS = 256,
  OPD_CONV_WINOGRAD_CHUNK = 128,
  OPD_CONV_WINOGRAD_TAPS = 16,                /* once they are transformed */
  OPD_CONV_WINOGRAD_ROWS = 2048,              /* points times squares of 2 by 2 positions */
  OPD_CONV_WINOGRAD_SUMS = 4 * OPD_CONV_SUMS, /* that times channels */
};

/* How many of a group's channels a window holds at once. A panel of `direct` should stay in the
 * first-level cache. */
static inline int64_t opd_conv_direct_chunk(const opd_conv2d *c) {
  int64_t chunk = 256;
  while (chunk > 16 && chunk * c->y.taps * c->x.taps > 320) chunk /= 2;
  return opd_min(chunk, c->ins);
}

static inline int64_t opd_conv_pointwise_chunk(const opd_conv2d *c) {
  return opd_divide_up(c->ins, opd_divide_up(c->ins, OPD_CONV_POINTWISE_CHUNK));
}

static inline int64_t opd_conv_winograd_chunk(const opd_conv2d *c) {
  int64_t chunks = opd_divide_up(c->ins, OPD_CONV_WINOGRAD_CHUNK);
  return opd_round_up(opd_divide_up(c->ins, chunks), OPD_CONV_CHANNELS);
}

static inline int64_t opd_conv_winograd_points(const opd_conv2d *c) {
  return c->x.stride == 1 ? 16 : 25;
}

/* The elements of `points` for each chunk of a block that has so many positions. */
static inline int64_t opd_conv_points_size(const opd_conv2d *c, int64_t positions) {
  return opd_conv_winograd_points(c) * (positions / 4 * opd_conv_winograd_chunk(c) + 16);
}

typedef void opd_conv_loop(const opd_conv2d *conv, const opd_conv_block *block, void *scratch);

/* Where a panel lies among those of all weights, in rows of a tile's `width`. `out` is its first
 * channel of the grid, and it has `taps` rows for each of `ins`. */
static inline int64_t opd_conv_panel_row(const opd_conv2d *c, int64_t width, int64_t taps,
                                         int64_t out, opd_conv_range ins) {
  int64_t before = out / c->outs * c->ins + ins.first;
  return (before * opd_divide_up(c->outs, width) + out % c->outs / width * ins.count) * taps;
}

/* Writes one panel, and nothing past it. */
typedef void opd_conv_packer(const opd_conv2d *conv, opd_conv_range outs, opd_conv_range ins,
                             char *to, void *scratch);

/* Pixels of float32 with their channels last, `step` elements apart. */
typedef struct {
  float *data;
  int64_t step;
} opd_conv_pixel_run;

/* Adds a * b to `sums`, for `count` pixels. Either `sums` or `b` has a step of 0. */
typedef void opd_conv_product_loop(opd_conv_pixel_run sums, opd_conv_pixel_run a,
                                   opd_conv_pixel_run b, int64_t count, int64_t channels);

OPD_CPU_FAMILY(convolution) {
  opd_conv_loop *direct;
  opd_conv_loop *depthwise; /* where `ins` and `outs` are 1 */
  opd_conv_loop *winograd;  /* for 3 by 3 taps, with no dilation and a stride of 1 or 2 */
  opd_conv_loop
      *pointwise; /* for one tap and one group, on lines of float32, with channels first */
  opd_conv_packer *pack_direct, *pack_winograd;
  /* The loops do this themselves. See Note [Finishing]. */
  void (*finish)(const opd_conv2d *conv, const opd_conv_block *block);
  /* Does the part of `winograd` that blocks with the same positions share, for the image's
   * OPD_CONV_CHANNELS from `first` on in the block's group. */
  void (*transform_image)(const opd_conv2d *conv, const opd_conv_block *block, int64_t first,
                          void *scratch);
  opd_conv_product_loop *add_products;
  int64_t lanes, panel; /* channels in a vector, and in a tile */
};

#endif
