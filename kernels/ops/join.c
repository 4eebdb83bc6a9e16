/* join.c: cat and stack.
 *
 * Note [Bands]: the result is dense, so it is a matrix in which each part has a band of columns.
 * Most parts are such a matrix too, or evenly spaced planes of one. One job copies all those, tile
 * by tile of the result, so that threads share any number of small parts and each cache line is
 * written once. */
#include "geometry.h"
#include "iter.h"
#include "layout.h"
#include "opd/box.h"
#include "promote.h"
#include "sizes.h"

typedef struct {
  opd_list tensors;
  bool adds_last; /* each counts as having one more dimension, at the end */
} parts;

/* `room` holds the part if it differs from the tensor. */
static const opd_tensor *part_at(const parts *p, size_t i, opd_tensor *room) {
  const opd_tensor *t = p->tensors.at[i].tensor;
  if (!p->adds_last) return t;
  *room = *t;
  room->size[t->ndim] = room->stride[t->ndim] = 1;
  room->ndim++;
  return room;
}

/* The shape of the result. */

/* PyTorch lets a tensor of shape [0] join tensors of any shape. Only its dtype counts. */
static bool is_skipped(const opd_tensor *t) { return t->ndim == 1 && t->numel == 0; }

/* What the parts of a concatenation have in common. */
typedef struct {
  opd_geometry model; /* of the first that is not skipped; with no dimensions if all are */
  opd_promotion dtypes;
  opd_format format;
} survey;

static opd_status survey_parts(const parts *p, survey *s, opd_error *err) {
  *s = (survey){0};
  for (size_t i = 0; i < p->tensors.len; i++) {
    opd_tensor room;
    const opd_tensor *t = part_at(p, i, &room);
    if (t->ndim == 0)
      return opd_bad_argument(err, "tensors", "item %zu has no dimension to join along", i);
    if (s->model.ndim == 0 && !is_skipped(t)) s->model = opd_geometry_of(t);
    opd_promotion_add(&s->dtypes, t);
    if (s->format == OPD_CONTIGUOUS_FORMAT) continue;
    opd_format format = opd_layout_suggest_format(t);
    s->format = i == 0 || format == s->format ? format : OPD_CONTIGUOUS_FORMAT;
  }
  return OPD_OK;
}

static opd_status joined_length(const parts *p, const opd_geometry *model, int dim, int64_t *length,
                                opd_error *err) {
  *length = 0;
  for (size_t i = 0; i < p->tensors.len; i++) {
    opd_tensor room;
    const opd_tensor *t = part_at(p, i, &room);
    if (is_skipped(t)) continue;
    bool fits = t->ndim == model->ndim;
    for (int d = 0; fits && d < t->ndim; d++) fits = d == dim || t->size[d] == model->size[d];
    if (!fits)
      return opd_bad_argument(
          err, "tensors", "item %zu has shape %s, which must match %s except in dimension %d", i,
          opd_shape(t).text, opd_sizes((size_t)model->ndim, model->size).text, dim);
    if (__builtin_add_overflow(*length, t->size[dim], length))
      return opd_bad_argument(err, "tensors", "the joined size overflows");
  }
  return OPD_OK;
}

/* Copying. See Note [Bands]. */

enum {
  TILE_BYTES = 64 << 10,
  LONG_RUN_BYTES = 512, /* from here on memcpy beats copy_grid */
  NARROW_BYTES = 64,    /* bands under this are copied several rows at a time */
  LEAST_ROWS = 32,      /* and this many */
  LEAST_PLANE = 64,     /* elements, for a part in several planes */
  FEW_BANDS = 16,
  STRAYS_BETWEEN_PAUSES = 16,
};

typedef struct {
  opd_grid from;
  int64_t plane_rows, plane_step; /* after so many rows the grid starts again, so many bytes on */
  int64_t begin, end;             /* its columns in the result */
} band;

typedef struct {
  const opd_tensor *out;
  int dim;
  int64_t size; /* of an element */
  int64_t rows, columns;
  int64_t tile_rows, tile_columns;
  int order[OPD_MAX_DIMS]; /* the result's dimensions from the innermost */
  int inner;               /* how many of them make up a row */
  band *bands;
  int64_t count;
} joining;

typedef struct {
  int64_t length, step;
} stretch;

/* Takes from `*dim` on, and before `end`, as many dimensions as `t` goes through by one step. */
static stretch take_stretch(const opd_tensor *t, const int **dim, const int *end) {
  stretch s = {1, 1};
  for (; *dim < end; s.length *= t->size[*(*dim)++]) {
    if (t->size[**dim] == 1) continue;
    if (s.length == 1) s.step = t->stride[**dim];
    if (t->stride[**dim] != opd_saturating_product(s.length, s.step)) break;
  }
  return s;
}

