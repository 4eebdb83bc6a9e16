/* sampling.c: reads images at the points of a grid. The taps of a tile's points are found once, in
 * vectors of float64, and serve all its channels. A tap's place is used only if it has compared as
 * inside the image, which no NaN does. */
#include "sampling.h"

#include "cpu/vec.h"
#include "loops.h"

enum { LANES = OPD_VF64_LANES, MAX_SIDE = 4, POINTS = OPD_SAMPLE_POINTS };

typedef int64_t mask __attribute__((vector_size(OPD_VEC_BYTES)));
typedef float narrow __attribute__((vector_size(OPD_VEC_BYTES / 2)));

/* One tap of some points. A place outside the image is replaced by 0. */
typedef struct {
  opd_vf64 weight;
  mask is_inside;
  int64_t at[LANES]; /* in elements */
} tap;

typedef struct {
  double grid[2 * POINTS];
  opd_vf64 sums[POINTS / LANES];
  tap taps[POINTS / LANES * MAX_SIDE * MAX_SIDE];
} workspace;

/* The taps of some points along one axis. */
typedef struct {
  opd_vf64 at[MAX_SIDE], weight[MAX_SIDE];
  mask is_inside[MAX_SIDE];
} line;

/* Adding this to a number from 0 to 2^52 rounds it to an integer, which is then in the low bits. */
static const double ROUNDER = 0x1p52;

OPD_INLINE opd_vf64 choose(mask is_a, opd_vf64 a, opd_vf64 b) {
  return (opd_vf64)((is_a & (mask)a) | (~is_a & (mask)b));
}

OPD_INLINE opd_vf64 magnitude(opd_vf64 x) { return (opd_vf64)((mask)x & INT64_MAX); }

OPD_INLINE opd_vf64 round_to_even(opd_vf64 x) {
  opd_vf64 whole = (magnitude(x) + ROUNDER) - ROUNDER;
  return choose(magnitude(x) < ROUNDER, (opd_vf64)((mask)whole | ((mask)x & INT64_MIN)), x);
}

OPD_INLINE opd_vf64 round_down(opd_vf64 x) {
  opd_vf64 nearest = round_to_even(x);
  return choose(nearest > x, nearest - 1, nearest);
}

/* GCC makes one instruction of this, and several of __builtin_convertvector. */
OPD_INLINE opd_vf64 widened(narrow x) {
  opd_vf64 wide = {0};
  OPD_UNROLL
  for (int i = 0; i < LANES; i++) wide[i] = x[i];
  return wide;
}

/* Which pixel is nearest can hang on how PyTorch's float32 rounds. */
OPD_INLINE opd_vf64 rounded(const opd_sampling *s, opd_vf64 x) {
  if (s->input->dtype == OPD_F64) return x;
  return widened(__builtin_convertvector(x, narrow));
}

/* Applies the padding mode to a place in pixels. Unless that is zeros, NaN gives 0. */
OPD_INLINE opd_vf64 brought_inside(const opd_sampling *s, opd_vf64 x, double size) {
  if (s->outside == OPD_PAD_ZEROS) return x;
  if (s->outside == OPD_PAD_REFLECTION) {
    double margin = s->aligns_corners ? 0 : 0.5;
    double period = 2 * (size - 1 + 2 * margin);
    x = rounded(s, magnitude(x + margin));
    x -= round_down(x / period) * period;
    x = choose(x < period - x, x, period - x) - margin;
  }
  x = choose(x > 0, x, opd_vf64_splat(0));
  return choose(x < size - 1, x, opd_vf64_splat(size - 1));
}

/* Keys's cubic with a = -3/4, for a tap up to one pixel away, and for one from one to two. */
OPD_INLINE opd_vf64 cubic_near(opd_vf64 d) { return (1.25 * d - 2.25) * d * d + 1; }
OPD_INLINE opd_vf64 cubic_far(opd_vf64 d) { return -0.75 * (d - 1) * (d - 2) * (d - 2); }

/* `side` is how many taps the interpolation has along an axis. */
OPD_INLINE line find_line(const opd_sampling *s, int side, opd_vf64 x, double size) {
  x = rounded(s, x + 1);
  x = rounded(s, s->aligns_corners ? x * ((size - 1) / 2) : x * (size / 2) - 0.5);
  if (side < 4) x = brought_inside(s, x, size);
  opd_vf64 whole = side == 1 ? round_to_even(x) : round_down(x);
  opd_vf64 past = x - whole;
  line l = {{whole, whole + 1}, {side == 1 ? opd_vf64_splat(1) : 1 - past, past}};
  if (side == 4) {
    l = (line){.weight = {cubic_far(past + 1), cubic_near(past), cubic_near(1 - past),
                          cubic_far(2 - past)}};
    for (int i = 0; i < side; i++) l.at[i] = brought_inside(s, whole + (double)(i - 1), size);
  }
  for (int i = 0; i < side; i++) l.is_inside[i] = (l.at[i] >= 0) & (l.at[i] < size);
  return l;
}

