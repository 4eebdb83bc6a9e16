#include "product_plan.h"

#include <unistd.h>

#include "cpu.h"
#include "sizes.h"

/* Costs are rough counts of cycles. */
enum {
  LEAST_PIECE = 16 << 10, /* worth handing to another thread */
  USUAL_PIECE = 256 << 10,
  MOST_PIECE = 1200 << 10,
  PIECES_PER_THREAD = 4,
  BLOCK_COST = 200,
  VECTOR_COST = 12,  /* of moving 64 bytes from or to memory */
  ELEMENT_COST = 16, /* of gathering one */
  EDGE_COST = 8,     /* of starting a row or a column */

  FEW_ROWS = 24,
  ROWS_SUMS_BYTES = 64 << 10,
  LARGE_MATRIX = 1 << 20, /* in bytes; not the cache's size, since it decides the order of sums */
  STRETCH_BYTES = 8 << 10,
  SMALL_RESULT = 32 << 10, /* in elements. See Note [Rounds and slabs]. */
  ALL_SLABS = 512 << 10,
  MOST_SLABS = 16 << 10,
  FEW_CHUNKS = 32,
  MOST_PACKED_A = 1 << 20, /* in elements; past that, each block of panels packs its own rows */
};

/* What the choice of a loop implies for the blocks. */
typedef struct {
  opd_gemm_loop *loop;
  int64_t m_unit, n_unit; /* a block's sides are best multiples of these */
  int64_t least_n;        /* that pays for reading a's block */
  int64_t most_k;
  int64_t most_out; /* bytes of sums */
  bool packs_a_first;
} method;

/* The side of the fewest equal blocks, of about `most`, that cover `whole`. */
static int64_t even_side(int64_t whole, int64_t most, int64_t unit) {
  if (whole <= most) return whole;
  int64_t side = opd_divide_up(whole, opd_divide_up(whole, opd_max(unit, most / unit * unit)));
  return opd_min(whole, opd_round_up(side, unit));
}

/* The size of the second-level cache, within what the loops can use. */
static int64_t cache_bytes(void) {
  static _Atomic int64_t bytes; /* asking takes microseconds in a virtual machine */
  if (!bytes) bytes = opd_max(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10);
  return opd_min(bytes, 2 * (int64_t)OPD_GEMM_MAX_A);
}

static int64_t sum_size(const opd_product *p) {
  return (int64_t)opd_dtype_size(opd_gemm_sum_type(p->dtype));
}

static int64_t lane_count(const opd_product *p) { return opd_cpu_gemm->vector_bytes / sum_size(p); }

/* Up to so many rows, reading b where it lies beats packing it. But `dots` widens b again for every
 * few rows, which costs more the narrower the vectors. */
static int64_t most_rows_in_place(const opd_product *p, bool by_dots) {
  const struct opd_cpu_gemm *cpu = opd_cpu_gemm;
  if (cpu->vector_bytes == 64)
    return !by_dots && p->dtype == OPD_BF16 && cpu->pairs_bf16 ? FEW_ROWS / 2 : FEW_ROWS;
  if (!by_dots) return FEW_ROWS / 3;
  if (p->dtype == OPD_F16) return cpu->vector_bytes / 4;
  return p->dtype == OPD_BF16 ? 2 * FEW_ROWS / 3 : FEW_ROWS;
}

/* Where memory is the limit, shallow blocks take longer stretches of b's rows, which stream better.
 */
static method by_rows(const opd_product *p) {
  int64_t size = (int64_t)opd_dtype_size(p->dtype);
  bool streams = opd_cpu_gemm->vector_bytes < 64 && p->m <= 2 && size > 2 &&
                 (double)p->n * (double)p->k * (double)size > LARGE_MATRIX;
  return (method){opd_cpu_gemm->rows,
                  FEW_ROWS,
                  2 * lane_count(p),
                  streams ? STRETCH_BYTES / size : 256,
                  streams ? OPD_GEMM_RUN / 4 : OPD_GEMM_RUN,
                  ROWS_SUMS_BYTES};
}

