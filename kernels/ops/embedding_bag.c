/* embedding_bag.c: the sum, mean or maximum of each bag of rows of an embedding table.
 *
 * The indices are cut into stretches. A piece does the bags that start in one stretch, up to the
 * end of the next. What is left of longer bags follows in order. */
#include <inttypes.h>

#include "fresh.h"
#include "loops.h"
#include "ops/indexing.h"
#include "sizes.h"
#include "transfer.h"

enum { SUM, MEAN, MAX };
enum { GRAIN = 1 << 14, STRETCH_ELEMENTS = 1 << 16, ROW_COST = 32, WIDEST = 4096 };

typedef struct {
  const opd_tensor *weight;
  int64_t mode, padding_idx;
  int64_t count, bags, nstarts;
  const int64_t *rows, *starts; /* private copies of the indices and the offsets */
  const double *scales;         /* or NULL */
  int64_t *bag_of, *sizes, *winners;
  const opd_tensor *sums;
  int64_t bag, bad_start;  /* the state of `assign_bags` */
  int64_t stretch, blocks; /* a count of indices, and of blocks of columns */
} bagging;

static void check_starts(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  bagging *b = arg;
  for (int64_t i = begin; i < end && b->bad_start < 0; i++) {
    if (b->starts[i] > (i ? b->count : 0) || b->starts[i] < (i ? b->starts[i - 1] : 0))
      b->bad_start = i;
  }
}

/* The last bag that starts at or before index `i`. Any number may be empty, so it bisects. */
static int64_t find_bag(const bagging *b, int64_t i) {
  int64_t low = b->bag;
  if (low + 1 == b->nstarts || b->starts[low + 1] > i) return low;
  if (low + 2 == b->nstarts || b->starts[low + 2] > i) return low + 1;
  for (int64_t high = b->nstarts; high - low > 1;) {
    int64_t middle = low + (high - low) / 2;
    *(b->starts[middle] <= i ? &low : &high) = middle;
  }
  return low;
}

static void assign_bags(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  bagging *b = arg;
  for (int64_t i = begin; i < end;) {
    int64_t bag = b->bag = find_bag(b, i);
    int64_t stop = opd_min(end, bag + 1 < b->nstarts ? b->starts[bag + 1] : end);
    int64_t size = 0;
    for (; i < stop; i++) {
      b->bag_of[i] = bag;
      size += b->rows[i] != b->padding_idx;
    }
    if (bag < b->bags) b->sizes[bag] += size;
  }
}

