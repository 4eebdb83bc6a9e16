#include "product.h"

#include "pages.h"
#include "product_panels.h"

/* One round of a product. See Note [Rounds and slabs]. */
typedef struct {
  const opd_product *product;
  opd_product_plan plan;
  int64_t matrices, results;
  char *slabs;         /* of the sum type */
  opd_matrix packed_a; /* this round's chunk, if the plan packs it first */
  int64_t chunk;       /* the first of this round */
  bool is_last;
} job;

static int64_t size_of(opd_dtype dtype) { return (int64_t)opd_dtype_size(dtype); }

/* Takes the lowest digit off `*index`. Most are of base 1, and a division is dear to a tiny block.
 */
static int64_t take_digit(int64_t *index, int64_t base) {
  if (base == 1) return 0;
  int64_t digit = *index % base;
  *index /= base;
  return digit;
}

/* Moves a block's operands from the first matrix of the batch to another. */
static void seek_matrix(const opd_product *p, int64_t matrix, opd_gemm_block *block) {
  for (int d = p->batch_ndim - 1; d >= 0; d--) {
    int64_t at = d ? take_digit(&matrix, p->batch[d].size) : matrix;
    block->a.data += at * p->batch[d].a;
    block->b.data += at * p->batch[d].b;
    if (block->bias.data) block->bias.data += at * p->batch[d].bias;
  }
}

/* Runs the product's steps on a finished block, which starts `at` elements into the result. */
static void run_steps(const opd_product *p, int64_t at, int64_t rows, int64_t cols) {
  if (cols == p->n) cols *= rows, rows = 1;
  int64_t size = size_of(p->dtype);
  for (const opd_product_step *s = p->steps; s < p->steps + p->step_count; s++) {
    for (int64_t i = 0; i < rows; i++) {
      int64_t offset = (at + i * p->n) * size;
      opd_run own = {p->out + offset, -1};
      opd_run in[OPD_MAX_INPUTS] = {own, own, own};
      if (s->other) in[!s->other_is_first].at = s->other + offset;
      s->loop(cols, p->out + offset, in, s->params);
    }
  }
}

/* Blocks are numbered along a row first, so that a's block stays in the cache. */
static void run_block(const job *j, int64_t index, char *scratch) {
  const opd_product *p = j->product;
  const opd_product_plan *plan = &j->plan;
  int64_t col = take_digit(&index, plan->col_blocks) * plan->n;
  int64_t row = take_digit(&index, plan->row_blocks) * plan->m;
  int64_t slab = take_digit(&index, plan->slabs);
  int64_t at = (index * p->m + row) * p->n + col;
  bool has_chunk = j->chunk + slab < plan->chunks;
  if (!has_chunk && !j->is_last) return;
  int64_t depth = has_chunk ? (j->chunk + slab) * plan->k : 0;
  opd_dtype sum = opd_gemm_sum_type(p->dtype);
  char *sums = j->slabs ? j->slabs + (slab * j->results + at) * size_of(sum) : NULL;
  opd_gemm_block block = {
      .dtype = p->dtype,
      .m = opd_min(plan->m, p->m - row),
      .n = opd_min(plan->n, p->n - col),
      .k = has_chunk ? opd_min(plan->k, p->k - depth) : 0,
      .run = plan->run,
      .a = plan->packs_a_first ? opd_matrix_at(j->packed_a, row, 0)
                               : opd_matrix_at(p->a, row, depth),
      .a_is_packed = plan->packs_a_first,
      .b = opd_matrix_at(p->b, depth, col),
      .n_ahead = p->n - col - opd_min(plan->n, p->n - col),
      .b_is_far = plan->b_is_far,
      .bias = j->is_last && p->bias.data ? opd_matrix_at(p->bias, row, col) : (opd_matrix){0},
      .carry = j->chunk ? sums : NULL,
      .out = j->is_last ? p->out + at * size_of(p->dtype) : sums,
      .out_dtype = j->is_last ? p->dtype : sum,
      .pitch = p->n,
      .alpha = j->is_last ? p->alpha : (opd_scalar){1, 1},
      .beta = p->beta,
  };
  seek_matrix(p, index, &block);
  plan->loop(&block, scratch);
  if (j->is_last && p->step_count) run_steps(p, at, block.m, block.n);
}