static method by_tiles(const opd_product *p, int64_t matrices) {
  int64_t size = (int64_t)opd_dtype_size(p->dtype);
  int64_t width = OPD_GEMM_BAND_BYTES / sum_size(p);
  bool paired = p->dtype == OPD_BF16 && opd_cpu_gemm->pairs_bf16;
  method how = {opd_cpu_gemm->tiles,
                OPD_GEMM_TILE_ROWS,
                width,
                width,
                paired ? 2 * OPD_GEMM_RUN : OPD_GEMM_RUN,
                INT64_MAX};
  if (p->a.col == size && (size > 2 || paired)) return how;
  /* `a` has to be packed. A large result has no slabs, so each of its rounds takes one chunk. */
  how.packs_a_first =
      !paired && matrices == 1 && p->m * p->n > SMALL_RESULT && p->n > 4 * width && p->k >= width;
  if (!how.packs_a_first && !opd_matrix_is_scattered(p->b, size)) how.least_n = 4 * width;
  return how;
}

static method choose_method(const opd_product *p, int64_t matrices) {
  const struct opd_cpu_gemm *cpu = opd_cpu_gemm;
  int64_t size = (int64_t)opd_dtype_size(p->dtype);
  int64_t lanes = lane_count(p);
  int64_t run = OPD_GEMM_RUN * lanes;
  bool is_float = opd_dtype_is_float(p->dtype);
  bool is_long = p->k >= 4 * lanes;
  bool is_narrow = is_long && p->n <= lanes / 2;
  if (p->m == 1 && p->n == 1) return (method){cpu->dot, 1, 1, 1, OPD_GEMM_DOT_CHAINS * run, 64};
  if (is_float && !is_narrow && p->b.col == size && p->m <= most_rows_in_place(p, false))
    return by_rows(p);
  if (!is_float || is_narrow || p->m == 1 ||
      (is_long && p->b.row == size && p->m <= most_rows_in_place(p, true)))
    return (method){cpu->dots, cpu->vector_bytes == 32 ? 6 : 4, 4, 32, run, OPD_GEMM_MAX_OUT};
  return by_tiles(p, matrices);
}

/* Of reading one element. */
static double read_cost(const opd_product *p, opd_matrix x) {
  int64_t size = (int64_t)opd_dtype_size(p->dtype);
  if (opd_matrix_is_scattered(x, size)) return ELEMENT_COST;
  return opd_dtype_is_float(p->dtype) ? VECTOR_COST * (double)size / 64 : 1;
}

/* Of multiplying and adding one vector. The portable build has no fused instruction for that, and
 * none to widen float16. */
static double product_cost(const opd_product *p) {
  bool is_portable = opd_cpu_gemm->vector_bytes == 16;
  if (!opd_dtype_is_float(p->dtype)) return is_portable ? 6 : 4;
  if (!is_portable) return 1;
  return p->dtype == OPD_F16 ? 6 : 2;
}

static double block_cost(const opd_product *p, int64_t m, int64_t n, int64_t k) {
  double vectors = (double)m * (double)n / (double)lane_count(p);
  double products = vectors * (double)k * product_cost(p);
  double reads = ((double)m * read_cost(p, p->a) + (double)n * read_cost(p, p->b)) * (double)k;
  double writes = vectors * 2 * VECTOR_COST + (double)(m + n) * EDGE_COST;
  return BLOCK_COST + products + reads + writes;
}

static void cut_k(const opd_product *p, method how, int64_t results, opd_product_plan *plan) {
  plan->k = even_side(p->k, how.most_k, 32);
  plan->chunks = p->k ? opd_divide_up(p->k, plan->k) : 1;
  plan->slabs = 1;
  if (plan->chunks > 1 && results <= SMALL_RESULT)
    plan->slabs = opd_min(plan->chunks, opd_min(ALL_SLABS / results, MOST_SLABS));
}

/* As many rows as fill half of the cache, and as fit a piece along with the fewest columns. */
static int64_t block_rows(const opd_product *p, method how, int64_t k) {
  int64_t n = opd_min(p->n, how.least_n);
  int64_t m = opd_min(cache_bytes() / 2 / (opd_max(k, 64) * sum_size(p)), p->m);
  m = opd_min(m, how.most_out / (opd_max(n, 16) * sum_size(p)));
  while (m > how.m_unit && block_cost(p, m, n, k) > MOST_PIECE) m -= opd_max(m / 8, 1);
  return even_side(p->m, m, how.m_unit);
}

