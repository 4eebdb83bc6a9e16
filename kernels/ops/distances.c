/* distances.c: cdist and pdist, the p-norms of the differences between rows. pdist is the part
 * above the diagonal of a matrix's cdist with itself. */
#include <inttypes.h>
#include <math.h>

#include "cpu/distance.h"
#include "fresh.h"
#include "opd/box.h"
#include "ops/matrices.h"
#include "temporary.h"

typedef struct {
  const opd_tensor *a, *b, *out;
  opd_distance_norm norm;
  double p;
  bool is_triangle;
  int64_t m, n, k;
  int64_t rows, row_blocks, col_blocks;
  int64_t depth; /* the first column of this round */
  char *carry;   /* sums, laid out as the result is */
} job;

static opd_distance_norm norm_of(double p, opd_distance_norm maximum) {
  if (p == 0) return OPD_BY_COUNT;
  if (p == 1) return OPD_BY_SUM;
  if (p == 2) return OPD_BY_SQUARES;
  return p == INFINITY ? maximum : OPD_BY_POWERS;
}

/* The matrix of `t` for one matrix of the result's batch. */
static opd_matrix matrix_at(const job *j, const opd_tensor *t, int64_t index) {
  opd_matrix matrix = opd_matrix_of(t);
  for (int back = 3; index > 0; back++) {
    int64_t size = opd_size_from_end(j->out, back);
    matrix.data += index % size * opd_stride_from_end(t, back);
    index /= size;
  }
  return matrix;
}

static void run_block(const job *j, int64_t index, char *scratch) {
  int64_t col = index % j->col_blocks * OPD_DISTANCE_COLS;
  int64_t row = index / j->col_blocks % j->row_blocks * j->rows;
  int64_t matrix = index / j->col_blocks / j->row_blocks;
  int64_t end = opd_min(col + OPD_DISTANCE_COLS, j->n);
  if (j->is_triangle) col = opd_max(col, row + 1);
  if (col >= end) return;
  opd_distance_row rows[OPD_DISTANCE_ROWS];
  opd_distance_block b = {
      .dtype = j->out->dtype,
      .norm = j->norm,
      .p = j->p,
      .m = opd_min(j->rows, (j->is_triangle ? end - 1 : j->m) - row),
      .n = end - col,
      .k = opd_min(OPD_DISTANCE_DEPTH, j->k - j->depth),
      .a = opd_matrix_at(matrix_at(j, j->a, matrix), row, j->depth),
      .b = opd_matrix_at(matrix_at(j, j->b, matrix), col, j->depth),
      .is_first = j->depth == 0,
      .is_last = j->k - j->depth <= OPD_DISTANCE_DEPTH,
      .rows = rows,
  };
  for (int64_t i = row; i < row + b.m; i++) {
    int64_t first = j->is_triangle ? opd_max(col, i + 1) : col;
    int64_t at = (matrix * j->m + i) * j->n + first;
    if (j->is_triangle) at -= (i + 1) * (i + 2) / 2;
    rows[i - row] = (opd_distance_row){
        first - col, j->carry ? j->carry + at * opd_dtype_size(opd_gemm_sum_type(b.dtype)) : NULL,
        (char *)j->out->data + at * opd_dtype_size(b.dtype)};
  }
  opd_cpu_distance->measure(&b, scratch);
}

static void run_blocks(void *arg, int64_t begin, int64_t end, void *scratch) {
  for (int64_t index = begin; index < end; index++) run_block(arg, index, scratch);
}

/* Long rows go in rounds, each of which adds some columns to the carry. */
static opd_status measure(opd_ctx *cx, job *j) {
  enum { PIECE = 2 << 20, GRAIN = 1 << 18, SETUP = 16 }; /* in differences */
  if (cx->device == OPD_META || j->out->numel == 0) return OPD_OK;
  j->m = opd_size_from_end(j->a, 2);
  j->n = opd_size_from_end(j->b, 2);
  j->k = opd_size_from_end(j->a, 1);
  if (j->k == 0) return opd_fill(cx, j->out, opd_value_int(0));
  opd_dtype sum = opd_gemm_sum_type(j->out->dtype);
  int64_t row_cost =
      opd_min(j->n + SETUP, OPD_DISTANCE_COLS) * (opd_min(j->k, OPD_DISTANCE_DEPTH) + SETUP);
  if (j->norm == OPD_BY_POWERS) row_cost *= sum == OPD_F64 ? 256 : 16;
  j->rows = opd_min(opd_min(j->m, OPD_DISTANCE_ROWS), PIECE / row_cost + 1);
  if (j->rows < j->m && j->rows > 4) j->rows -= j->rows % 4;
  j->row_blocks = opd_divide_up(j->m, j->rows);
  j->col_blocks = opd_divide_up(j->n, OPD_DISTANCE_COLS);
  int64_t matrices = j->is_triangle ? 1 : j->out->numel / j->m / j->n;
  OPD_TEMPORARY opd_tensor *carry = NULL;
  if (j->k > OPD_DISTANCE_DEPTH) {
    OPD_TRY(opd_tensor_new(cx, sum, 1, &j->out->numel, &carry));
    j->carry = carry->data;
  }
  for (; j->depth < j->k; j->depth += OPD_DISTANCE_DEPTH)
    OPD_TRY(opd_parallel(cx, matrices * j->row_blocks * j->col_blocks,
                         GRAIN / (j->rows * row_cost) + 1, run_blocks, j));
  return OPD_OK;
}