/* A part that would be read across its cache lines is better left to the walk, which transposes. */
static bool find_band(const joining *j, const opd_tensor *t, band *b) {
  const int *dim = j->order;
  stretch across = take_stretch(t, &dim, j->order + j->inner);
  if (t->dtype != j->out->dtype || dim < j->order + j->inner) return false;
  stretch down = take_stretch(t, &dim, j->order + t->ndim);
  stretch planes = take_stretch(t, &dim, j->order + t->ndim);
  if (dim < j->order + t->ndim || (down.length > 1 && down.step < across.step)) return false;
  if (planes.length > 1 && (planes.step < across.step || across.length * down.length < LEAST_PLANE))
    return false;
  b->from = (opd_grid){t->data, down.step * j->size, across.step * j->size};
  b->plane_rows = down.length;
  b->plane_step = planes.step * j->size;
  return true;
}

static void copy_rows(int64_t size, int64_t rows, int64_t columns, const opd_grid *to,
                      const opd_grid *from) {
  if (from->column_step != size || (columns * size < LONG_RUN_BYTES && rows > 1)) {
    opd_cpu_move->copy_grid((size_t)size, rows, columns, to, from);
    return;
  }
  for (int64_t r = 0; r < rows; r++)
    memcpy(to->at + r * to->row_step, from->at + r * from->row_step, (size_t)(columns * size));
}

static void copy_block(const joining *j, const band *b, int64_t row, int64_t rows, int64_t begin,
                       int64_t end) {
  for (int64_t last = row + rows; row < last; row += rows) {
    int64_t plane = row < b->plane_rows ? 0 : row / b->plane_rows;
    int64_t within = row - plane * b->plane_rows;
    opd_grid to = {(char *)j->out->data + (row * j->columns + begin) * j->size,
                   j->columns * j->size, j->size};
    opd_grid from = b->from;
    from.at +=
        plane * b->plane_step + within * from.row_step + (begin - b->begin) * from.column_step;
    rows = opd_min(last - row, b->plane_rows - within);
    copy_rows(j->size, rows, end - begin, &to, &from);
  }
}

static const band *first_band_past(const joining *j, int64_t column) {
  int64_t low = 0;
  for (int64_t high = j->count; low < high;) {
    int64_t middle = low + (high - low) / 2;
    if (j->bands[middle].end > column)
      high = middle;
    else
      low = middle + 1;
  }
  return &j->bands[low];
}

static void copy_tiles(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const joining *j = arg;
  int64_t across = opd_divide_up(j->columns, j->tile_columns);
  for (int64_t tile = begin; tile < end; tile++) {
    int64_t row = tile / across * j->tile_rows;
    int64_t left = tile % across * j->tile_columns;
    int64_t right = opd_min(left + j->tile_columns, j->columns);
    for (const band *b = first_band_past(j, left); b < j->bands + j->count && b->begin < right; b++)
      copy_block(j, b, row, opd_min(j->tile_rows, j->rows - row), opd_max(b->begin, left),
                 opd_min(b->end, right));
  }
}

static opd_status copy_bands(opd_ctx *cx, joining *j) {
  if (j->count == 0) return OPD_OK;
  int64_t area = TILE_BYTES / j->size;
  bool narrow = j->columns / j->count * j->size < NARROW_BYTES;
  int64_t widest = narrow ? area / opd_min(j->rows, LEAST_ROWS) : area;
  int64_t across = opd_divide_up(j->columns, widest);
  j->tile_columns = opd_divide_up(j->columns, across);
  j->tile_rows = area / j->tile_columns;
  return opd_parallel(
      cx, opd_divide_up(j->rows, j->tile_rows) * opd_divide_up(j->columns, j->tile_columns), 1,
      copy_tiles, j);
}

static void do_nothing(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)arg, (void)begin, (void)end, (void)scratch;
}

/* Lists the parts that are bands, and copies the others one by one. */
static opd_status sort_out(opd_ctx *cx, const parts *p, joining *j) {
  int64_t column = 0;
  int strays = 0;
  for (size_t i = 0; i < p->tensors.len; i++) {
    opd_tensor room;
    const opd_tensor *t = part_at(p, i, &room);
    if (t->numel == 0) continue;
    band b = {.begin = column, .end = column + t->size[j->dim] * j->out->stride[j->dim]};
    column = b.end;
    if (find_band(j, t, &b)) {
      j->bands[j->count++] = b;
      continue;
    }
    opd_tensor window = *j->out; /* a view that no one else sees, so it needs no reference */
    window.size[j->dim] = t->size[j->dim];
    window.numel = t->numel;
    window.data = (char *)window.data + b.begin * j->size;
    OPD_TRY(opd_copy_fresh(cx, &window, t));
    if (++strays % STRAYS_BETWEEN_PAUSES == 0) OPD_TRY(opd_parallel(cx, 1, 1, do_nothing, NULL));
  }
  return OPD_OK;
}

