/* pooling_patch.c: folds small windows that lie side by side, one to a lane. */
#include "cpu/vec.h"
#include "pooling.h"

enum { LANES = OPD_VF32_LANES, GROUP = 4 /* vectors at a time, to hide latency */ };

typedef enum { MAX, MAX_WITH_INDICES, AVERAGE } fold;

OPD_INLINE void take(fold how, opd_vf32 tap, int32_t index, opd_vf32 *value, opd_vi32 *chosen) {
  if (how == AVERAGE) {
    *value += tap;
    return;
  }
  opd_vi32 is_nan = tap != tap; /* NOLINT(misc-redundant-expression) */
  if (how == MAX_WITH_INDICES)
    *chosen = opd_vi32_select((tap > *value) | is_nan, opd_vi32_splat(index), *chosen);
  /* All ones are a NaN, which the maximum then keeps. */
  *value = (opd_vf32)((opd_vi32)opd_vf32_max(tap, *value) | is_nan);
}

OPD_INLINE void finish(fold how, const opd_patch *p, int64_t at, int64_t count, opd_vf32 value,
                       opd_vi32 chosen) {
  if (how == AVERAGE) {
    opd_vf32 divisor = opd_vf32_splat(p->divisor);
    if (p->divisors) divisor *= opd_vf32_load_part(p->divisors + at, count);
    value /= divisor;
  }
  opd_vf32_store_as(p->out_dtype, p->out, at, value, count);
  if (how != MAX_WITH_INDICES) return;
  chosen += p->corner + (opd_vi32_iota() + (int32_t)at) * p->window_index;
  int32_t narrow[LANES];
  memcpy(narrow, &chosen, sizeof narrow);
  int64_t *indices = p->indices + at;
  for (int64_t i = 0; i < count; i++) indices[i] = narrow[i];
}

/* Folds `vectors` vectors of `count` windows each, from window `at` on. */
OPD_INLINE void fold_vectors(fold how, opd_dtype dtype, const opd_patch *p, int64_t at, int vectors,
                             int64_t count) {
  opd_vf32 value[GROUP];
  opd_vi32 chosen[GROUP];
  OPD_UNROLL
  for (int64_t v = 0; v < vectors; v++) {
    value[v] = opd_vf32_splat(how == AVERAGE ? 0 : -INFINITY);
    chosen[v] = opd_vi32_splat(0);
    if (how == MAX_WITH_INDICES && p->skips)
      chosen[v] = (opd_vi32)opd_vf32_load_part(p->skips + at + v * LANES, count);
  }
  for (int64_t row = 0; row < p->rows; row++) {
    for (int64_t column = 0; column < p->columns; column++) {
      int64_t tap = p->row_at[row] + p->column_at[column] + at;
      int32_t index = (int32_t)(p->row_index[row] + column * p->column_index);
      OPD_UNROLL
      for (int64_t v = 0; v < vectors; v++)
        take(how, opd_vf32_load_as(dtype, p->in, tap + v * LANES, count), index, &value[v],
             &chosen[v]);
    }
  }
  OPD_UNROLL
  for (int64_t v = 0; v < vectors; v++) finish(how, p, at + v * LANES, count, value[v], chosen[v]);
}

/* The two halves of each lane of `pairs` are bfloat16, and widen with no shuffle. */
OPD_INLINE opd_vf32 half_of(opd_vu32 pairs, int half) {
  return (opd_vf32)(half ? pairs & 0xffff0000U : pairs << 16);
}

/* A maximum is exact. A NaN that a sum of bfloat16 gives has no low bits to round up. */
OPD_INLINE opd_vu32 rounded_high(fold how, opd_vf32 value, float divisor) {
  if (how != AVERAGE) return (opd_vu32)value;
  opd_vu32 bits = (opd_vu32)(value / divisor);
  return bits + 0x7fff + (bits >> 16 & 1);
}

/* A group of windows from bfloat16 to bfloat16, with no indices and one divisor. */
OPD_INLINE void fold_pairs(fold how, const opd_patch *p, int64_t at) {
  opd_vf32 value[GROUP];
  OPD_UNROLL
  for (int v = 0; v < GROUP; v++) value[v] = opd_vf32_splat(how == AVERAGE ? 0 : -INFINITY);
  for (int64_t row = 0; row < p->rows; row++) {
    for (int64_t column = 0; column < p->columns; column++) {
      const opd_bf16 *tap = (const opd_bf16 *)p->in + p->row_at[row] + p->column_at[column] + at;
      OPD_UNROLL
      for (int64_t v = 0; v < GROUP; v++)
        take(how, half_of((opd_vu32)opd_vf32_load(tap + (v & -2) * LANES), v & 1), 0, &value[v],
             NULL);
    }
  }
  OPD_UNROLL
  for (int64_t v = 0; v < GROUP; v += 2) {
    opd_vu32 pairs = rounded_high(how, value[v], p->divisor) >> 16 |
                     (rounded_high(how, value[v + 1], p->divisor) & 0xffff0000U);
    opd_vf32_store((opd_bf16 *)p->out + at + v * LANES, (opd_vf32)pairs);
  }
}

