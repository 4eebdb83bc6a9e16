#include "cpu/convolution_block.h"

#include "loops.h"

enum { LANES = OPD_VF32_LANES, FLOAT = sizeof(float) };

static void clear(char *to, int64_t bytes) {
  if (bytes > 0) memset(to, 0, (size_t)bytes);
}

opd_conv_window opd_conv_open_window(const opd_conv2d *c, const opd_conv_block *b, int64_t channels,
                                     opd_conv_scratch *s) {
  opd_conv_window w = {(char *)s->window, .x = opd_lanes_bytes(OPD_F32, channels),
                       .rows = opd_conv_span(&c->y, b->y.count),
                       .cols = opd_conv_span(&c->x, b->x.count)};
  w.y = w.cols * w.x;
  w.n = w.rows * w.y;
  opd_conv_overlap y = opd_conv_overlap_of(&c->y, b->y.first, w.rows);
  opd_conv_overlap x = opd_conv_overlap_of(&c->x, b->x.first, w.cols);
  char *gap = w.data;
  for (int64_t n = 0; n < b->n.count; n++) {
    char *image = w.data + n * w.n;
    for (int64_t r = 0; r < y.count; r++) {
      char *line = image + (y.in_window + r) * w.y + x.in_window * w.x;
      clear(gap, line - gap);
      gap = line + x.count * w.x;
    }
  }
  clear(gap, w.data + b->n.count * w.n - gap);
  return w;
}

/* Transposes `length` pixels, which are contiguous in each of `channels` planes, to lines of `cols`
 * pixels in the window. */
OPD_INLINE void gather_planes(opd_dtype dtype, const char *from, int64_t plane, int64_t channels,
                              int64_t length, int64_t cols, char *to, opd_conv_window w) {
  int64_t left = cols;
  for (int64_t at = 0; at < length; at += LANES) {
    opd_vf32 v[LANES];
    int64_t count = opd_min(LANES, length - at);
    if (count == LANES && channels >= LANES) {
      OPD_UNROLL for (int i = 0; i < LANES; i++) {
        v[i] = opd_vf32_load_as(dtype, from + i * plane, at, LANES);
      }
    } else {
      OPD_UNROLL for (int i = 0; i < LANES; i++) {
        v[i] =
            i < channels ? opd_vf32_load_as(dtype, from + i * plane, at, count) : opd_vf32_zero();
      }
    }
    opd_vf32_transpose(v, 1);
    OPD_UNROLL for (int i = 0; i < LANES; i++) {
      if (i == count) break;
      opd_vf32_store(to, v[i]);
      to += w.x;
      if (--left > 0) continue;
      left = cols;
      to += w.y - cols * w.x;
    }
  }
}

/* Copies a line of pixels. Lanes past `channels` are never used, so a load may run on into the
 * `rest` of the line, which counts elements. */
OPD_INLINE void copy_pixels(opd_dtype dtype, const char *from, int64_t pixel, int64_t channels,
                            int64_t rest, char *to, int64_t pitch) {
  int64_t whole = opd_round_up(channels, LANES);
  for (int64_t at = 0; at < rest; at += pixel, to += pitch) {
    if (at + whole <= rest) {
      for (int64_t i = 0; i < whole; i += LANES)
        opd_vf32_store(to + i * FLOAT,
                       opd_vf32_settle(opd_vf32_load_as(dtype, from, at + i, LANES)));
    } else {
      for (int64_t i = 0; i < whole; i += LANES)
        opd_vf32_store(to + i * FLOAT,
                       opd_vf32_load_as(dtype, from, at + i, opd_min(LANES, channels - i)));
    }
  }
}

OPD_INLINE void fill_as(opd_dtype dtype, const opd_conv2d *c, const opd_conv_block *b,
                        opd_conv_range channels, opd_conv_window w) {
  const opd_planes image = c->image;
  opd_conv_overlap y = opd_conv_overlap_of(&c->y, b->y.first, w.rows);
  opd_conv_overlap x = opd_conv_overlap_of(&c->x, b->x.first, w.cols);
  if (x.count == 0) return;
  int64_t rows_at_once = !image.channels_last && x.count == c->x.image ? y.count : 1;
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t r = 0; r < y.count; r += rows_at_once) {
      const char *from = image.data + (b->n.first + n) * image.n + channels.first * image.c +
                         (y.in_image + r) * image.y + x.in_image * image.x;
      char *to = w.data + n * w.n + (y.in_window + r) * w.y + x.in_window * w.x;
      if (image.channels_last) {
        int64_t pixel = image.x / opd_lanes_size(dtype);
        copy_pixels(dtype, from, pixel, channels.count, (x.count - 1) * pixel + channels.count, to,
                    w.x);
        continue;
      }
      for (int64_t i = 0; i < channels.count; i += LANES)
        gather_planes(dtype, from + i * image.c, image.c, channels.count - i,
                      rows_at_once * x.count, x.count, to + i * FLOAT, w);
    }
  }
}