static void run_blocks(void *arg, int64_t begin, int64_t end, void *scratch) {
  for (int64_t index = begin; index < end; index++) run_block(arg, index, scratch);
}

static void pack_rows(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const job *j = arg;
  const opd_product *p = j->product;
  int64_t depth = j->chunk * j->plan.k;
  opd_cpu_gemm->pack(p->dtype, opd_matrix_at(p->a, begin, depth), end - begin,
                     opd_min(j->plan.k, p->k - depth),
                     (char *)opd_matrix_at(j->packed_a, begin, 0).data, j->packed_a.row);
}

static opd_status run_round(opd_ctx *cx, job *j) {
  enum { ROWS_TO_A_PIECE = 4 * OPD_GEMM_PACK_SIDE };
  if (j->plan.packs_a_first)
    OPD_TRY(opd_parallel(cx, j->product->m, ROWS_TO_A_PIECE, pack_rows, j));
  int64_t blocks = j->matrices * j->plan.slabs * j->plan.row_blocks * j->plan.col_blocks;
  return opd_parallel(cx, blocks, j->plan.grain, run_blocks, j);
}

/* Adds every slab into the first, in a wider type if they are many. */
static void add_slabs(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  /* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define ADD_SLABS(sum, wide)                                                               \
  {                                                                                        \
    sum *first = (sum *)j->slabs + begin;                                                  \
    wide *restrict totals = memset(scratch, 0, (size_t)(end - begin) * sizeof(wide));      \
    for (int64_t slab = 0; slab < j->plan.slabs; slab++)                                   \
      for (int64_t i = 0; i < end - begin; i++) totals[i] += first[slab * j->results + i]; \
    for (int64_t i = 0; i < end - begin; i++) first[i] = (sum)totals[i];                   \
  }
  /* NOLINTEND(bugprone-macro-parentheses) */
  switch (opd_gemm_sum_type(j->product->dtype)) {
    case OPD_F32:
      if (opd_product_plan_adds_in_order(&j->plan))
        ADD_SLABS(float, float)
      else
        ADD_SLABS(float, double)
      break;
    case OPD_F64: ADD_SLABS(double, double) break;
    default: ADD_SLABS(uint64_t, uint64_t)
  }
}

static void touch(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)end, (void)scratch;
  ((char *)arg)[begin] = 0;
}

/* Where rows are long, a block spans many huge pages, and clearing them all, if they are fresh,
 * would make its piece too long. So they are touched first, one to a piece. */
static opd_status touch_pages(opd_ctx *cx, const job *j, char *sums, opd_dtype dtype) {
  if (j->plan.m == 1 || j->plan.m * j->product->n * size_of(dtype) / OPD_HUGE_PAGE < 2)
    return OPD_OK;
  return opd_parallel(cx, j->results * size_of(dtype), OPD_HUGE_PAGE, touch, sums);
}

static opd_status run_rounds(opd_ctx *cx, job *j) {
  enum { SUMS_TO_A_PIECE = 64 << 10 };
  const opd_product *p = j->product;
  OPD_TRY(touch_pages(cx, j, p->out, p->dtype));
  if (j->slabs && j->slabs != p->out)
    OPD_TRY(touch_pages(cx, j, j->slabs, opd_gemm_sum_type(p->dtype)));
  for (; j->chunk < j->plan.chunks; j->chunk += j->plan.slabs) {
    j->is_last = j->plan.slabs == 1 && j->chunk + 1 == j->plan.chunks;
    OPD_TRY(run_round(cx, j));
  }
  if (j->is_last) return OPD_OK;
  OPD_TRY(opd_parallel(cx, j->results, SUMS_TO_A_PIECE / j->plan.slabs, add_slabs, j));
  /* A round with no chunk only turns the carried sums into results. */
  j->plan.slabs = 1;
  j->plan.grain = SUMS_TO_A_PIECE / (j->plan.m * j->plan.n + 64) + 1;
  j->is_last = true;
  return run_round(cx, j);
}

