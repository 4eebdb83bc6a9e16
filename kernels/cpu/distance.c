/* distance.c: p-norms of differences. Each row of `b` has a lane, so short rows waste none.
 * Euclidean distances come from differences too: a matrix product would be little faster, and
 * would lose the digits of near neighbours. */
#include "cpu/distance.h"

#include "cpu/gemm_lanes.h"
#include "cpu/vec_math.h"
#include "cpu/vec_sleef.h"

enum { ROWS = 4, VECTORS = 2, PANEL_BYTES = VECTORS * OPD_VEC_BYTES };

OPD_INLINE opd_lanes power(opd_dtype sum, opd_lanes x, double p) {
  if (sum == OPD_F32) return opd_vf32_exp(opd_vf32_log(x) * (float)p);
  return (opd_lanes)OPD_SLEEF(pow, u10, (opd_vf64)x, opd_vf64_splat(p));
}

OPD_INLINE opd_vi32 is_above(opd_dtype sum, opd_lanes a, opd_lanes b) {
  return sum == OPD_F32 ? a > b : (opd_vi32)((opd_vf64)a > (opd_vf64)b);
}

OPD_INLINE opd_vi32 is_nan(opd_dtype sum, opd_lanes x) {
  /* NOLINTNEXTLINE(misc-redundant-expression) */
  return sum == OPD_F32 ? x != x : (opd_vi32)((opd_vf64)x != (opd_vf64)x);
}

/* Joins two partial sums. */
OPD_INLINE opd_lanes join(opd_dtype sum, opd_distance_norm norm, opd_lanes total, opd_lanes x) {
  if (norm == OPD_BY_MAX) return opd_vf32_select(is_above(sum, x, total), x, total);
  if (norm == OPD_BY_MAX_OR_NAN)
    return opd_vf32_select(is_above(sum, x, total) | is_nan(sum, x), x, total);
  return opd_lanes_add(sum, total, x);
}

OPD_INLINE opd_lanes add_difference(opd_dtype sum, opd_distance_norm norm, double p,
                                    opd_lanes total, opd_lanes a, opd_lanes b) {
  opd_lanes x = sum == OPD_F32 ? a - b : (opd_lanes)((opd_vf64)a - (opd_vf64)b);
  if (norm == OPD_BY_SQUARES) return opd_lanes_madd(sum, x, x, total);
  x = sum == OPD_F32 ? opd_vf32_abs(x) : (opd_lanes)((opd_lanes_u64)x & INT64_MAX);
  if (norm == OPD_BY_POWERS) x = power(sum, x, p);
  if (norm == OPD_BY_COUNT) {
    opd_lanes one = sum == OPD_F32 ? opd_vf32_splat(1) : (opd_lanes)opd_vf64_splat(1);
    x = opd_vf32_select(is_above(sum, x, opd_vf32_zero()), one, x);
  }
  return join(sum, norm, total, x);
}

/* Sums for `rows` rows of the packed `a` and `vectors` vectors of a panel. */
OPD_INLINE void measure_tile(opd_dtype sum, opd_distance_norm norm, int rows, int vectors,
                             const opd_distance_block *b, opd_matrix a, const char *panel, char *to,
                             int64_t pitch) {
  opd_lanes totals[ROWS][VECTORS];
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    OPD_UNROLL for (int v = 0; v < vectors; v++) totals[r][v] = opd_vf32_zero();
  }
  for (int64_t at = 0; at < b->k; at++, panel += PANEL_BYTES) {
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      opd_lanes x = opd_lanes_splat(sum, a.data + r * a.row + at * opd_lanes_size(sum));
      OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
        opd_lanes y = opd_vf32_load(panel + v * OPD_VEC_BYTES);
        totals[r][v] = add_difference(sum, norm, b->p, totals[r][v], x, y);
      }
    }
  }
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      opd_vf32_store(to + r * pitch + v * OPD_VEC_BYTES, totals[r][v]);
    }
  }
}

