#include "normalize.h"

#include "iter.h"
#include "sizes.h"
#include "temporary.h"

enum {
  PIECE = 1 << 14, /* elements between chances to pause, and in a segment of a long row */
  ROW_COST = 48,   /* of starting and ending a row, in elements */
  FAN_IN = 256,    /* summaries that one item merges */
};

typedef struct {
  const opd_norm *norm;
  opd_dtype dtype;
  opd_rows rows;
  /* For long rows. Merging leaves a row's summary in that of its first segment. */
  opd_summary *summaries;
  int64_t segments; /* in a row */
  int64_t gap;      /* between the summaries that are still to be merged */
  /* For columns: `rows.count` matrices, with `rows.length` rows of this many elements. */
  int64_t width;
} job;

static const void *skip(const void *elements, int64_t count, opd_dtype dtype) {
  return elements ? (const char *)elements + count * (int64_t)opd_dtype_size(dtype) : NULL;
}

/* The same rows, from element `first` of the tensor on. */
static opd_rows rows_from(const job *j, int64_t first) {
  opd_rows rows = j->rows;
  rows.out = (void *)skip(rows.out, first, j->dtype);
  rows.in = skip(rows.in, first, j->dtype);
  rows.grad = skip(rows.grad, first, j->dtype);
  if (rows.mean) {
    rows.mean = (void *)skip(rows.mean, first / rows.length, opd_parameter_dtype(j->dtype));
    rows.rstd = (void *)skip(rows.rstd, first / rows.length, opd_parameter_dtype(j->dtype));
  }
  return rows;
}

static void run_rows(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  opd_rows rows = rows_from(j, begin * j->rows.length);
  rows.count = end - begin;
  j->norm->rows(&rows, scratch);
}

/* Long rows. */

static opd_rows segment_at(const job *j, int64_t index) {
  int64_t first = index % j->segments * PIECE;
  opd_dtype affine_dtype = opd_parameter_dtype(j->dtype);
  opd_rows segment = rows_from(j, index / j->segments * j->rows.length + first);
  segment.count = 1;
  segment.first = first;
  segment.length = opd_min(PIECE, j->rows.length - first);
  segment.weight = skip(segment.weight, first, affine_dtype);
  segment.bias = skip(segment.bias, first, affine_dtype);
  return segment;
}

static void summarise_segments(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  for (int64_t i = begin; i < end; i++) {
    opd_rows segment = segment_at(j, i);
    j->summaries[i] = j->norm->summarise(&segment, scratch);
  }
}

static int64_t groups_per_row(const job *j) { return opd_divide_up(j->segments, j->gap * FAN_IN); }

static void merge_groups(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const job *j = arg;
  for (int64_t i = begin; i < end; i++) {
    opd_summary *row = j->summaries + i / groups_per_row(j) * j->segments;
    int64_t first = i % groups_per_row(j) * j->gap * FAN_IN;
    for (int64_t s = first + j->gap; s < opd_min(first + j->gap * FAN_IN, j->segments); s += j->gap)
      row[first] = j->norm->merge(row[first], row[s]);
  }
}

static void apply_to_segments(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const job *j = arg;
  for (int64_t i = begin; i < end; i++) {
    opd_rows segment = segment_at(j, i);
    j->norm->apply(&segment, j->summaries[i - i % j->segments]);
  }
}

static opd_status run_long_rows(opd_ctx *cx, job *j) {
  enum { GROUPS_PER_PIECE = 16 };
  j->segments = opd_divide_up(j->rows.length, PIECE);
  int64_t size[] = {j->rows.count * j->segments, sizeof(opd_summary) / sizeof(double)};
  opd_tensor *summaries;
  OPD_TRY(opd_tensor_new(cx, OPD_F64, 2, size, &summaries));
  j->summaries = summaries->data;
  opd_status status = opd_parallel(cx, size[0], 1, summarise_segments, j);
  for (j->gap = 1; j->gap < j->segments && status == OPD_OK; j->gap *= FAN_IN)
    status = opd_parallel(cx, j->rows.count * groups_per_row(j), GROUPS_PER_PIECE, merge_groups, j);
  if (status == OPD_OK) status = opd_parallel(cx, size[0], 1, apply_to_segments, j);
  opd_tensor_release(summaries);
  return status;
}

