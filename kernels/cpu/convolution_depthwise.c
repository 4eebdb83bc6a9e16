/* convolution_depthwise.c: where each channel is a group of its own. A tile is a few neighbouring
 * positions of one vector of channels. Every form adds the taps in row-major order. */
#include "cpu/convolution_block.h"

enum { MOST_TAPS = 7, TILE = 7 }; /* with a pixel, they fit in 16 registers */

/* One line of a block. Strides count bytes, and `pixel` is that of the weights too. */
typedef struct {
  opd_conv_axis x, y;
  int64_t count, pixel, row;
  const char *window, *weights, *bias;
  opd_conv_sums out;
} line;

/* Adds a row of taps, and loads each pixel once for all the positions that cover it. */
OPD_INLINE void add_sliding(int taps, int stride, const char *in, const char *weights,
                            int64_t pixel, opd_vf32 sums[TILE]) {
  opd_vf32 w[MOST_TAPS];
  OPD_UNROLL for (int t = 0; t < taps; t++) w[t] = opd_vf32_load(weights + t * pixel);
  OPD_UNROLL for (int i = 0; i < (TILE - 1) * stride + taps; i++) {
    opd_vf32 v = opd_vf32_settle(opd_vf32_load(in));
    in += pixel;
    OPD_UNROLL for (int t = 0; t < taps; t++) {
      int p = (i - t) / stride;
      if (i >= t && p * stride + t == i && p < TILE) sums[p] = opd_vf32_fma(v, w[t], sums[p]);
    }
  }
}

OPD_INLINE void add_any(const line *l, int64_t count, const char *in, const char *weights,
                        opd_vf32 sums[TILE]) {
  for (int64_t t = 0; t < l->x.taps; t++) {
    opd_vf32 w = opd_vf32_load(weights + t * l->pixel);
    OPD_UNROLL for (int p = 0; p < TILE; p++) {
      int64_t x = opd_min(p, count - 1) * l->x.stride + t * l->x.dilation;
      sums[p] = opd_vf32_fma(opd_vf32_load(in + x * l->pixel), w, sums[p]);
    }
  }
}

/* `taps` and `stride` are constants for a line of at least a tile with no dilation, or else 0. */
OPD_INLINE void compute_line(int taps, int stride, line l) {
  int64_t count = taps ? TILE : opd_min(TILE, l.count);
  for (int64_t next = 0; next < l.count; next += TILE) {
    int64_t first = opd_min(next, l.count - count); /* the last tile steps back */
    for (int64_t at = 0; at < l.pixel; at += OPD_VEC_BYTES) {
      opd_vf32 sums[TILE];
      OPD_UNROLL for (int p = 0; p < TILE; p++) sums[p] = opd_vf32_load(l.bias + at);
      for (int64_t y = 0; y < l.y.taps; y++) {
        const char *in = l.window + y * l.y.dilation * l.row + first * l.x.stride * l.pixel + at;
        const char *weights = l.weights + y * l.x.taps * l.pixel + at;
        if (taps)
          add_sliding(taps, stride, in, weights, l.pixel, sums);
        else
          add_any(&l, count, in, weights, sums);
      }
      char *out = l.out.data + first * l.out.row + at;
      OPD_UNROLL for (int p = 0; p < TILE; p++) {
        if (p < count) opd_vf32_store(out + p * l.out.row, sums[p]);
      }
    }
  }
}

#define FORMS(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(0, 0)
#define DEFINE(taps, stride) \
  static void line_##taps##_##stride(const line *l) { compute_line(taps, stride, *l); }
FORMS(DEFINE)

typedef void line_loop(const line *l);
static line_loop *choose_loop(const line *l) {
#define CHOOSE(t, s) \
  if (l->x.taps == (t) && l->x.stride == (s)) return line_##t##_##s;
  if (l->count >= TILE && l->x.dilation == 1) {
    FORMS(CHOOSE)
  }
  return line_0_0;
}

void opd_conv_depthwise(const opd_conv2d *c, const opd_conv_block *b, void *scratch) {
  opd_conv_scratch *s = scratch;
  opd_conv_sums sums = opd_conv_open_sums(c, b, s);
  opd_conv_window w = opd_conv_open_window(c, b, b->c.count, s);
  opd_conv_fill_window(c, b, b->c, &w);
  opd_matrix weights = {c->weight.data + b->c.first * c->weight.n, c->weight.x, c->weight.n};
  opd_gemm_pack(c->dtype, OPD_UNPAIRED, weights, c->y.taps * c->x.taps, b->c.count,
                (char *)s->weights, w.x);
  line l = {c->x, c->y, b->x.count, w.x, w.y, NULL, (char *)s->weights, (char *)s->bias, sums};
  line_loop *loop = choose_loop(&l);
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t y = 0; y < b->y.count; y++, l.out.data += l.count * sums.row) {
      l.window = w.data + n * w.n + y * c->y.stride * w.y;
      loop(&l);
    }
  }
  opd_conv_store_sums(c, b, sums);
}

enum { LANES = OPD_VF32_LANES, GROUP = OPD_CONV_CHANNELS / LANES };

OPD_INLINE opd_vf32 load(opd_conv_pixel_run run, int64_t pixel, int64_t channel, int64_t lanes) {
  return opd_vf32_load_as(OPD_F32, run.data, pixel * run.step + channel, lanes);
}

/* The operand with no step stays in registers. */
OPD_INLINE void add_vectors(opd_conv_pixel_run sums, opd_conv_pixel_run a, opd_conv_pixel_run b,
                            int64_t count, int64_t first, int vectors, int64_t lanes) {
  opd_vf32 held[GROUP];
  OPD_UNROLL for (int64_t v = 0; v < vectors; v++) held[v] =
      load(sums.step ? b : sums, 0, first + v * LANES, lanes);
  for (int64_t i = 0; sums.step && i < count; i++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      int64_t c = first + v * LANES;
      opd_vf32 sum = opd_vf32_fma(load(a, i, c, lanes), held[v], load(sums, i, c, lanes));
      opd_vf32_store_as(OPD_F32, sums.data, i * sums.step + c, sum, lanes);
    }
  }
  if (sums.step) return;
  opd_vf32 added[GROUP] = {0}; /* apart from the total, which would round each product away */
  for (int64_t i = 0; i < count; i++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      int64_t c = first + v * LANES;
      added[v] = opd_vf32_fma(load(a, i, c, lanes), load(b, i, c, lanes), added[v]);
    }
  }
  OPD_UNROLL for (int64_t v = 0; v < vectors; v++)
      opd_vf32_store_as(OPD_F32, sums.data, first + v * LANES, held[v] + added[v], lanes);
}

void opd_conv_add_products(opd_conv_pixel_run sums, opd_conv_pixel_run a, opd_conv_pixel_run b,
                           int64_t count, int64_t channels) {
  int64_t c = 0;
  for (; c + OPD_CONV_CHANNELS <= channels; c += OPD_CONV_CHANNELS)
    add_vectors(sums, a, b, count, c, GROUP, LANES);
  for (; c + LANES <= channels; c += LANES) add_vectors(sums, a, b, count, c, 1, LANES);
  if (c < channels) add_vectors(sums, a, b, count, c, 1, channels - c);
}