/* The last step is set back to end with the last window, since a partial vector costs more. */
OPD_INLINE void fold_patch(fold how, opd_dtype dtype, const opd_patch *patch) {
  const opd_patch copy = *patch; /* which no store can change, so it is read once */
  const opd_patch *p = &copy;
  const int64_t n = p->length;
  const int64_t group = (int64_t)GROUP * LANES;
  if (n < LANES) {
    fold_vectors(how, dtype, p, 0, 1, n);
    return;
  }
  int64_t at = 0;
  for (; n >= group && n - at > group / 2; at += group) {
    int64_t start = at < n - group ? at : n - group;
    if (dtype == OPD_BF16 && how != MAX_WITH_INDICES && p->out_dtype == OPD_BF16 && !p->divisors)
      fold_pairs(how, p, start);
    else
      fold_vectors(how, dtype, p, start, GROUP, LANES);
  }
  for (; at < n; at += LANES)
    fold_vectors(how, dtype, p, at < n - LANES ? at : n - LANES, 1, LANES);
}

/* Images are summed four at a time, to share the work across lanes. */
OPD_INLINE void average_images(opd_dtype dtype, const opd_whole_images *w, int64_t first,
                               int64_t end) {
  const int64_t area = w->area;
  const int64_t whole = area / LANES * LANES;
  const opd_vi32 is_rest = ~opd_vi32_first(LANES - (area - whole));
  for (int64_t image = first; image < end; image += 4) {
    opd_vf32 sums[4];
    int64_t at[4];
    OPD_UNROLL
    for (int i = 0; i < 4; i++) {
      at[i] = (image + i < end ? image + i : image) * area;
      sums[i] = whole ? (opd_vf32)(is_rest & (opd_vi32)opd_vf32_load_as(
                                                 dtype, w->in, at[i] + area - LANES, LANES))
                      : opd_vf32_load_as(dtype, w->in, at[i], area);
    }
    for (int64_t k = 0; k < whole; k += LANES) {
      OPD_UNROLL
      for (int i = 0; i < 4; i++) sums[i] += opd_vf32_load_as(dtype, w->in, at[i] + k, LANES);
    }
    opd_vf32 averages = opd_vf32_sum4(sums) / w->divisor;
    if (end - image >= 4) /* a constant count makes a plain store */
      opd_vf32_store_as(dtype, w->out, image, averages, 4);
    else
      opd_vf32_store_as(dtype, w->out, image, averages, end - image);
  }
}

static void average_whole(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const opd_whole_images w = *(const opd_whole_images *)arg;
  switch (w.dtype) {
    case OPD_F16: average_images(OPD_F16, &w, begin, end); break;
    case OPD_BF16: average_images(OPD_BF16, &w, begin, end); break;
    default: average_images(OPD_F32, &w, begin, end);
  }
}

#define PATCH_LOOPS(name, how)                                                  \
  static void name##_f16(const opd_patch *p) { fold_patch(how, OPD_F16, p); }   \
  static void name##_bf16(const opd_patch *p) { fold_patch(how, OPD_BF16, p); } \
  static void name##_f32(const opd_patch *p) { fold_patch(how, OPD_F32, p); }
PATCH_LOOPS(max, MAX)
PATCH_LOOPS(max_with_indices, MAX_WITH_INDICES)
PATCH_LOOPS(average, AVERAGE)

static void deal(int64_t n, int64_t hands, float *restrict to, const float *restrict from) {
  if (hands == 2) { /* which the compiler does with shuffles */
    for (int64_t i = 0; i < n; i++) to[i] = from[2 * i], to[n + i] = from[2 * i + 1];
    return;
  }
  for (int64_t hand = 0; hand < hands; hand++) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; i++) to[hand * n + i] = from[i * hands + hand];
  }
}

#define BY_DTYPE(name) \
  { [OPD_F16] = name##_f16, [OPD_BF16] = name##_bf16, [OPD_F32] = name##_f32 }
OPD_CPU_EXPORT(pooling_patch) = {BY_DTYPE(max), BY_DTYPE(max_with_indices), BY_DTYPE(average), deal,
                                 average_whole};
