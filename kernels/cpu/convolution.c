/* convolution.c: the loops that follow the definition. A tile's rows are positions, and its columns
 * are channels of the grid. */
#include "cpu/convolution_block.h"

enum { FLOAT = sizeof(float) };

static int64_t tap_in_window(const opd_conv2d *c, const opd_conv_window *w, int64_t y, int64_t x) {
  return y * c->y.dilation * w->y + x * c->x.dilation * w->x;
}

/* A tile's runs go along the channels, or along a row of taps if that is longer. */
static void list_runs(const opd_conv2d *c, const opd_conv_window *w, opd_conv_panel panel,
                      int64_t channels, opd_tile_run *runs, opd_tile *t) {
  bool along_taps = c->x.taps > channels;
  t->steps = along_taps ? c->x.taps : channels;
  t->a_step = along_taps ? tap_in_window(c, w, 0, 1) : FLOAT;
  t->b_step = along_taps ? panel.tap : panel.channel;
  t->run_count = 0;
  for (int64_t y = 0; y < c->y.taps; y++) {
    for (int64_t i = 0; i < (along_taps ? channels : c->x.taps); i++) {
      int64_t x = along_taps ? 0 : i;
      int64_t channel = along_taps ? i : 0;
      runs[t->run_count++] =
          (opd_tile_run){tap_in_window(c, w, y, x) + channel * FLOAT,
                         (y * c->x.taps + x) * panel.tap + channel * panel.channel};
    }
  }
  t->runs = t->run_count > 1 ? runs : NULL;
}

void opd_conv_sum_directly(const opd_conv2d *c, const opd_conv_block *b, opd_conv_sums sums,
                           opd_conv_scratch *s) {
  int64_t positions = opd_conv_positions(b);
  opd_conv_window w = opd_conv_open_window(c, b, c->chunk, s);
  for (int64_t done = 0; done < c->ins; done += c->chunk) {
    opd_conv_range chunk = opd_conv_chunk(c, b, done);
    opd_conv_fill_window(c, b, chunk, &w);
    for (int64_t j = 0; j < b->c.count; j += OPD_TILE_COLS) {
      opd_conv_range outs = {b->c.first + j, opd_min(OPD_TILE_COLS, b->c.count - j)};
      opd_conv_panel panel = opd_conv_pack_panel(c, outs, (opd_conv_range){done, chunk.count}, s);
      opd_tile t = {.cols = opd_round_up(outs.count, OPD_VF32_LANES),
                    .b = panel.data,
                    .addend_row = done ? sums.row : 0,
                    .out_row = sums.row,
                    .ahead = opd_conv_list_next(c, b, outs, done, s)};
      list_runs(c, &w, panel, chunk.count, s->runs, &t);
      for (int64_t p = 0; p < positions; p += t.rows) {
        t.rows = opd_tile_next_rows(positions - p);
        memcpy((void *)t.a, (const void *)(s->positions + p), sizeof t.a);
        t.out = sums.data + p * sums.row + j * FLOAT;
        t.addend = done ? t.out : (const char *)(s->bias + j);
        opd_tile_multiply(OPD_F32, &t);
      }
    }
  }
}

static void direct(const opd_conv2d *c, const opd_conv_block *b, void *scratch) {
  opd_conv_sums sums = opd_conv_open_sums(c, b, scratch);
  opd_conv_sum_directly(c, b, sums, scratch);
  opd_conv_store_sums(c, b, sums);
}

/* A depthwise tile loads the window's elements that an ordinary one would broadcast. */
enum { ROWS = 5, VECTORS = 2, BYTES = VECTORS * OPD_VEC_BYTES };

OPD_INLINE void depthwise_tile(const opd_conv_scratch *s, int64_t taps, const char *const in[ROWS],
                               int64_t at, char *const out[ROWS]) {
  opd_vf32 sums[ROWS][VECTORS];
  OPD_UNROLL for (int64_t v = 0; v < VECTORS; v++) {
    opd_vf32 bias = opd_vf32_load((const char *)s->bias + at + v * OPD_VEC_BYTES);
    OPD_UNROLL for (int r = 0; r < ROWS; r++) sums[r][v] = bias;
  }
  for (const opd_tile_run *tap = s->runs; tap < s->runs + taps; tap++) {
    OPD_UNROLL for (int64_t v = 0; v < VECTORS; v++) {
      int64_t lane = at + v * OPD_VEC_BYTES;
      opd_vf32 weight = opd_vf32_load((const char *)s->weights + tap->b + lane);
      OPD_UNROLL for (int r = 0; r < ROWS; r++) {
        sums[r][v] = opd_vf32_fma(opd_vf32_load(in[r] + tap->a + lane), weight, sums[r][v]);
      }
    }
  }
  OPD_UNROLL for (int r = 0; r < ROWS; r++) {
    OPD_UNROLL for (int64_t v = 0; v < VECTORS; v++) {
      opd_vf32_store(out[r] + at + v * OPD_VEC_BYTES, sums[r][v]);
    }
  }
}

static void depthwise(const opd_conv2d *c, const opd_conv_block *b, void *scratch) {
  opd_conv_scratch *s = scratch;
  opd_conv_sums sums = opd_conv_open_sums(c, b, s);
  opd_conv_window w = opd_conv_open_window(c, b, opd_round_up(b->c.count, BYTES / FLOAT), s);
  opd_conv_fill_window(c, b, b->c, &w);
  int64_t taps = c->y.taps * c->x.taps;
  opd_matrix weights = {c->weight.data + b->c.first * c->weight.n, c->weight.x, c->weight.n};
  opd_gemm_pack(c->dtype, OPD_UNPAIRED, weights, taps, b->c.count, (char *)s->weights, w.x);
  for (int64_t y = 0, t = 0; y < c->y.taps; y++)
    for (int64_t x = 0; x < c->x.taps; x++, t++)
      s->runs[t] = (opd_tile_run){tap_in_window(c, &w, y, x), t * w.x};
  for (int64_t p = 0, positions = opd_conv_positions(b); p < positions; p += ROWS) {
    const char *in[ROWS];
    char *out[ROWS];
    OPD_UNROLL for (int r = 0; r < ROWS; r++) {
      int64_t position = opd_min(p + r, positions - 1);
      in[r] = s->positions[position];
      out[r] = sums.data + position * sums.row;
    }
    for (int64_t at = 0; at < w.x; at += BYTES) depthwise_tile(s, taps, in, at, out);
  }
  opd_conv_store_sums(c, b, sums);
}

OPD_CPU_EXPORT(convolution) = {direct, depthwise, opd_conv_winograd, OPD_VF32_LANES, OPD_TILE_COLS};