static int64_t block_cols(const opd_product *p, method how, int64_t m, int64_t k, double piece) {
  double fixed = block_cost(p, m, 0, k);
  int64_t n = (int64_t)((piece - fixed) / (block_cost(p, m, 1, k) - fixed));
  n = opd_min(opd_max(n, how.least_n), how.most_out / (m * sum_size(p)));
  return even_side(p->n, n, how.n_unit);
}

static opd_product_plan plan_by(const opd_product *p, method how, int64_t matrices, int threads) {
  opd_product_plan plan = {.loop = how.loop, .packs_a_first = how.packs_a_first};
  plan.b_is_far =
      (double)matrices * (double)p->n * (double)p->k * (double)opd_dtype_size(p->dtype) >
      (double)cache_bytes();
  cut_k(p, how, matrices * p->m * p->n, &plan);
  int64_t copies = matrices * plan.slabs;
  double piece = block_cost(p, p->m, p->n, plan.k) * (double)copies;
  if (threads > 1) piece /= PIECES_PER_THREAD * threads;
  piece = piece < LEAST_PIECE ? LEAST_PIECE : piece > USUAL_PIECE ? USUAL_PIECE : piece;

  plan.m = block_rows(p, how, plan.k);
  plan.n = block_cols(p, how, plan.m, plan.k, piece);
  plan.col_blocks = opd_divide_up(p->n, plan.n);
  for (;;) { /* More blocks of rows mean more packing, so add them only to even out the threads. */
    plan.row_blocks = opd_divide_up(p->m, plan.m);
    int64_t blocks = copies * plan.row_blocks * plan.col_blocks;
    double cost = block_cost(p, plan.m, plan.n, plan.k);
    plan.grain = opd_max((int64_t)(piece / cost + 0.5), 1);
    if (blocks % threads == 0 || blocks / threads >= PIECES_PER_THREAD || cost < 2 * piece ||
        plan.m < 4 * how.m_unit)
      return plan;
    plan.m = even_side(p->m, plan.m - 1, how.m_unit);
  }
}

opd_product_plan opd_product_plan_make(const opd_product *p, int64_t matrices, int threads) {
  return plan_by(p, choose_method(p, matrices), matrices, threads);
}

bool opd_product_plan_adds_in_order(const opd_product_plan *plan) {
  return plan->chunks <= FEW_CHUNKS && (plan->slabs == 1 || plan->slabs == plan->chunks);
}

/* `dots` has another order of sums, and streams b well where it lies. A tile of pairs
 * has another too. The narrowest vectors may have no quick way to widen float16. */
bool opd_product_plan_suits_panels(const opd_product *p, const opd_product_plan *plan) {
  const struct opd_cpu_gemm *cpu = opd_cpu_gemm;
  if (opd_gemm_sum_type(p->dtype) != OPD_F32 || (p->dtype == OPD_BF16 && cpu->pairs_bf16))
    return false;
  if (p->dtype == OPD_F16 && cpu->vector_bytes == 16) return false;
  if (p->k == 0 || p->n < 2 * (int64_t)cpu->panel_cols || !opd_product_plan_adds_in_order(plan))
    return false;
  return plan->loop == cpu->tiles || plan->loop == cpu->rows;
}

opd_product_plan opd_product_plan_for_panels(const opd_product *p, const opd_product_plan *plan,
                                             int threads) {
  int64_t width = (int64_t)opd_cpu_gemm->panel_cols * (p->m == 1 ? OPD_GEMM_PANEL_STREAMS : 1);
  bool packs_a_first =
      (p->dtype != OPD_F32 || p->a.col != sum_size(p)) && p->m <= MOST_PACKED_A / p->k;
  method how = {
      opd_cpu_gemm->panels, OPD_GEMM_TILE_ROWS, width, OPD_GEMM_BAND_BYTES / sum_size(p), p->k,
      OPD_GEMM_MAX_OUT,     packs_a_first};
  opd_product_plan whole = plan_by(p, how, 1, threads);
  whole.run = plan->k;
  return whole;
}
