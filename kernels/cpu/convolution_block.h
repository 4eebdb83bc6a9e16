/* convolution_block.h: what the loops of cpu/convolution.h share within one build: how a block's
 * operands come into scratch, and how its results leave. Strides count bytes. */
#ifndef OPD_CPU_CONVOLUTION_BLOCK_H
#define OPD_CPU_CONVOLUTION_BLOCK_H

#include <stdalign.h>

#include "cpu/convolution.h"
#include "cpu/gemm_tile.h"
#include "opd/kernel.h"

enum {
  OPD_CONV_POSITIONS = OPD_CONV_SUMS / OPD_CONV_CHANNELS,
  OPD_CONV_SPREAD = 512, /* elements: a cache line between Winograd's points, and scribbles */
};

/* Each array has whole cache lines, and room for what opd_gemm_pack scribbles. */
typedef struct {
  alignas(OPD_CACHE_LINE) float window[OPD_CONV_WINDOW];
  float sums[OPD_CONV_SUMS];
  float bias[OPD_CONV_SUMS];
  float weights[(OPD_CONV_STEPS + 16) * 72];
  const char *positions[OPD_CONV_POSITIONS + 16];
  const char *lines[8 << 10];
  opd_tile_run runs[OPD_CONV_STEPS];
  /* For Winograd's transforms, or for strips and their panel. */
  float of_image[OPD_CONV_WINOGRAD_ROWS * OPD_CONV_WINOGRAD_CHUNK + OPD_CONV_SPREAD];
  float of_weight[OPD_CONV_STEPS * OPD_TILE_COLS + OPD_CONV_SPREAD];
  float of_grid[OPD_CONV_WINOGRAD_SUMS + OPD_CONV_SPREAD];
} opd_conv_scratch;
_Static_assert(sizeof(opd_conv_scratch) <= OPD_SCRATCH_SIZE, "the scratch is too small");
_Static_assert(sizeof((opd_conv_scratch *)0)->weights / sizeof(float) >=
                   OPD_CONV_WINDOW + OPD_GEMM_PACK_SIDE * OPD_CONV_DEPTHWISE_CHANNELS,
               "depthwise weights may be as many as the pixels of a window");

/* See Note [Windows]. */
typedef struct {
  char *data;
  int64_t n, y, x;
  int64_t rows, cols;
} opd_conv_window;

/* A row of float32 for each of a block's positions, in row-major order. */
typedef struct {
  char *data;
  int64_t row;
  bool in_grid; /* they are where they belong */
} opd_conv_sums;

OPD_INLINE int64_t opd_conv_positions(const opd_conv_block *b) {
  return b->n.count * b->y.count * b->x.count;
}

/* Steps through the image's channels in a group, starting from {0}. */
OPD_INLINE bool opd_conv_next_chunk(const opd_conv2d *c, int64_t most, opd_conv_range *ins) {
  ins->first += ins->count;
  ins->count = opd_min(most, c->ins - ins->first);
  return ins->count > 0;
}

/* Where those lie in the image, for the block's group. */
OPD_INLINE opd_conv_range opd_conv_in_group(const opd_conv2d *c, const opd_conv_block *b,
                                            opd_conv_range ins) {
  return (opd_conv_range){b->c.first / c->outs * c->ins + ins.first, ins.count};
}

OPD_INLINE int64_t opd_conv_offset_in_grid(const opd_conv2d *c, const opd_conv_block *b) {
  const opd_planes *g = &c->grid;
  return b->n.first * g->n + b->c.first * g->c + b->y.first * g->y + b->x.first * g->x;
}

/* Along one axis, the part of a window that lies in the image. */
typedef struct {
  int64_t in_window, in_image, count;
} opd_conv_overlap;

OPD_INLINE opd_conv_overlap opd_conv_overlap_of(const opd_conv_axis *a, int64_t position,
                                                int64_t span) {
  int64_t start = position * a->stride - a->padding;
  int64_t from = opd_max(start, 0);
  int64_t count = opd_min(start + span, a->image) - from;
  return count > 0 ? (opd_conv_overlap){from - start, from, count} : (opd_conv_overlap){0};
}