opd_status opd_normalize_dense(opd_ctx *cx, const opd_norm *norm, opd_dtype dtype, opd_rows rows) {
  job j = {norm, dtype, rows};
  if (rows.length > norm->longest) return run_long_rows(cx, &j);
  return opd_parallel(cx, rows.count, opd_divide_up(PIECE, rows.length + ROW_COST), run_rows, &j);
}

/* Points the job at its elements. Those that are strided or of another dtype are copied to `out`,
 * and worked on there. */
static opd_status take_input(opd_ctx *cx, job *j, const opd_tensor *out, const opd_tensor *in) {
  bool fits = in->dtype == out->dtype && opd_tensor_is_contiguous(in);
  j->rows.out = out->data;
  j->rows.in = fits ? in->data : out->data;
  return fits ? OPD_OK : opd_copy_fresh(cx, out, in);
}

opd_status opd_normalize_rows(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                              const opd_tensor *in, opd_rows rows) {
  if (out->device == OPD_META || out->numel == 0) return OPD_OK;
  job j = {norm, out->dtype, rows};
  j.rows.count = out->numel / rows.length;
  OPD_TRY(take_input(cx, &j, out, in));
  return opd_normalize_dense(cx, norm, j.dtype, j.rows);
}

/* Columns. */

static void run_strips(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  int64_t strips = opd_divide_up(j->width, OPD_STRIP_WIDTH);
  for (int64_t i = begin; i < end; i++) {
    int64_t column = i % strips * OPD_STRIP_WIDTH;
    opd_rows at = rows_from(j, i / strips * j->rows.length * j->width + column);
    opd_strip strip = {at.out, at.in, opd_min(OPD_STRIP_WIDTH, j->width - column), at.length,
                       j->width};
    j->norm->columns(&strip, scratch);
  }
}

void opd_strides_along(const opd_tensor *contiguous, int dim, int64_t *stride) {
  for (int d = 0; d < contiguous->ndim; d++)
    stride[d] = d == dim ? 1 : contiguous->stride[d] * (d > dim ? contiguous->size[dim] : 1);
}

/* Works in a copy whose strides make rows of the columns. */
static opd_status run_transposed(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                                 const opd_tensor *in, int dim) {
  int64_t stride[OPD_MAX_DIMS];
  opd_strides_along(out, dim, stride);
  OPD_TEMPORARY opd_tensor *copy = NULL;
  OPD_TRY(opd_tensor_new_strided(cx, out->dtype, out->device, (size_t)out->ndim, out->size, stride,
                                 &copy));
  OPD_TRY(opd_copy_fresh(cx, copy, in));
  opd_rows rows = {copy->data, copy->data, out->numel / out->size[dim], out->size[dim]};
  OPD_TRY(opd_normalize_dense(cx, norm, out->dtype, rows));
  return opd_copy_fresh(cx, out, copy);
}

opd_status opd_normalize_along(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                               const opd_tensor *in, int dim) {
  if (out->device == OPD_META || out->numel == 0) return OPD_OK;
  opd_rows rows = {.length = out->ndim ? out->size[dim] : 1};
  int64_t width = out->ndim ? out->stride[dim] : 1;
  if (width == 1) return opd_normalize_rows(cx, norm, out, in, rows);
  if (!norm->columns || rows.length > OPD_STRIP_LENGTH)
    return run_transposed(cx, norm, out, in, dim);
  job j = {norm, out->dtype, rows, .width = width};
  j.rows.count = out->numel / (rows.length * width);
  OPD_TRY(take_input(cx, &j, out, in));
  int64_t grain = opd_divide_up(PIECE, OPD_STRIP_WIDTH * rows.length + ROW_COST);
  return opd_parallel(cx, j.rows.count * opd_divide_up(width, OPD_STRIP_WIDTH), grain, run_strips,
                      &j);
}

