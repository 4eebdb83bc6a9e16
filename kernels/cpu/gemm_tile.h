/* gemm_tile.h: the register tile, for any loop in cpu/ that is a matrix product at heart.
 *
 * A tile broadcasts elements of a few rows of `a`, and multiplies them by rows of a panel of `b`.
 * Both are read where they lie if they have the tile's type; opd_gemm_pack, in gemm_lanes.h, brings
 * anything else into it. A result is summed in the order of its runs and steps, whatever the shape
 * of its tile.
 *
 * The type is OPD_F32, OPD_F64 or, where OPD_VEC_HAS_DOT_PAIRS, OPD_BF16. For the last, an element
 * of `a` and a lane of `b` are each a pair of bfloat16 that are neighbours along k, as packing `a`
 * with OPD_PAIR_COLS and `b` with OPD_PAIR_ROWS gives, and the sums are float32. */
#ifndef OPD_CPU_GEMM_TILE_H
#define OPD_CPU_GEMM_TILE_H

#include "cpu/gemm_lanes.h"

/* The largest tile, which is also the fastest. */
enum {
  OPD_TILE_ROWS = OPD_GEMM_TILE_ROWS,
  OPD_TILE_VECTORS = OPD_VEC_REGISTERS / 8,
  OPD_TILE_BYTES = OPD_TILE_VECTORS * OPD_VEC_BYTES,
  OPD_TILE_COLS = OPD_TILE_VECTORS * OPD_VF32_LANES, /* half as many for float64 */
};

/* Addresses for tiles to fetch a few at a time, so that memory works while the core multiplies. */
typedef struct {
  const char **next, **end;
} opd_fetch_list;

/* A tile fetches so many in every so many steps. */
enum { OPD_TILE_FETCHES = OPD_TILE_VECTORS, OPD_TILE_FETCH_STEPS = 4 };

/* How far one run of steps starts from the tile's `a` and `b`. A convolution has one for each tap.
 */
typedef struct {
  int64_t a, b;
} opd_tile_run;

/* out = a b + addend. Strides count bytes, and need no more than an element's alignment. */
typedef struct {
  int64_t rows, cols; /* from 1 to those of the largest tile */
  int64_t steps;      /* in each run; past OPD_GEMM_RUN in all, float32 sums drift */

  const char *a[OPD_TILE_ROWS]; /* where each of `rows` rows starts */
  int64_t a_step;
  const char *b; /* contiguous rows, read in whole vectors: lanes past `cols` may hold anything */
  int64_t b_step;
  const opd_tile_run *runs; /* NULL for a single run at `a` and `b` */
  int64_t run_count;

  const char *addend; /* of the sum type, or NULL; it may be `out` */
  int64_t addend_row; /* 0 to add the same row to each */
  char *out;          /* of the sum type; nothing past `rows` and `cols` is touched */
  int64_t out_row;

  opd_fetch_list ahead; /* may be empty; the tile advances it, and changes nothing else here */
} opd_tile;

#define opd_tile_multiply OPD_CAP_NAME(opd_tile_multiply)
void opd_tile_multiply(opd_dtype type, opd_tile *tile);

/* Gives a tile `rows` rows of `a` that are `stride` bytes apart. */
OPD_INLINE void opd_tile_set_rows(opd_tile *tile, const char *a, int64_t stride, int64_t rows) {
  tile->rows = rows;
  for (int64_t r = 0; r < rows; r++) tile->a[r] = a + r * stride;
}

/* How many of `left` rows to take next. Two tiles of four keep the core busier than six and two. */
OPD_INLINE int64_t opd_tile_next_rows(int64_t left) {
  return left == 7 || left == 8 ? 4 : opd_min(OPD_TILE_ROWS, left);
}

/* Whether a tile can write results itself, which it can with one addend and no scaling. */
OPD_INLINE bool opd_tiles_finish(const opd_gemm_block *b) {
  if (b->out_dtype != opd_gemm_sum_type(b->dtype) || b->alpha.real != 1) return false;
  return !b->bias.data ||
         (!b->carry && b->beta.real == 1 && b->bias.col == opd_lanes_size(b->dtype));
}

#endif
