/* gemm_rows.c: products as sums of multiples of b's rows. This suits `mm` with few rows, since it
 * reads b once, where it lies, while the sums stay in the cache. See Note [Streams]. */
#include <assert.h>

#include "cpu/gemm_lanes.h"

/* A patch of b that is held in registers while every row of a visits it. They come ROWS at a time,
 * since the sums of one would each wait for the addition before. */
enum { DEPTH = OPD_VEC_REGISTERS / 4, VECTORS = 2, ROWS = 2 };

/* What is constant in one copy of the loop. */
typedef struct {
  opd_dtype dtype;
  int depth;
  bool is_single; /* `a` has one row, so its factors stay in registers too */
} form;

/* One pass over `depth` rows of b. Strides count bytes. */
typedef struct {
  int64_t m, n;
  opd_matrix a; /* of the sum type; a column for each row of the pass */
  char *room;   /* for DEPTH sums for each row of `a` */
  const char *b;
  int64_t b_row;
  opd_matrix ahead; /* where to fetch for each row and column; nowhere if it has no data */
  char *sums;
  int64_t pitch;
  bool is_first;
} pass;

/* A whole patch of bfloat16 is widened by pairs, which is cheaper. So its sums are those of the
 * even columns and then of the odd ones, until `interleave` puts them in order. */
OPD_INLINE opd_lanes load_vector(opd_dtype dtype, int vectors, const char *row, int64_t v,
                                 int64_t count) {
  /* With opd_vf32_load, GCC takes a patch for integers, and moves it through the stack. */
  typedef float unaligned __attribute__((vector_size(OPD_VEC_BYTES), aligned(1), may_alias));
  const unaligned *whole = (const unaligned *)row;
  if (vectors == VECTORS && dtype == OPD_BF16) return opd_lanes_of_pairs(*whole, v);
  if (vectors == VECTORS && dtype != OPD_F16) return whole[v];
  return opd_lanes_load(dtype, row + v * count * opd_lanes_size(dtype), count);
}

static void interleave(const pass *o) {
  for (int64_t i = 0; i < o->m; i++) {
    opd_lanes *v = (opd_lanes *)(o->sums + i * o->pitch);
    for (int64_t left = o->n / VECTORS / OPD_VF32_LANES; left > 0; left--, v += VECTORS)
      opd_lanes_zip(v);
  }
}

/* Multiplies the patch at column `j` by `rows` rows of `a`, from `i` on. */
OPD_INLINE void visit(form f, int rows, int vectors, pass o, const opd_lanes factors[DEPTH],
                      opd_lanes patch[DEPTH][VECTORS], int64_t i, int64_t j) {
  opd_dtype sum = opd_gemm_sum_type(f.dtype);
  char *to = o.sums + i * o.pitch + j * opd_lanes_size(sum);
  opd_lanes sums[ROWS][VECTORS];
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      sums[r][v] =
          o.is_first ? opd_vf32_zero() : opd_vf32_load(to + r * o.pitch + v * OPD_VEC_BYTES);
    }
  }
  OPD_UNROLL for (int d = 0; d < f.depth; d++) {
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      opd_lanes x =
          f.is_single ? factors[d] : opd_lanes_splat(sum, opd_matrix_at(o.a, i + r, d).data);
      OPD_UNROLL for (int v = 0; v < vectors; v++) {
        sums[r][v] = opd_lanes_accumulate(sum, x, patch[d][v], sums[r][v]);
      }
    }
  }
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      opd_vf32_store(to + r * o.pitch + v * OPD_VEC_BYTES, sums[r][v]);
    }
  }
}

/* Adds the patch at column `j`, whose rows are each `vectors` vectors of `count` elements. */
OPD_INLINE void add_patch(form f, int vectors, pass o, const opd_lanes factors[DEPTH], int64_t j,
                          int64_t count) {
  opd_lanes patch[DEPTH][VECTORS];
  OPD_UNROLL for (int d = 0; d < f.depth; d++) {
    const char *row = o.b + d * o.b_row + j * opd_lanes_size(f.dtype);
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      patch[d][v] = opd_vf32_settle(load_vector(f.dtype, vectors, row, v, count));
    }
  }
  int64_t m = f.is_single ? 1 : o.m;
  int64_t i = 0;
  for (; f.depth > 1 && i + ROWS <= m; i += ROWS) visit(f, ROWS, vectors, o, factors, patch, i, j);
  for (; i < m; i++) visit(f, 1, vectors, o, factors, patch, i, j);
}

/* Copies the pass's part of `a` to where constant offsets find it, which spares registers. */
OPD_INLINE opd_matrix gather_factors(form f, pass o) {
  int64_t size = opd_lanes_size(opd_gemm_sum_type(f.dtype));
  for (int64_t i = 0; i < o.m; i++) {
    OPD_UNROLL for (int d = 0; d < f.depth; d++) {
      memcpy(o.room + (i * DEPTH + d) * size, opd_matrix_at(o.a, i, d).data, (size_t)size);
    }
  }
  return (opd_matrix){o.room, DEPTH * size, size};
}