/* Channels. Each sample is a matrix, and an item is a block of its rows or a segment of one. */

typedef struct {
  opd_channels all;
  opd_dtype dtype;
  int64_t rows, length;
  int64_t block, blocks, segments;
} channel_job;

static void rescale_items(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const channel_job *j = arg;
  const opd_channels *c = &j->all;
  const opd_dtype wide = opd_parameter_dtype(j->dtype);
  for (int64_t i = begin; i < end; i++) {
    int64_t column = i % j->segments * PIECE;
    int64_t row = i / j->segments % j->blocks * j->block;
    int64_t sample = i / j->segments / j->blocks;
    int64_t first = (sample * j->rows + row) * j->length + column;
    int64_t k = (c->per_sample ? sample * c->channels : 0) + (c->channels_last ? column : row);
    opd_rescaling item = {(void *)skip(c->out, first, j->dtype),
                          skip(c->in, first, j->dtype),
                          opd_min(j->block, j->rows - row),
                          opd_min(PIECE, j->length - column),
                          skip(c->centre, k, wide),
                          skip(c->scale, k, wide),
                          skip(c->shift, k, wide),
                          skip(c->grad, first, j->dtype),
                          skip(c->gain, k, wide)};
    (c->channels_last ? opd_cpu_rescale->by_column : opd_cpu_rescale->by_row)[j->dtype](&item);
  }
}

opd_status opd_rescale_channels(opd_ctx *cx, opd_dtype dtype, opd_channels c) {
  enum { LINE_COST = 8, ITEM_COST = 128 };
  bool either = c.pixels == 1 || c.channels == 1; /* the two formats are the same */
  if (either) c.channels_last = c.channels > 1;
  if (!c.per_sample && (either || c.channels_last)) {
    c.pixels *= c.samples;
    c.samples = 1;
  }
  channel_job j = {c, dtype, c.channels_last ? c.pixels : c.channels,
                   c.channels_last ? c.channels : c.pixels};
  j.block = opd_min(opd_max(PIECE / (j.length + LINE_COST), 1), j.rows);
  j.blocks = opd_divide_up(j.rows, j.block);
  j.segments = opd_divide_up(j.length, PIECE);
  int64_t grain = opd_divide_up(PIECE, j.block * (j.length + LINE_COST) + ITEM_COST);
  return opd_parallel(cx, c.samples * j.blocks * j.segments, grain, rescale_items, &j);
}

/* Staging. */

static bool is_laid_out(const opd_tensor *t, opd_dtype dtype, const int64_t *stride) {
  if (t->dtype != dtype) return false;
  if (!stride) return opd_tensor_is_contiguous(t);
  for (int d = 0; d < t->ndim; d++) {
    if (t->size[d] > 1 && t->stride[d] != stride[d]) return false;
  }
  return true;
}

opd_status opd_stage_result(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype,
                            const int64_t *stride, opd_tensor **staged) {
  if (t && !is_laid_out(t, dtype, stride))
    return opd_tensor_new_strided(cx, dtype, cx->device, (size_t)t->ndim, t->size, stride, staged);
  *staged = t ? opd_tensor_retain(t) : NULL;
  return OPD_OK;
}

opd_status opd_stage_input(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, const int64_t *stride,
                           opd_tensor **staged) {
  OPD_TRY(opd_stage_result(cx, t, dtype, stride, staged));
  return opd_stage_copy(cx, *staged, t);
}

opd_status opd_stage_copy(opd_ctx *cx, const opd_tensor *to, const opd_tensor *from) {
  return to == from ? OPD_OK : opd_copy_fresh(cx, to, from);
}
