#include "cpu/gemm_tile.h"

enum {
  ROWS = OPD_TILE_ROWS,
  VECTORS = OPD_TILE_VECTORS,
  UNROLL = 4,
  FETCHES = (OPD_TILE_BYTES + OPD_CACHE_LINE - 1) / OPD_CACHE_LINE, /* for every UNROLL steps */
};

/* What is constant in one copy of the loop. */
typedef struct {
  opd_dtype type;
  int rows; /* even; if the tile has one fewer, its last row is done twice */
  int vectors;
  bool is_packed; /* one run, with no gaps between the steps of `a` or of `b` */
} form;

OPD_INLINE int64_t element_size(opd_dtype type) { return opd_lanes_size(opd_gemm_sum_type(type)); }

OPD_INLINE void step(form f, const char *const a[ROWS], int64_t at, const char *b,
                     opd_lanes sums[ROWS][VECTORS]) {
  opd_lanes y[VECTORS];
  OPD_UNROLL for (int64_t v = 0; v < f.vectors; v++) y[v] = opd_vf32_load(b + v * OPD_VEC_BYTES);
  OPD_UNROLL for (int r = 0; r < f.rows; r++) {
    opd_lanes x = opd_lanes_splat(f.type, a[r] + at);
    OPD_UNROLL for (int v = 0; v < f.vectors; v++) {
      sums[r][v] = opd_vf32_settle(opd_lanes_madd(f.type, x, y[v], sums[r][v]));
    }
  }
}

OPD_INLINE void add_run(form f, opd_tile *t, const char *const a[ROWS], opd_tile_run at,
                        opd_lanes sums[ROWS][VECTORS]) {
  int64_t a_step = f.is_packed ? element_size(f.type) : t->a_step;
  int64_t b_step = f.is_packed ? OPD_TILE_BYTES : t->b_step;
  opd_fetch_list ahead = t->ahead;
  const char *b = t->b;
  int64_t left = t->steps;
  for (; left >= UNROLL; left -= UNROLL) {
    if (ahead.end - ahead.next >= FETCHES) {
      OPD_UNROLL for (int i = 0; i < FETCHES; i++) opd_lanes_fetch(*ahead.next++);
    }
    OPD_UNROLL for (int i = 0; i < UNROLL; i++) {
      step(f, a, at.a, b + at.b, sums);
      at.a += a_step, at.b += b_step;
    }
  }
  for (; left > 0; left--, at.a += a_step, at.b += b_step) step(f, a, at.a, b + at.b, sums);
  t->ahead.next = ahead.next;
}

OPD_INLINE void store_row(form f, const opd_lanes sums[VECTORS], const char *addend, char *out,
                          int64_t cols) {
  opd_dtype sum = opd_gemm_sum_type(f.type);
  int64_t lanes = opd_lanes_count(sum);
  OPD_UNROLL for (int64_t v = 0; v < f.vectors; v++) {
    opd_lanes x = sums[v];
    const int64_t at = v * OPD_VEC_BYTES;
    if (v + 1 < f.vectors || cols == f.vectors * lanes) {
      opd_vf32_store(out + at, addend ? opd_lanes_add(sum, x, opd_vf32_load(addend + at)) : x);
    } else {
      if (addend) x = opd_lanes_add(sum, x, opd_lanes_load(sum, addend + at, cols - v * lanes));
      opd_lanes_store(sum, out + at, x, cols - v * lanes);
    }
  }
}

OPD_INLINE void multiply(form f, opd_tile *t) {
  opd_lanes sums[ROWS][VECTORS];
  const char *a[ROWS];
  OPD_UNROLL for (int r = 0; r < f.rows; r++) {
    int64_t row = r + 1 < f.rows ? r : t->rows - 1;
    a[r] = t->a[row];
    OPD_UNROLL for (int64_t v = 0; v < f.vectors; v++) {
      sums[r][v] = opd_vf32_zero();
      opd_lanes_fetch(t->out + row * t->out_row + v * OPD_VEC_BYTES);
    }
  }
  bool has_runs = !f.is_packed && t->runs;
  for (int64_t i = 0; i < (has_runs ? t->run_count : 1); i++)
    add_run(f, t, a, has_runs ? t->runs[i] : (opd_tile_run){0, 0}, sums);
  const opd_tile done = *t; /* a copy, which no store can alias */
  OPD_UNROLL for (int r = 0; r < f.rows; r++) {
    if (r + 1 < f.rows || done.rows == f.rows)
      store_row(f, sums[r], done.addend ? done.addend + r * done.addend_row : NULL,
                done.out + r * done.out_row, done.cols);
  }
}

OPD_INLINE void multiply_rows(opd_dtype type, int rows, opd_tile *t) {
  int64_t vectors = opd_lanes_bytes(type, t->cols) / OPD_VEC_BYTES;
  bool is_packed = !t->runs && t->a_step == element_size(type) && t->b_step == OPD_TILE_BYTES;
  if (vectors == VECTORS && rows > 2 && is_packed)
    multiply((form){type, rows, VECTORS, true}, t);
  else if (vectors == VECTORS)
    multiply((form){type, rows, VECTORS}, t);
  else if (VECTORS > 3 && vectors == 3)
    multiply((form){type, rows, VECTORS - 1}, t);
  else if (VECTORS > 2 && vectors == 2)
    multiply((form){type, rows, 2}, t);
  else
    multiply((form){type, rows, 1}, t);
}

OPD_INLINE void multiply_as(opd_dtype type, opd_tile *t) {
  if (t->rows > 4)
    multiply_rows(type, 6, t);
  else if (t->rows > 2)
    multiply_rows(type, 4, t);
  else
    multiply_rows(type, 2, t);
}

void opd_tile_multiply(opd_dtype type, opd_tile *tile) {
  if (OPD_VEC_HAS_DOT_PAIRS && type == OPD_BF16)
    multiply_as(OPD_BF16, tile);
  else if (type == OPD_F64)
    multiply_as(OPD_F64, tile);
  else
    multiply_as(OPD_F32, tile);
}