/* Makes the innermost dimensions of the batch part of m, as far as they share b. */
static void fold_batch(opd_product *p) {
  for (; p->batch_ndim > 0; p->batch_ndim--) {
    opd_product_dim dim = p->batch[p->batch_ndim - 1];
    if (dim.size == 1) continue;
    if (dim.b != 0) return;
    if (p->m == 1) {
      p->a.row = dim.a;
      p->bias.row = dim.bias;
    } else if (dim.a - p->a.row != (p->m - 1) * p->a.row ||
               dim.bias - p->bias.row != (p->m - 1) * p->bias.row) {
      return;
    }
    p->m *= dim.size;
  }
}

/* Gives products that differ only on paper one form, so that each finds the best loop. */
static void normalise(opd_product *p) {
  fold_batch(p);
  if (p->n == 1) { /* A column lies in memory as a row does, and the loops vectorise rows. */
    opd_matrix a = p->a;
    p->a = opd_matrix_transposed(p->b);
    p->b = opd_matrix_transposed(a);
    p->bias = opd_matrix_transposed(p->bias);
    p->n = p->m;
    p->m = 1;
    for (int d = 0; d < p->batch_ndim; d++) {
      opd_product_dim dim = p->batch[d];
      p->batch[d] = (opd_product_dim){dim.size, dim.b, dim.a, dim.bias};
    }
    p->b_source = NULL;
    fold_batch(p);
  }
  if (p->k == 1) p->a.col = p->b.row = size_of(p->dtype);
  if (p->k == 0) p->alpha = (opd_scalar){1, 1};
}

/* The pitch is odd in cache lines, so that rows spread over the cache's sets. */
static opd_status allocate_packed_a(opd_ctx *cx, job *j, opd_storage **room) {
  int64_t size = size_of(opd_gemm_sum_type(j->product->dtype));
  int64_t pitch = opd_round_up(j->plan.k, OPD_GEMM_PACK_SIDE) * size | 64;
  int64_t rows = opd_round_up(j->product->m, OPD_GEMM_PACK_SIDE);
  OPD_TRY(cx->runtime->allocate(cx, (size_t)(rows * pitch), room));
  j->packed_a = (opd_matrix){(*room)->data, pitch, size};
  return OPD_OK;
}

opd_status opd_product_run(opd_ctx *cx, opd_product *product) {
  job j = {.product = product, .results = product->m * product->n};
  for (int d = 0; d < product->batch_ndim; d++) j.results *= product->batch[d].size;
  normalise(product);
  j.matrices = j.results / (product->m * product->n);
  j.plan = opd_product_plan_make(product, j.matrices, cx->threads);
  if (j.matrices == 1) OPD_TRY(opd_product_find_panels(cx, product, &j.plan));

  opd_dtype sum = opd_gemm_sum_type(product->dtype);
  opd_storage *room = NULL;
  if (j.plan.slabs > 1 || (j.plan.chunks > 1 && sum != product->dtype)) {
    OPD_TRY(cx->runtime->allocate(cx, (size_t)(j.plan.slabs * j.results * size_of(sum)), &room));
    j.slabs = room->data;
  } else if (j.plan.chunks > 1) {
    j.slabs = product->out;
  }
  opd_storage *packed = NULL;
  opd_status status = j.plan.packs_a_first ? allocate_packed_a(cx, &j, &packed) : OPD_OK;
  if (status == OPD_OK) status = run_rounds(cx, &j);
  opd_storage_release(packed);
  opd_storage_release(room);
  return status;
}
