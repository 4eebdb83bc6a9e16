/* gemm_panels.c: the product with a b that was packed beforehand. See Note [Panels].
 *
 * Its tile adds in the order of the one in gemm_tile.h. But it widens b as it reads it, and it
 * fetches what follows in b, which needs no list. */
#include "cpu/gemm_tile.h"

enum {
  ROWS = OPD_TILE_ROWS,
  VECTORS = OPD_TILE_VECTORS,
  WIDTH = OPD_TILE_COLS,
  SUM = sizeof(float)
};

enum { STREAMS = OPD_GEMM_PANEL_STREAMS, UNROLL = 4 };

/* How far fetching leads a lone strip, shared among its panels. */
enum { LEAD_BYTES = 1536 };

/* What is constant in one copy of the loop. */
typedef struct {
  opd_dtype dtype;
  int rows, panels;
} form;

/* out = a b + addend, for whole panels. Strides count bytes. */
typedef struct {
  int64_t steps;
  const char *a, *b;
  int64_t a_row, b_panel;
  int64_t lead; /* where fetching starts, in bytes past `b` */
  int64_t pace; /* how many to fetch in UNROLL steps: whole lines, and no more than those read */
  const char *addend; /* may be NULL, or `out` */
  int64_t addend_row;
  char *out;
  int64_t out_row;
} tile;

/* bfloat16 is widened by pairs, which is cheaper, so its sums are unzipped. */
OPD_INLINE opd_lanes load_vector(opd_dtype dtype, const char *row, int64_t v) {
  if (dtype != OPD_BF16) return opd_vf32_load_as(dtype, row, v * OPD_VF32_LANES, OPD_VF32_LANES);
  return opd_lanes_of_pairs(opd_vf32_load(row + v / 2 * OPD_VEC_BYTES), v % 2);
}

/* A form has several rows or several panels, and a row of `sums` for each. */
OPD_INLINE void step(form f, const char *const a[ROWS], const char *const b[STREAMS], int64_t p,
                     opd_lanes sums[ROWS][VECTORS]) {
  OPD_UNROLL for (int s = 0; s < f.panels; s++) {
    opd_lanes y[VECTORS];
    OPD_UNROLL for (int v = 0; v < VECTORS; v++) {
      y[v] = opd_vf32_settle(load_vector(f.dtype, b[s] + p * WIDTH * opd_lanes_size(f.dtype), v));
    }
    OPD_UNROLL for (int r = 0; r < f.rows; r++) {
      opd_lanes x = opd_lanes_splat(OPD_F32, a[r] + p * SUM);
      OPD_UNROLL for (int v = 0; v < VECTORS; v++) {
        sums[r + s][v] = opd_lanes_accumulate_at((r + s) * VECTORS + v, x, y[v], sums[r + s][v]);
      }
    }
  }
}

OPD_INLINE void store_row(form f, const tile *t, int64_t r, int64_t s, opd_lanes sums[VECTORS]) {
  OPD_UNROLL for (int64_t v = 0; v < VECTORS; v++) {
    if (f.dtype == OPD_BF16 && v % 2 == 0) opd_lanes_zip(sums + v);
    int64_t at = (s * VECTORS + v) * OPD_VEC_BYTES;
    opd_lanes x = sums[v];
    if (t->addend) x += opd_vf32_load(t->addend + r * t->addend_row + at);
    opd_vf32_store(t->out + r * t->out_row + at, x);
  }
}

OPD_INLINE void multiply(form f, const tile *t) {
  int64_t b_step = WIDTH * opd_lanes_size(f.dtype);
  opd_lanes sums[ROWS][VECTORS];
  const char *a[ROWS];
  const char *b[STREAMS];
  OPD_UNROLL for (int r = 0; r < f.rows; r++) a[r] = t->a + r * t->a_row;
  OPD_UNROLL for (int s = 0; s < f.panels; s++) b[s] = t->b + s * t->b_panel;
  OPD_UNROLL for (int i = 0; i < f.rows * f.panels; i++) {
    OPD_UNROLL for (int v = 0; v < VECTORS; v++) sums[i][v] = opd_vf32_zero();
  }
  int64_t lead = t->lead;
  int64_t p = 0;
  for (int64_t steps = t->steps, pace = t->pace; p + UNROLL <= steps; p += UNROLL, lead += pace) {
    OPD_UNROLL for (int64_t i = 0; i < UNROLL; i++) {
      OPD_UNROLL for (int64_t at = opd_round_up(i * b_step, OPD_CACHE_LINE); at < (i + 1) * b_step;
                      at += OPD_CACHE_LINE) {
        OPD_UNROLL for (int s = 0; s < f.panels; s++) {
          if (at < pace) opd_prefetch(b[s], lead + at);
        }
      }
      step(f, a, b, p + i, sums);
    }
  }
  for (; p < t->steps; p++) step(f, a, b, p, sums);
  const tile done = *t; /* a copy, which no store can alias */
  OPD_UNROLL for (int i = 0; i < f.rows * f.panels; i++) {
    store_row(f, &done, i / f.panels, i % f.panels, sums[i]);
  }
}

