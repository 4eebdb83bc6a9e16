#include "cpu/gemm_tile.h"

enum {
  ROWS = OPD_TILE_ROWS,
  VECTORS = OPD_TILE_VECTORS,
  UNROLL = OPD_TILE_FETCH_STEPS,
  FETCHES = OPD_TILE_FETCHES,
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
  OPD_UNROLL for (int64_t v = 0; v < f.vectors; v++) {
    y[v] = opd_vf32_settle(opd_vf32_load(b + v * OPD_VEC_BYTES));
  }
  OPD_UNROLL for (int r = 0; r < f.rows; r++) {
    opd_lanes x = opd_lanes_splat(f.type, a[r] + at);
    OPD_UNROLL for (int v = 0; v < f.vectors; v++) {
      sums[r][v] = f.type == OPD_F32 ? opd_lanes_accumulate_at(r * VECTORS + v, x, y[v], sums[r][v])
                                     : opd_lanes_accumulate(f.type, x, y[v], sums[r][v]);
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

/* Each form is a function of its own, since GCC allots registers badly in one that holds them all.
 * The last of a type's forms is the packed one. */
typedef void tile_loop(opd_tile *t);
#if OPD_VEC_REGISTERS == 32
#define EACH_WIDTH(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#else
#define EACH_WIDTH(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__)
#endif
#define EACH_HEIGHT(X, width, ...) \
  X(width, 2, __VA_ARGS__) X(width, 4, __VA_ARGS__) X(width, 6, __VA_ARGS__)
#define HEIGHTS(width, X, type) EACH_HEIGHT(X, width, type, 0)
#define EACH_FORM(X, type) EACH_WIDTH(HEIGHTS, X, type) EACH_HEIGHT(X, VECTORS, type, 1)

#define NAME(vectors, rows, type, is_packed) multiply_##type##_##rows##_##vectors##_##is_packed
#define DEFINE(vectors, rows, type, is_packed)                     \
  static void NAME(vectors, rows, type, is_packed)(opd_tile * t) { \
    multiply((form){OPD_##type, rows, vectors, is_packed}, t);     \
  }
#define LIST(vectors, rows, type, is_packed) NAME(vectors, rows, type, is_packed),
EACH_FORM(DEFINE, F32)
EACH_FORM(DEFINE, F64)
EACH_FORM(DEFINE, BF16)

void opd_tile_multiply(opd_dtype type, opd_tile *t) {
  static tile_loop *const floats[] = {EACH_FORM(LIST, F32)};
  static tile_loop *const doubles[] = {EACH_FORM(LIST, F64)};
  static tile_loop *const pairs[] = {EACH_FORM(LIST, BF16)};
  int64_t size = type == OPD_F64 ? 8 : 4;
  int64_t vectors = opd_divide_up(t->cols * size, OPD_VEC_BYTES);
  bool is_packed =
      vectors == VECTORS && !t->runs && t->a_step == size && t->b_step == OPD_TILE_BYTES;
  int64_t index = (vectors - 1 + is_packed) * (ROWS / 2) + (t->rows - 1) / 2;
  (OPD_VEC_HAS_DOT_PAIRS && type == OPD_BF16 ? pairs
   : type == OPD_F64                         ? doubles
                                             : floats)[index](t);
}
