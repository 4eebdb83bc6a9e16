/* gemm_tiles.c: the general product. It packs b one band of columns at a time, as panels that are
 * each as wide as a tile, and runs every strip of a's rows past the band. Elements of a are only
 * broadcast, so it is read where it lies if it needs no conversion. */
#include "cpu/gemm_lanes.h"

enum {
  ROWS = OPD_GEMM_TILE_ROWS,
  VECTORS = OPD_VEC_REGISTERS / 8,
  PANEL_BYTES = VECTORS * OPD_VEC_BYTES,
  BAND_BYTES = OPD_GEMM_BAND_BYTES,
  UNROLL = 4,
  FETCHES = (PANEL_BYTES + OPD_CACHE_LINE - 1) / OPD_CACHE_LINE, /* for every UNROLL steps */
};

/* The cache lines of the next band. Tiles fetch them a few at a time, so that memory works while
 * the core multiplies. */
typedef struct {
  const char **next, **end;
} fetch_list;

/* out = a panel + addend. Strides count bytes. */
typedef struct {
  int64_t rows, cols, steps;
  const char *a, *panel, *addend; /* the last may be NULL */
  char *out;
  int64_t a_row, addend_row, out_row;
  fetch_list ahead;
} tile;

OPD_INLINE void step(opd_dtype type, int rows, int vectors, const char *const a[ROWS],
                     const char *panel, int64_t at, opd_lanes sums[ROWS][VECTORS]) {
  opd_lanes b[VECTORS];
  OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
    b[v] = opd_vf32_load(panel + at * PANEL_BYTES + v * OPD_VEC_BYTES);
  }
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    opd_lanes x = opd_lanes_splat(type, a[r] + at * opd_lanes_size(opd_gemm_sum_type(type)));
    OPD_UNROLL for (int v = 0; v < vectors; v++) {
      sums[r][v] = opd_vf32_settle(opd_lanes_madd(type, x, b[v], sums[r][v]));
    }
  }
}

OPD_INLINE void store_row(opd_dtype sum, int vectors, const opd_lanes sums[VECTORS],
                          const char *addend, char *out, int64_t cols) {
  int64_t lanes = opd_lanes_count(sum);
  OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
    int64_t count = v + 1 < vectors ? lanes : cols - v * lanes;
    opd_lanes x = sums[v];
    if (addend) x = opd_lanes_add(sum, x, opd_lanes_load(sum, addend + v * OPD_VEC_BYTES, count));
    opd_lanes_store(sum, out + v * OPD_VEC_BYTES, x, count);
  }
}

/* `rows` is even. If the tile has one fewer, its last row is done twice. */
OPD_INLINE void multiply_tile(opd_dtype type, int rows, int vectors, tile *t) {
  opd_lanes sums[ROWS][VECTORS];
  const char *a[ROWS];
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    int64_t row = r + 1 < rows ? r : t->rows - 1;
    a[r] = t->a + row * t->a_row;
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      sums[r][v] = opd_vf32_zero();
      opd_lanes_fetch(t->out + row * t->out_row + v * OPD_VEC_BYTES);
    }
  }
  fetch_list ahead = t->ahead;
  int64_t at = 0;
  for (; at + UNROLL <= t->steps; at += UNROLL) {
    if (ahead.end - ahead.next >= FETCHES) {
      OPD_UNROLL for (int i = 0; i < FETCHES; i++) opd_lanes_fetch(*ahead.next++);
    }
    OPD_UNROLL for (int i = 0; i < UNROLL; i++)
        step(type, rows, vectors, a, t->panel, at + i, sums);
  }
  for (; at < t->steps; at++) step(type, rows, vectors, a, t->panel, at, sums);
  t->ahead.next = ahead.next;
  const tile done = *t; /* a copy, which no store can alias */
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    if (r + 1 < rows || done.rows == rows)
      store_row(opd_gemm_sum_type(type), vectors, sums[r],
                done.addend ? done.addend + r * done.addend_row : NULL, done.out + r * done.out_row,
                done.cols);
  }
}

OPD_INLINE void multiply_rows(opd_dtype type, int rows, tile *t) {
  int64_t vectors = opd_lanes_bytes(type, t->cols) / OPD_VEC_BYTES;
  if (vectors == VECTORS)
    multiply_tile(type, rows, VECTORS, t);
  else if (VECTORS > 3 && vectors == 3)
    multiply_tile(type, rows, VECTORS - 1, t);
  else if (VECTORS > 2 && vectors == 2)
    multiply_tile(type, rows, 2, t);
  else
    multiply_tile(type, rows, 1, t);
}

OPD_INLINE void multiply_as(opd_dtype type, tile *t) {
  if (t->rows > 4)
    multiply_rows(type, 6, t);
  else if (t->rows > 2)
    multiply_rows(type, 4, t);
  else
    multiply_rows(type, 2, t);
}

typedef void tile_loop(tile *t);
static void multiply_f32(tile *t) { multiply_as(OPD_F32, t); }
static void multiply_f64(tile *t) { multiply_as(OPD_F64, t); }
static void multiply_pairs(tile *t) { multiply_as(OPD_BF16, t); }

