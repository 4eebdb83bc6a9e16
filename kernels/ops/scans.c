/* scans.c: cumsum, and diff, which undoes it.
 *
 * A sum runs in order along its dimension, in float64 or int64, so it needs no more than one pass
 * and can't depend on threads. Those share out the other dimensions. */
#include <inttypes.h>

#include "compose.h"
#include "iter.h"
#include "kernels.h"
#include "normalize.h"
#include "opd/box.h"
#include "sizes.h"
#include "temporary.h"

enum {
  TILE = 4096, /* elements that are widened at once */
  PIECE = 1 << 15,
  WIDEST = 1024, /* columns in a strip */
};

/* The tensor is `outer` matrices, summed down their columns. An item is a strip of the columns of
 * `together` matrices. A wave takes each item `chunk` rows further. */
typedef struct {
  const char *in;
  char *out;
  opd_dtype dtype, wide;
  int64_t outer, rows, columns;
  int64_t width, strips, together;
  int64_t chunk, first_row;
  int64_t *carries; /* by item, if there is more than one wave */
} scan;

/* `carry` is NULL, or the row of sums that came before. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type. */
#define ACCUMULATE(name, type)                                                   \
  static void name(type *sums, const type *carry, int64_t rows, int64_t width) { \
    if (width == 1) {                                                            \
      type sum = carry ? *carry : 0;                                             \
      for (int64_t i = 0; i < rows; i++) sums[i] = sum += sums[i];               \
      return;                                                                    \
    }                                                                            \
    for (int64_t i = 0; carry && i < width; i++) sums[i] += carry[i];            \
    for (int64_t i = width; i < rows * width; i++) sums[i] += sums[i - width];   \
  }
/* NOLINTBEGIN(bugprone-macro-parentheses) */
/* NOLINTEND(bugprone-macro-parentheses) */
ACCUMULATE(accumulate_floats, double)
ACCUMULATE(accumulate_integers, uint64_t)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Scans `rows` rows of each of `matrices`, from element `first` on. There are several only if they
 * are whole. Leaves the last row in `carry`, and starts from that if it `continues`. */
static void scan_tile(const scan *s, int64_t first, int64_t matrices, int64_t rows, int64_t width,
                      void *carry, bool continues, int64_t *tile) {
  const int64_t size = (int64_t)opd_dtype_size(s->dtype);
  const int64_t lines = width == s->columns ? 1 : rows;
  const int64_t length = matrices * rows * width / lines;
  for (int64_t i = 0; i < lines; i++)
    opd_cpu_move->convert(length, tile + i * length, s->wide,
                          s->in + (first + i * s->columns) * size, s->dtype);
  for (int64_t m = 0; m < matrices; m++) {
    void *sums = tile + m * rows * width;
    if (s->wide == OPD_F64)
      accumulate_floats(sums, continues ? carry : NULL, rows, width);
    else
      accumulate_integers(sums, continues ? carry : NULL, rows, width);
  }
  memcpy(carry, tile + (rows - 1) * width, (size_t)width * sizeof *tile);
  for (int64_t i = 0; i < lines; i++)
    opd_cpu_move->convert(length, s->out + (first + i * s->columns) * size, s->dtype,
                          tile + i * length, s->wide);
}

static void scan_items(void *arg, int64_t begin, int64_t end, void *scratch) {
  const scan *s = arg;
  int64_t *tile = scratch;
  const int64_t step = TILE / s->width;
  const int64_t last_row = s->first_row + opd_min(s->chunk, s->rows - s->first_row);
  for (int64_t i = begin; i < end; i++) {
    int64_t matrix = i / s->strips * s->together;
    int64_t column = i % s->strips * s->width;
    int64_t *carry = s->carries ? s->carries + i * s->width : tile + TILE;
    for (int64_t row = s->first_row; row < last_row; row += step) {
      scan_tile(s, (matrix * s->rows + row) * s->columns + column,
                opd_min(s->together, s->outer - matrix), opd_min(step, last_row - row),
                opd_min(s->width, s->columns - column), carry, row > 0, tile);
    }
  }
}

/* `out` is new and contiguous. */
static opd_status run_scan(opd_ctx *cx, const opd_tensor *out, const opd_tensor *self, int dim) {
  if (cx->device == OPD_META || out->numel == 0) return OPD_OK;
  bool fits = self->dtype == out->dtype && opd_tensor_is_contiguous(self);
  if (!fits) OPD_TRY(opd_copy_fresh(cx, out, self));
  scan s = {fits ? self->data : out->data,
            out->data,
            out->dtype,
            opd_dtype_is_float(out->dtype) ? OPD_F64 : OPD_I64,
            .rows = out->ndim ? out->size[dim] : 1,
            .columns = out->ndim ? out->stride[dim] : 1};
  s.outer = out->numel / (s.rows * s.columns);
  s.width = opd_min(s.columns, WIDEST);
  s.strips = opd_divide_up(s.columns, s.width);
  s.together = s.strips == 1 ? opd_max(TILE / (s.rows * s.columns), 1) : 1;
  s.chunk = opd_min(PIECE / s.width, s.rows);
  int64_t items = opd_divide_up(s.outer, s.together) * s.strips;
  OPD_TEMPORARY opd_tensor *carries = NULL;
  if (s.chunk < s.rows)
    OPD_TRY(opd_tensor_new(cx, s.wide, 2, (int64_t[]){items, s.width}, &carries));
  s.carries = opd_data_or_null(carries);
  int64_t grain = opd_max(PIECE / (s.together * s.chunk * s.width), 1);
  for (; s.first_row < s.rows; s.first_row += s.chunk)
    OPD_TRY(opd_parallel(cx, items, grain, scan_items, &s));
  return OPD_OK;
}