void opd_conv_fill_window(const opd_conv2d *c, const opd_conv_block *b, opd_conv_range channels,
                          const opd_conv_window *w) {
  switch (c->dtype) {
    case OPD_F16: fill_as(OPD_F16, c, b, channels, *w); break;
    case OPD_BF16: fill_as(OPD_BF16, c, b, channels, *w); break;
    default: fill_as(OPD_F32, c, b, channels, *w);
  }
}

static char *start_in_grid(const opd_conv2d *c, const opd_conv_block *b) {
  return c->grid.data + opd_conv_offset_in_grid(c, b);
}

opd_conv_sums opd_conv_open_sums(const opd_conv2d *c, const opd_conv_block *b,
                                 opd_conv_scratch *s) {
  int64_t size = opd_lanes_size(c->dtype);
  int64_t channels = opd_round_up(b->c.count, LANES);
  clear((char *)s->bias, channels * FLOAT);
  if (c->bias)
    opd_gemm_pack(c->dtype, OPD_UNPAIRED, (opd_matrix){c->bias + b->c.first * size, 0, size}, 1,
                  b->c.count, (char *)s->bias, 0);
  bool has_lines = b->x.count == c->x.grid;
  bool is_one_run =
      (b->y.count == 1 || has_lines) && (b->n.count == 1 || (has_lines && b->y.count == c->y.grid));
  if (c->dtype == OPD_F32 && c->grid.channels_last && is_one_run && channels == b->c.count)
    return (opd_conv_sums){start_in_grid(c, b), c->grid.x, true};
  return (opd_conv_sums){(char *)s->sums, channels * FLOAT};
}

/* Transposes `length` rows of sums, each of one vector, to `channels` planes. */
OPD_INLINE void scatter_planes(opd_dtype dtype, opd_conv_sums from, int64_t length, char *to,
                               int64_t plane, int64_t channels) {
  for (int64_t next = 0; next < length; next += LANES) {
    int64_t at = opd_max(0, opd_min(next, length - LANES)); /* twice is faster than masked */
    opd_vf32 v[LANES];
    OPD_UNROLL for (int i = 0; i < LANES; i++) {
      v[i] = opd_vf32_load(from.data + opd_min(at + i, length - 1) * from.row);
    }
    opd_vf32_transpose(v, 1);
    OPD_UNROLL for (int i = 0; i < LANES; i++) {
      if (i < channels) opd_vf32_store_as(dtype, to + i * plane, at, v[i], opd_min(LANES, length));
    }
  }
}

OPD_INLINE void store_pixels(opd_dtype dtype, opd_conv_sums from, int64_t length, char *to,
                             int64_t pixel, int64_t channels) {
  if (dtype == OPD_F32 && channels < LANES) { /* some processors are slow at masked stores */
    opd_cpu_move->copy_grid(FLOAT, length, channels, &(opd_grid){to, pixel, FLOAT},
                            &(opd_grid){from.data, from.row, FLOAT});
    return;
  }
  for (int64_t p = 0; p < length; p++, from.data += from.row, to += pixel) {
    for (int64_t next = 0; next < channels; next += LANES) {
      int64_t at = opd_max(0, opd_min(next, channels - LANES));
      opd_vf32_store_as(dtype, to, at, opd_vf32_load(from.data + at * FLOAT),
                        opd_min(LANES, channels));
    }
  }
}

OPD_INLINE void store_as(opd_dtype dtype, const opd_conv2d *c, const opd_conv_block *b,
                         opd_conv_sums sums) {
  const opd_planes grid = c->grid;
  int64_t rows_at_once = b->x.count == c->x.grid ? b->y.count : 1;
  int64_t length = rows_at_once * b->x.count;
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t r = 0; r < b->y.count; r += rows_at_once, sums.data += length * sums.row) {
      char *to = start_in_grid(c, b) + n * grid.n + r * grid.y;
      if (grid.channels_last) {
        store_pixels(dtype, sums, length, to, grid.x, b->c.count);
        continue;
      }
      for (int64_t i = 0; i < b->c.count; i += LANES)
        scatter_planes(dtype, (opd_conv_sums){sums.data + i * FLOAT, sums.row}, length,
                       to + i * grid.c, grid.c, b->c.count - i);
    }
  }
}

void opd_conv_store_sums(const opd_conv2d *c, const opd_conv_block *b, opd_conv_sums sums) {
  if (!sums.in_grid) {
    switch (c->dtype) {
      case OPD_F16: store_as(OPD_F16, c, b, sums); break;
      case OPD_BF16: store_as(OPD_BF16, c, b, sums); break;
      default: store_as(OPD_F32, c, b, sums);
    }
  }
  opd_conv_finish_block(c, b);
}