/* Lists the lines of `cols` columns of b from `j` on, if they are contiguous either way. */
static fetch_list list_lines(const opd_gemm_block *b, int64_t j, int64_t cols, const char **list) {
  fetch_list ahead = {list, list};
  int64_t size = opd_lanes_size(b->dtype);
  if (cols == 0 || opd_matrix_is_scattered(b->b, size)) return ahead;
  bool by_rows = b->b.col == size;
  const char *first = opd_matrix_at(b->b, 0, j).data;
  int64_t stride = by_rows ? b->b.row : b->b.col;
  int64_t bytes = (by_rows ? cols : b->k) * size;
  bool straddles = ((uintptr_t)first | (uintptr_t)stride) % OPD_CACHE_LINE != 0;
  for (int64_t i = 0, count = by_rows ? b->k : cols; i < count; i++) {
    for (int64_t at = 0; at < bytes; at += OPD_CACHE_LINE) *ahead.end++ = first + i * stride + at;
    if (straddles) *ahead.end++ = first + i * stride + bytes - 1;
  }
  return ahead;
}

/* Whether a tile can write results itself, which it can with one addend and no scaling. */
static bool tiles_finish(const opd_gemm_block *b) {
  if (b->out_dtype != opd_gemm_sum_type(b->dtype) || b->alpha.real != 1) return false;
  return !b->bias.data ||
         (!b->carry && b->beta.real == 1 && b->bias.col == opd_lanes_size(b->dtype));
}

/* A block, with `a` and a band of b in the form that the tiles read. */
typedef struct {
  const opd_gemm_block *block;
  tile_loop *multiply;
  opd_pairing pairing; /* of b */
  int64_t steps;
  opd_matrix a;
  char *band;
  int64_t panel_pitch;
} operands;

static void pack_band(const operands *o, int64_t j, int64_t cols) {
  const opd_gemm_block *b = o->block;
  int64_t width = VECTORS * opd_lanes_count(b->dtype);
  char *panel = o->band;
  for (int64_t c = 0; c < cols; c += width, panel += o->panel_pitch)
    opd_gemm_pack(b->dtype, o->pairing, opd_matrix_at(b->b, 0, j + c), b->k,
                  opd_min(width, cols - c), panel, PANEL_BYTES);
}

/* Runs the strips of `a` past the packed band, which holds `cols` columns from `j` on. */
static void multiply_band(const operands *o, int64_t j, int64_t cols, fetch_list ahead) {
  const opd_gemm_block *b = o->block;
  int64_t size = opd_lanes_size(opd_gemm_sum_type(b->dtype));
  int64_t width = VECTORS * opd_lanes_count(b->dtype);
  opd_lanes sums[ROWS][BAND_BYTES / OPD_VEC_BYTES];
  bool direct = tiles_finish(b);
  opd_matrix addend = b->carry ? (opd_matrix){b->carry, b->pitch * size, size} : b->bias;
  tile t = {.steps = o->steps,
            .a_row = o->a.row,
            .addend_row = addend.row,
            .out_row = direct ? b->pitch * size : BAND_BYTES,
            .ahead = ahead};
  for (int64_t i = 0; i < b->m; i += t.rows) {
    /* Two tiles of four rows keep the core busier than one of six and one of two. */
    t.rows = b->m - i == 7 || b->m - i == 8 ? 4 : opd_min(ROWS, b->m - i);
    t.a = o->a.data + i * o->a.row;
    t.panel = o->band;
    char *out = direct ? b->out + (i * b->pitch + j) * size : (char *)sums;
    for (int64_t c = 0; c < cols; c += width, t.panel += o->panel_pitch) {
      t.cols = opd_min(width, cols - c);
      t.addend = direct && addend.data ? opd_matrix_at(addend, i, j + c).data : NULL;
      t.out = out + c * size;
      o->multiply(&t);
    }
    if (!direct) opd_gemm_finish(b, i, j, t.rows, cols, (opd_matrix){out, BAND_BYTES, size});
  }
}

static void tiles(const opd_gemm_block *b, char *scratch) {
  int64_t size = opd_lanes_size(b->dtype);
  bool paired = OPD_VEC_HAS_DOT_PAIRS && b->dtype == OPD_BF16 &&
                !opd_matrix_is_scattered(b->a, size) && !opd_matrix_is_scattered(b->b, size);
  operands o = {b, b->dtype == OPD_F64 ? multiply_f64 : multiply_f32, OPD_UNPAIRED, b->k, b->a};
  if (paired) o = (operands){b, multiply_pairs, OPD_PAIR_ROWS, (b->k + 1) / 2, b->a};
  o.band = scratch + OPD_SCRATCH_B;
  o.panel_pitch = (o.steps + OPD_VF32_LANES) * PANEL_BYTES; /* with room for scribbles */
  opd_dtype sum = opd_gemm_sum_type(b->dtype);
  if (b->a.col != size || !(paired ? b->k % 2 == 0 : b->dtype == sum)) {
    o.a = (opd_matrix){scratch, opd_lanes_pitch(b->dtype, o.steps)};
    opd_gemm_pack(b->dtype, paired ? OPD_PAIR_COLS : OPD_UNPAIRED, b->a, b->m, b->k, scratch,
                  o.a.row);
  }
  const char **list = (const char **)(scratch + OPD_SCRATCH_SUMS);
  int64_t width = BAND_BYTES / opd_lanes_size(sum);
  for (int64_t j = 0; j < b->n; j += width) {
    int64_t cols = opd_min(width, b->n - j);
    int64_t next_cols = b->b_is_far ? opd_min(width, b->n + b->n_ahead - j - cols) : 0;
    pack_band(&o, j, cols);
    multiply_band(&o, j, cols, list_lines(b, j + cols, next_cols, list));
  }
}

OPD_CPU_EXPORT(gemm) = {
    .tiles = tiles,
    .rows = opd_gemm_rows,
    .dots = opd_gemm_dots,
    .dot = opd_gemm_dot,
    .vector_bytes = OPD_VEC_BYTES,
    .pairs_bf16 = OPD_VEC_HAS_DOT_PAIRS,
};
