/* pooling.c: small windows of floats, in one pass and with no temporary tensor. They have two
 * dimensions, or with channels last three: then the rows of all their planes make one list.
 *
 * Both formats come down to an opd_patch. With channels last, its windows are the channels of one
 * position, read in place. Otherwise they are the positions of one row.
 *
 * Note [Phases]: for a row's taps to be dense runs, a band of rows is copied to scratch memory with
 * its padding, and dealt out to as many phases as the stride. Column x of the band is then at
 * x / stride in phase x % stride. */
#include "pooling.h"

#include <math.h>

#include "loops.h"
#include "sizes.h"

enum {
  MAX_EXTENT = 32,   /* of a window's side, with its dilation */
  MAX_STRIDE = 8,    /* for phases */
  MAX_COLUMNS = 512, /* of the result, in a tile */
  BAND = 4096,       /* elements, so that a band and its phases stay in the first cache */
  PIECE = 1 << 18,   /* taps */
  RUN_COST = 32,     /* of starting a run of taps, in taps */
  MAX_BAND = MAX_EXTENT * (MAX_COLUMNS * MAX_STRIDE + MAX_EXTENT),
};

/* A tile is some rows and columns of one plane of the result, which has one channel or all. */
typedef struct {
  const opd_axis *z, *y, *x;
  const opd_tensor *self, *out;
  int64_t *indices;
  opd_patch_loop *loop;
  float padding;
  int64_t depth;
  int64_t rows, columns; /* of a whole tile */
  int64_t down, across;  /* how many tiles a plane has */
  int64_t pitch;         /* of a row in one phase */
} job;

typedef struct {
  float band[MAX_BAND], phases[MAX_BAND];
  opd_span spans[MAX_COLUMNS];
  float divisors[MAX_COLUMNS];
  int32_t skips[MAX_COLUMNS];
  int64_t row_at[MAX_EXTENT], column_at[MAX_EXTENT];
  int32_t row_index[MAX_EXTENT];
} workspace;
_Static_assert(sizeof(workspace) <= OPD_SCRATCH_SIZE, "a workspace fits in scratch memory");

typedef struct {
  int64_t plane, top, bottom, left, columns;
} tile;

static const opd_axis *planes_of(const opd_windows *windows) {
  static const opd_axis one = {opd_span_sliding, 1, 1, 1, .kernel = 1, .stride = 1, .dilation = 1};
  return windows->dims == 3 ? windows->axis : &one;
}

static int64_t extent(const opd_axis *axis) { return (axis->kernel - 1) * axis->dilation + 1; }

static int64_t band_rows(const job *j, int64_t rows) {
  return opd_min((rows - 1) * j->y->stride + extent(j->y), j->y->in);
}

static const void *input_at(const job *j, int64_t plane, int64_t y, int64_t x) {
  int64_t at = ((plane * j->y->in + y) * j->x->in + x) * j->depth;
  return (const char *)j->self->data + at * (int64_t)opd_dtype_size(j->self->dtype);
}

static opd_patch patch_for(const job *j, const workspace *w) {
  return (opd_patch){.row_at = w->row_at,
                     .column_at = w->column_at,
                     .out_dtype = j->out->dtype,
                     .row_index = w->row_index,
                     .column_index = (int32_t)j->x->dilation};
}

static void aim(const job *j, const tile *t, int64_t y, int64_t x, opd_patch *patch) {
  int64_t at = ((t->plane * j->y->out + y) * j->x->out + x) * j->depth;
  patch->out = (char *)j->out->data + at * (int64_t)opd_dtype_size(j->out->dtype);
  if (j->indices) patch->indices = j->indices + at;
}

static void prepare_channels(const job *j, const tile *t, workspace *w) {
  for (int64_t i = 0; i < t->columns; i++) w->spans[i] = opd_span_at(j->x, t->left + i);
  for (int64_t i = 0; i < j->x->longest; i++) w->column_at[i] = i * j->x->dilation * j->depth;
}

static void fold_channels(const job *j, const tile *t, workspace *w) {
  opd_patch patch = patch_for(j, w);
  opd_span planes = opd_span_at(j->z, t->plane % j->z->out);
  int64_t plane = t->plane / j->z->out * j->z->in + planes.first;
  patch.length = j->depth;
  for (int64_t y = t->top; y < t->bottom; y++) {
    opd_span rows = opd_span_at(j->y, y);
    patch.rows = 0;
    for (int64_t z = 0; z < planes.count; z++) {
      for (int64_t i = 0; i < rows.count; i++, patch.rows++) {
        int64_t index = (z * planes.step * j->y->in + i * rows.step) * j->x->in;
        w->row_index[patch.rows] = (int32_t)index;
        w->row_at[patch.rows] = index * j->depth;
      }
    }
    for (int64_t i = 0; i < t->columns; i++) {
      const opd_span *columns = &w->spans[i];
      patch.columns = columns->count;
      if (patch.rows && columns->count) patch.in = input_at(j, plane, rows.first, columns->first);
      patch.divisor = (float)planes.divisor * (float)rows.divisor * (float)columns->divisor;
      patch.corner = (int32_t)((planes.first * j->y->in + rows.first) * j->x->in + columns->first);
      aim(j, t, y, t->left + i, &patch);
      j->loop(&patch);
    }
  }
}

