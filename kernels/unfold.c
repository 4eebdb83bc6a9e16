/* Taps and positions meet in the elements of a channel, so threads share only the channels. A pass
 * covers as many taps and positions as keep one channel's share short. */
#include "unfold.h"

enum { PASS_ELEMENTS = 16 << 10, PIECE_ELEMENTS = 16 << 10 };

typedef struct {
  const opd_slab *slab;
  bool folds;
  int64_t taps;
  int64_t first_tap, end_tap;
  int64_t first, count; /* of the slab's positions */
} pass;

/* Splits a row-major `index` by the lengths of the three axes, and gives what is left over. */
static int64_t split(int64_t index, int64_t z, int64_t y, int64_t x, int64_t at[OPD_CONV_AXES]) {
  at[2] = index % x;
  at[1] = index / x % y;
  at[0] = index / x / y % z;
  return index / x / y / z;
}

/* The first position whose tap at `offset` lies at or past `bound` in the image. */
static int64_t first_reaching(const opd_conv_axis *a, int64_t offset, int64_t bound) {
  return offset >= bound ? 0 : opd_divide_up(bound - offset, a->stride);
}

/* Moves `n` elements, which are `step` apart in the image. */
static void move_run(const pass *r, char *column, char *image, int64_t step, int64_t n) {
#define MOVE(type)                                                                    \
  if (r->folds)                                                                       \
    for (int64_t i = 0; i < n; i++) ((type *)image)[i * step] += ((type *)column)[i]; \
  else                                                                                \
    for (int64_t i = 0; i < n; i++) ((type *)column)[i] = ((type *)image)[i * step];  \
  break
  if (!r->folds && step == 1) {
    memcpy(column, image, (size_t)n * opd_dtype_size(r->slab->dtype));
    return;
  }
  /* NOLINTBEGIN(bugprone-macro-parentheses) */
  switch (r->slab->dtype) {
    case OPD_F32: MOVE(float);
    case OPD_F64: MOVE(double);
    default: MOVE(uint64_t);
  }
  /* NOLINTEND(bugprone-macro-parentheses) */
}

/* Moves one tap of some channels, a line of the grid at a time. */
static void move_tap(const pass *r, int64_t tap, int64_t first_channel, int64_t end_channel) {
  const opd_slab *s = r->slab;
  const opd_conv_axis *a = s->conv->axis;
  int64_t size = (int64_t)opd_dtype_size(s->dtype);
  int64_t offset[OPD_CONV_AXES];
  split(tap, a[0].taps, a[1].taps, a[2].taps, offset);
  for (int d = 0; d < OPD_CONV_AXES; d++) offset[d] = offset[d] * a[d].dilation - a[d].padding;
  int64_t inside = first_reaching(&a[2], offset[2], 0);
  int64_t outside = first_reaching(&a[2], offset[2], a[2].image);
  int64_t start[OPD_CONV_AXES];
  int64_t first_image = split(s->first + r->first, a[0].grid, a[1].grid, a[2].grid, start);
  for (int64_t c = first_channel; c < end_channel; c++) {
    char *row = s->columns + ((c * r->taps + tap) * s->count + r->first) * size;
    if (!r->folds) memset(row, 0, (size_t)(r->count * size));
    int64_t n = first_image;
    int64_t at[] = {start[0], start[1], start[2]};
    for (int64_t done = 0; done < r->count;) {
      int64_t end = opd_min(a[2].grid, at[2] + r->count - done);
      int64_t from = opd_max(at[2], inside);
      int64_t z = at[0] * a[0].stride + offset[0];
      int64_t y = at[1] * a[1].stride + offset[1];
      if (from < opd_min(end, outside) && z >= 0 && z < a[0].image && y >= 0 && y < a[1].image) {
        int64_t line = ((n * s->channels + c) * a[0].image + z) * a[1].image + y;
        int64_t x = from * a[2].stride + offset[2];
        move_run(r, row + (done + from - at[2]) * size, s->images + (line * a[2].image + x) * size,
                 a[2].stride, opd_min(end, outside) - from);
      }
      done += end - at[2];
      at[2] = 0;
      if (++at[1] < a[1].grid) continue;
      at[1] = 0;
      if (++at[0] < a[0].grid) continue;
      at[0] = 0;
      n++;
    }
  }
}

static void move_channels(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const pass *r = arg;
  for (int64_t tap = r->first_tap; tap < r->end_tap; tap++) move_tap(r, tap, begin, end);
}

static opd_status move(opd_ctx *cx, const opd_slab *slab, bool folds) {
  enum { TAP_COST = 32 }; /* in elements */
  const opd_conv_axis *a = slab->conv->axis;
  pass r = {slab, folds, a[0].taps * a[1].taps * a[2].taps};
  for (; r.first < slab->count; r.first += r.count) {
    r.count = opd_min(PASS_ELEMENTS, slab->count - r.first);
    int64_t taps = opd_min(r.taps, opd_divide_up(PASS_ELEMENTS, r.count + TAP_COST));
    int64_t grain = opd_divide_up(PIECE_ELEMENTS, taps * r.count);
    for (r.first_tap = 0; r.first_tap < r.taps; r.first_tap = r.end_tap) {
      r.end_tap = opd_min(r.taps, r.first_tap + taps);
      OPD_TRY(opd_parallel(cx, slab->channels, grain, move_channels, &r));
    }
  }
  return OPD_OK;
}

opd_status opd_unfold(opd_ctx *cx, const opd_slab *slab) { return move(cx, slab, false); }
opd_status opd_fold_slab(opd_ctx *cx, const opd_slab *slab) { return move(cx, slab, true); }
