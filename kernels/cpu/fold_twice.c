/* fold_twice.c: the reductions that read a tile twice, and have two answers. */
#include "cpu/fold.h"

/* Finding the first extreme: the extreme itself, then the first element that reaches it. Another
 * client may be writing the elements, so the second step may find none. */

/* NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself. */
typedef union {
  struct {
    int64_t index, value;
  } integer;
  struct {
    double index, value;
  } real;
} candidate;

OPD_INLINE candidate candidate_of(opd_dtype dtype, int64_t index, bits v, int64_t lane) {
  if (dtype == OPD_I32) return (candidate){.integer = {index, ((opd_vi32)v)[lane]}};
  if (dtype == OPD_I64) return (candidate){.integer = {index, ((vi64)v)[lane]}};
  return (candidate){.real = {(double)index, dtype == OPD_F64 ? ((opd_vf64)v)[lane] : v[lane]}};
}

#define MERGE(name, member, beats)                                                            \
  static void merge_##name(int64_t n, void *totals, const void *later_totals) {               \
    candidate *best = totals;                                                                 \
    const candidate *later = later_totals;                                                    \
    for (int64_t i = 0; i < n; i++) {                                                         \
      bool is_nan = best[i].member.value != best[i].member.value;                             \
      if (!is_nan && !(best[i].member.value beats later[i].member.value)) best[i] = later[i]; \
    }                                                                                         \
  }
MERGE(MAX_I64, integer, >=)
MERGE(MIN_I64, integer, <=)
MERGE(MAX_F64, real, >=)
MERGE(MIN_F64, real, <=)
/* NOLINTEND(misc-redundant-expression) */

OPD_INLINE int64_t first_to_reach(recipe how, const char *line, int64_t length, bits top) {
  const int64_t lanes = lanes_of(how.dtype);
  int64_t i = 0;
  while (i + lanes < length && !opd_vi32_any(reaches(how, load(how.dtype, line, i, lanes), top)))
    i += lanes;
  int64_t count = length - i < lanes ? length - i : lanes;
  opd_vi32 found = reaches(how, load(how.dtype, line, i, count), top);
  opd_vf32 places = __builtin_convertvector(-opd_vi32_iota(), opd_vf32);
  float last = (float)-narrow_lanes(how.dtype, count - 1);
  float first = opd_vf32_highest(opd_vf32_select(found, places, opd_vf32_splat(last)));
  return i + (int64_t) - (first > last ? first : last) / narrow_lanes(how.dtype, 1);
}

OPD_INLINE void find_in_rows(recipe how, candidate *partials, opd_fold_tile t) {
  for (int64_t o = 0; o < t.outputs; o++) {
    const char *line = t.at + o * t.step;
    int64_t index = first_to_reach(how, line, t.length, fold_line(how, line, t));
    partials[o] = candidate_of(how.dtype, t.first + index, load(how.dtype, line, index, 1), 0);
  }
}

OPD_INLINE void find_in_columns(recipe how, candidate *partials, opd_fold_tile t) {
  const int64_t lanes = lanes_of(how.dtype);
  bits *tops = (bits *)partials;
  fold_columns(how, tops, t);
  /* Backwards, so that the candidates overwrite only extremes that have been used. */
  for (int64_t o = (t.outputs - 1) / lanes * lanes; o >= 0; o -= lanes) {
    int64_t count = t.outputs - o < lanes ? t.outputs - o : lanes;
    bits top = opd_vf32_load(&tops[o / lanes]);
    bits value = top; /* which may be the other zero */
    opd_vi32 index = {0};
    for (int32_t r = (int32_t)t.length - 1; r >= 0; r--) {
      bits x = load(how.dtype, t.at + r * t.step, o, count);
      opd_vi32 found = reaches(how, x, top);
      index = opd_vi32_select(found, opd_vi32_splat(r), index);
      value = opd_vf32_select(found, x, value);
    }
    for (int64_t k = 0; k < count; k++) {
      candidate best =
          candidate_of(how.dtype, t.first + index[narrow_lanes(how.dtype, k)], value, k);
      memcpy(&partials[o + k], &best, sizeof best);
    }
  }
}