static opd_status check_cdist(const opd_tensor *x1, const opd_tensor *x2, double p,
                              const int64_t *mode, opd_error *err) {
  OPD_TRY(opd_expect_float("x1", x1, err));
  OPD_TRY(opd_expect_float("x2", x2, err));
  OPD_TRY(opd_expect_matrices("x1", x1, err));
  OPD_TRY(opd_expect_matrices("x2", x2, err));
  if (x1->numel && x2->numel) OPD_TRY(opd_expect_dtype("x2", x2, x1->dtype, err));
  if (opd_size_from_end(x1, 1) != opd_size_from_end(x2, 1))
    return opd_bad_argument(err, "x2", "expected the last size of 'x1' of shape %s, got shape %s",
                            opd_shape(x1).text, opd_shape(x2).text);
  if (!(p >= 0)) return opd_bad_argument(err, "p", "must not be negative, got %g", p);
  if (mode && (*mode < 0 || *mode > 2))
    return opd_bad_argument(err, "compute_mode", "expected 0, 1 or 2, got %" PRId64, *mode);
  return OPD_OK;
}

/* The mode says whether PyTorch may use a matrix product, and changes nothing here. */
static opd_status cdist(opd_ctx *cx, const opd_tensor *x1, const opd_tensor *x2, double p,
                        const int64_t *compute_mode, opd_tensor **out) {
  OPD_TRY(check_cdist(x1, x2, p, compute_mode, cx->err));
  int ndim = (int)opd_max(x1->ndim, x2->ndim);
  int64_t size[OPD_MAX_DIMS];
  size[ndim - 2] = opd_size_from_end(x1, 2);
  size[ndim - 1] = opd_size_from_end(x2, 2);
  for (int back = 3; back <= ndim; back++) {
    size[ndim - back] = opd_size_from_end(x1, back);
    OPD_TRY(opd_broadcast_batch("x2", x2, "x1", x1, back, &size[ndim - back], cx->err));
  }
  OPD_TRY(opd_tensor_new(cx, x1->dtype, (size_t)ndim, size, out));
  return measure(cx, &(job){x1, x2, *out, norm_of(p, OPD_BY_MAX), p});
}
OPD_BOX(cdist, Tensor, Tensor, Float, OptInt, RetTensor);

static opd_status pdist(opd_ctx *cx, const opd_tensor *self, double p, opd_tensor **out) {
  OPD_TRY(opd_expect_ndim("self", self, 2, cx->err));
  if (!opd_tensor_is_contiguous(self))
    return opd_bad_argument(cx->err, "self", "expected a contiguous tensor");
  int64_t pairs;
  if (__builtin_mul_overflow(self->size[0], self->size[0] - 1, &pairs))
    return opd_bad_argument(cx->err, "self", "the number of pairs of %" PRId64 " rows overflows",
                            self->size[0]);
  pairs /= 2;
  if (pairs > 0 && self->numel > 0) OPD_TRY(opd_expect_float("self", self, cx->err));
  OPD_TRY(opd_tensor_new(cx, self->dtype, 1, &pairs, out));
  return measure(cx, &(job){self, self, *out, norm_of(p, OPD_BY_MAX_OR_NAN), p, true});
}
OPD_BOX(pdist, Tensor, Float, RetTensor);

const opd_impl opd_distances_impls[] = {
    {"aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor", "CPU Meta",
     &cdist_kernel},
    {"aten::_pdist_forward(Tensor self, float p=2.) -> Tensor", "CPU Meta", &pdist_kernel},
    {0},
};
