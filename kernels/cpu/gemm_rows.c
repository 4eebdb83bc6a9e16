/* gemm_rows.c: products as sums of multiples of b's rows. This suits `mm` with few rows, since it
 * reads b once, where it lies and in the order of memory, while the sums stay in the cache.
 */
#include "cpu/gemm_lanes.h"

/* A patch of b that is held in registers while every row of a visits it. */
enum { DEPTH = OPD_VEC_REGISTERS / 4, VECTORS = 2 };

typedef struct {
  int64_t m, n;
  opd_matrix a; /* of the sum type */
  opd_matrix b;
  char *sums;
  int64_t pitch;
} operands;

/* Adds the patch of `depth` rows at (p, j), each of `vectors` vectors of `count` elements. */
OPD_INLINE void add_patch(opd_dtype dtype, int depth, int vectors, operands o, int64_t p, int64_t j,
                          int64_t count) {
  opd_dtype sum = opd_gemm_sum_type(dtype);
  opd_lanes patch[DEPTH][VECTORS];
  OPD_UNROLL for (int d = 0; d < depth; d++) {
    const char *row = o.b.data + (p + d) * o.b.row + j * opd_lanes_size(dtype);
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      patch[d][v] = opd_lanes_load(dtype, row + v * count * opd_lanes_size(dtype), count);
    }
  }
  for (int64_t i = 0; i < o.m; i++) {
    char *to = o.sums + i * o.pitch + j * opd_lanes_size(sum);
    const char *factors = o.a.data + i * o.a.row + p * opd_lanes_size(sum);
    opd_lanes sums[VECTORS];
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      sums[v] = p ? opd_vf32_load(to + v * OPD_VEC_BYTES) : opd_vf32_zero();
    }
    OPD_UNROLL for (int d = 0; d < depth; d++) {
      opd_lanes x = opd_lanes_splat(sum, factors + d * opd_lanes_size(sum));
      OPD_UNROLL for (int v = 0; v < vectors; v++) sums[v] =
          opd_lanes_madd(sum, x, patch[d][v], sums[v]);
    }
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++)
        opd_vf32_store(to + v * OPD_VEC_BYTES, sums[v]);
  }
}

/* Adds `depth` rows of b from `p` on. If there are `more`, it fetches the next as many. */
OPD_INLINE void add_rows(opd_dtype dtype, int depth, operands o, int64_t p, bool more) {
  int64_t lanes = opd_lanes_count(dtype);
  int64_t size = opd_lanes_size(dtype);
  int64_t j = 0;
  for (; j + VECTORS * lanes <= o.n; j += VECTORS * lanes) {
    if (more && j * size % OPD_CACHE_LINE == 0) {
      OPD_UNROLL for (int d = 0; d < depth; d++) {
        const char *ahead = o.b.data + (p + depth + d) * o.b.row + j * size;
        OPD_UNROLL for (int64_t at = 0; at < VECTORS * lanes * size; at += OPD_CACHE_LINE) {
          opd_lanes_fetch(ahead + at);
        }
      }
    }
    add_patch(dtype, depth, VECTORS, o, p, j, lanes);
  }
  for (; j < o.n; j += lanes) add_patch(dtype, depth, 1, o, p, j, opd_min(lanes, o.n - j));
}

OPD_INLINE void rows_as(opd_dtype dtype, const opd_gemm_block *b, char *scratch) {
  opd_dtype sum = opd_gemm_sum_type(dtype);
  operands o = {b->m, b->n, b->a, b->b, scratch + OPD_SCRATCH_SUMS, opd_lanes_pitch(dtype, b->n)};
  if (dtype != sum || b->a.col != opd_lanes_size(dtype)) {
    o.a = (opd_matrix){scratch, opd_lanes_pitch(dtype, b->k)};
    opd_gemm_pack(dtype, OPD_UNPAIRED, b->a, b->m, b->k, scratch, o.a.row);
  }
  if (b->k == 0) memset(o.sums, 0, (size_t)(b->m * o.pitch));
  int64_t p = 0;
  for (; p + DEPTH <= b->k; p += DEPTH)
    add_rows(dtype, DEPTH, o, p, b->b_is_far && b->k - p - DEPTH >= DEPTH);
  for (; p < b->k; p++) add_rows(dtype, 1, o, p, false);
  opd_gemm_finish(b, 0, 0, b->m, b->n, (opd_matrix){o.sums, o.pitch, opd_lanes_size(sum)});
}

void opd_gemm_rows(const opd_gemm_block *block, char *scratch) {
  switch (block->dtype) {
    case OPD_F16: rows_as(OPD_F16, block, scratch); break;
    case OPD_BF16: rows_as(OPD_BF16, block, scratch); break;
    case OPD_F32: rows_as(OPD_F32, block, scratch); break;
    default: rows_as(OPD_F64, block, scratch);
  }
}