static opd_status cumsum(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_dtype dtype,
                         opd_tensor **out) {
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &d, cx->err));
  if (!dtype) dtype = opd_dtype_is_float(self->dtype) ? self->dtype : OPD_I64;
  OPD_TRY(opd_tensor_new(cx, dtype, (size_t)self->ndim, self->size, out));
  return run_scan(cx, *out, self, d);
}
OPD_BOX(cumsum, Tensor, Int, OptScalarType, RetTensor);

static opd_status cumsum_(opd_ctx *cx, opd_tensor *self, int64_t dim, opd_dtype dtype,
                          opd_tensor **out) {
  if (dtype) OPD_TRY(opd_expect_dtype("self", self, dtype, cx->err));
  OPD_TEMPORARY opd_tensor *sums = NULL;
  OPD_TRY(cumsum(cx, self, dim, self->dtype, &sums));
  *out = opd_tensor_retain(self);
  return opd_copy(cx, self, sums);
}
OPD_BOX(cumsum_, MutTensor, Int, OptScalarType, RetTensor);

/* Replaces `*t` with the differences of its elements that are `gap` apart. */
static opd_status subtract_shifted(opd_ctx *cx, opd_tensor **t, int dim, int64_t gap) {
  const opd_tensor *whole = *t;
  OPD_TEMPORARY opd_tensor *later = NULL;
  OPD_TEMPORARY opd_tensor *earlier = NULL;
  opd_value of = opd_value_tensor(whole);
  int64_t length = whole->size[dim];
  OPD_TRY(OPD_CALL(cx, "aten::slice.Tensor", &later, of, opd_value_int(dim), opd_value_int(gap)));
  OPD_TRY(OPD_CALL(cx, "aten::slice.Tensor", &earlier, of, opd_value_int(dim), opd_value_int(0),
                   opd_value_int(length - gap)));
  return OPD_CALL(cx, whole->dtype == OPD_BOOL ? "aten::ne.Tensor" : "aten::sub.Tensor", t,
                  opd_value_tensor(later), opd_value_tensor(earlier));
}

static opd_status diff(opd_ctx *cx, const opd_tensor *self, int64_t n, int64_t dim,
                       const opd_tensor *prepend, const opd_tensor *append, opd_tensor **out) {
  if (self->ndim == 0) return opd_bad_argument(cx->err, "self", "expected 1 or more dimensions");
  if (n < 0) return opd_bad_argument(cx->err, "n", "must not be negative, got %" PRId64, n);
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &d, cx->err));
  const opd_tensor *given[] = {prepend, self, append};
  opd_value parts[3];
  size_t count = 0;
  for (int i = 0; i < 3; i++) {
    if (!given[i]) continue;
    int64_t size[OPD_MAX_DIMS];
    memcpy(size, self->size, sizeof size);
    if (d < given[i]->ndim) size[d] = given[i]->size[d];
    OPD_TRY(opd_expect_sizes(i == 0 ? "prepend" : "append", given[i], (size_t)self->ndim, size,
                             cx->err));
    parts[count++] = opd_value_tensor(given[i]);
  }
  if (n == 0) return OPD_CALL(cx, "aten::clone", out, opd_value_tensor(self));
  if (count > 1)
    OPD_TRY(OPD_CALL(cx, "aten::cat", out, opd_value_list(parts, count), opd_value_int(d)));
  else
    *out = opd_tensor_retain(self);
  /* Where no element will result, one step gives the shape. */
  if ((*out)->device == OPD_META || (*out)->numel == 0 || n >= (*out)->size[d])
    return subtract_shifted(cx, out, d, opd_min(n, (*out)->size[d]));
  for (; n > 0; n--) OPD_TRY(subtract_shifted(cx, out, d, 1));
  return OPD_OK;
}
OPD_BOX(diff, Tensor, Int, Int, OptTensor, OptTensor, RetTensor);

const opd_impl opd_scans_impls[] = {
    {"aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", "CPU Meta",
     &cumsum_kernel},
    {"aten::cumsum_(Tensor(a!) self, int dim, *, ScalarType? dtype=None) -> Tensor(a!)", "CPU Meta",
     &cumsum__kernel},
    {"aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> "
     "Tensor",
     "CompositeImplicitAutograd", &diff_kernel},
    {0},
};
