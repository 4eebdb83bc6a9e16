/* layer_norm.c: the loops of layer norm, and of RMS norm, which is the same but not `centred`.
 *
 * Note [Two passes and a correction]: the first pass finds a rough mean. The second sums the
 * deviations from that, and their squares. The deviations are small and nearly exact however large
 * the mean is, and their own mean is what the rough one was off by. */
#include "cpu/map.h"
#include "norms.h"
#include "sizes.h"

enum {
  LANES = OPD_VF32_LANES,
  CHAINS = 4,       /* independent vectors, to hide latency */
  FAR_AHEAD = 2048, /* elements; what is fetched much earlier leaves the L1 cache before its use */
};

typedef struct {
  double sum, squares;
} deviations;

static opd_summary corrected(int64_t n, double rough, deviations d) {
  double error = d.sum * (1 / (double)n);
  double spread = d.squares - d.sum * error;
  return (opd_summary){(double)n, rough + error, spread < 0 ? 0 : spread};
}

static opd_summary merge(opd_summary a, opd_summary b) {
  double count = a.count + b.count;
  double shift = (b.centre - a.centre) * (b.count / count);
  double spread = a.spread + b.spread + (b.centre - a.centre) * shift * a.count;
  return (opd_summary){count, a.centre + shift, spread};
}

OPD_INLINE float sum_of_chains(const opd_vf32 chain[CHAINS]) {
  return opd_vf32_sum((chain[0] + chain[1]) + (chain[2] + chain[3]));
}

/* Sums the deviations of elements `i` to `end` from `centre`. With a constant centre of 0, and the
 * squares unused, it compiles to a plain sum. */
OPD_INLINE deviations deviate_block(opd_dtype dtype, const void *in, int64_t i, int64_t end,
                                    float centre) {
  opd_vf32 sum[CHAINS] = {{0}};
  opd_vf32 squares[CHAINS] = {{0}};
#define ADD(k, deviation)                        \
  do {                                           \
    opd_vf32 d = (deviation);                    \
    sum[k] += d;                                 \
    squares[k] = opd_vf32_fma(d, d, squares[k]); \
  } while (0)
  for (; i + (int64_t)CHAINS * LANES <= end; i += (int64_t)CHAINS * LANES) {
    OPD_UNROLL
    for (int64_t k = 0; k < CHAINS; k++) {
      int64_t at = i + k / 2 * OPD_TWO_VECTORS;
      ADD(k, opd_load_one_of_two(dtype, dtype == OPD_BF16, (opd_run){in, -1}, at, k % 2) - centre);
    }
  }
  for (; i + LANES <= end; i += LANES) ADD(0, opd_vf32_load_as(dtype, in, i, LANES) - centre);
  if (i < end) {
    opd_vf32 tail = opd_vf32_load_as(dtype, in, i, end - i) - centre;
    ADD(1, opd_vf32_select(opd_vi32_first(end - i), tail, opd_vf32_zero()));
  }
  return (deviations){sum_of_chains(sum), sum_of_chains(squares)};
}

OPD_INLINE deviations deviate(opd_dtype dtype, const void *in, int64_t n, float centre) {
  deviations total = {0};
  for (int64_t i = 0; i < n; i += OPD_NORM_BLOCK) {
    int64_t end = n - i < OPD_NORM_BLOCK ? n : i + OPD_NORM_BLOCK;
    deviations block = deviate_block(dtype, in, i, end, centre);
    total.sum += block.sum;
    total.squares += block.squares;
  }
  return total;
}

OPD_INLINE float rough_mean(opd_dtype dtype, bool centred, opd_rows row) {
  if (!centred) return 0;
  return (float)(deviate(dtype, row.in, row.length, 0).sum * (1 / (double)row.length));
}

/* See Note [Two passes and a correction]. */
OPD_INLINE opd_summary summarise(opd_dtype dtype, bool centred, opd_rows row, float rough) {
  if (!centred)
    return (opd_summary){(double)row.length, 0, deviate(dtype, row.in, row.length, 0).squares};
  return corrected(row.length, rough, deviate(dtype, row.in, row.length, rough));
}

