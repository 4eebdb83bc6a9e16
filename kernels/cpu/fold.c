/* fold.c: the loops of reductions.
 *
 * The loops are written once, on vectors of bits. Their operation and dtype are constant arguments,
 * so each use compiles to a loop of its own. A new reduction is a case in `identity` and `combine`,
 * and its rows at the end.
 *
 * They leave prefetching to the CPU: at one load for each addition, hints only take load slots. */
#include "cpu/vec.h"
#include "folds.h"

typedef enum { SUM, MAX } operation;

typedef opd_vf32 bits;
typedef int64_t vi64 __attribute__((vector_size(OPD_VEC_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(OPD_VEC_BYTES)));

enum {
  CHAINS = 4,    /* independent accumulators, to hide the latency of `combine` */
  ROW_GROUP = 8, /* lines that meet in registers before they meet the partial results in memory */
};

/* Lanes. `dtype` is that of the elements in memory: the 16-bit floats have float32 lanes. */

OPD_INLINE int64_t lane_size(opd_dtype dtype) {
  return dtype == OPD_F64 || dtype == OPD_I64 ? 8 : 4;
}
OPD_INLINE int64_t lanes_of(opd_dtype dtype) { return OPD_VEC_BYTES / lane_size(dtype); }

/* `count` elements in terms of the 32-bit lanes that vec.h counts. */
OPD_INLINE int64_t narrow_lanes(opd_dtype dtype, int64_t count) {
  return count * (lane_size(dtype) / 4);
}

OPD_INLINE bits identity(operation op, opd_dtype dtype) {
  if (op == SUM) return opd_vf32_zero();
  switch (dtype) {
    case OPD_I32: return (bits)opd_vi32_splat(INT32_MIN);
    case OPD_I64: return (bits)((vi64){0} + INT64_MIN);
    case OPD_F64: return (bits)opd_vf64_splat(-INFINITY);
    default: return opd_vf32_splat(-INFINITY);
  }
}

OPD_INLINE bits add(opd_dtype dtype, bits a, bits b) {
  switch (dtype) {
    case OPD_I64: return (bits)((vu64)a + (vu64)b);
    case OPD_F64: return (bits)((opd_vf64)a + (opd_vf64)b);
    default: return a + b;
  }
}

/* The mask of the lanes in which `a` is at least `b`, or is NaN. */
OPD_INLINE opd_vi32 reaches(opd_dtype dtype, bits a, bits b) {
  /* NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself. */
  switch (dtype) {
    case OPD_I32: return (opd_vi32)a >= (opd_vi32)b;
    case OPD_I64: return (opd_vi32)((vi64)a >= (vi64)b);
    case OPD_F64:
      return (opd_vi32)((opd_vf64)a >= (opd_vf64)b) | (opd_vi32)((opd_vf64)a != (opd_vf64)a);
    default: return (a >= b) | (a != a);
  }
  /* NOLINTEND(misc-redundant-expression) */
}

OPD_INLINE bits combine(operation op, opd_dtype dtype, bits a, bits b) {
  return op == SUM ? add(dtype, a, b) : opd_vf32_select(reaches(dtype, a, b), a, b);
}

/* Loads `count` elements from element `at` on, and leaves 0 in the other lanes. */
OPD_INLINE bits load(opd_dtype dtype, const char *line, int64_t at, int64_t count) {
  if (dtype == OPD_F16 || dtype == OPD_BF16) return opd_vf32_load_as(dtype, line, at, count);
  return opd_vf32_load_part(line + at * lane_size(dtype), narrow_lanes(dtype, count));
}

/* Reducing along a line. */

/* Every lane of the result holds the answer. */
OPD_INLINE bits fold_line(operation op, opd_dtype dtype, const char *line, int64_t length) {
  const int64_t lanes = lanes_of(dtype);
  bits chain[CHAINS];
  OPD_UNROLL
  for (int k = 0; k < CHAINS; k++) chain[k] = identity(op, dtype);
  int64_t i = 0;
  for (; i + CHAINS * lanes <= length; i += CHAINS * lanes) {
    OPD_UNROLL
    for (int k = 0; k < CHAINS; k++) {
      chain[k] = combine(op, dtype, chain[k], load(dtype, line, i + k * lanes, lanes));
    }
  }
  for (; i + lanes <= length; i += lanes)
    chain[0] = combine(op, dtype, chain[0], load(dtype, line, i, lanes));
  if (i < length) {
    opd_vi32 present = opd_vi32_first(narrow_lanes(dtype, length - i));
    bits tail = opd_vf32_select(present, load(dtype, line, i, length - i), identity(op, dtype));
    chain[1] = combine(op, dtype, chain[1], tail);
  }
  bits v = combine(op, dtype, combine(op, dtype, chain[0], chain[1]),
                   combine(op, dtype, chain[2], chain[3]));
#define ACROSS(d) \
  if ((d) >= narrow_lanes(dtype, 1)) v = combine(op, dtype, v, OPD_VEC_SWAP(v, d));
  OPD_EACH_DISTANCE(ACROSS)
  return v;
}

OPD_INLINE void fold_rows(operation op, opd_dtype dtype, char *partials, opd_fold_tile t) {
  for (int64_t o = 0; o < t.outputs; o++) {
    bits v = fold_line(op, dtype, t.at + o * t.step, t.length);
    memcpy(partials + o * lane_size(dtype), &v, (size_t)lane_size(dtype));
  }
}

/* Reducing across lines. */

/* Folds `count` columns from `at` on, of `rows` lines. */
OPD_INLINE bits fold_group(operation op, opd_dtype dtype, const char *line, int64_t step, int rows,
                           int64_t at, int64_t count) {
  bits v[ROW_GROUP];
  OPD_UNROLL
  for (int r = 0; r < rows; r++) {
    v[r] = load(dtype, line + r * step, at, count);
  }
  OPD_UNROLL
  for (int r = rows - 1; r > 0; r--) { /* up a binomial tree, whose root is 0 */
    int parent = r & (r - 1);
    v[parent] = combine(op, dtype, v[parent], v[r]);
  }
  return v[0];
}

OPD_INLINE void fold_lines(operation op, opd_dtype dtype, bits *partials, opd_fold_tile t,
                           int64_t first, int rows) {
  const int64_t lanes = lanes_of(dtype);
  const char *line = t.at + first * t.step;
  int64_t o = 0;
  for (; o + lanes <= t.outputs; o += lanes, partials++)
    *partials = combine(op, dtype, *partials, fold_group(op, dtype, line, t.step, rows, o, lanes));
  if (o < t.outputs) {
    bits tail = fold_group(op, dtype, line, t.step, rows, o, t.outputs - o);
    *partials = combine(op, dtype, *partials, tail);
  }
}

OPD_INLINE void fold_columns(operation op, opd_dtype dtype, bits *partials, opd_fold_tile t) {
  for (int64_t v = 0; v * lanes_of(dtype) < t.outputs; v++) partials[v] = identity(op, dtype);
  int64_t r = 0;
  for (; r + ROW_GROUP <= t.length; r += ROW_GROUP)
    fold_lines(op, dtype, partials, t, r, ROW_GROUP);
  for (; r < t.length; r++) fold_lines(op, dtype, partials, t, r, 1);
}

OPD_INLINE void merge(operation op, opd_dtype dtype, int64_t n, char *totals, const char *later) {
  const int64_t lanes = lanes_of(dtype);
  int64_t i = 0;
  for (; i + lanes <= n; i += lanes) {
    bits v = combine(op, dtype, load(dtype, totals, i, lanes), load(dtype, later, i, lanes));
    opd_vf32_store(totals + i * 8, v);
  }
  for (; i < n; i++) { /* singly, since a load must wait long for a masked store */
    bits pair[2] = {{0}};
    memcpy(&pair[0], totals + i * 8, 8);
    memcpy(&pair[1], later + i * 8, 8);
    bits v = combine(op, dtype, pair[0], pair[1]);
    memcpy(totals + i * 8, &v, 8);
  }
}

/* Finding the first maximum: the maximum itself, then the first element that reaches it. Another
 * client may be writing the elements, so the second step may find none. */

typedef struct {
  int64_t index;
  int64_t rank; /* in the order of the values, with NaN highest */
} candidate;

OPD_INLINE int64_t rank_of(opd_dtype dtype, bits v, int64_t lane) {
  if (dtype == OPD_I32) return ((opd_vi32)v)[lane];
  if (dtype == OPD_I64) return ((vi64)v)[lane];
  double x = (dtype == OPD_F64 ? ((opd_vf64)v)[lane] : v[lane]) + 0.0; /* makes -0 into 0 */
  int64_t rank;
  memcpy(&rank, &x, sizeof rank);
  if (isnan(x)) return INT64_MAX;
  return rank < 0 ? rank ^ INT64_MAX : rank;
}

OPD_INLINE int64_t first_to_reach(opd_dtype dtype, const char *line, int64_t length, bits top) {
  const int64_t lanes = lanes_of(dtype);
  int64_t i = 0;
  while (i + lanes < length && !opd_vi32_any(reaches(dtype, load(dtype, line, i, lanes), top)))
    i += lanes;
  int64_t count = length - i < lanes ? length - i : lanes;
  opd_vi32 found = reaches(dtype, load(dtype, line, i, count), top);
  opd_vf32 places = __builtin_convertvector(-opd_vi32_iota(), opd_vf32);
  float last = (float)-narrow_lanes(dtype, count - 1);
  float first = opd_vf32_highest(opd_vf32_select(found, places, opd_vf32_splat(last)));
  return i + (int64_t) - (first > last ? first : last) / narrow_lanes(dtype, 1);
}

OPD_INLINE void argmax_rows(opd_dtype dtype, candidate *partials, opd_fold_tile t) {
  for (int64_t o = 0; o < t.outputs; o++) {
    const char *line = t.at + o * t.step;
    bits top = fold_line(MAX, dtype, line, t.length);
    int64_t index = first_to_reach(dtype, line, t.length, top);
    partials[o] = (candidate){t.first + index, rank_of(dtype, top, 0)};
  }
}

OPD_INLINE void argmax_columns(opd_dtype dtype, candidate *partials, opd_fold_tile t) {
  const int64_t lanes = lanes_of(dtype);
  bits *tops = (bits *)partials;
  fold_columns(MAX, dtype, tops, t);
  /* Backwards, so that the candidates overwrite only maxima that have been used. */
  for (int64_t o = (t.outputs - 1) / lanes * lanes; o >= 0; o -= lanes) {
    int64_t count = t.outputs - o < lanes ? t.outputs - o : lanes;
    bits top = opd_vf32_load(&tops[o / lanes]);
    opd_vi32 index = {0};
    for (int32_t r = (int32_t)t.length - 1; r >= 0; r--) {
      opd_vi32 found = reaches(dtype, load(dtype, t.at + r * t.step, o, count), top);
      index = opd_vi32_select(found, opd_vi32_splat(r), index);
    }
    for (int64_t k = 0; k < count; k++) {
      candidate best = {t.first + index[narrow_lanes(dtype, k)], rank_of(dtype, top, k)};
      memcpy(&partials[o + k], &best, sizeof best);
    }
  }
}

static void merge_candidates(int64_t n, void *totals, const void *later_totals) {
  candidate *best = totals;
  const candidate *later = later_totals;
  for (int64_t i = 0; i < n; i++) {
    if (later[i].rank > best[i].rank) best[i] = later[i];
  }
}

/* The tables. */

#define FOLD(op, dtype, lane, total)                                                          \
  static void op##_##dtype##_rows(void *partials, const opd_fold_tile *t) {                   \
    fold_rows(op, OPD_##dtype, partials, *t);                                                 \
  }                                                                                           \
  static void op##_##dtype##_columns(void *partials, const opd_fold_tile *t) {                \
    fold_columns(op, OPD_##dtype, partials, *t);                                              \
  }                                                                                           \
  static void op##_##dtype##_merge(int64_t n, void *totals, const void *later) {              \
    merge(op, OPD_##total, n, totals, later);                                                 \
  }                                                                                           \
  static const opd_fold op##_##dtype = {                                                      \
      OPD_##dtype,         OPD_##lane, 1, false, op##_##dtype##_rows, op##_##dtype##_columns, \
      op##_##dtype##_merge};

#define ARG_FOLD(op, dtype, lane, total)                                               \
  static void op##_##dtype##_rows(void *partials, const opd_fold_tile *t) {            \
    argmax_rows(OPD_##dtype, partials, *t);                                            \
  }                                                                                    \
  static void op##_##dtype##_columns(void *partials, const opd_fold_tile *t) {         \
    argmax_columns(OPD_##dtype, partials, *t);                                         \
  }                                                                                    \
  static const opd_fold op##_##dtype =                                                 \
      {OPD_##dtype,     OPD_I64, 2, true, op##_##dtype##_rows, op##_##dtype##_columns, \
       merge_candidates};

/* clang-format off */
/* Each with the dtypes of its elements, lanes and totals. */
#define WIDE_DTYPES(X, op) \
  X(op, I64, I64, I64) X(op, F16, F32, F64) X(op, BF16, F32, F64) X(op, F32, F32, F64) X(op, F64, F64, F64)
#define ALL_DTYPES(X, op) X(op, I32, I32, I64) WIDE_DTYPES(X, op)

WIDE_DTYPES(FOLD, SUM)
ALL_DTYPES(FOLD, MAX)
ALL_DTYPES(ARG_FOLD, ARGMAX)

/* Bools and integers below int64 are read as `small`. */
#define FOLDS(op, small) {{                                                                  \
    [OPD_BOOL] = &op##_##small, [OPD_U8] = &op##_##small, [OPD_I8] = &op##_##small,          \
    [OPD_I16] = &op##_##small, [OPD_I32] = &op##_##small, [OPD_I64] = &op##_I64,             \
    [OPD_F16] = &op##_F16, [OPD_BF16] = &op##_BF16, [OPD_F32] = &op##_F32, [OPD_F64] = &op##_F64}}

OPD_CPU_EXPORT(fold) = {
    .sum = FOLDS(SUM, I64),
    .max = FOLDS(MAX, I32),
    .argmax = FOLDS(ARGMAX, I32),
};
/* clang-format on */
