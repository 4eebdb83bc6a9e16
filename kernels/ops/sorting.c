/* sorting.c: sort and topk, which are one job: the first k of each row, in order.
 *
 * A row is cut into segments, and the first k of each make a run. Pairs of runs are then merged,
 * again up to k, until one is left. A merge can start at any place in its output, so every piece is
 * short however long the row. */
#include <inttypes.h>

#include "iter.h"
#include "layout.h"
#include "opd/box.h"
#include "ranking.h"
#include "sizes.h"
#include "temporary.h"

/* Up to FEW, most of a segment is only scanned, so it can be long. */
enum { FEW = 1024, SORTED_SEGMENT = 8192, MERGED_PIECE = 16384, ROW_COST = 256 };

typedef struct {
  opd_dtype dtype;
  bool descending;
  int64_t rows, n, k;
  const char *elements; /* these three are contiguous */
  char *values;
  int64_t *indices;
  int64_t span;     /* how many elements a run stands for */
  int64_t row_room; /* in `from` and `to` */
  opd_ranked *from, *to;
} sorting;

typedef struct {
  opd_ranked *at;
  int64_t length;
} run;

static run run_of(const sorting *s, opd_ranked *all, int64_t row, int64_t span, int64_t index) {
  int64_t length = opd_min(s->k, opd_min(span, s->n - index * span));
  if (length <= 0) return (run){all, 0};
  return (run){all + row * s->row_room + index * opd_min(s->k, span), length};
}

static inline void emit_sized(const sorting *s, int64_t row, int64_t start, run r, size_t size) {
  const char *elements = s->elements + row * s->n * size;
  char *values = s->values + (row * s->k + start) * size;
  int64_t *indices = s->indices + row * s->k + start;
  for (int64_t i = 0; i < r.length; i++) {
    indices[i] = r.at[i].index;
    memcpy(values + i * size, elements + r.at[i].index * size, size);
  }
}

/* Writes a row's results from place `start` on. */
static void emit(const sorting *s, int64_t row, int64_t start, run r) {
  switch (opd_dtype_size(s->dtype)) {
    case 1: emit_sized(s, row, start, r, 1); break;
    case 2: emit_sized(s, row, start, r, 2); break;
    case 4: emit_sized(s, row, start, r, 4); break;
    default: emit_sized(s, row, start, r, 8);
  }
}

static run rank(const sorting *s, int64_t row, int64_t start, void *scratch) {
  int64_t n = opd_min(s->span, s->n - start);
  int64_t k = opd_min(s->k, n);
  const char *elements = s->elements + (row * s->n + start) * opd_dtype_size(s->dtype);
  return (run){opd_cpu_ranking->first(s->dtype, elements, n, k, s->descending, scratch), k};
}

static void rank_rows(void *arg, int64_t begin, int64_t end, void *scratch) {
  for (int64_t row = begin; row < end; row++) emit(arg, row, 0, rank(arg, row, 0, scratch));
}

static void rank_segment(void *arg, int64_t item, int64_t end, void *scratch) {
  (void)end;
  const sorting *s = arg;
  int64_t segments = opd_divide_up(s->n, s->span);
  int64_t start = item % segments * s->span;
  run found = rank(s, item / segments, start, scratch);
  opd_ranked *to = run_of(s, s->from, item / segments, s->span, item % segments).at;
  for (int64_t i = 0; i < found.length; i++)
    to[i] = (opd_ranked){found.at[i].key, found.at[i].index + start};
}

