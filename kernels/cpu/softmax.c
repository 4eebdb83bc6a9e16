/* softmax.c: the loops of softmax and of its logarithm.
 *
 * The maximum starts from the lowest finite number and passes over NaN. So a segment that is all
 * minus infinity adds 0 to its row's sum, and NaN or plus infinity spoils the sum and with it the
 * whole row, as in PyTorch. */
#include <float.h>

#include "cpu/vec_math.h"
#include "norms.h"

enum {
  LANES = OPD_VF32_LANES,
  CHAINS = 4, /* independent vectors, to hide latency */
  CACHE_LINE = 64,
  LONG_ROW = 1 << 14, /* from here, fetching the next row would push this one out of the cache */
  COLUMN_BLOCK = 64,  /* elements that are summed down a column before they join its total */
};

/* The powers are 2^GAIN times too large. So none is subnormal, and one step scales them. The gain
 * cancels in the division by their sum, which gives subnormal results their one rounding. */
enum { GAIN = 32 };

/* Turns `count` vectors x, which are not positive, into 2^GAIN e^x. They go through each step
 * together, since one vector's steps make a chain too long for the CPU to look past. */
OPD_INLINE void decay_each(opd_vf32 *x, int count) {
  static const float series[] = {
      0.00138207444F, 0.0083686756F, 0.0416682661F, 0.166665211F, 0.49999994F, 1, 1};
  const float rounder = OPD_ROUNDER + 127 + GAIN; /* leaves an exponent field in the low bits */
  opd_vf32 r[CHAINS];
  opd_vf32 sum[CHAINS];
  OPD_UNROLL
  for (int k = 0; k < count; k++) {
    /* At this bound the exponent field is 0, which makes the power 0. */
    opd_vf32 y = opd_vf32_max(opd_vf32_splat(-(127 + GAIN) / OPD_LOG2_E), x[k]);
    opd_vf32 biased = opd_vf32_fma(y, opd_vf32_splat(OPD_LOG2_E), opd_vf32_splat(rounder));
    r[k] = opd_vf32_fma(biased - rounder, opd_vf32_splat(-OPD_LN2_HIGH), y);
    r[k] = opd_vf32_fma(biased - rounder, opd_vf32_splat(-OPD_LN2_LOW), r[k]);
    x[k] = (opd_vf32)((opd_vu32)biased << 23);
    sum[k] = opd_vf32_splat(series[0]);
  }
  OPD_UNROLL
  for (size_t i = 1; i < sizeof series / sizeof *series; i++) {
    OPD_UNROLL
    for (int k = 0; k < count; k++)
      sum[k] = opd_vf32_settle(opd_vf32_fma(sum[k], r[k], opd_vf32_splat(series[i])));
  }
  OPD_UNROLL
  for (int k = 0; k < count; k++) x[k] *= sum[k];
}

OPD_INLINE opd_vf32 decay(opd_vf32 x) {
  decay_each(&x, 1);
  return x;
}

/* What turns a power into a probability, or a difference from the maximum into its logarithm. */
OPD_INLINE float norm_of(bool logs, double sum) {
  return logs ? logf((float)(sum / (1LL << GAIN))) : 1 / (float)sum;
}

/* The lanes past `count` are minus infinity, which counts for nothing. */
OPD_INLINE opd_vf32 load_padded(opd_dtype dtype, const void *in, int64_t at, int64_t count) {
  opd_vf32 x = opd_vf32_load_as(dtype, in, at, count);
  return opd_vf32_select(opd_vi32_first(count), x, opd_vf32_splat(-INFINITY));
}