/* Columns of a row of the table, dense and in the dtype of the sums. */
static const void *fetch(const bagging *b, int64_t row, int64_t column, int64_t n, char *scratch) {
  const opd_tensor *w = b->weight;
  int64_t size = (int64_t)opd_dtype_size(w->dtype);
  char *at = (char *)w->data + (row * w->stride[0] + column * w->stride[1]) * size;
  if (w->stride[1] != 1) {
    opd_cpu_move->copy_grid((size_t)size, 1, n, &(opd_grid){scratch, 0, size},
                            &(opd_grid){at, 0, w->stride[1] * size});
    at = scratch;
  }
  if (w->dtype == b->sums->dtype) return at;
  char *wide = scratch + WIDEST * sizeof(double);
  opd_cpu_move->convert(n, wide, b->sums->dtype, at, w->dtype);
  return wide;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type. */
#define KEEP_GREATER(type)                                    \
  for (int64_t c = 0; c < n; c++) {                           \
    type x = ((const type *)row)[c];                          \
    type best = ((type *)sums)[c];                            \
    int64_t wins = -(int64_t)((winners[c] < 0) | (x > best)); \
    ((type *)sums)[c] = (type[]){best, x}[-wins];             \
    winners[c] = (b->rows[i] & wins) | (winners[c] & ~wins);  \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

/* Indices `first` to `last`, which are all of one bag, over a block of columns. */
static void combine_rows(const bagging *b, int64_t first, int64_t last, int64_t block,
                         void *scratch) {
  const opd_tensor *w = b->weight;
  int64_t column = block * WIDEST;
  int64_t n = opd_min(WIDEST, w->size[1] - column);
  if (b->bag_of[first] >= b->bags) return;
  int64_t at = b->bag_of[first] * w->size[1] + column;
  void *sums = (char *)b->sums->data + at * (int64_t)opd_dtype_size(b->sums->dtype);
  if (b->mode != MAX && w->dtype != OPD_F64 && w->stride[1] == 1) {
    opd_bag bag = {w,
                   column,
                   n,
                   b->rows + first,
                   b->scales ? b->scales + first : NULL,
                   last - first,
                   b->count - first,
                   b->padding_idx};
    opd_cpu_transfer->add_rows(&bag, sums);
    return;
  }
  opd_loop *add = opd_cpu_binary->add.of[b->sums->dtype];
  for (int64_t i = first; i < last; i++) {
    if (b->rows[i] == b->padding_idx) continue;
    const void *row = fetch(b, b->rows[i], column, n, scratch);
    if (b->mode != MAX) {
      add(n, sums, (opd_run[OPD_MAX_INPUTS]){{sums, -1}, {row, -1}, {sums, -1}},
          (opd_scalar[OPD_MAX_PARAMS]){{.real = b->scales ? b->scales[i] : 1}});
      continue;
    }
    int64_t *winners = b->winners + at;
    if (b->sums->dtype == OPD_F64)
      KEEP_GREATER(double)
    else
      KEEP_GREATER(float)
  }
}

/* Where the bag of index `i` ends, or `limit` if that is sooner. */
static int64_t end_of_bag(const bagging *b, int64_t i, int64_t limit) {
  int64_t next = b->bag_of[i] + 1;
  return opd_min(limit, next < b->nstarts ? b->starts[next] : b->count);
}

static void start_bags(void *arg, int64_t item, int64_t end, void *scratch) {
  (void)end;
  const bagging *b = arg;
  int64_t first = item / b->blocks * b->stretch;
  for (int64_t i = first, last; i < opd_min(first + b->stretch, b->count); i = last) {
    last = end_of_bag(b, i, first + 2 * b->stretch);
    if (b->starts[b->bag_of[i]] == i) combine_rows(b, i, last, item % b->blocks, scratch);
  }
}

static void continue_bag(void *arg, int64_t item, int64_t end, void *scratch) {
  (void)end;
  const bagging *b = arg;
  int64_t first = item / b->blocks * b->stretch;
  if (b->starts[b->bag_of[first]] < first - b->stretch)
    combine_rows(b, first, end_of_bag(b, first, first + b->stretch), item % b->blocks, scratch);
}

static void settle_winners(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  int64_t *winners = arg;
  for (int64_t i = begin; i < end; i++) winners[i] = opd_max(winners[i], 0);
}

static opd_status fill_bags(opd_ctx *cx, bagging *b) {
  int64_t columns = b->weight->size[1];
  b->bad_start = -1;
  OPD_TRY(opd_in_order(cx, b->nstarts, GRAIN, check_starts, b));
  if (b->bad_start >= 0)
    return opd_bad_argument(cx->err, "offsets",
                            "must rise from 0 to at most %" PRId64 ", but item %" PRId64
                            " is %" PRId64,
                            b->count, b->bad_start, b->starts[b->bad_start]);
  OPD_TRY(opd_in_order(cx, b->count, GRAIN / 4, assign_bags, b));
  if (b->sums->numel == 0) return OPD_OK;
  b->blocks = opd_divide_up(columns, WIDEST);
  b->stretch = STRETCH_ELEMENTS / (opd_min(columns, WIDEST) + ROW_COST);
  int64_t pieces;
  if (__builtin_mul_overflow(opd_divide_up(b->count, b->stretch), b->blocks, &pieces))
    return opd_bad_argument(cx->err, "indices", "too many for rows of that length");
  OPD_TRY(opd_parallel(cx, pieces, 1, start_bags, b));
  OPD_TRY(opd_in_order(cx, pieces, 1, continue_bag, b));
  return b->mode == MAX ? opd_parallel(cx, b->sums->numel, GRAIN, settle_winners, b->winners)
                        : OPD_OK;
}

static opd_status check_bag(const opd_tensor *weight, const opd_tensor *indices,
                            const opd_tensor *offsets, int64_t mode, const opd_tensor *scales,
                            opd_error *err) {
  OPD_TRY(opd_expect_ndim("weight", weight, 2, err));
  OPD_TRY(opd_expect_float("weight", weight, err));
  OPD_TRY(opd_expect_ndim("indices", indices, 1, err));
  OPD_TRY(opd_expect_index("indices", indices, err));
  OPD_TRY(opd_expect_ndim("offsets", offsets, 1, err));
  OPD_TRY(opd_expect_index("offsets", offsets, err));
  if (mode < SUM || mode > MAX)
    return opd_bad_argument(err, "mode", "expected 0 (sum), 1 (mean) or 2 (max), got %" PRId64,
                            mode);
  if (!scales) return OPD_OK;
  if (mode != SUM) return opd_bad_argument(err, "per_sample_weights", "needs mode 0 (sum)");
  OPD_TRY(opd_expect_sizes("per_sample_weights", scales, 1, indices->size, err));
  return opd_expect_dtype("per_sample_weights", scales, weight->dtype, err);
}

/* Checked row numbers, in a contiguous vector. */
static opd_status copy_rows(opd_ctx *cx, const opd_tensor *weight, const opd_tensor *indices,
                            opd_tensor **rows) {
  opd_tensor numbers = {
      .ndim = 1, .numel = weight->size[0], .size = {weight->size[0]}, .stride = {1}};
  OPD_TEMPORARY opd_tensor *checked = NULL;
  OPD_TRY(opd_offsets_of_index(cx, (opd_axis){"indices", &numbers, 0}, indices, &checked));
  return opd_packed_copy(cx, checked, OPD_I64, rows);
}

static opd_status in_dtype(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, opd_tensor **out) {
  if (t->dtype != dtype) return opd_packed_copy(cx, t, dtype, out);
  *out = opd_tensor_retain(t);
  return OPD_OK;
}

static opd_status embedding_bag(opd_ctx *cx, const opd_tensor *weight, const opd_tensor *indices,
                                const opd_tensor *offsets, bool scale_grad_by_freq, int64_t mode,
                                bool sparse, const opd_tensor *per_sample_weights,
                                bool include_last_offset, int64_t padding_idx, opd_tensor **output,
                                opd_tensor **offset2bag, opd_tensor **bag_size,
                                opd_tensor **max_indices) {
  (void)scale_grad_by_freq, (void)sparse; /* they shape only the gradient */
  OPD_TRY(check_bag(weight, indices, offsets, mode, per_sample_weights, cx->err));
  if (include_last_offset && offsets->numel == 0)
    return opd_bad_argument(cx->err, "offsets", "include_last_offset needs at least one");
  int64_t size[] = {offsets->numel - include_last_offset, weight->size[1]};
  OPD_TEMPORARY opd_tensor *rows = NULL;
  OPD_TEMPORARY opd_tensor *starts = NULL;
  OPD_TEMPORARY opd_tensor *scales = NULL;
  OPD_TEMPORARY opd_tensor *sums = NULL;
  OPD_TEMPORARY opd_tensor *bag_of = NULL;
  OPD_TEMPORARY opd_tensor *sizes = NULL;
  OPD_TEMPORARY opd_tensor *winners = NULL;
  OPD_TRY(copy_rows(cx, weight, indices, &rows));
  OPD_TRY(opd_packed_copy(cx, offsets, OPD_I64, &starts));
  if (per_sample_weights) OPD_TRY(opd_packed_copy(cx, per_sample_weights, OPD_F64, &scales));
  OPD_TRY(opd_zeros(cx, weight->dtype == OPD_F64 ? OPD_F64 : OPD_F32, 2, size, &sums));
  OPD_TRY(opd_zeros(cx, OPD_I64, 1, &indices->numel, &bag_of));
  OPD_TRY(opd_zeros(cx, OPD_I64, 1, size, &sizes));
  if (mode == MAX) {
    OPD_TRY(opd_tensor_new(cx, OPD_I64, 2, size, &winners));
    OPD_TRY(opd_fill(cx, winners, opd_value_int(-1))); /* which any element beats */
  }
  bagging b = {weight,
               mode,
               padding_idx,
               indices->numel,
               size[0],
               offsets->numel,
               rows->data,
               starts->data,
               scales ? scales->data : NULL,
               bag_of->data,
               sizes->data,
               winners ? winners->data : NULL,
               sums};
  if (cx->device != OPD_META && offsets->numel > 0) OPD_TRY(fill_bags(cx, &b));
  if (mode == MEAN) OPD_TRY(opd_divide_rows(cx, sums, sizes));
  if (mode == SUM) OPD_TRY(opd_fill(cx, sizes, opd_value_int(0))); /* as PyTorch does */
  /* PyTorch leaves offset2bag empty where its own fast path has no use for it. */
  if (mode == SUM && weight->dtype != OPD_F64 && weight->stride[1] == 1 && padding_idx < 0 &&
      (!per_sample_weights || per_sample_weights->stride[0] == 1))
    bag_of->numel = bag_of->size[0] = 0;
  opd_dtype dtype = indices->dtype == offsets->dtype ? indices->dtype : OPD_I64;
  OPD_TRY(in_dtype(cx, sums, weight->dtype, output));
  OPD_TRY(in_dtype(cx, bag_of, dtype, offset2bag));
  OPD_TRY(opd_packed_copy(cx, sizes, dtype, bag_size));
  return in_dtype(cx, winners ? winners : sizes, dtype, max_indices);
}
OPD_BOX(embedding_bag, Tensor, Tensor, Tensor, Bool, Int, Bool, OptTensor, Bool, Int, RetTensor,
        RetTensor, RetTensor, RetTensor);

const opd_impl opd_embedding_bag_impls[] = {
    {"aten::_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, "
     "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
     "Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1) -> "
     "(Tensor, Tensor, Tensor, Tensor)",
     "CPU Meta", &embedding_bag_kernel},
    {0},
};