/* The band's padding is written here alone, for all tiles with the same columns. */
static void prepare_rows(const job *j, const tile *t, workspace *w) {
  const opd_axis *x = j->x;
  for (int64_t i = 0; i < t->columns; i++) {
    opd_span span = opd_span_at(x, t->left + i);
    w->divisors[i] = (float)span.divisor;
    w->skips[i] = (int32_t)(span.first - ((t->left + i) * x->stride - x->padding));
  }
  int64_t phase = band_rows(j, j->rows) * j->pitch;
  for (int64_t i = 0; i < x->kernel; i++)
    w->column_at[i] = i * x->dilation % x->stride * phase + i * x->dilation / x->stride;
  for (int64_t i = 0; i < j->y->kernel; i++) {
    w->row_at[i] = i * j->y->dilation * j->pitch;
    w->row_index[i] = (int32_t)(i * j->y->dilation * x->in);
  }
  float padding = j->padding;
  opd_cpu_move->copy_grid(sizeof padding, 1, phase * x->stride,
                          &(opd_grid){(char *)w->band, 0, sizeof padding},
                          &(opd_grid){(char *)&padding});
}

/* See Note [Phases]. */
static void fold_rows(const job *j, const tile *t, workspace *w) {
  const opd_axis *y = j->y;
  const opd_axis *x = j->x;
  int64_t width = j->pitch * x->stride;
  int64_t origin = t->left * x->stride - x->padding;
  int64_t left = opd_max(origin, 0);
  int64_t top = opd_max(t->top * y->stride - y->padding, 0);
  int64_t bottom = opd_min((t->bottom - 1) * y->stride - y->padding + extent(y), y->in);
  for (int64_t row = top; row < bottom; row++) {
    opd_cpu_move->convert(opd_min(origin + width, x->in) - left,
                          w->band + (row - top) * width + (left - origin), OPD_F32,
                          input_at(j, t->plane, row, left), j->self->dtype);
  }
  const float *phases = x->stride == 1 ? w->band : w->phases;
  if (x->stride > 1)
    opd_cpu_pooling_patch->deal(band_rows(j, j->rows) * j->pitch, x->stride, w->phases, w->band);

  opd_patch patch = patch_for(j, w);
  patch.columns = x->kernel;
  patch.length = t->columns;
  patch.divisors = w->divisors;
  patch.window_index = (int32_t)x->stride;
  patch.skips = w->skips;
  for (int64_t row = t->top; row < t->bottom; row++) {
    opd_span rows = opd_span_at(y, row);
    patch.rows = rows.count;
    patch.in = phases + (rows.first - top) * j->pitch;
    patch.divisor = (float)rows.divisor;
    patch.corner = (int32_t)(rows.first * x->in + origin);
    aim(j, t, row, t->left, &patch);
    j->loop(&patch);
  }
}

/* Tiles are numbered so that those with the same columns follow each other. */
static void fold_tiles(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  int64_t planes = j->out->numel / (j->y->out * j->x->out * j->depth);
  tile t = {.left = -1};
  for (int64_t i = begin; i < end; i++) {
    int64_t left = i / j->down / planes * j->columns;
    t.plane = i / j->down % planes;
    t.top = i % j->down * j->rows;
    t.bottom = opd_min(t.top + j->rows, j->y->out);
    if (left != t.left) {
      t.left = left;
      t.columns = opd_min(j->columns, j->x->out - left);
      (j->depth > 1 ? prepare_channels : prepare_rows)(j, &t, scratch);
    }
    if (j->depth > 1)
      fold_channels(j, &t, scratch);
    else
      fold_rows(j, &t, scratch);
  }
}

static bool is_whole(const opd_axis *axis) {
  return axis->out == 1 && axis->in <= OPD_WHOLE_AREA && opd_span_at(axis, 0).count == axis->in;
}

static bool averages_whole_images(const opd_windows *windows, opd_taps taps, const opd_tensor *self,
                                  const opd_tensor *out) {
  const opd_axis *axes = windows->axis;
  return windows->dims == 2 && taps == OPD_TAPS_AVERAGE && opd_windows_depth(windows, self) == 1 &&
         self->dtype == out->dtype && is_whole(&axes[0]) && is_whole(&axes[1]) &&
         axes[0].in * axes[1].in <= OPD_WHOLE_AREA;
}