#define FIND(op, dtype, total)                                                                     \
  static void op##_##dtype##_rows(void *partials, const opd_fold_tile *t) {                        \
    find_in_rows((recipe){op, PLAIN, OPD_##dtype}, partials, *t);                                  \
  }                                                                                                \
  static void op##_##dtype##_columns(void *partials, const opd_fold_tile *t) {                     \
    find_in_columns((recipe){op, PLAIN, OPD_##dtype}, partials, *t);                               \
  }                                                                                                \
  static const opd_fold op##_##dtype = {                                                           \
      op##_##dtype##_rows, op##_##dtype##_columns, merge_##op##_##total, OPD_##dtype, OPD_##total, \
      .words = 2,          .ordered = true};
#define FIND_IN_ALL(op) \
  FIND(op, I32, I64) FIND(op, I64, I64) FIND(op, BF16, F64) FIND(op, F32, F64) FIND(op, F64, F64)
FIND_IN_ALL(MAX)
FIND_IN_ALL(MIN)

/* Moments, in float64: the tile's mean, then the squares of the deviations from that. */

enum { WIDE = OPD_VF64_LANES };

OPD_INLINE double element(opd_dtype dtype, const char *line, int64_t at) {
  return dtype == OPD_F64 ? ((const double *)line)[at] : ((const float *)line)[at];
}

OPD_INLINE opd_vf64 load_wide(opd_dtype dtype, const char *line, int64_t at) {
  opd_vf64 v;
  OPD_UNROLL
  for (int k = 0; k < WIDE; k++) v[k] = element(dtype, line, at + k);
  return v;
}

/* The sum of the deviations from `centre`, or of their squares. */
OPD_INLINE double deviate(opd_dtype dtype, bool squared, const char *line, int64_t length,
                          double centre) {
  opd_vf64 chain[CHAINS] = {{0}};
  int64_t i = 0;
  for (; i + (int64_t)CHAINS * WIDE <= length; i += (int64_t)CHAINS * WIDE) {
    OPD_UNROLL
    for (int64_t k = 0; k < CHAINS; k++) {
      opd_vf64 d = load_wide(dtype, line, i + k * WIDE) - centre;
      chain[k] = squared ? opd_vf64_fma(d, d, chain[k]) : chain[k] + d;
    }
  }
  opd_vf64 lanes = (chain[0] + chain[1]) + (chain[2] + chain[3]);
  double sum = 0;
  for (int k = 0; k < WIDE; k++) sum += lanes[k];
  for (; i < length; i++) {
    double d = element(dtype, line, i) - centre;
    sum += squared ? d * d : d;
  }
  return sum;
}

OPD_INLINE void moments_of_rows(opd_dtype dtype, opd_moments *partials, opd_fold_tile t) {
  const double count = (double)t.length;
  for (int64_t o = 0; o < t.outputs; o++) {
    const char *line = t.at + o * t.step;
    double sum = deviate(dtype, false, line, t.length, 0);
    partials[o] = (opd_moments){deviate(dtype, true, line, t.length, sum / count), sum, count};
  }
}

OPD_INLINE void moments_of_columns(opd_dtype dtype, opd_moments *partials, opd_fold_tile t) {
  enum { STRIP = 128 };
  const double count = (double)t.length;
  for (int64_t first = 0; first < t.outputs; first += STRIP) {
    int64_t width = t.outputs - first < STRIP ? t.outputs - first : STRIP;
    double sum[STRIP] = {0};
    double spread[STRIP] = {0};
    double mean[STRIP];
    for (int64_t r = 0; r < t.length; r++)
      for (int64_t o = 0; o < width; o++) sum[o] += element(dtype, t.at + r * t.step, first + o);
    for (int64_t o = 0; o < width; o++) mean[o] = sum[o] / count;
    for (int64_t r = 0; r < t.length; r++) {
      for (int64_t o = 0; o < width; o++) {
        double d = element(dtype, t.at + r * t.step, first + o) - mean[o];
        spread[o] += d * d;
      }
    }
    for (int64_t o = 0; o < width; o++)
      partials[first + o] = (opd_moments){spread[o], sum[o], count};
  }
}

static void merge_moments(int64_t n, void *totals, const void *later_totals) {
  opd_moments *a = totals;
  const opd_moments *b = later_totals;
  for (int64_t i = 0; i < n; i++, a++, b++) {
    double count = a->count + b->count;
    double gap = b->sum / b->count - a->sum / a->count;
    double between = gap * gap * (a->count * b->count / count);
    *a = (opd_moments){a->spread + b->spread + between, a->sum + b->sum, count};
  }
}

#define MOMENTS(dtype)                                                            \
  static void moments_##dtype##_rows(void *partials, const opd_fold_tile *t) {    \
    moments_of_rows(OPD_##dtype, partials, *t);                                   \
  }                                                                               \
  static void moments_##dtype##_columns(void *partials, const opd_fold_tile *t) { \
    moments_of_columns(OPD_##dtype, partials, *t);                                \
  }                                                                               \
  static const opd_fold moments_##dtype = {moments_##dtype##_rows,                \
                                           moments_##dtype##_columns,             \
                                           merge_moments,                         \
                                           OPD_##dtype,                           \
                                           OPD_F64,                               \
                                           .words = 3};
MOMENTS(F32)
MOMENTS(F64)

OPD_CPU_EXPORT(fold_twice) = {
    .argmax = {{INTEGER_FOLDS(MAX, I32), FLOAT_FOLDS(MAX, F32, BF16, F32)}},
    .argmin = {{INTEGER_FOLDS(MIN, I32), FLOAT_FOLDS(MIN, F32, BF16, F32)}},
    .moments = {{FLOAT_FOLDS(moments, F32, F32, F32)}},
};
