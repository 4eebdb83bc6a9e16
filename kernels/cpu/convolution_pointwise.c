/* convolution_pointwise.c: one tap, on planes of float32 that are each seen as one line. A tile's
 * rows are channels of the grid and its columns are pixels, so nothing is transposed, and the
 * weights are only broadcast, from where they lie.
 *
 * Note [Odd pixels]: planes as small as 7 by 7 are common, where a last vector that is partly empty
 * would waste much. So the pixels past a plane's whole vectors are dot products along the channels.
 * Blocks start at whole vectors, so those are the same pixels however the plane is cut. */
#include "cpu/convolution_block.h"

enum { LANES = OPD_VF32_LANES, ROWS = OPD_TILE_ROWS, FLOAT = sizeof(float) };

/* Odd in cache lines, so that the panels spread over the cache's sets. */
static int64_t panel_pitch(int64_t channels) { return channels * OPD_TILE_BYTES | OPD_CACHE_LINE; }

static const char *pixels_of(const opd_conv2d *c, const opd_conv_block *b, int64_t channel) {
  return c->image.data + b->n.first * c->image.n + channel * c->image.c + b->x.first * FLOAT;
}

/* Copies the block's pixels into panels that are as wide as a tile, and each odd one into a row. */
static void pack_pixels(const opd_conv2d *c, const opd_conv_block *b, opd_conv_range channels,
                        char *panels, float *odd) {
  enum { AHEAD = 4 }; /* planes; a block has too little of each for the hardware to foresee */
  const int64_t plane = c->image.c;
  const int64_t pitch = panel_pitch(channels.count);
  const int64_t count = b->x.count;
  const char *from = pixels_of(c, b, channels.first);
  for (int64_t i = 0; i < channels.count; i++, from += plane) {
    char *to = panels + i * OPD_TILE_BYTES;
    int64_t x = 0;
    for (; x + OPD_TILE_COLS <= count; x += OPD_TILE_COLS, to += pitch) {
      OPD_UNROLL for (int64_t at = 0; at < OPD_TILE_BYTES; at += OPD_VEC_BYTES) {
        if (at % OPD_CACHE_LINE == 0) opd_prefetch(from, AHEAD * plane + x * FLOAT + at);
        opd_vf32_store(to + at, opd_vf32_load(from + x * FLOAT + at));
      }
    }
    opd_prefetch(from, AHEAD * plane + count * FLOAT - 1);
    for (; x + LANES <= count; x += LANES, to += OPD_VEC_BYTES)
      opd_vf32_store(to, opd_vf32_load(from + x * FLOAT));
    for (; x < count; x++) odd[x % LANES * OPD_CONV_POINTWISE_CHUNK + i] = ((const float *)from)[x];
  }
}

static const char *weights_of(const opd_conv2d *c, int64_t out, opd_conv_range ins) {
  return c->weight.data + out * c->weight.n + ins.first * FLOAT;
}

/* The last few strips of a chunk each list a share of the pixels that are packed next: those of the
 * next chunk, or else of the block that is likely to follow. */
static void list_pixels(const opd_conv2d *c, opd_conv_block b, opd_conv_range ins,
                        int64_t strips_left, opd_conv_scratch *s, opd_fetch_list *list) {
  enum { SHARES = 8 };
  if (strips_left >= SHARES) return;
  int64_t share = opd_divide_up(ins.count, SHARES);
  ins.first += ins.count;
  if (ins.first == c->ins) {
    ins.first = 0;
    b.x.first += b.x.count;
    b.x.count = opd_min(b.x.count + OPD_TILE_COLS, c->x.grid - b.x.first);
  }
  int64_t first = ins.first + strips_left * share;
  if (b.x.count > 0 && first < c->ins)
    opd_conv_list_lines(pixels_of(c, &b, first), opd_min(share, c->ins - first), c->image.c,
                        b.x.count * FLOAT, s, list);
}

/* Lists what is needed after a strip's tiles, in a block whose channels end at `end`. */
static opd_fetch_list list_next(const opd_conv2d *c, const opd_conv_block *strip, int64_t end,
                                opd_conv_range ins, opd_conv_scratch *s) {
  opd_fetch_list list = {s->lines, s->lines};
  int64_t next = strip->c.first + strip->c.count;
  if (c->weight_is_far)
    opd_conv_list_lines(weights_of(c, next, ins), opd_min(ROWS, end - next), c->weight.n,
                        ins.count * FLOAT, s, &list);
  if (c->finish && c->finish->residual && ins.first + ins.count == c->ins)
    opd_conv_list_lines((const char *)c->finish->residual + opd_conv_offset_in_grid(c, strip),
                        strip->c.count, c->grid.c, strip->x.count * FLOAT, s, &list);
  list_pixels(c, *strip, ins, opd_divide_up(end - next, ROWS), s, &list);
  return list;
}

