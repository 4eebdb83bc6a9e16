/* convolution.h: the loops that compute one block of a convolution in two dimensions, on one
 * thread, for float32 and the 16-bit floats.
 *
 * Note [Windows]: a loop first copies the part of the image that its block covers, for a chunk of
 * channels, into a window in scratch: as float32, with the channels last and the padding filled in.
 * So the arithmetic sees one layout and no edges, and its vectors run along the grid's channels.
 * A result is summed in an order that depends on the chunk, but not on the block. */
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

typedef struct {
  opd_dtype dtype;
  opd_conv_axis y, x;
  int64_t ins, outs; /* channels of the image and of the grid in a group */
  int64_t chunk;     /* how many of `ins` a window holds */
  opd_planes image, weight, grid;
  const char *bias;   /* contiguous, or NULL */
  bool weight_is_far; /* too large to be in this core's cache, so worth fetching ahead */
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
  OPD_CONV_SUMS = 48 << 10,    /* elements */
  OPD_CONV_STEPS = 2048,       /* taps times the chunk, which is 1 if depthwise */
  OPD_CONV_DEPTHWISE_CHANNELS = 256,
  OPD_CONV_DEPTHWISE_TAPS = 512,
  OPD_CONV_WINOGRAD_CHUNK = 128,
  OPD_CONV_WINOGRAD_POSITIONS = 512, /* with rows and columns rounded up to pairs */
};

typedef void opd_conv_loop(const opd_conv2d *conv, const opd_conv_block *block, void *scratch);

OPD_CPU_FAMILY(convolution) {
  opd_conv_loop *direct;
  opd_conv_loop *depthwise; /* where `ins` and `outs` are 1 */
  opd_conv_loop *winograd;  /* for 3 by 3 taps, with no stride or dilation */
  int64_t lanes, panel;     /* channels in a vector, and in a tile */
};

#endif