static opd_status average_whole_images(opd_ctx *cx, const opd_axis *axes, const opd_tensor *self,
                                       const opd_tensor *out) {
  opd_whole_images w = {
      self->dtype, self->data, out->data, axes[0].in * axes[1].in,
      (float)opd_span_at(&axes[0], 0).divisor * (float)opd_span_at(&axes[1], 0).divisor};
  int64_t grain = opd_round_up(PIECE / 4 / (w.area + RUN_COST), 4);
  return opd_parallel(cx, out->numel, grain, opd_cpu_pooling_patch->average_whole, &w);
}

bool opd_pooling_suits(const opd_windows *windows, opd_taps taps, const opd_tensor *self,
                       const opd_tensor *out) {
  if (windows->dims < 2 || taps == OPD_TAPS_BLEND) return false;
  if (!opd_cpu_pooling_patch->max[self->dtype] || !opd_cpu_pooling_patch->max[out->dtype])
    return false;
  if (averages_whole_images(windows, taps, self, out)) return true;
  int64_t depth = opd_windows_depth(windows, self);
  if (depth == 1 && windows->dims == 3) return false;
  const opd_axis *z = planes_of(windows);
  const opd_axis *y = &windows->axis[windows->dims - 2];
  const opd_axis *x = y + 1;
  /* A band is not worth its making for a few sums a row. */
  if (depth == 1 && taps == OPD_TAPS_AVERAGE && x->out <= 2 * x->stride) return false;
  for (const opd_axis *axis = windows->axis; axis <= x; axis++) {
    if (axis->longest > MAX_EXTENT || axis->dilation > MAX_EXTENT) return false;
    bool has_phases =
        axis->rule == opd_span_sliding && axis->stride <= MAX_STRIDE && extent(axis) <= MAX_EXTENT;
    if (depth == 1 && !has_phases) return false;
  }
  int64_t rows = z->longest * y->longest;
  double pixels = ((double)z->in + (windows->dims == 3 ? 2 * MAX_EXTENT : 0)) *
                  ((double)y->in + 2 * MAX_EXTENT) * (double)x->in;
  return rows <= MAX_EXTENT && pixels < INT32_MAX && depth <= 4 * PIECE / (rows * x->longest);
}

opd_status opd_pooling_run(opd_ctx *cx, const opd_windows *windows, opd_taps taps,
                           const opd_tensor *self, const opd_tensor *out,
                           const opd_tensor *indices) {
  if (averages_whole_images(windows, taps, self, out))
    return average_whole_images(cx, windows->axis, self, out);
  const opd_axis *y = &windows->axis[windows->dims - 2];
  job j = {planes_of(windows), y, y + 1, self, out, indices ? indices->data : NULL};
  j.depth = opd_windows_depth(windows, self);
  const struct opd_cpu_pooling_patch *loops = opd_cpu_pooling_patch;
  opd_dtype reads = j.depth > 1 ? self->dtype : OPD_F32;
  j.loop = taps == OPD_TAPS_MAX ? loops->max[reads] : loops->average[reads];
  if (indices) j.loop = loops->max_with_indices[reads];
  j.padding = taps == OPD_TAPS_MAX ? -INFINITY : 0;

  int64_t row_cost;
  if (j.depth > 1) {
    int64_t cost = (j.z->longest * j.y->longest * j.x->longest + 2) * (j.depth + RUN_COST);
    j.columns = opd_min(opd_min(j.x->out, MAX_COLUMNS), opd_divide_up(PIECE, cost));
    j.rows = 1;
    row_cost = cost * j.columns;
  } else {
    j.columns = opd_min(j.x->out, MAX_COLUMNS);
    j.pitch = j.columns + (extent(j.x) - 1) / j.x->stride;
    int64_t width = j.pitch * j.x->stride;
    row_cost = j.y->longest * j.x->kernel * (j.columns + RUN_COST) + 2 * j.y->stride * width;
    int64_t fit = opd_max(BAND / width - extent(j.y), 0) / j.y->stride + 1;
    fit = opd_min(fit, opd_divide_up(PIECE, row_cost));
    j.rows = opd_divide_up(j.y->out, opd_divide_up(j.y->out, fit));
  }
  j.down = opd_divide_up(j.y->out, j.rows);
  j.across = opd_divide_up(j.x->out, j.columns);
  int64_t planes = out->numel / (j.y->out * j.x->out * j.depth);
  return opd_parallel(cx, j.across * planes * j.down, opd_divide_up(PIECE, row_cost * j.rows),
                      fold_tiles, &j);
}