OPD_INLINE void add_products(const char *const rows[ROWS], const float *pixel, int64_t at,
                             int64_t count, opd_vf32 sums[ROWS]) {
  opd_vf32 x = opd_vf32_load_as(OPD_F32, pixel, at, count);
  OPD_UNROLL for (int r = 0; r < ROWS; r++) {
    sums[r] = opd_vf32_fma(opd_vf32_load_as(OPD_F32, rows[r], at, count), x, sums[r]);
  }
}

/* Does what a tile of one column would. See Note [Odd pixels]. */
static void multiply_odd(const opd_tile *t, const float *pixel) {
  opd_vf32 sums[ROWS];
  const char *rows[ROWS];
  OPD_UNROLL for (int r = 0; r < ROWS; r++) {
    sums[r] = opd_vf32_zero();
    rows[r] = t->a[opd_min(r, t->rows - 1)];
  }
  int64_t at = 0;
  for (; at + LANES <= t->steps; at += LANES) add_products(rows, pixel, at, LANES, sums);
  if (at < t->steps) add_products(rows, pixel, at, t->steps - at, sums);
  OPD_UNROLL for (int r = 0; r < ROWS; r++) {
    if (r == t->rows) break;
    float addend = t->addend ? *(const float *)(t->addend + r * t->addend_row) : 0;
    *(float *)(t->out + r * t->out_row) = opd_vf32_sum(sums[r]) + addend;
  }
}

/* Adds the products of channels `ins` to a strip, which has as many channels as a tile has rows. */
static void multiply_strip(const opd_conv2d *c, const opd_conv_block *strip, opd_conv_range ins,
                           opd_fetch_list ahead, opd_conv_scratch *s) {
  opd_tile t = {.steps = ins.count,
                .a_step = FLOAT,
                .b = (const char *)s->of_image,
                .b_step = OPD_TILE_BYTES,
                .out = c->grid.data + opd_conv_offset_in_grid(c, strip),
                .out_row = c->grid.c,
                .ahead = ahead};
  opd_tile_set_rows(&t, weights_of(c, strip->c.first, ins), c->weight.n, strip->c.count);
  const char *bias = c->bias && !ins.first ? (const char *)s->bias : NULL;
  for (int64_t i = 0; bias && i < t.rows * OPD_TILE_VECTORS; i++)
    opd_vf32_store(s->bias + i * LANES,
                   opd_vf32_splat(((const float *)c->bias)[strip->c.first + i / OPD_TILE_VECTORS]));
  t.addend_row = bias ? OPD_TILE_BYTES : t.out_row;
  int64_t odd = strip->x.count % LANES;
  for (int64_t left = strip->x.count - odd; left > 0; left -= OPD_TILE_COLS) {
    t.cols = opd_min(OPD_TILE_COLS, left);
    t.addend = ins.first ? t.out : bias;
    opd_tile_multiply(OPD_F32, &t);
    t.b += panel_pitch(ins.count);
    t.out += t.cols * FLOAT;
  }
  for (int64_t x = 0; x < odd; x++, t.out += FLOAT) {
    t.addend = ins.first ? t.out : bias;
    multiply_odd(&t, s->window + x * OPD_CONV_POINTWISE_CHUNK);
  }
}

void opd_conv_pointwise(const opd_conv2d *c, const opd_conv_block *b, void *scratch) {
  opd_conv_scratch *s = scratch;
  int64_t end = b->c.first + b->c.count;
  for (opd_conv_range ins = {0}; opd_conv_next_chunk(c, opd_conv_pointwise_chunk(c), &ins);) {
    pack_pixels(c, b, ins, (char *)s->of_image, s->window);
    for (opd_conv_block strip = *b; strip.c.first < end; strip.c.first += strip.c.count) {
      strip.c.count = opd_tile_next_rows(end - strip.c.first);
      multiply_strip(c, &strip, ins, list_next(c, &strip, end, ins, s), s);
      if (ins.first + ins.count == c->ins) opd_conv_finish_block(c, &strip);
    }
  }
}