/* How many of the first `count` of the merge come from `a`, which wins ties. */
static int64_t share_of(run a, run b, int64_t count) {
  int64_t low = opd_max(0, count - b.length);
  int64_t high = opd_min(count, a.length);
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (a.at[middle].key <= b.at[count - middle - 1].key)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* Each step waits for the one before it, so the two ends advance together while they can. */
static void merge(const opd_ranked *a, const opd_ranked *a_end, const opd_ranked *b,
                  const opd_ranked *b_end, opd_ranked *out) {
  opd_ranked *out_end = out + (a_end - a) + (b_end - b);
  for (int64_t steps; (steps = opd_min(a_end - a, b_end - b)) > 0;) {
    for (; steps > 0; steps--) {
      bool b_is_first = b->key < a->key;
      bool a_is_last = b_end[-1].key < a_end[-1].key;
      *out++ = a[(b - a) & -(int64_t)b_is_first];
      *--out_end = b_end[((a_end - b_end) & -(int64_t)a_is_last) - 1];
      a += !b_is_first;
      b += b_is_first;
      a_end -= a_is_last;
      b_end -= !a_is_last;
    }
  }
  memcpy(out, a < a_end ? a : b, (size_t)(out_end - out) * sizeof *out);
}

static int64_t pieces_per_merge(const sorting *s) {
  return opd_divide_up(opd_min(s->k, 2 * s->span), MERGED_PIECE);
}

static void merge_pieces(void *arg, int64_t begin, int64_t end, void *scratch) {
  const sorting *s = arg;
  int64_t pairs = opd_divide_up(s->n, 2 * s->span);
  int64_t pieces = pieces_per_merge(s);
  for (int64_t item = begin; item < end; item++) {
    int64_t row = item / pieces / pairs;
    int64_t pair = item / pieces % pairs;
    run a = run_of(s, s->from, row, s->span, 2 * pair);
    run b = run_of(s, s->from, row, s->span, 2 * pair + 1);
    run out = run_of(s, s->to, row, 2 * s->span, pair);
    int64_t start = item % pieces * MERGED_PIECE;
    int64_t stop = opd_min(start + MERGED_PIECE, out.length);
    if (start >= stop) continue;
    int64_t a_start = share_of(a, b, start);
    int64_t a_stop = share_of(a, b, stop);
    merge(a.at + a_start, a.at + a_stop, b.at + start - a_start, b.at + stop - a_stop,
          pairs == 1 ? scratch : out.at + start);
    if (pairs == 1) emit(s, row, start, (run){scratch, stop - start});
  }
}

static opd_status sort_rows(opd_ctx *cx, sorting *s) {
  s->span = s->k <= FEW ? OPD_LONGEST_RANKING : SORTED_SEGMENT;
  if (s->n <= s->span) {
    int64_t cost = s->n + 16 * s->k + ROW_COST; /* in elements scanned */
    return opd_parallel(cx, s->rows, opd_max(1, OPD_LONGEST_RANKING / cost), rank_rows, s);
  }
  int64_t segments = opd_divide_up(s->n, s->span);
  s->row_room = opd_min(s->n, segments * opd_min(s->k, s->span));
  OPD_TEMPORARY opd_tensor *runs = NULL;
  OPD_TRY(opd_tensor_new(cx, OPD_I64, 4, (int64_t[]){2, s->rows, s->row_room, 2}, &runs));
  s->from = runs->data;
  s->to = s->from + s->rows * s->row_room;
  OPD_TRY(opd_parallel(cx, s->rows * segments, 1, rank_segment, s));
  for (; s->span < s->n; s->span *= 2) {
    int64_t count = s->rows * opd_divide_up(s->n, 2 * s->span) * pieces_per_merge(s);
    OPD_TRY(opd_parallel(cx, count, opd_max(1, MERGED_PIECE / (s->k + ROW_COST)), merge_pieces, s));
    opd_ranked *merged = s->to;
    s->to = s->from;
    s->from = merged;
  }
  return OPD_OK;
}

/* A view that no one else sees, with `dim` last. */
static opd_tensor as_rows(const opd_tensor *t, int dim) {
  opd_tensor rows = *t;
  for (int d = dim; d < t->ndim; d++) {
    int from = d + 1 < t->ndim ? d + 1 : dim;
    rows.size[d] = t->size[from];
    rows.stride[d] = t->stride[from];
  }
  return rows;
}

static opd_status first_along(opd_ctx *cx, const opd_tensor *self, int dim, bool descending,
                              const opd_tensor *values, const opd_tensor *indices) {
  if (cx->device == OPD_META || values->numel == 0) return OPD_OK;
  opd_tensor rows[] = {as_rows(self, dim), as_rows(values, dim), as_rows(indices, dim)};
  OPD_TEMPORARY opd_tensor *in = NULL;
  OPD_TEMPORARY opd_tensor *found = NULL;
  OPD_TEMPORARY opd_tensor *places = NULL;
  if (!opd_tensor_is_contiguous(&rows[0])) OPD_TRY(opd_packed_copy(cx, &rows[0], self->dtype, &in));
  if (!opd_tensor_is_contiguous(&rows[1])) {
    OPD_TRY(opd_tensor_new(cx, self->dtype, (size_t)self->ndim, rows[1].size, &found));
    OPD_TRY(opd_tensor_new(cx, OPD_I64, (size_t)self->ndim, rows[1].size, &places));
  }
  int64_t n = self->ndim ? self->size[dim] : 1;
  sorting s = {self->dtype,
               descending,
               self->numel / n,
               n,
               self->ndim ? values->size[dim] : 1,
               .elements = (in ? in : self)->data,
               .values = (found ? found : values)->data,
               .indices = (places ? places : indices)->data};
  OPD_TRY(sort_rows(cx, &s));
  if (!found) return OPD_OK;
  OPD_TRY(opd_copy_fresh(cx, &rows[1], found));
  return opd_copy_fresh(cx, &rows[2], places);
}

static opd_status sort(opd_ctx *cx, const opd_tensor *self, int64_t dim, bool descending,
                       opd_tensor **values, opd_tensor **indices) {
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &d, cx->err));
  int64_t stride[OPD_MAX_DIMS];
  size_t ndim = (size_t)self->ndim;
  opd_layout_like(self, stride);
  OPD_TRY(opd_tensor_new_strided(cx, self->dtype, cx->device, ndim, self->size, stride, values));
  OPD_TRY(opd_tensor_new_strided(cx, OPD_I64, cx->device, ndim, self->size, stride, indices));
  return first_along(cx, self, d, descending, *values, *indices);
}
OPD_BOX(sort, Tensor, Int, Bool, RetTensor, RetTensor);

