/* convolution_winograd.c: Winograd's F(2x2, 3x3). A square of 2 by 2 positions covers 4 by 4
 * pixels. Those and the taps are each transformed to 16 points, where one product for each pair of
 * channels stands for 36 by the definition. So a block is 16 matrix products, of squares by
 * channels.
 *
 * With a stride of 2 a square covers 5 by 5 pixels. Along an axis the outer taps then meet the even
 * pixels as F(2, 2), in three products, and the middle tap meets the odd ones in two. That makes 25
 * points, though the taps have only 16 that differ.
 *
 * Note [Infinities in Winograd]: a result depends only on the pixels in its own window, but the
 * transforms subtract, and so make NaN of infinities, or overflow early. Any result that is not
 * finite is therefore computed again, by the definition. */
#include "cpu/convolution_block.h"

enum {
  LANES = OPD_VF32_LANES,
  FLOAT = sizeof(float),
  MOST_SIDE = 5,
  PACKED_CHANNELS = 32, /* whose weights are packed at once, to stay in the first-level cache */
};

/* A matrix for each point. */
typedef struct {
  char *data;
  int64_t row, point;
} points;

static points points_in(void *room, int64_t rows, int64_t row) {
  return (points){room, row, opd_round_up(rows * row, OPD_CACHE_LINE) | OPD_CACHE_LINE};
}

OPD_INLINE int side_for(int64_t stride) { return 3 + (int)stride; }

OPD_INLINE void transform_pixels(int stride, const opd_vf32 *d, opd_vf32 *out) {
  out[0] = d[0] - d[2];
  out[1] = stride == 1 ? d[1] + d[2] : d[2];
  out[2] = stride == 1 ? d[2] - d[1] : d[4] - d[2];
  out[3] = stride == 1 ? d[1] - d[3] : d[1];
  if (stride == 2) out[4] = d[3];
}

OPD_INLINE void transform_taps(int stride, const opd_vf32 *g, opd_vf32 *out) {
  opd_vf32 ends = g[0] + g[2];
  out[0] = g[0];
  out[1] = stride == 1 ? opd_vf32_fma(g[1], opd_vf32_splat(0.5F), ends * 0.5F) : ends;
  out[2] = stride == 1 ? opd_vf32_fma(g[1], opd_vf32_splat(-0.5F), ends * 0.5F) : g[2];
  out[3] = stride == 1 ? g[2] : g[1];
}

OPD_INLINE void transform_products(int stride, const opd_vf32 *m, opd_vf32 *out) {
  out[0] = m[0] + (m[1] + m[stride == 1 ? 2 : 3]);
  out[1] = stride == 1 ? (m[1] - m[2]) - m[3] : (m[1] + m[2]) + m[4];
}

/* Transforms a square of pixels or of taps along both axes, and stores its points. */
OPD_INLINE void to_points(int stride, bool are_taps, const char *from, int64_t y, int64_t x,
                          char *to, int64_t point) {
  const int given = are_taps ? 3 : side_for(stride);
  const int side = are_taps ? 4 : given;
  opd_vf32 half[MOST_SIDE][MOST_SIDE];
  opd_vf32 line[MOST_SIDE];
  OPD_UNROLL for (int i = 0; i < given; i++) {
    OPD_UNROLL for (int j = 0; j < given; j++) line[j] = opd_vf32_load(from + j * y + i * x);
    (are_taps ? transform_taps : transform_pixels)(stride, line, half[i]);
  }
  OPD_UNROLL for (int j = 0; j < side; j++) {
    opd_vf32 whole[MOST_SIDE];
    OPD_UNROLL for (int i = 0; i < given; i++) line[i] = half[i][j];
    (are_taps ? transform_taps : transform_pixels)(stride, line, whole);
    OPD_UNROLL for (int i = 0; i < side; i++, to += point) opd_vf32_store(to, whole[i]);
  }
}

OPD_INLINE void transform_window(int stride, const opd_conv_block *b, opd_conv_window w,
                                 int64_t channels, points to) {
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t y = 0; y < b->y.count; y += 2) {
      for (int64_t x = 0; x < b->x.count; x += 2, to.data += to.row) {
        const char *from = w.data + n * w.n + (y * w.y + x * w.x) * stride;
        for (int64_t at = 0; at < channels * FLOAT; at += OPD_VEC_BYTES)
          to_points(stride, false, from + at, w.y, w.x, to.data + at, to.point);
      }
    }
  }
}

