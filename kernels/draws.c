#include "draws.h"

#include <math.h>

#include "loops.h"
#include "sizes.h"

enum { PIECE = 4096, MOST_WORDS = 4 }; /* elements, and words for each */

typedef struct draw draw;
struct draw {
  /* Turns `words` words for each of `n` elements into values of the dtype `made`. */
  void (*shape)(const draw *d, int64_t n, const uint32_t *words, void *values);
  int words;
  opd_dtype made;
  double base, scale, top;
  int64_t low;
  uint64_t range;
  const opd_tensor *out;
  opd_series series;
};

static void draw_piece(void *arg, int64_t begin, int64_t end, void *scratch) {
  const draw *d = arg;
  uint32_t *words = scratch;
  void *values = words + (size_t)PIECE * MOST_WORDS;
  int64_t n = opd_round_up(end - begin, OPD_RANDOM_GROUP);
  opd_cpu_random->words(d->series, (uint64_t)begin * d->words, n * d->words, words);
  d->shape(d, n, words, values);
  opd_dtype dtype = d->out->dtype;
  opd_cpu_move->convert(end - begin, (char *)d->out->data + begin * opd_dtype_size(dtype), dtype,
                        values, d->made);
}

static opd_status run(opd_ctx *cx, const opd_tensor *out, draw d) {
  if (out->device == OPD_META) return OPD_OK;
  d.out = out;
  OPD_TRY(opd_ctx_reserve(cx, &d.series));
  return opd_parallel(cx, out->numel, PIECE, draw_piece, &d);
}

static uint64_t long_word(const uint32_t *words) { return (uint64_t)words[1] << 32 | words[0]; }
static double fraction(const uint32_t *words) {
  return (double)(int64_t)(long_word(words) >> 11) * 0x1p-53;
}

/* A number below `range` is the whole part of its product with a random fraction. The fraction has
 * at least 32 bits more than the range, so no number's chance is off by over 1 part in 2^32. */
static int words_for(uint64_t range) { return range >> 32 ? 4 : 2; }
static uint64_t below(uint64_t range, const uint32_t *words, int count) {
  __extension__ typedef unsigned __int128 wide;
  wide carry = count > 2 ? (wide)long_word(words + 2) * range >> 64 : 0;
  return (uint64_t)(((wide)long_word(words) * range + carry) >> 64);
}

int opd_significant_bits(opd_dtype dtype) {
  static const int bits[] = {[OPD_F16] = 11, [OPD_BF16] = 8, [OPD_F32] = 24, [OPD_F64] = 53};
  return bits[dtype];
}

static void uniform_floats(const draw *d, int64_t n, const uint32_t *words, void *values) {
  opd_cpu_random->uniform(n, words, opd_significant_bits(d->out->dtype), (float)d->base,
                          (float)d->scale, (float)d->top, values);
}

static void uniform_doubles(const draw *d, int64_t n, const uint32_t *words, void *values) {
  for (int64_t i = 0; i < n; i++) {
    double x = d->base + d->scale * fraction(words + 2 * i);
    ((double *)values)[i] = x < d->top ? x : d->top;
  }
}

opd_status opd_draw_uniform(opd_ctx *cx, const opd_tensor *out, double from, double to) {
  static const double least[] = {
      [OPD_F16] = 0x1p-24, [OPD_BF16] = 0x1p-133, [OPD_F32] = 0x1p-149, [OPD_F64] = 0x1p-1074};
  /* More than half the gap below `to`, so that nothing rounds up to it. */
  double margin = ldexp(fabs(to), (to < 0) - opd_significant_bits(out->dtype));
  draw d = out->dtype == OPD_F64 ? (draw){uniform_doubles, 2, OPD_F64}
                                 : (draw){uniform_floats, 1, OPD_F32};
  d.base = from;
  d.scale = to - from;
  d.top = fmax(from, to - fmax(margin, least[out->dtype]));
  return run(cx, out, d);
}

static void normal_floats(const draw *d, int64_t n, const uint32_t *words, void *values) {
  opd_cpu_random->normal(n, words, (float)d->base, (float)d->scale, values);
}

static void normal_doubles(const draw *d, int64_t n, const uint32_t *words, void *values) {
  for (int64_t i = 0; i < n; i += 2) {
    double radius = sqrt(-2 * log(1 - fraction(words + 2 * i))) * d->scale;
    double angle = 2 * M_PI * fraction(words + 2 * i + 2);
    ((double *)values)[i] = d->base + radius * cos(angle);
    ((double *)values)[i + 1] = d->base + radius * sin(angle);
  }
}

opd_status opd_draw_normal(opd_ctx *cx, const opd_tensor *out, double mean, double deviation) {
  return run(cx, out,
             out->dtype == OPD_F64 ? (draw){normal_doubles, 2, OPD_F64, mean, deviation}
                                   : (draw){normal_floats, 1, OPD_F32, mean, deviation});
}

static void integers(const draw *d, int64_t n, const uint32_t *words, void *values) {
  const draw own = *d; /* which no store to `values` can change */
  for (int64_t i = 0; i < n; i++)
    ((uint64_t *)values)[i] =
        (uint64_t)own.low + below(own.range, words + own.words * i, own.words);
}

opd_status opd_draw_integers(opd_ctx *cx, const opd_tensor *out, int64_t low, int64_t high) {
  uint64_t range = (uint64_t)high - (uint64_t)low;
  return run(cx, out, (draw){integers, words_for(range), OPD_I64, .low = low, .range = range});
}

static void chances(const draw *d, int64_t n, const uint32_t *words, void *values) {
  if (d->range == 0)
    memset(values, 0, (size_t)n);
  else
    opd_cpu_random->chance(n, words, (uint32_t)(d->range - 1), values);
}

opd_status opd_draw_chances(opd_ctx *cx, const opd_tensor *out, double p) {
  return run(cx, out, (draw){chances, 1, OPD_BOOL, .range = (uint64_t)rint(p * 0x1p32)});
}

typedef struct {
  int64_t *order;
  int64_t done, count;
  opd_series series;
} shuffle;

/* Fisher and Yates's shuffle, in the form that adds each number at a random place among those
 * before it. A piece finds all its places first, so that their cache misses overlap. */
static void shuffle_piece(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)begin, (void)end;
  shuffle *s = arg;
  int64_t *order = s->order;
  int64_t first = s->done;
  int64_t n = opd_min(PIECE, s->count - first);
  int each = words_for((uint64_t)s->count);
  uint32_t *words = scratch;
  uint64_t *places = (uint64_t *)scratch + (size_t)PIECE * MOST_WORDS / 2;
  opd_cpu_random->words(s->series, (uint64_t)first * each, opd_round_up(n, OPD_RANDOM_GROUP) * each,
                        words);
  for (int64_t i = 0; i < n; i++)
    places[i] = below((uint64_t)(first + i + 1), words + each * i, each);
  for (int64_t i = 0; i < n; i++) {
    order[first + i] = order[places[i]];
    order[places[i]] = first + i;
  }
  s->done += n;
}

opd_status opd_draw_permutation(opd_ctx *cx, const opd_tensor *out) {
  if (out->device == OPD_META) return OPD_OK;
  shuffle s = {out->data, 0, out->numel};
  OPD_TRY(opd_ctx_reserve(cx, &s.series));
  while (s.done < s.count) OPD_TRY(opd_parallel(cx, 1, 1, shuffle_piece, &s));
  return OPD_OK;
}
