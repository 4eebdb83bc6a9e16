/* convolution_finish.c: see Note [Finishing] in convolution.h. */
#include "cpu/convolution_block.h"

enum { LANES = OPD_VF32_LANES, FLOAT = sizeof(float) };

/* Which steps there are, as constants in one copy of the loop. */
typedef struct {
  bool channels_last, normalises, adds;
} form;

/* Runs of contiguous elements: of one channel each, or with channels last of one pixel each. */
typedef struct {
  int64_t first, count, pitch, length; /* in elements of the grid */
  int64_t channel;                     /* of the first element */
} runs;

typedef struct {
  opd_vf32 centre, scale, shift;
} terms;

OPD_INLINE terms terms_of_channel(const opd_conv_finish *f, int64_t channel) {
  return (terms){opd_vf32_splat(f->centre[channel]), opd_vf32_splat(f->scale[channel]),
                 opd_vf32_splat(f->shift[channel])};
}

OPD_INLINE terms terms_of_channels(const opd_conv_finish *f, int64_t first, int64_t count) {
  return (terms){opd_vf32_load_as(OPD_F32, f->centre, first, count),
                 opd_vf32_load_as(OPD_F32, f->scale, first, count),
                 opd_vf32_load_as(OPD_F32, f->shift, first, count)};
}

/* Gives `count` elements from the `i`th of a run on. */
OPD_INLINE opd_vf32 finished(form is, const opd_conv_finish *f, const float *grid, runs r, terms t,
                             int64_t i, int64_t count) {
  opd_vf32 x = opd_vf32_load_as(OPD_F32, grid, r.first + i, count);
  if (is.normalises && is.channels_last) t = terms_of_channels(f, r.channel + i, count);
  if (is.normalises) x = opd_vf32_fma(x - t.centre, t.scale, t.shift);
  if (is.adds) x += opd_vf32_load_as(OPD_F32, f->residual, r.first + i, count);
  opd_vf32 least = opd_vf32_splat(f->rectifies ? 0 : -INFINITY);
  return opd_vf32_max(least, x); /* in this order it keeps NaN and -0, as relu does */
}

/* A run ends with a whole vector that overlaps the one before, and so is computed first. */
OPD_INLINE void finish_as(form is, opd_conv_finish f, float *grid, runs r) {
  for (; r.count > 0; r.count--, r.first += r.pitch, r.channel += !is.channels_last) {
    terms t = is.normalises && !is.channels_last ? terms_of_channel(&f, r.channel) : (terms){0};
    if (r.length < LANES) {
      opd_vf32_store_part(grid + r.first, finished(is, &f, grid, r, t, 0, r.length), r.length);
      continue;
    }
    int64_t last = r.length - LANES;
    opd_vf32 end = finished(is, &f, grid, r, t, last, LANES);
    for (int64_t i = 0; i < last; i += LANES)
      opd_vf32_store(grid + r.first + i, finished(is, &f, grid, r, t, i, LANES));
    opd_vf32_store(grid + r.first + last, end);
  }
}

OPD_INLINE void finish_in_layout(bool channels_last, const opd_conv2d *c, runs r) {
  const opd_conv_finish *f = c->finish;
  float *grid = (float *)c->grid.data;
  if (f->scale && f->residual)
    finish_as((form){channels_last, true, true}, *f, grid, r);
  else if (f->scale)
    finish_as((form){channels_last, true, false}, *f, grid, r);
  else if (f->residual)
    finish_as((form){channels_last, false, true}, *f, grid, r);
  else
    finish_as((form){channels_last, false, false}, *f, grid, r);
}

void opd_conv_finish_block(const opd_conv2d *c, const opd_conv_block *b) {
  if (!c->finish) return;
  const opd_planes *g = &c->grid;
  int64_t rows_at_once = b->x.count == c->x.grid ? b->y.count : 1;
  int64_t pixels = rows_at_once * b->x.count;
  for (int64_t n = 0; n < b->n.count; n++) {
    for (int64_t y = 0; y < b->y.count; y += rows_at_once) {
      int64_t first = (opd_conv_offset_in_grid(c, b) + n * g->n + y * g->y) / FLOAT;
      if (g->channels_last)
        finish_in_layout(true, c, (runs){first, pixels, g->x / FLOAT, b->c.count, b->c.first});
      else
        finish_in_layout(false, c, (runs){first, b->c.count, g->c / FLOAT, pixels, b->c.first});
    }
  }
}