OPD_INLINE void transform_panel(int stride, opd_conv_panel p, int64_t ins, int64_t outs,
                                points to) {
  for (int64_t i = 0; i < ins; i++, p.data += p.channel, to.data += to.row)
    for (int64_t at = 0; at < outs * FLOAT; at += OPD_VEC_BYTES)
      to_points(stride, true, p.data + at, 3 * p.tap, p.tap, to.data + at, to.point);
}

/* Calls a function whose first parameter is the stride, as a constant. */
#define BY_STRIDE(c, function, ...) \
  ((c)->x.stride == 1 ? function(1, __VA_ARGS__) : function(2, __VA_ARGS__))

static void transform_weights(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins,
                              points to, opd_conv_scratch *s) {
  for (int64_t done = 0; done < ins.count;
       done += PACKED_CHANNELS, to.data += PACKED_CHANNELS * to.row) {
    opd_conv_range part = {ins.first + done, opd_min(PACKED_CHANNELS, ins.count - done)};
    opd_conv_panel panel = opd_conv_pack_panel(c, outs, part, s);
    BY_STRIDE(c, transform_panel, panel, part.count, outs.count, to);
  }
}

void opd_conv_pack_winograd(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins, char *to,
                            void *scratch) {
  transform_weights(c, outs, ins, (points){to, OPD_TILE_BYTES, ins.count * OPD_TILE_BYTES},
                    scratch);
}

static points weight_points(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins,
                            opd_conv_scratch *s) {
  if (c->panels)
    return (points){(char *)opd_conv_ready_panel(c, OPD_CONV_WINOGRAD_TAPS, outs.first, ins),
                    OPD_TILE_BYTES, ins.count * OPD_TILE_BYTES};
  points made = points_in(s->of_weight, ins.count, OPD_TILE_BYTES);
  transform_weights(c, outs, ins, made, s);
  return made;
}

/* Writes the first `rows` and `cols` of one square. Gives NaN in the lanes where one of them is not
 * finite, and else 0. */
OPD_INLINE opd_vf32 from_points(int stride, const char *from, int64_t point, opd_vf32 bias,
                                char *to, int64_t y, int64_t x, int64_t rows, int64_t cols) {
  const int side = side_for(stride);
  opd_vf32 half[MOST_SIDE][2];
  opd_vf32 line[MOST_SIDE];
  opd_vf32 alarm = opd_vf32_zero();
  OPD_UNROLL for (int j = 0; j < side; j++) {
    OPD_UNROLL for (int i = 0; i < side; i++, from += point) line[i] = opd_vf32_load(from);
    transform_products(stride, line, half[j]);
  }
  OPD_UNROLL for (int i = 0; i < 2; i++) {
    opd_vf32 whole[2];
    OPD_UNROLL for (int j = 0; j < side; j++) line[j] = half[j][i];
    transform_products(stride, line, whole);
    OPD_UNROLL for (int j = 0; j < 2; j++) {
      if (j >= rows || i >= cols) continue;
      opd_vf32_store(to + j * y + i * x, whole[j] + bias);
      alarm = opd_vf32_fma(whole[j], opd_vf32_zero(), alarm);
    }
  }
  return alarm;
}

/* False if a sum is not finite. */
OPD_INLINE bool transform_back(int stride, const opd_conv_block *b, points from, const float *bias,
                               opd_conv_sums sums) {
  opd_vf32 alarm = opd_vf32_zero();
  int64_t line = b->x.count * sums.row;
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t y = 0; y < b->y.count; y += 2) {
      for (int64_t x = 0; x < b->x.count; x += 2, from.data += from.row) {
        char *to = sums.data + (n * b->y.count + y) * line + x * sums.row;
        for (int64_t i = 0; i < b->c.count; i += LANES)
          alarm += from_points(stride, from.data + i * FLOAT, from.point, opd_vf32_load(bias + i),
                               to + i * FLOAT, line, sums.row, b->y.count - y, b->x.count - x);
      }
    }
  }
  return !opd_vi32_any(alarm != 0);
}

