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

/* One side of a run. Strides count elements. */
typedef struct {
  char *data;
  int64_t step, channel;
} side;

/* Moves `n` elements in each of some channels. */
typedef void mover(const side *to, const side *from, int64_t n, int64_t channels);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define MOVER(name, type, assign)                                                           \
  static void name(const side *to, const side *from, int64_t n, int64_t channels) {         \
    typedef type vector __attribute__((vector_size(16), aligned(sizeof(type)), may_alias)); \
    const int64_t lanes = sizeof(vector) / sizeof(type);                                    \
    const int64_t whole = to->step == 1 && from->step == 1 ? n - n % lanes : 0;             \
    for (int64_t c = 0; c < channels; c++) {                                                \
      type *a = (type *)to->data + c * to->channel;                                         \
      const type *b = (const type *)from->data + c * from->channel;                         \
      for (int64_t i = 0; i < whole; i += lanes)                                            \
        *(vector *)(a + i) assign *(const vector *)(b + i);                                 \
      for (int64_t i = whole; i < n; i++) a[i * to->step] assign b[i * from->step];         \
    }                                                                                       \
  }
/* NOLINTEND(bugprone-macro-parentheses) */
MOVER(copy_32, uint32_t, =)
MOVER(copy_64, uint64_t, =)
MOVER(add_floats, float, +=)
MOVER(add_doubles, double, +=)
MOVER(add_integers, uint64_t, +=)

static mover *mover_for(opd_dtype dtype, bool folds) {
  if (dtype == OPD_F32) return folds ? add_floats : copy_32;
  if (!folds) return copy_64;
  return dtype == OPD_F64 ? add_doubles : add_integers;
}

/* Moves one tap of some channels, a line of the grid at a time. */
static void move_tap(const pass *r, int64_t tap, int64_t channel, int64_t channels) {
  const opd_slab *s = r->slab;
  const opd_conv_axis *a = s->conv->axis;
  mover *move_run = mover_for(s->dtype, r->folds);
  int64_t size = (int64_t)opd_dtype_size(s->dtype);
  int64_t offset[OPD_CONV_AXES];
  split(tap, a[0].taps, a[1].taps, a[2].taps, offset);
  for (int d = 0; d < OPD_CONV_AXES; d++) offset[d] = offset[d] * a[d].dilation - a[d].padding;
  int64_t inside = first_reaching(&a[2], offset[2], 0);
  int64_t outside = first_reaching(&a[2], offset[2], a[2].image);
  int64_t at[OPD_CONV_AXES];
  int64_t n = split(s->first + r->first, a[0].grid, a[1].grid, a[2].grid, at);
  char *row = s->columns + ((channel * r->taps + tap) * s->count + r->first) * size;
  side column = {NULL, 1, r->taps * s->count};
  side image = {NULL, a[2].stride, a[0].image * a[1].image * a[2].image};
  for (int64_t c = 0; !r->folds && c < channels; c++)
    memset(row + c * column.channel * size, 0, (size_t)(r->count * size));
  for (int64_t done = 0; done < r->count;) {
    int64_t end = at[2] + opd_min(a[2].grid - at[2], r->count - done);
    int64_t from = opd_max(at[2], inside);
    int64_t count = opd_min(end, outside) - from;
    int64_t z = at[0] * a[0].stride + offset[0];
    int64_t y = at[1] * a[1].stride + offset[1];
    if (count > 0 && z >= 0 && z < a[0].image && y >= 0 && y < a[1].image) {
      int64_t line = ((n * s->channels + channel) * a[0].image + z) * a[1].image + y;
      column.data = row + (done + from - at[2]) * size;
      image.data = s->images + (line * a[2].image + (from * a[2].stride + offset[2])) * size;
      move_run(r->folds ? &image : &column, r->folds ? &column : &image, count, channels);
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

static void move_channels(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const pass *r = arg;
  for (int64_t tap = r->first_tap; tap < r->end_tap; tap++) move_tap(r, tap, begin, end - begin);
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