/* Lays out a window for `channels`, and writes its padding. */
#define opd_conv_open_window OPD_CAP_NAME(opd_conv_open_window)
opd_conv_window opd_conv_open_window(const opd_conv2d *c, const opd_conv_block *b, int64_t channels,
                                     opd_conv_scratch *s);

/* Copies channels of the image into the window. */
#define opd_conv_fill_window OPD_CAP_NAME(opd_conv_fill_window)
void opd_conv_fill_window(const opd_conv2d *c, const opd_conv_block *b, opd_conv_range channels,
                          const opd_conv_window *w);

/* Puts the block's bias, or zeros, in `s->bias`. Gives room for sums in whole vectors. */
#define opd_conv_open_sums OPD_CAP_NAME(opd_conv_open_sums)
opd_conv_sums opd_conv_open_sums(const opd_conv2d *c, const opd_conv_block *b, opd_conv_scratch *s);

/* Also finishes the block. */
#define opd_conv_store_sums OPD_CAP_NAME(opd_conv_store_sums)
void opd_conv_store_sums(const opd_conv2d *c, const opd_conv_block *b, opd_conv_sums sums);

#define opd_conv_finish_block OPD_CAP_NAME(opd_conv_finish_block)
void opd_conv_finish_block(const opd_conv2d *c, const opd_conv_block *b);

/* Weights in `s->weights`: a row of OPD_TILE_BYTES for each tap of each channel of the image. */
typedef struct {
  const char *data;
  int64_t channel, tap;
} opd_conv_panel;

/* Packs the weights of at most a tile's width of `outs`, for channels `ins` of their group. */
#define opd_conv_pack_panel OPD_CAP_NAME(opd_conv_pack_panel)
opd_conv_panel opd_conv_pack_panel(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins,
                                   opd_conv_scratch *s);

/* Finds a panel in `c->panels`, which have so many `taps`. */
OPD_INLINE const char *opd_conv_ready_panel(const opd_conv2d *c, int64_t taps, int64_t out,
                                            opd_conv_range ins) {
  return c->panels + opd_conv_panel_row(c, OPD_TILE_COLS, taps, out, ins) * OPD_TILE_BYTES;
}

/* Adds `bytes` from each of `count` places to a list in `s->lines`, as far as there is room. */
#define opd_conv_list_lines OPD_CAP_NAME(opd_conv_list_lines)
void opd_conv_list_lines(const char *from, int64_t count, int64_t stride, int64_t bytes,
                         opd_conv_scratch *s, opd_fetch_list *list);

/* Lists what is needed after the panel of `outs` and `ins`, which has so many `taps`. */
#define opd_conv_list_next OPD_CAP_NAME(opd_conv_list_next)
opd_fetch_list opd_conv_list_next(const opd_conv2d *c, const opd_conv_block *b, opd_conv_range outs,
                                  opd_conv_range ins, int64_t taps, opd_conv_scratch *s);

/* Computes a block's sums, with `s->bias`, by the definition. */
#define opd_conv_sum_directly OPD_CAP_NAME(opd_conv_sum_directly)
void opd_conv_sum_directly(const opd_conv2d *c, const opd_conv_block *b, opd_conv_sums sums,
                           opd_conv_scratch *s);

#define opd_conv_winograd OPD_CAP_NAME(opd_conv_winograd)
#define opd_conv_depthwise OPD_CAP_NAME(opd_conv_depthwise)
#define opd_conv_pointwise OPD_CAP_NAME(opd_conv_pointwise)
opd_conv_loop opd_conv_winograd, opd_conv_depthwise, opd_conv_pointwise;

#define opd_conv_pack_winograd OPD_CAP_NAME(opd_conv_pack_winograd)
opd_conv_packer opd_conv_pack_winograd;

#define opd_conv_add_products OPD_CAP_NAME(opd_conv_add_products)
opd_conv_product_loop opd_conv_add_products;

#define opd_conv_transform_image OPD_CAP_NAME(opd_conv_transform_image)
void opd_conv_transform_image(const opd_conv2d *c, const opd_conv_block *b, int64_t first,
                              void *scratch);

#endif