/* See Note [Infinities in Winograd]. */
static void mend(const opd_conv2d *c, const opd_conv_block *b, opd_conv_sums sums,
                 opd_conv_scratch *s) {
  opd_conv_sums exact = {(char *)s->of_grid, opd_lanes_bytes(OPD_F32, b->c.count)};
  opd_conv2d plain = *c;
  plain.panels = NULL;
  opd_conv_sum_directly(&plain, b, exact, s);
  for (int64_t p = 0; p < opd_conv_positions(b); p++) {
    for (int64_t at = 0; at < exact.row; at += OPD_VEC_BYTES) {
      char *place = sums.data + p * sums.row + at;
      opd_vf32 sum = opd_vf32_load(place);
      opd_vf32 again = opd_vf32_load(exact.data + p * exact.row + at);
      opd_vf32_store(place, opd_vf32_select(opd_vf32_abs(sum) < INFINITY, sum, again));
    }
  }
}

static opd_conv_block in_whole_squares(opd_conv_block b) {
  b.y.count += b.y.count % 2;
  b.x.count += b.x.count % 2;
  return b;
}

/* Where the image's points are for the chunk that has channel `first`. */
static points image_points(const opd_conv2d *c, const opd_conv_block *even, int64_t first,
                           opd_conv_scratch *s) {
  int64_t chunk = opd_conv_winograd_chunk(c);
  int64_t positions = opd_conv_positions(even);
  char *room = (char *)s->of_image;
  if (c->points) room = c->points + first / chunk * opd_conv_points_size(c, positions) * FLOAT;
  return points_in(room + first % chunk * FLOAT, positions / 4, chunk * FLOAT);
}

static void transform_image(const opd_conv2d *c, const opd_conv_block *even, opd_conv_range ins,
                            opd_conv_scratch *s) {
  opd_conv_window w = opd_conv_open_window(c, even, ins.count, s);
  opd_conv_fill_window(c, even, opd_conv_in_group(c, even, ins), &w);
  points to = image_points(c, even, ins.first, s);
  BY_STRIDE(c, transform_window, even, w, ins.count, to);
}

void opd_conv_transform_image(const opd_conv2d *c, const opd_conv_block *b, int64_t first,
                              void *scratch) {
  opd_conv_block even = in_whole_squares(*b);
  transform_image(c, &even, (opd_conv_range){first, opd_min(OPD_CONV_CHANNELS, c->ins - first)},
                  scratch);
}

void opd_conv_winograd(const opd_conv2d *c, const opd_conv_block *b, void *scratch) {
  opd_conv_scratch *s = scratch;
  opd_conv_block even = in_whole_squares(*b);
  int64_t squares = opd_conv_positions(&even) / 4;
  int64_t side = side_for(c->x.stride);
  int64_t most = opd_conv_winograd_chunk(c);
  points grid = points_in(s->of_grid, squares, opd_lanes_bytes(OPD_F32, b->c.count));
  for (opd_conv_range ins = {0}; opd_conv_next_chunk(c, most, &ins);) {
    if (!c->points) transform_image(c, &even, ins, s);
    points image = image_points(c, &even, ins.first, s);
    for (int64_t j = 0; j < b->c.count; j += OPD_TILE_COLS) {
      opd_conv_range outs = {b->c.first + j, opd_min(OPD_TILE_COLS, b->c.count - j)};
      points weight = weight_points(c, outs, ins, s);
      opd_tile t = {.cols = opd_round_up(outs.count, LANES),
                    .steps = ins.count,
                    .a_step = FLOAT,
                    .b_step = weight.row,
                    .addend_row = grid.row,
                    .out_row = grid.row,
                    .ahead = opd_conv_list_next(c, b, outs, ins, OPD_CONV_WINOGRAD_TAPS, s)};
      for (int64_t point = 0; point < side * side; point++) {
        t.b =
            weight.data + (opd_min(point / side, 3) * 4 + opd_min(point % side, 3)) * weight.point;
        for (int64_t i = 0; i < squares; i += t.rows) {
          opd_tile_set_rows(&t, image.data + point * image.point + i * image.row, image.row,
                            opd_tile_next_rows(squares - i));
          t.out = grid.data + point * grid.point + i * grid.row + j * FLOAT;
          /* Shared points lie far off, and a tile reads more lines than its list can fetch. */
          for (int64_t at = 0; c->points && j == 0 && at < t.rows * image.row; at += OPD_CACHE_LINE)
            opd_prefetch(t.a[0], t.rows * image.row + at);
          t.addend = ins.first ? t.out : NULL;
          opd_tile_multiply(OPD_F32, &t);
        }
      }
    }
  }
  opd_conv_sums sums = opd_conv_open_sums(c, b, s);
  if (!BY_STRIDE(c, transform_back, b, grid, s->bias, sums)) mend(c, b, sums, s);
  opd_conv_store_sums(c, b, sums);
}