/* y = (x - centre) * scale + rest, where `rest` is for the part of the mean that a float lacks. */
typedef struct {
  float centre, scale, rest;
} scaling;

OPD_INLINE scaling scaling_of(opd_summary summary, double eps) {
  float scale = 1 / sqrtf((float)(summary.spread * (1 / summary.count) + eps));
  float centre = (float)summary.centre;
  return (scaling){centre, scale, (float)(centre - summary.centre) * scale};
}

OPD_INLINE void record(opd_rows rows, int64_t index, scaling s) {
  if (!rows.mean || rows.first > 0) return;
  ((float *)rows.mean)[index] = s.centre;
  ((float *)rows.rstd)[index] = s.scale;
}

OPD_INLINE opd_vf32 scaled(opd_dtype dtype, bool centred, opd_rows row, scaling s, int64_t at,
                           int64_t count) {
  opd_vf32 x = opd_vf32_load_as(dtype, row.in, at, count);
  opd_vf32 y = centred ? opd_vf32_fma(x - s.centre, opd_vf32_splat(s.scale), opd_vf32_splat(s.rest))
                       : x * s.scale;
  opd_vf32 weight =
      row.weight ? opd_vf32_load_as(OPD_F32, row.weight, at, count) : opd_vf32_splat(1);
  if (!centred || !row.bias) return y * weight;
  return opd_vf32_fma(y, weight, opd_vf32_load_as(OPD_F32, row.bias, at, count));
}

/* Meanwhile it fetches the input and output `ahead` elements on. A partial store is slow, so the
 * last vector overlaps the one before. It is computed first, as `out` may be `in`. */
OPD_INLINE void apply(opd_dtype dtype, bool centred, opd_rows row, scaling s, int64_t ahead) {
  const int64_t size = (int64_t)opd_dtype_size(dtype);
  const int64_t last = row.length - LANES;
  if (last < 0) {
    opd_vf32_store_as(dtype, row.out, 0, scaled(dtype, centred, row, s, 0, row.length), row.length);
    return;
  }
  const opd_vf32 end = scaled(dtype, centred, row, s, last, LANES);
  for (int64_t i = 0; i < last; i += LANES) {
    opd_prefetch(row.in, (ahead + i) * size);
    opd_prefetch(row.out, (ahead + i) * size);
    opd_vf32_store_as(dtype, row.out, i, scaled(dtype, centred, row, s, i, LANES), LANES);
  }
  opd_vf32_store_as(dtype, row.out, last, end, LANES);
}

/* It fetches nothing past its last row: where no page is mapped, each fetch walks the page tables.
 */
OPD_INLINE void whole_rows(opd_dtype dtype, bool centred, opd_rows rows) {
  const int64_t batch = opd_batch_size(rows.length);
  const int64_t ahead = rows.length < FAR_AHEAD ? batch * rows.length : FAR_AHEAD;
  float rough[OPD_NORM_BATCH];
  opd_summary summaries[OPD_NORM_BATCH];
  scaling scalings[OPD_NORM_BATCH];
  for (int64_t first = 0; first < rows.count; first += batch) {
    int64_t count = rows.count - first < batch ? rows.count - first : batch;
    for (int64_t r = 0; r < count; r++)
      rough[r] = rough_mean(dtype, centred, opd_row_at(rows, first + r, dtype));
    for (int64_t r = 0; r < count; r++)
      summaries[r] = summarise(dtype, centred, opd_row_at(rows, first + r, dtype), rough[r]);
    for (int64_t r = 0; r < count; r++) scalings[r] = scaling_of(summaries[r], rows.eps);
    for (int64_t r = 0; r < count; r++) {
      record(rows, first + r, scalings[r]);
      int64_t left = (rows.count - 1 - first - r) * rows.length;
      apply(dtype, centred, opd_row_at(rows, first + r, dtype), scalings[r], opd_min(ahead, left));
    }
  }
}

