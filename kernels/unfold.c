/* Taps and positions meet in the elements of a channel, so threads share only the channels. A pass
 * covers as many taps and positions as keep one channel's share short. */
#include "unfold.h"

enum { PASS_ELEMENTS = 16 << 10, PIECE_ELEMENTS = 16 << 10 };

typedef struct {
  const opd_tap_walk *walk;
  int64_t first_tap, end_tap;
  int64_t first, count; /* of the positions */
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
  return offset >= bound ? 0 : opd_min(opd_divide_up(bound - offset, a->stride), a->grid);
}

opd_conv_range opd_positions_inside(const opd_conv_axis *a, int64_t offset) {
  int64_t first = first_reaching(a, offset, 0);
  return (opd_conv_range){first, first_reaching(a, offset, a->image) - first};
}

static void visit_tap(const pass *r, int64_t tap, opd_conv_range channels) {
  const opd_tap_walk *w = r->walk;
  const opd_conv_axis *a = w->conv->axis;
  int64_t offset[OPD_CONV_AXES];
  split(tap, a[0].taps, a[1].taps, a[2].taps, offset);
  for (int d = 0; d < OPD_CONV_AXES; d++) offset[d] = offset[d] * a[d].dilation - a[d].padding;
  opd_conv_range inside = opd_positions_inside(&a[2], offset[2]);
  int64_t at[OPD_CONV_AXES];
  int64_t n = split(r->first, a[0].grid, a[1].grid, a[2].grid, at);
  opd_tap_run run = {tap, r->first, .count = r->count, .channels = channels};
  if (w->begin) w->begin(w->arg, &run);
  for (int64_t done = 0; done < r->count;) {
    int64_t end = at[2] + opd_min(a[2].grid - at[2], r->count - done);
    int64_t from = opd_max(at[2], inside.first);
    int64_t z = at[0] * a[0].stride + offset[0];
    int64_t y = at[1] * a[1].stride + offset[1];
    run.count = opd_min(end, inside.first + inside.count) - from;
    if (run.count > 0 && z >= 0 && z < a[0].image && y >= 0 && y < a[1].image) {
      run.image = n;
      run.position = r->first + done + from - at[2];
      run.pixel = (z * a[1].image + y) * a[2].image + (from * a[2].stride + offset[2]);
      w->visit(w->arg, &run);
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

static void visit_channels(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const pass *r = arg;
  for (int64_t tap = r->first_tap; tap < r->end_tap; tap++)
    visit_tap(r, tap, (opd_conv_range){begin, end - begin});
}

static int64_t taps_of(const opd_conv *conv) {
  return conv->axis[0].taps * conv->axis[1].taps * conv->axis[2].taps;
}

opd_status opd_walk_taps(opd_ctx *cx, const opd_tap_walk *w) {
  enum { TAP_COST = 32 }; /* in elements */
  int64_t all_taps = taps_of(w->conv);
  for (pass r = {w, .first = w->first}; r.first < w->first + w->count; r.first += r.count) {
    r.count = opd_min(w->most_positions, w->first + w->count - r.first);
    int64_t taps = opd_min(all_taps, opd_divide_up(PASS_ELEMENTS, r.count + TAP_COST));
    int64_t grain = opd_round_up(opd_divide_up(PIECE_ELEMENTS, taps * r.count), w->channel_unit);
    for (r.first_tap = 0; r.first_tap < all_taps; r.first_tap = r.end_tap) {
      r.end_tap = opd_min(all_taps, r.first_tap + taps);
      OPD_TRY(opd_parallel(cx, w->channels, grain, visit_channels, &r));
    }
  }
  return OPD_OK;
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

typedef struct {
  const opd_slab *slab;
  bool folds;
  mover *move;
  int64_t size, taps, pixels; /* of an element, a window and an image's channel */
} moving;

static side in_columns(const moving *m, const opd_tap_run *run) {
  const opd_slab *s = m->slab;
  int64_t at = (run->channels.first * m->taps + run->tap) * s->count + run->position - s->first;
  return (side){s->columns + at * m->size, 1, m->taps * s->count};
}

static void clear_columns(const void *arg, const opd_tap_run *all) {
  const moving *m = arg;
  side column = in_columns(m, all);
  for (int64_t c = 0; c < all->channels.count; c++)
    memset(column.data + c * column.channel * m->size, 0, (size_t)(all->count * m->size));
}

static void move_run(const void *arg, const opd_tap_run *run) {
  const moving *m = arg;
  const opd_slab *s = m->slab;
  int64_t at = (run->image * s->channels + run->channels.first) * m->pixels + run->pixel;
  side image = {s->images + at * m->size, s->conv->axis[2].stride, m->pixels};
  side column = in_columns(m, run);
  m->move(m->folds ? &image : &column, m->folds ? &column : &image, run->count,
          run->channels.count);
}

static opd_status move(opd_ctx *cx, const opd_slab *s, bool folds) {
  moving m = {s,
              folds,
              mover_for(s->dtype, folds),
              (int64_t)opd_dtype_size(s->dtype),
              taps_of(s->conv),
              opd_conv_pixels(s->conv)};
  return opd_walk_taps(cx, &(opd_tap_walk){s->conv, s->first, s->count, s->channels, PASS_ELEMENTS,
                                           1, folds ? NULL : clear_columns, move_run, &m});
}

opd_status opd_unfold(opd_ctx *cx, const opd_slab *slab) { return move(cx, slab, false); }
opd_status opd_fold_slab(opd_ctx *cx, const opd_slab *slab) { return move(cx, slab, true); }
