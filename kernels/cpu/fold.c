/* fold.c: the reductions whose partial result is one number. A new one is a row of each table at
 * the end, and perhaps a term or an operation in fold.h. */
#include "cpu/fold.h"

OPD_INLINE void fold_rows(recipe how, char *partials, opd_fold_tile t) {
  for (int64_t o = 0; o < t.outputs; o++) {
    bits v = fold_line(how, t.at + o * t.step, t);
    memcpy(partials + o * lane_size(how.dtype), &v, (size_t)lane_size(how.dtype));
  }
}

OPD_INLINE void merge(recipe how, int64_t n, char *totals, const char *later) {
  const int64_t lanes = lanes_of(how.dtype);
  int64_t i = 0;
  for (; i + lanes <= n; i += lanes) {
    bits v = combine(how, load(how.dtype, totals, i, lanes), load(how.dtype, later, i, lanes));
    opd_vf32_store(totals + i * 8, v);
  }
  for (; i < n; i++) { /* singly, since a load must wait long for a masked store */
    bits pair[2] = {{0}};
    memcpy(&pair[0], totals + i * 8, 8);
    memcpy(&pair[1], later + i * 8, 8);
    bits v = combine(how, pair[0], pair[1]);
    memcpy(totals + i * 8, &v, 8);
  }
}

#define MERGE(op, total)                                                         \
  static void merge_##op##_##total(int64_t n, void *totals, const void *later) { \
    merge((recipe){op, PLAIN, OPD_##total}, n, totals, later);                   \
  }
#define MERGES(op) MERGE(op, I64) MERGE(op, F64)
MERGES(SUM)
MERGES(PRODUCT)
MERGES(MAX)
MERGES(MIN)

/* Bools have lanes of a byte. The answer is `decisive` if any element is, and else the opposite. */

OPD_INLINE void decide_rows(bool decisive, uint8_t *partials, opd_fold_tile t) {
  for (int64_t o = 0; o < t.outputs; o++) {
    const uint8_t *line = (const uint8_t *)t.at + o * t.step;
    uint8_t seen = 0;
    for (int64_t i = 0; i < t.length; i++) seen |= decisive ? line[i] : !line[i];
    partials[o] = decisive ? seen : !seen;
  }
}

OPD_INLINE void decide_columns(bool decisive, uint8_t *restrict partials, opd_fold_tile t) {
  memset(partials, !decisive, (size_t)t.outputs);
  for (int64_t r = 0; r < t.length; r++) {
    const uint8_t *line = (const uint8_t *)t.at + r * t.step;
    for (int64_t o = 0; o < t.outputs; o++)
      partials[o] = decisive ? partials[o] | line[o] : partials[o] & (line[o] != 0);
  }
}

/* The tables. */

#define DEFINE(name, along, across, how, ...)                                                   \
  static void name##_rows(void *partials, const opd_fold_tile *t) { along(how, partials, *t); } \
  static void name##_columns(void *partials, const opd_fold_tile *t) {                          \
    across(how, partials, *t);                                                                  \
  }                                                                                             \
  static const opd_fold name = {name##_rows, name##_columns, __VA_ARGS__, .words = 1};

#define FOLD(name, op, term, dtype, lane, total)                                     \
  DEFINE(name##_##dtype, fold_rows, fold_columns, ((recipe){op, term, OPD_##dtype}), \
         merge_##op##_##total, OPD_##dtype, OPD_##lane,                              \
         .extra_cost = (term) == POWER ? (OPD_##dtype == OPD_F64 ? 32 : 8) : 0)

/* clang-format off */
/* The dtypes that a fold reads as they are, each with those of its lanes and totals. */
#define ON_I32(...) FOLD(__VA_ARGS__, I32, I32, I64)
#define ON_I64(...) FOLD(__VA_ARGS__, I64, I64, I64)
#define ON_F64(...) FOLD(__VA_ARGS__, F64, F64, F64)
#define ON_WIDE_FLOATS(...) FOLD(__VA_ARGS__, F32, F32, F64) ON_F64(__VA_ARGS__)
#define ON_FLOATS(...) FOLD(__VA_ARGS__, F16, F32, F64) FOLD(__VA_ARGS__, BF16, F32, F64) ON_WIDE_FLOATS(__VA_ARGS__)
#define ON_ALL(...) ON_I32(__VA_ARGS__) ON_I64(__VA_ARGS__) ON_FLOATS(__VA_ARGS__)

ON_I64(sum, SUM, PLAIN)
ON_FLOATS(sum, SUM, PLAIN)
ON_I64(product, PRODUCT, PLAIN)
ON_F64(product, PRODUCT, PLAIN)
DEFINE(product_F32, fold_rows, fold_columns, ((recipe){PRODUCT, WIDENED, OPD_F64}), merge_PRODUCT_F64, OPD_F32, OPD_F64)
ON_ALL(max, MAX, PLAIN)
ON_ALL(min, MIN, PLAIN)
ON_WIDE_FLOATS(squares, SUM, SQUARE)
ON_WIDE_FLOATS(magnitudes, SUM, MAGNITUDE)
ON_WIDE_FLOATS(powers, SUM, POWER)
ON_WIDE_FLOATS(nonzeros, SUM, NONZERO)
ON_WIDE_FLOATS(farthest, MAX, MAGNITUDE)
ON_WIDE_FLOATS(nearest, MIN, MAGNITUDE)
DEFINE(any, decide_rows, decide_columns, true, merge_MAX_I64, OPD_BOOL, OPD_BOOL)
DEFINE(all, decide_rows, decide_columns, false, merge_MIN_I64, OPD_BOOL, OPD_BOOL)

OPD_CPU_EXPORT(fold) = {
    .sum = {{INTEGER_FOLDS(sum, I64), FLOAT_FOLDS(sum, F16, BF16, F32)}},
    .product = {{INTEGER_FOLDS(product, I64), FLOAT_FOLDS(product, F32, F32, F32)}},
    .max = {{INTEGER_FOLDS(max, I32), FLOAT_FOLDS(max, F16, BF16, F32)}},
    .min = {{INTEGER_FOLDS(min, I32), FLOAT_FOLDS(min, F16, BF16, F32)}},
    .squares = {{FLOAT_FOLDS(squares, F32, F32, F32)}},
    .magnitudes = {{FLOAT_FOLDS(magnitudes, F32, F32, F32)}},
    .powers = {{FLOAT_FOLDS(powers, F32, F32, F32)}},
    .nonzeros = {{FLOAT_FOLDS(nonzeros, F32, F32, F32)}},
    .farthest = {{FLOAT_FOLDS(farthest, F32, F32, F32)}},
    .nearest = {{FLOAT_FOLDS(nearest, F32, F32, F32)}},
    .any = {{[OPD_BOOL] = &any}},
    .all = {{[OPD_BOOL] = &all}},
};
/* clang-format on */
