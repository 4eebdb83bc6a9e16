/* convolution.c: the loop that follows the definition. A tile's rows are positions, and its columns
 * are channels of the grid.
 *
 * Note [Strips]: a tile is fastest on one contiguous run. So for each line of the grid, the rows of
 * the window that its taps cover are interleaved into a strip, ordered as [x, tap row, channel].
 * There all that a position covers is contiguous, and its neighbours share most of it. */
#include "cpu/convolution_block.h"

enum { FLOAT = sizeof(float) };

/* Copies whole vectors, and so scribbles on what is copied next. */
OPD_INLINE char *append(char *to, const char *from, int64_t bytes) {
  int64_t at = 0;
  do {
    opd_vf32_store(to + at, opd_vf32_settle(opd_vf32_load(from + at)));
    at += OPD_VEC_BYTES;
  } while (at < bytes);
  return to + bytes;
}

/* Lists where each position starts, in strips that it makes unless there is only one tap. */
static void list_positions(const opd_conv2d *c, const opd_conv_block *b, opd_conv_window w,
                           int64_t channels, opd_conv_scratch *s) {
  const opd_conv_axis y = c->y;
  bool has_strips = y.taps * c->x.taps > 1;
  int64_t pixel = has_strips ? y.taps * channels * FLOAT : w.x;
  char *to = (char *)s->of_image;
  const char **position = s->positions;
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t r = 0; r < b->y.count; r++) {
      const char *from = w.data + n * w.n + r * y.stride * w.y;
      for (int64_t i = 0; i < b->x.count; i++)
        *position++ = (has_strips ? to : from) + i * c->x.stride * pixel;
      for (int64_t x = 0; has_strips && x < w.cols; x++, from += w.x)
        for (int64_t t = 0; t < y.taps; t++)
          to = append(to, from + t * y.dilation * w.y, channels * FLOAT);
    }
  }
}

/* A panel's rows are in the order of a strip. */
static void pack_direct(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins, char *to,
                        void *scratch) {
  opd_conv_panel panel = opd_conv_pack_panel(c, outs, ins, scratch);
  for (int64_t x = 0; x < c->x.taps; x++) {
    for (int64_t y = 0; y < c->y.taps; y++) {
      const char *tap = panel.data + (y * c->x.taps + x) * panel.tap;
      for (int64_t i = 0; i < ins.count; i++)
        to = append(to, tap + i * panel.channel, OPD_TILE_BYTES);
    }
  }
}

static const char *panel_for(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins,
                             opd_conv_scratch *s) {
  int64_t taps = c->y.taps * c->x.taps;
  if (c->panels) return opd_conv_ready_panel(c, taps, outs.first, ins);
  if (taps == 1) return opd_conv_pack_panel(c, outs, ins, s).data;
  pack_direct(c, outs, ins, (char *)s->of_weight, s);
  return (char *)s->of_weight;
}

/* With dilation along x, each column of taps is a run of its own. */
static opd_tile tile_for(const opd_conv2d *c, int64_t channels, opd_tile_run *runs) {
  opd_tile t = {.steps = c->y.taps * channels, .a_step = FLOAT, .b_step = OPD_TILE_BYTES};
  if (c->x.dilation == 1 || c->x.taps == 1) {
    t.steps *= c->x.taps;
    return t;
  }
  for (int64_t x = 0; x < c->x.taps; x++)
    runs[x] = (opd_tile_run){x * c->x.dilation * t.steps * FLOAT, x * t.steps * OPD_TILE_BYTES};
  t.runs = runs;
  t.run_count = c->x.taps;
  return t;
}

void opd_conv_sum_directly(const opd_conv2d *c, const opd_conv_block *b, opd_conv_sums sums,
                           opd_conv_scratch *s) {
  int64_t positions = opd_conv_positions(b);
  int64_t most = opd_conv_direct_chunk(c);
  opd_conv_window w = opd_conv_open_window(c, b, most, s);
  for (opd_conv_range ins = {0}; opd_conv_next_chunk(c, most, &ins);) {
    opd_conv_fill_window(c, b, opd_conv_in_group(c, b, ins), &w);
    list_positions(c, b, w, ins.count, s);
    opd_tile t = tile_for(c, ins.count, s->runs);
    t.addend_row = ins.first ? sums.row : 0;
    t.out_row = sums.row;
    for (int64_t j = 0; j < b->c.count; j += OPD_TILE_COLS) {
      opd_conv_range outs = {b->c.first + j, opd_min(OPD_TILE_COLS, b->c.count - j)};
      t.cols = opd_round_up(outs.count, OPD_VF32_LANES);
      t.b = panel_for(c, outs, ins, s);
      t.ahead = opd_conv_list_next(c, b, outs, ins, c->y.taps * c->x.taps, s);
      for (int64_t p = 0; p < positions; p += t.rows) {
        t.rows = opd_tile_next_rows(positions - p);
        memcpy((void *)t.a, (const void *)(s->positions + p), sizeof t.a);
        t.out = sums.data + p * sums.row + j * FLOAT;
        t.addend = ins.first ? t.out : (const char *)(s->bias + j);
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

OPD_CPU_EXPORT(convolution) = {
    .direct = direct,
    .depthwise = opd_conv_depthwise,
    .winograd = opd_conv_winograd,
    .pointwise = opd_conv_pointwise,
    .pack_direct = pack_direct,
    .pack_winograd = opd_conv_pack_winograd,
    .finish = opd_conv_finish_block,
    .transform_image = opd_conv_transform_image,
    .add_products = opd_conv_add_products,
    .lanes = OPD_VF32_LANES,
    .panel = OPD_TILE_COLS,
};
