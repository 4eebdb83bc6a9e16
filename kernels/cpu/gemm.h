/* gemm.h: the loops that multiply one block of a matrix product, on one thread.
 *
 * Note [Sums]: products are added up in the dtype's sum type, and rounded to the dtype once. Each
 * loop adds in an order that depends only on k, so the way a product is cut into rows and columns
 * never shows in its result.
 *
 * Note [Streams]: the loops that read b in place read several of its lines at once. They take lines
 * that lie far apart, and follow each with its neighbour, so that every one is part of a long
 * stream. A CPU fetches ahead for one stream in a page: short neighbouring lines, read side by
 * side, come from memory at half the speed. `rows` alone takes neighbours, since it must add in the
 * order of panels, and so it fetches short ones as a single stream.
 *
 * Note [Panels]: a constant b may be kept as panels, each as wide as a tile and as long as k, one
 * after the other, with zeros past its last column. They keep b's dtype. Seen as an opd_matrix,
 * they have the right address for every column that starts a panel. */
#ifndef OPD_CPU_GEMM_H
#define OPD_CPU_GEMM_H

#include "cpu.h"
#include "ops/checks.h"
#include "sizes.h"

/* Strides count bytes. */
typedef struct {
  const char *data;
  int64_t row, col;
} opd_matrix;

/* out = alpha * (a b + carry) + beta * bias, where `a` is m by k and `b` is k by n. */
typedef struct {
  opd_dtype dtype; /* of a, b and bias */
  int64_t m, n, k; /* only k may be 0 */
  int64_t run;     /* `panels` cuts k into chunks of this length itself */
  opd_matrix a, b;
  bool a_is_packed;  /* by `pack`, for `tiles` or `panels` */
  int64_t n_ahead;   /* columns of b past n that this thread is likely to need next */
  bool b_is_far;     /* too large to be in this core's cache, so worth fetching ahead */
  opd_matrix bias;   /* left out if it has no data */
  const char *carry; /* of the sum type, or NULL; it may be `out` */
  char *out;
  opd_dtype out_dtype; /* the dtype or its sum type */
  int64_t pitch;       /* elements from one row of carry or out to the next */
  opd_scalar alpha, beta;
} opd_gemm_block;

/* Integers wrap, so the low bits of a 64-bit sum are right for any of them. */
static inline opd_dtype opd_gemm_sum_type(opd_dtype dtype) {
  if (!opd_dtype_is_float(dtype)) return OPD_I64;
  return dtype == OPD_F64 ? OPD_F64 : OPD_F32;
}

static inline opd_matrix opd_matrix_at(opd_matrix x, int64_t row, int64_t col) {
  return (opd_matrix){x.data + row * x.row + col * x.col, x.row, x.col};
}

static inline opd_matrix opd_matrix_transposed(opd_matrix x) {
  return (opd_matrix){x.data, x.col, x.row};
}

/* Whether it is contiguous neither along its rows nor along its columns. */
static inline bool opd_matrix_is_scattered(opd_matrix x, int64_t element_size) {
  return x.row != element_size && x.col != element_size;
}

enum {
  OPD_GEMM_TILE_ROWS = 6,
  OPD_GEMM_BAND_BYTES = 256, /* of a row of sums: how much of b `tiles` packs at once */
  OPD_GEMM_RUN = 512, /* the most steps that a lane adds up in a row, so that sums don't drift */
  OPD_GEMM_DOT_CHAINS = 4,
  OPD_GEMM_PANEL_STREAMS = 4, /* the panels that a lone row takes at once. See Note [Streams]. */
  OPD_GEMM_PACK_SIDE = 16,
  /* What a block may ask of the scratch, in bytes of the sum type. */
  OPD_GEMM_MAX_A = 1 << 20,   /* m by k */
  OPD_GEMM_MAX_OUT = 1 << 18, /* m by n, but for `tiles` */
};

typedef void opd_gemm_loop(const opd_gemm_block *block, char *scratch);

/* Each takes any strides unless it says otherwise. */
OPD_CPU_FAMILY(gemm) {
  opd_gemm_loop *tiles;  /* for floats: repacks b, and keeps tiles of the result in registers */
  opd_gemm_loop *panels; /* the same for float32 sums and no carry, where b is panels already */
  opd_gemm_loop *rows;   /* for floats, where b's rows are contiguous: adds up multiples of them */
  opd_gemm_loop *dots;   /* dot products, best where a's rows and b's columns are contiguous */
  opd_gemm_loop *dot;    /* the same where m and n are 1 */
  /* Brings a float matrix into rows of the sum type that are `pitch` bytes apart. It may scribble
   * on further rows and columns, up to multiples of OPD_GEMM_PACK_SIDE. */
  void (*pack)(opd_dtype dtype, opd_matrix from, int64_t rows, int64_t cols, char *to,
               int64_t pitch);
  int vector_bytes;
  int panel_cols;
  bool pairs_bf16; /* a step of `tiles` covers two bfloat16 products */
};

#endif