#define FORM(name, dtype, centred)                                                                \
  static void name##rows_##dtype(const opd_rows *rows, void *scratch) {                           \
    (void)scratch;                                                                                \
    whole_rows(OPD_##dtype, centred, *rows);                                                      \
  }                                                                                               \
  static opd_summary name##summarise_##dtype(const opd_rows *segment, void *scratch) {            \
    (void)scratch;                                                                                \
    return summarise(OPD_##dtype, centred, *segment, rough_mean(OPD_##dtype, centred, *segment)); \
  }                                                                                               \
  static void name##apply_##dtype(const opd_rows *segment, opd_summary row) {                     \
    scaling s = scaling_of(row, segment->eps);                                                    \
    record(*segment, 0, s);                                                                       \
    apply(OPD_##dtype, centred, *segment, s, 0);                                                  \
  }
#define LOOPS(dtype) FORM(, dtype, true) FORM(rms_, dtype, false)
LOOPS(F16)
LOOPS(BF16)
LOOPS(F32)

/* float64. */

static deviations deviate_f64(const double *in, int64_t n, double centre) {
  opd_vf64 sum = {0};
  opd_vf64 squares = {0};
  deviations total = {0};
  int64_t i = 0;
  for (; i + OPD_VF64_LANES <= n; i += OPD_VF64_LANES) {
    opd_vf64 d = (opd_vf64)opd_vf32_load(in + i) - centre;
    sum += d;
    squares += d * d;
  }
  for (; i < n; i++) {
    total.sum += in[i] - centre;
    total.squares += (in[i] - centre) * (in[i] - centre);
  }
  for (int k = 0; k < OPD_VF64_LANES; k++) {
    total.sum += sum[k];
    total.squares += squares[k];
  }
  return total;
}

static opd_summary summarise_F64(const opd_rows *row, void *scratch) {
  (void)scratch;
  double rough = deviate_f64(row->in, row->length, 0).sum / (double)row->length;
  return corrected(row->length, rough, deviate_f64(row->in, row->length, rough));
}

static void apply_F64(const opd_rows *row, opd_summary summary) {
  double scale = 1 / sqrt(summary.spread / summary.count + row->eps);
  if (row->mean && row->first == 0) {
    *(double *)row->mean = summary.centre;
    *(double *)row->rstd = scale;
  }
  for (int64_t i = 0; i < row->length; i++) {
    double y = (((const double *)row->in)[i] - summary.centre) * scale;
    if (row->weight) y *= ((const double *)row->weight)[i];
    if (row->bias) y += ((const double *)row->bias)[i];
    ((double *)row->out)[i] = y;
  }
}

static void rows_F64(const opd_rows *rows, void *scratch) {
  for (int64_t r = 0; r < rows->count; r++) {
    opd_rows row = opd_row_at(*rows, r, OPD_F64);
    if (row.mean) {
      row.mean = (double *)row.mean + r;
      row.rstd = (double *)row.rstd + r;
    }
    apply_F64(&row, summarise_F64(&row, scratch));
  }
}

static opd_summary rms_summarise_F64(const opd_rows *row, void *scratch) {
  (void)scratch;
  return (opd_summary){(double)row->length, 0, deviate_f64(row->in, row->length, 0).squares};
}

static void rms_rows_F64(const opd_rows *rows, void *scratch) {
  for (int64_t r = 0; r < rows->count; r++) {
    opd_rows row = opd_row_at(*rows, r, OPD_F64);
    apply_F64(&row, rms_summarise_F64(&row, scratch));
  }
}

/* clang-format off */
#define NORM(name, dtype, apply) \
  [OPD_##dtype] = {1 << 16, name##rows_##dtype, name##summarise_##dtype, merge, apply##_##dtype}
#define NORMS(name) \
  {NORM(name, F16, name##apply), NORM(name, BF16, name##apply), NORM(name, F32, name##apply), NORM(name, F64, apply)}
/* clang-format on */

OPD_CPU_EXPORT(layer_norm) = {NORMS(), NORMS(rms_)};