/* Each form is a function of its own, so that GCC allots registers well. They are listed by their
 * rows, after the one with several panels. */
typedef void tile_loop(const tile *t);
#define EACH_FORM(X, type) \
  X(type, 1, STREAMS)      \
  X(type, 1, 1) X(type, 2, 1) X(type, 3, 1) X(type, 4, 1) X(type, 5, 1) X(type, 6, 1)
#define DEFINE(type, rows, panels)                              \
  static void panel_##type##_##rows##_##panels(const tile *t) { \
    multiply((form){OPD_##type, rows, panels}, t);              \
  }
#define LIST(type, rows, panels) panel_##type##_##rows##_##panels,
EACH_FORM(DEFINE, F16)
EACH_FORM(DEFINE, BF16)
EACH_FORM(DEFINE, F32)
static tile_loop *const tile_loops[][1 + ROWS] = {[OPD_F16] = {EACH_FORM(LIST, F16)},
                                                  [OPD_BF16] = {EACH_FORM(LIST, BF16)},
                                                  [OPD_F32] = {EACH_FORM(LIST, F32)}};

/* Where a block's tiles read and write. */
typedef struct {
  const opd_gemm_block *block;
  opd_matrix a, addend, sums;
} operands;

/* Runs every strip of `a` past the chunk at `p` of the panels at column `j`. Meanwhile the strips
 * share the fetching of the next chunk. No line is asked for twice, since that can stall a core. */
static void multiply_chunk(const operands *o, int64_t p, int64_t j, int64_t panels) {
  const opd_gemm_block *b = o->block;
  int64_t strips = opd_divide_up(b->m, ROWS);
  int64_t unfetched = UNROLL * b->b.row;
  int64_t steps = opd_min(b->run, b->k - p);
  opd_matrix addend = p == 0 ? o->addend : o->sums;
  tile t = {.steps = steps,
            .b = opd_matrix_at(b->b, p, j).data,
            .a_row = o->a.row,
            .b_panel = WIDTH * b->b.col,
            .lead = strips > 1 ? steps * b->b.row : LEAD_BYTES / panels,
            .addend_row = addend.row,
            .out_row = o->sums.row};
  for (int64_t i = 0, rows; i < b->m; i += rows, strips--) {
    rows = opd_divide_up(b->m - i, strips);
    t.pace = unfetched / strips / OPD_CACHE_LINE * OPD_CACHE_LINE;
    t.a = opd_matrix_at(o->a, i, p).data;
    t.addend = addend.data ? opd_matrix_at(addend, i, j).data : NULL;
    t.out = (char *)opd_matrix_at(o->sums, i, j).data;
    for (int64_t r = 0; r < rows; r++)
      for (int64_t at = 0; at < OPD_TILE_BYTES; at += OPD_CACHE_LINE)
        opd_lanes_fetch(t.out + r * t.out_row + at);
    tile_loops[b->dtype][panels > 1 ? 0 : rows](&t);
    t.lead += steps / UNROLL * t.pace;
    unfetched -= t.pace;
  }
}

void opd_gemm_panels(const opd_gemm_block *b, char *scratch) {
  operands o = {b, b->a, b->bias, {b->out, b->pitch * SUM, SUM}};
  if (!b->a_is_packed && (b->dtype != OPD_F32 || b->a.col != SUM)) {
    o.a = (opd_matrix){scratch, opd_lanes_pitch(OPD_F32, b->k), SUM};
    opd_gemm_pack(b->dtype, OPD_UNPAIRED, b->a, b->m, b->k, scratch, o.a.row);
  }
  bool direct = opd_tiles_finish(b) && b->n % WIDTH == 0 && (b->k <= b->run || !b->bias.data);
  if (!direct) {
    o.addend.data = NULL;
    o.sums = (opd_matrix){scratch + OPD_SCRATCH_SUMS,
                          opd_round_up(b->n, WIDTH) * SUM | OPD_CACHE_LINE, SUM};
  }
  for (int64_t j = 0, panels; j < b->n; j += panels * WIDTH) {
    panels = b->m == 1 && b->n - j > (STREAMS - 1) * (int64_t)WIDTH ? STREAMS : 1;
    for (int64_t p = 0; p < b->k; p += b->run) multiply_chunk(&o, p, j, panels);
  }
  if (!direct) opd_gemm_finish(b, 0, 0, b->m, b->n, o.sums);
}