OPD_INLINE void measure_panel(opd_dtype sum, opd_distance_norm norm, const opd_distance_block *b,
                              opd_matrix a, const char *panel, int64_t bytes, char *to,
                              int64_t pitch) {
  int64_t i = 0;
  for (; norm != OPD_BY_POWERS && i + ROWS <= b->m; i += ROWS)
    measure_tile(sum, norm, ROWS, VECTORS, b, opd_matrix_at(a, i, 0), panel, to + i * pitch, pitch);
  for (; i < b->m; i++)
    for (int64_t at = 0; at < bytes; at += OPD_VEC_BYTES)
      measure_tile(sum, norm, 1, 1, b, opd_matrix_at(a, i, 0), panel + at, to + i * pitch + at, 0);
}

OPD_INLINE opd_lanes take_root(opd_dtype sum, const opd_distance_block *b, opd_lanes x) {
  if (b->norm == OPD_BY_POWERS) return power(sum, x, 1 / b->p);
  if (b->norm != OPD_BY_SQUARES) return x;
  if (sum == OPD_F32) return opd_vf32_sqrt(x);
  opd_vf64 wide = (opd_vf64)x;
  for (int i = 0; i < OPD_VF64_LANES; i++) wide[i] = sqrt(wide[i]);
  return (opd_lanes)wide;
}

OPD_INLINE void write_row(opd_dtype sum, const opd_distance_block *b, opd_distance_row row,
                          const char *sums) {
  const int64_t size = opd_lanes_size(sum);
  for (int64_t at = 0; row.first + at < b->n; at += opd_lanes_count(sum)) {
    int64_t count = opd_min(opd_lanes_count(sum), b->n - row.first - at);
    opd_lanes x = opd_vf32_load(sums + (row.first + at) * size);
    if (!b->is_first) x = join(sum, b->norm, opd_lanes_load(sum, row.carry + at * size, count), x);
    if (b->is_last)
      opd_lanes_store(b->dtype, row.out + at * opd_lanes_size(b->dtype), take_root(sum, b, x),
                      count);
    else
      opd_lanes_store(sum, row.carry + at * size, x, count);
  }
}

OPD_INLINE void measure_as(opd_dtype sum, const opd_distance_block *b, char *scratch) {
  enum { PANEL = 1 << 20, SUMS = 2 << 20 };
  const int64_t width = VECTORS * opd_lanes_count(sum);
  const int64_t pitch = opd_lanes_pitch(sum, b->n + width);
  opd_matrix a = {scratch, opd_lanes_pitch(sum, b->k), opd_lanes_size(sum)};
  opd_gemm_pack(b->dtype, OPD_UNPAIRED, b->a, b->m, b->k, scratch, a.row);
  char *panel = scratch + PANEL;
  for (int64_t j = 0; j < b->n; j += width) {
    int64_t cols = opd_min(width, b->n - j);
    opd_gemm_pack(b->dtype, OPD_UNPAIRED, opd_matrix_transposed(opd_matrix_at(b->b, j, 0)), b->k,
                  cols, panel, PANEL_BYTES);
    char *to = scratch + SUMS + j * opd_lanes_size(sum);
#define MEASURE(norm) \
  case norm: measure_panel(sum, norm, b, a, panel, opd_lanes_bytes(sum, cols), to, pitch); break
    switch (b->norm) {
      MEASURE(OPD_BY_COUNT);
      MEASURE(OPD_BY_SUM);
      MEASURE(OPD_BY_SQUARES);
      MEASURE(OPD_BY_MAX);
      MEASURE(OPD_BY_MAX_OR_NAN);
      MEASURE(OPD_BY_POWERS);
    }
  }
  for (int64_t i = 0; i < b->m; i++) write_row(sum, b, b->rows[i], scratch + SUMS + i * pitch);
}

static void measure(const opd_distance_block *block, char *scratch) {
  if (block->dtype == OPD_F64)
    measure_as(OPD_F64, block, scratch);
  else
    measure_as(OPD_F32, block, scratch);
}

OPD_CPU_EXPORT(distance) = {.measure = measure};