OPD_INLINE float highest(opd_dtype dtype, const void *in, int64_t n) {
  opd_vf32 top[CHAINS];
  OPD_UNROLL
  for (int k = 0; k < CHAINS; k++) top[k] = opd_vf32_splat(-FLT_MAX);
  int64_t i = 0;
  while (i + (int64_t)CHAINS * LANES <= n) {
    OPD_UNROLL
    for (int k = 0; k < CHAINS; k++, i += LANES)
      top[k] = opd_vf32_max(opd_vf32_load_as(dtype, in, i, LANES), top[k]);
  }
  for (; i + LANES <= n; i += LANES)
    top[0] = opd_vf32_max(opd_vf32_load_as(dtype, in, i, LANES), top[0]);
  if (i < n) top[1] = opd_vf32_max(load_padded(dtype, in, i, n - i), top[1]);
  return opd_vf32_highest(opd_vf32_max(opd_vf32_max(top[0], top[1]), opd_vf32_max(top[2], top[3])));
}

/* Returns the sum of the powers of x - top, and leaves them in `powers` if it `keeps` them. That
 * keeps the core busy, so meanwhile it fetches what the other passes will want: the row's output,
 * and the input `ahead` elements on. */
OPD_INLINE double exponentiate(opd_dtype dtype, bool keeps, opd_rows row, float top,
                               opd_vf32 *powers, int64_t ahead) {
  const int64_t size = (int64_t)opd_dtype_size(dtype);
  const int64_t n = row.length;
  double total = 0;
  for (int64_t i = 0; i < n;) {
    int64_t end = n - i < OPD_NORM_BLOCK ? n : i + OPD_NORM_BLOCK;
    opd_vf32 sum = opd_vf32_zero();
    for (; i + (int64_t)CHAINS * LANES <= end; i += (int64_t)CHAINS * LANES) {
      opd_vf32 x[CHAINS];
      OPD_UNROLL
      for (int64_t k = 0; k < CHAINS; k++) {
        x[k] = opd_vf32_load_as(dtype, row.in, i + k * LANES, LANES) - top;
        if (k * LANES * size % CACHE_LINE != 0) continue;
        opd_prefetch(row.out, (i + k * LANES) * size);
        opd_prefetch(row.in, (ahead + i + k * LANES) * size);
      }
      decay_each(x, CHAINS);
      OPD_UNROLL
      for (int k = 0; k < CHAINS; k++)
        if (keeps) *powers++ = x[k];
      sum += (x[0] + x[1]) + (x[2] + x[3]);
    }
    for (; i + LANES <= end; i += LANES) {
      opd_prefetch(row.out, i * size);
      opd_prefetch(row.in, (ahead + i) * size);
      opd_vf32 power = decay(opd_vf32_load_as(dtype, row.in, i, LANES) - top);
      if (keeps) *powers++ = power;
      sum += power;
    }
    if (i < end) {
      opd_vf32 power = decay(load_padded(dtype, row.in, i, end - i) - top);
      if (keeps) *powers = power;
      sum += power;
      i = end;
    }
    total += opd_vf32_sum(sum);
  }
  return total;
}

OPD_INLINE void store_scaled(opd_dtype dtype, opd_rows row, const opd_vf32 *powers, float scale) {
  int64_t i = 0;
  for (; i + LANES <= row.length; i += LANES)
    opd_vf32_store_as(dtype, row.out, i, *powers++ * scale, LANES);
  if (i < row.length) opd_vf32_store_as(dtype, row.out, i, *powers * scale, row.length - i);
}

/* Makes the results from the input again. */
OPD_INLINE void store_afresh(opd_dtype dtype, bool logs, opd_rows row, float top, float norm) {
#define STORE(count)                                                                \
  do {                                                                              \
    opd_vf32 x = opd_vf32_load_as(dtype, row.in, i, count) - top;                   \
    opd_vf32_store_as(dtype, row.out, i, logs ? x - norm : decay(x) * norm, count); \
  } while (0)
  int64_t i = 0;
  for (; i + LANES <= row.length; i += LANES) STORE(LANES);
  if (i < row.length) STORE(row.length - i);
}