static opd_status sort_stable(opd_ctx *cx, const opd_tensor *self, const bool *stable, int64_t dim,
                              bool descending, opd_tensor **values, opd_tensor **indices) {
  (void)stable; /* it always is */
  return sort(cx, self, dim, descending, values, indices);
}
OPD_BOX(sort_stable, Tensor, OptBool, Int, Bool, RetTensor, RetTensor);

static opd_status argsort(opd_ctx *cx, const opd_tensor *self, int64_t dim, bool descending,
                          opd_tensor **indices) {
  OPD_TEMPORARY opd_tensor *values = NULL;
  return sort(cx, self, dim, descending, &values, indices);
}
OPD_BOX(argsort, Tensor, Int, Bool, RetTensor);

static opd_status topk(opd_ctx *cx, const opd_tensor *self, int64_t k, int64_t dim, bool largest,
                       bool sorted, opd_tensor **values, opd_tensor **indices) {
  (void)sorted; /* they always are */
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &d, cx->err));
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  int64_t n = self->ndim ? self->size[d] : 1;
  if (k < 0 || k > n)
    return opd_bad_argument(cx->err, "k", "expected 0 to %" PRId64 ", got %" PRId64, n, k);
  int64_t size[OPD_MAX_DIMS];
  memcpy(size, self->size, (size_t)self->ndim * sizeof *size);
  size[d] = k;
  OPD_TRY(opd_tensor_new(cx, self->dtype, (size_t)self->ndim, size, values));
  OPD_TRY(opd_tensor_new(cx, OPD_I64, (size_t)self->ndim, size, indices));
  return first_along(cx, self, d, largest, *values, *indices);
}
OPD_BOX(topk, Tensor, Int, Int, Bool, Bool, RetTensor, RetTensor);

const opd_impl opd_sorting_impls[] = {
    {"aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, "
     "Tensor indices)",
     "CPU Meta", &sort_kernel},
    {"aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
     "(Tensor values, Tensor indices)",
     "CPU Meta", &sort_stable_kernel},
    {"aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor", "CPU Meta",
     &argsort_kernel},
    {"aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> "
     "(Tensor values, Tensor indices)",
     "CPU Meta", &topk_kernel},
    {0},
};