OPD_INLINE void find_taps(const opd_sampling *s, int side, int64_t points, workspace *w) {
  const opd_tensor *input = s->input;
  const double row_step = (double)input->stride[2];
  const double column_step = (double)input->stride[3];
  for (int64_t p = 0; p < points; p += LANES) {
    opd_vf64 x = {0};
    opd_vf64 y = {0};
    for (int i = 0; i < LANES; i++) x[i] = w->grid[2 * (p + i)], y[i] = w->grid[2 * (p + i) + 1];
    line rows = find_line(s, side, y, (double)input->size[2]);
    line columns = find_line(s, side, x, (double)input->size[3]);
    OPD_UNROLL
    for (int i = 0; i < side * side; i++) {
      int r = i / side;
      int c = i % side;
      tap *t = &w->taps[p / LANES * side * side + i];
      t->weight = rows.weight[r] * columns.weight[c];
      t->is_inside = rows.is_inside[r] & columns.is_inside[c];
      opd_vf64 place = rows.at[r] * row_step + columns.at[c] * column_step;
      mask at = ((mask)(place + ROUNDER) ^ (mask)opd_vf64_splat(ROUNDER)) & t->is_inside;
      memcpy(t->at, &at, sizeof at);
    }
  }
}

OPD_INLINE opd_vf64 gather(opd_dtype dtype, const void *channel, const tap *t) {
  opd_vf64 wide = {0};
  narrow floats = {0};
  OPD_UNROLL
  for (int i = 0; i < LANES; i++) {
    if (dtype == OPD_F64)
      wide[i] = ((const double *)channel)[t->at[i]];
    else
      floats[i] = ((const float *)channel)[t->at[i]];
  }
  if (dtype != OPD_F64) wide = widened(floats);
  return (opd_vf64)((mask)wide & t->is_inside);
}

OPD_INLINE void sum_taps(opd_dtype dtype, int count, const void *channel, int64_t points,
                         workspace *w) {
  for (int64_t v = 0; v * LANES < points; v++) {
    const tap *taps = &w->taps[v * count];
    opd_vf64 sum = gather(dtype, channel, taps) * taps->weight;
#pragma GCC unroll 3
    for (int i = 1; i < count; i++) sum += gather(dtype, channel, &taps[i]) * taps[i].weight;
    w->sums[v] = sum;
  }
}

static char *element(const opd_tensor *t, int64_t at) {
  return (char *)t->data + at * (int64_t)opd_dtype_size(t->dtype);
}

OPD_INLINE void sample_with(int side, const opd_sampling *s, const opd_sample_tile *t,
                            workspace *w) {
  const opd_tensor *input = s->input;
  int64_t area = s->out->size[2] * s->out->size[3];
  memset(w->grid + 2 * t->points, 0, (size_t)(POINTS - t->points) * 2 * sizeof *w->grid);
  OPD_CAP_NAME(opd_convert)
  (2 * t->points, w->grid, OPD_F64, element(s->grid, 2 * (t->image * area + t->point)),
   s->grid->dtype);
  find_taps(s, side, t->points, w);
  for (int64_t c = t->channel; c < t->channel + t->channels; c++) {
    const void *channel = element(input, t->image * input->stride[0] + c * input->stride[1]);
    if (input->dtype == OPD_F64)
      sum_taps(OPD_F64, side * side, channel, t->points, w);
    else
      sum_taps(OPD_F32, side * side, channel, t->points, w);
    void *out = element(s->out, (t->image * input->size[1] + c) * area + t->point);
    OPD_CAP_NAME(opd_convert)(t->points, out, s->out->dtype, w->sums, OPD_F64);
  }
}

static void sample(const opd_sampling *s, const opd_sample_tile *tile, void *scratch) {
  switch (s->interpolation) {
    case OPD_NEAREST: sample_with(1, s, tile, scratch); break;
    case OPD_BILINEAR: sample_with(2, s, tile, scratch); break;
    case OPD_BICUBIC: sample_with(4, s, tile, scratch); break;
  }
}

OPD_CPU_EXPORT(sampling) = {sample};