OPD_INLINE void whole_rows(opd_dtype dtype, bool logs, opd_rows rows, opd_vf32 *powers) {
  const int64_t batch = opd_batch_size(rows.length);
  const int64_t vectors = (rows.length + LANES - 1) / LANES;
  const int64_t ahead = rows.length < LONG_ROW ? batch * rows.length : 0;
  float top[OPD_NORM_BATCH];
  float norm[OPD_NORM_BATCH];
  for (int64_t first = 0; first < rows.count; first += batch) {
    int64_t count = rows.count - first < batch ? rows.count - first : batch;
    for (int64_t r = 0; r < count; r++)
      top[r] = highest(dtype, opd_row_at(rows, first + r, dtype).in, rows.length);
    for (int64_t r = 0; r < count; r++) {
      opd_rows row = opd_row_at(rows, first + r, dtype);
      norm[r] = norm_of(logs, exponentiate(dtype, !logs, row, top[r], powers + r * vectors, ahead));
    }
    for (int64_t r = 0; r < count; r++) {
      opd_rows row = opd_row_at(rows, first + r, dtype);
      if (logs)
        store_afresh(dtype, true, row, top[r], norm[r]);
      else
        store_scaled(dtype, row, powers + r * vectors, norm[r]);
    }
  }
}

OPD_INLINE opd_summary summarise(opd_dtype dtype, opd_rows segment) {
  float top = highest(dtype, segment.in, segment.length);
  double sum = exponentiate(dtype, false, segment, top, NULL, segment.length);
  return (opd_summary){(double)segment.length, top, sum};
}

static opd_summary merge(opd_summary a, opd_summary b) {
  double top = a.centre > b.centre ? a.centre : b.centre;
  double sum = a.spread * exp(a.centre - top) + b.spread * exp(b.centre - top);
  return (opd_summary){a.count + b.count, top, sum};
}

/* Down columns. The first pass packs them into `packed`, where no stride can upset the cache. */

OPD_INLINE void exponentiate_packed(bool logs, int vectors, int64_t length, opd_vf32 *packed,
                                    const opd_vf32 *top, opd_vf32 *total) {
  for (int64_t r = 0; r < length;) {
    opd_vf32 sum[CHAINS] = {{0}};
    for (int64_t end = r + COLUMN_BLOCK; r < end && r < length; r++) {
      OPD_UNROLL
      for (int k = 0; k < vectors; k++, packed++) {
        opd_vf32 power = decay(*packed - top[k]);
        *packed = logs ? *packed - top[k] : power;
        sum[k] += power;
      }
    }
    OPD_UNROLL
    for (int k = 0; k < vectors; k++) total[k] += sum[k];
  }
}

/* Does `vectors` vectors of `count` columns each, from column `first` on. */
OPD_INLINE void some_columns(opd_dtype dtype, bool logs, opd_strip strip, int64_t first,
                             int vectors, int64_t count, opd_vf32 *packed) {
  enum { ROWS_AHEAD = 8 };
  const int64_t size = (int64_t)opd_dtype_size(dtype);
  opd_vf32 top[CHAINS];
  opd_vf32 scale[CHAINS] = {{0}};
  OPD_UNROLL
  for (int k = 0; k < vectors; k++) top[k] = opd_vf32_splat(-FLT_MAX);
  for (int64_t r = 0; r < strip.length; r++) {
    OPD_UNROLL
    for (int k = 0; k < vectors; k++) {
      int64_t at = r * strip.stride + first + k * count;
      opd_prefetch(strip.in, (at + ROWS_AHEAD * strip.stride) * size);
      packed[r * vectors + k] = opd_vf32_load_as(dtype, strip.in, at, count);
      top[k] = opd_vf32_max(packed[r * vectors + k], top[k]);
    }
  }
  exponentiate_packed(logs, vectors, strip.length, packed, top, scale);
  OPD_UNROLL
  for (int k = 0; k < vectors; k++)
    scale[k] = logs ? opd_vf32_log(scale[k] / (float)(1LL << GAIN)) : 1 / scale[k];
  for (int64_t r = 0; r < strip.length; r++) {
    OPD_UNROLL
    for (int k = 0; k < vectors; k++) {
      int64_t at = r * strip.stride + first + k * count;
      opd_prefetch(strip.out, (at + ROWS_AHEAD * strip.stride) * size);
      opd_vf32 v = packed[r * vectors + k];
      opd_vf32_store_as(dtype, strip.out, at, logs ? v - scale[k] : v * scale[k], count);
    }
  }
}