static opd_status copy_parts(opd_ctx *cx, const parts *p, int dim, opd_format format,
                             const opd_tensor *out) {
  band few[FEW_BANDS];
  joining j = {out, dim, (int64_t)opd_dtype_size(out->dtype), .bands = few};
  j.columns = out->size[dim] * out->stride[dim];
  j.rows = out->numel / j.columns;
  opd_layout_order(format, out->ndim, j.order);
  while (j.order[j.inner++] != dim) continue;
  opd_tensor *many = NULL;
  if (p->tensors.len > FEW_BANDS) {
    OPD_TRY(
        opd_tensor_new(cx, OPD_U8, 1, &(int64_t){(int64_t)(p->tensors.len * sizeof *few)}, &many));
    j.bands = many->data;
  }
  opd_status status = sort_out(cx, p, &j);
  if (status == OPD_OK) status = copy_bands(cx, &j);
  opd_tensor_release(many);
  return status;
}

/* The operators. */

static opd_status join(opd_ctx *cx, const parts *p, int64_t dim, opd_tensor **out) {
  survey s;
  OPD_TRY(survey_parts(p, &s, cx->err));
  opd_dtype dtype = opd_promotion_result(&s.dtypes);
  opd_geometry *g = &s.model;
  if (g->ndim == 0) return opd_tensor_new(cx, dtype, 1, &(int64_t){0}, out);
  int at;
  int64_t length;
  OPD_TRY(opd_wrap_dim("dim", dim, g->ndim, &at, cx->err));
  OPD_TRY(joined_length(p, g, at, &length, cx->err));
  g->size[at] = length;
  OPD_TRY(opd_layout_of_format(s.format, g->ndim, g->size, g->stride, cx->err));
  OPD_TRY(opd_tensor_new_strided(cx, dtype, cx->device, (size_t)g->ndim, g->size, g->stride, out));
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  return copy_parts(cx, p, at, s.format, *out);
}

static opd_status expect_some(opd_list tensors, opd_error *err) {
  return tensors.len ? OPD_OK : opd_bad_argument(err, "tensors", "expected at least one tensor");
}

static opd_status cat(opd_ctx *cx, opd_list tensors, int64_t dim, opd_tensor **out) {
  OPD_TRY(expect_some(tensors, cx->err));
  return join(cx, &(parts){tensors}, dim, out);
}
OPD_BOX(cat, TensorList, Int, RetTensor);

/* Before an existing dimension, it joins along that one and then splits it. As in PyTorch it serves
 * every backend, so the dispatcher has not compared the devices. */
static opd_status stack(opd_ctx *cx, opd_list tensors, int64_t dim, opd_tensor **out) {
  OPD_TRY(expect_some(tensors, cx->err));
  const opd_tensor *first = tensors.at[0].tensor;
  int at;
  OPD_TRY(opd_expect_rank_fits("tensors", (size_t)first->ndim + 1, cx->err));
  OPD_TRY(opd_wrap_dim("dim", dim, first->ndim + 1, &at, cx->err));
  opd_device device = cx->device == OPD_META ? first->device : cx->device;
  for (size_t i = 0; i < tensors.len; i++) {
    const opd_tensor *t = tensors.at[i].tensor;
    if (t->device != device)
      return opd_bad_argument(cx->err, "tensors", "item %zu is on %s, but expected %s", i,
                              opd_device_name(t->device), opd_device_name(device));
    if (t->ndim != first->ndim ||
        memcmp(t->size, first->size, (size_t)t->ndim * sizeof *t->size) != 0)
      return opd_bad_argument(cx->err, "tensors", "item %zu has shape %s, but item 0 has %s", i,
                              opd_shape(t).text, opd_shape(first).text);
  }
  if (at == first->ndim) return join(cx, &(parts){tensors, true}, at, out);
  OPD_TRY(join(cx, &(parts){tensors}, at, out));
  opd_tensor *joined = *out;
  opd_geometry g = opd_geometry_of(joined);
  opd_geometry_insert(&g, at, (int64_t)tensors.len, first->size[at] * g.stride[at]);
  g.size[at + 1] = first->size[at];
  OPD_TRY(opd_view_as(cx, joined, &g, out));
  opd_tensor_release(joined);
  return OPD_OK;
}
OPD_BOX(stack, TensorList, Int, RetTensor);

const opd_impl opd_join_impls[] = {
    {"aten::cat(Tensor[] tensors, int dim=0) -> Tensor", "CPU Meta", &cat_kernel},
    {"aten::stack(Tensor[] tensors, int dim=0) -> Tensor", OPD_ANY_DEVICE, &stack_kernel},
    {0},
};