/* How many columns go between one fetch and the next. */
OPD_INLINE int64_t stretch_of(opd_dtype dtype) {
  return opd_max(VECTORS * opd_lanes_count(dtype), OPD_CACHE_LINE / opd_lanes_size(dtype));
}

OPD_INLINE void add_rows(form f, pass o) {
  if (!f.is_single && f.depth > 1) o.a = gather_factors(f, o);
  int64_t lanes = opd_lanes_count(f.dtype);
  int64_t size = opd_lanes_size(f.dtype);
  int64_t width = VECTORS * lanes;
  int64_t stretch = stretch_of(f.dtype);
  opd_lanes factors[DEPTH];
  OPD_UNROLL for (int d = 0; d < f.depth; d++) {
    factors[d] = opd_lanes_splat(opd_gemm_sum_type(f.dtype), opd_matrix_at(o.a, 0, d).data);
  }
  int64_t j = 0;
  for (; j + stretch <= o.n; j += stretch) {
    OPD_UNROLL for (int d = 0; d < f.depth; d++) {
      OPD_UNROLL for (int64_t at = 0; at < stretch * size; at += OPD_CACHE_LINE) {
        if (o.ahead.data) opd_lanes_fetch(opd_matrix_at(o.ahead, d, j).data + at);
      }
    }
    OPD_UNROLL for (int64_t at = 0; at < stretch; at += width) {
      add_patch(f, VECTORS, o, factors, j + at, lanes);
    }
  }
  for (; j + width <= o.n; j += width) add_patch(f, VECTORS, o, factors, j, lanes);
  for (; j < o.n; j += lanes) add_patch(f, 1, o, factors, j, opd_min(lanes, o.n - j));
}

/* Each form is a function of its own, so that GCC allots registers well. */
typedef void pass_loop(const pass *o);
typedef struct {
  pass_loop *single, *deep, *shallow;
} pass_loops;

#define DEFINE_PASSES(type)                                                                   \
  static void single_##type(const pass *o) { add_rows((form){OPD_##type, DEPTH, true}, *o); } \
  static void deep_##type(const pass *o) { add_rows((form){OPD_##type, DEPTH}, *o); }         \
  static void shallow_##type(const pass *o) { add_rows((form){OPD_##type, 1}, *o); }
#define PASSES(type) [OPD_##type] = {single_##type, deep_##type, shallow_##type}
DEFINE_PASSES(F16)
DEFINE_PASSES(BF16)
DEFINE_PASSES(F32)
DEFINE_PASSES(F64)

void opd_gemm_rows(const opd_gemm_block *b, char *scratch) {
  static const pass_loops of_dtype[] = {PASSES(F16), PASSES(BF16), PASSES(F32), PASSES(F64)};
  pass_loops loops = of_dtype[b->dtype];
  assert(loops.single && loops.deep && loops.shallow);
  opd_dtype sum = opd_gemm_sum_type(b->dtype);
  int64_t size = opd_lanes_size(sum);
  opd_matrix a = b->a;
  if (b->dtype != sum || a.col != size) {
    a = (opd_matrix){scratch, opd_lanes_pitch(sum, b->k), size};
    opd_gemm_pack(b->dtype, OPD_UNPAIRED, b->a, b->m, b->k, scratch, a.row);
  }
  int64_t deep = b->k / DEPTH * DEPTH;
  pass o = {b->m,
            b->n,
            {NULL, a.row, size},
            .room = scratch + OPD_SCRATCH_B,
            .b_row = b->b.row,
            .sums = scratch + OPD_SCRATCH_SUMS,
            .pitch = opd_lanes_pitch(sum, b->n),
            .is_first = true};
  /* Rows with no gaps between them are fetched as one stream. See Note [Streams]. */
  bool is_dense = b->b.row == b->n * b->b.col;
  o.ahead = is_dense ? (opd_matrix){NULL, stretch_of(b->dtype) * b->b.col, DEPTH * b->b.col} : b->b;
  if (b->k == 0) memset(o.sums, 0, (size_t)(b->m * o.pitch));
  /* A shallow pass takes a row that is left over. Rows are added in order, as a tile adds them. */
  for (int64_t p = 0; p < b->k; p += p < deep ? DEPTH : 1) {
    o.a.data = a.data + p * size;
    o.b = b->b.data + p * b->b.row;
    o.ahead.data = b->b_is_far && p + 2 * DEPTH <= b->k ? o.b + DEPTH * o.b_row : NULL;
    (p >= deep ? loops.shallow : b->m == 1 ? loops.single : loops.deep)(&o);
    o.is_first = false;
  }
  if (b->dtype == OPD_BF16) interleave(&o);
  opd_gemm_finish(b, 0, 0, b->m, b->n, (opd_matrix){o.sums, o.pitch, size});
}