OPD_INLINE void columns(opd_dtype dtype, bool logs, opd_strip strip, opd_vf32 *packed) {
  const int64_t group = (int64_t)CHAINS * LANES;
  int64_t c = 0;
  for (; c + group <= strip.width; c += group)
    some_columns(dtype, logs, strip, c, CHAINS, LANES, packed);
  for (; c < strip.width; c += LANES)
    some_columns(dtype, logs, strip, c, 1, strip.width - c < LANES ? strip.width - c : LANES,
                 packed);
}

#define FORM(name, dtype, logs)                                                              \
  static void name##rows_##dtype(const opd_rows *rows, void *scratch) {                      \
    whole_rows(OPD_##dtype, logs, *rows, scratch);                                           \
  }                                                                                          \
  static void name##apply_##dtype(const opd_rows *segment, opd_summary row) {                \
    store_afresh(OPD_##dtype, logs, *segment, (float)row.centre, norm_of(logs, row.spread)); \
  }                                                                                          \
  static void name##columns_##dtype(const opd_strip *strip, void *scratch) {                 \
    columns(OPD_##dtype, logs, *strip, scratch);                                             \
  }
#define LOOPS(dtype)                                                             \
  static opd_summary summarise_##dtype(const opd_rows *segment, void *scratch) { \
    (void)scratch;                                                               \
    return summarise(OPD_##dtype, *segment);                                     \
  }                                                                              \
  FORM(, dtype, false) FORM(log_, dtype, true)
LOOPS(F16)
LOOPS(BF16)
LOOPS(F32)

/* float64, on libm's exp. */

static opd_summary summarise_F64(const opd_rows *segment, void *scratch) {
  const double *in = segment->in;
  double *powers = scratch;
  opd_summary summary = {(double)segment->length, -DBL_MAX, 0};
  for (int64_t i = 0; i < segment->length; i++)
    summary.centre = in[i] > summary.centre ? in[i] : summary.centre;
  for (int64_t i = 0; i < segment->length; i++)
    summary.spread += powers[i] = exp(in[i] - summary.centre);
  return summary;
}

static void rows_F64(const opd_rows *rows, void *scratch) {
  for (int64_t r = 0; r < rows->count; r++) {
    opd_rows row = opd_row_at(*rows, r, OPD_F64);
    double scale = 1 / summarise_F64(&row, scratch).spread;
    for (int64_t i = 0; i < row.length; i++)
      ((double *)row.out)[i] = ((double *)scratch)[i] * scale;
  }
}

static void apply_F64(const opd_rows *segment, opd_summary row) {
  const double *in = segment->in;
  for (int64_t i = 0; i < segment->length; i++)
    ((double *)segment->out)[i] = exp(in[i] - row.centre) / row.spread;
}

static void log_apply_F64(const opd_rows *segment, opd_summary row) {
  const double *in = segment->in;
  const double norm = log(row.spread);
  for (int64_t i = 0; i < segment->length; i++)
    ((double *)segment->out)[i] = in[i] - row.centre - norm;
}

static void log_rows_F64(const opd_rows *rows, void *scratch) {
  for (int64_t r = 0; r < rows->count; r++) {
    opd_rows row = opd_row_at(*rows, r, OPD_F64);
    log_apply_F64(&row, summarise_F64(&row, scratch));
  }
}

/* clang-format off */
#define NORM(name, dtype) \
  [OPD_##dtype] = {LANES << 14, name##rows_##dtype, summarise_##dtype, merge, name##apply_##dtype, name##columns_##dtype}
#define NORMS(name) {NORM(name, F16), NORM(name, BF16), NORM(name, F32), \
  [OPD_F64] = {1 << 14, name##rows_F64, summarise_F64, merge, name##apply_F64}}
/* clang-format on */

OPD_CPU_EXPORT(softmax) = {NORMS(), NORMS(log_)};
