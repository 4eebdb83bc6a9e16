#include "walk.h"

#include <inttypes.h>

#include "layout.h"
#include "sizes.h"

/* Counts of elements. */
enum {
  PIECE = 16384,        /* between chances to pause: from 3 to 300 microseconds, by loop */
  SLOW_PIECE = 1024,    /* the same, for a slow loop */
  STAGED = 2048,        /* in a staged tile, so that the operands' copies stay in the L1 cache */
  TRANSPOSED_ROWS = 64, /* of a tile, so that a transposed input is read in whole cache lines */
  SHORT_ROW = 32,       /* below this, a call for each row costs more than staging */
  LONG_ROW = 2 * OPD_REPEATS, /* from here on, staging only the start of a constant row pays */
  TINY = 256,                 /* a dense job up to this is not worth planning */
};

/* Scratch has a buffer for each operand, then a spare one. The odd size keeps their elements from
 * sharing cache sets. */
enum {
  OPERANDS = 1 + OPD_MAX_INPUTS,
  BUFFER_BYTES = PIECE * 8 + 320,
  SPARE_AT = OPERANDS * BUFFER_BYTES,
};
_Static_assert(SPARE_AT + BUFFER_BYTES <= OPD_SCRATCH_SIZE, "the buffers must fit");

typedef struct {
  int64_t size;
  int64_t tile;           /* how much of it a tile covers */
  int64_t step[OPERANDS]; /* in bytes */
} axis;

typedef struct {
  char *data;
  opd_dtype stored, seen;
  bool staged;
  bool repeats; /* it has one value along a long row, so only the start of each is staged */
} operand;

typedef struct {
  const opd_walk *walk;
  int count; /* of operands; the output is the first */
  operand operands[OPERANDS];
  int naxes; /* at least 2; the columns are the first */
  int row_axis;
  int64_t piece;
  bool copies; /* tiles go straight from the input to the output */
  axis axes[OPD_MAX_DIMS];
} plan;

static int64_t size_of(opd_dtype dtype) { return (int64_t)opd_dtype_size(dtype); }
static int64_t tiles_along(const axis *a) { return (a->size - 1) / a->tile + 1; }

static const opd_walk_operand *operand_of(const opd_walk *walk, int k) {
  return k == 0 ? &walk->out : &walk->in[k - 1];
}

/* Planning. */

/* Lists the dimensions longer than 1, by the output's strides from the least. */
static void sort_axes(plan *p) {
  const opd_tensor *out = p->walk->out.tensor;
  p->naxes = 0;
  for (int d = out->ndim - 1; d >= 0; d--) {
    if (out->size[d] == 1) continue;
    axis a = {.size = out->size[d], .tile = 1};
    for (int k = 0; k < p->count; k++) {
      const opd_tensor *t = operand_of(p->walk, k)->tensor;
      a.step[k] = opd_broadcast_stride(t, out->ndim, out->size, d) * size_of(t->dtype);
    }
    int at = p->naxes++;
    for (; at > 0 && p->axes[at - 1].step[0] > a.step[0]; at--) p->axes[at] = p->axes[at - 1];
    p->axes[at] = a;
  }
}

static bool continues(const axis *inner, const axis *outer) {
  for (int k = 0; k < OPERANDS; k++) {
    if ((uint64_t)inner->step[k] * (uint64_t)inner->size != (uint64_t)outer->step[k]) return false;
  }
  return true;
}

static void merge_axes(plan *p) {
  int kept = 0;
  for (int i = 0; i < p->naxes; i++) {
    if (kept > 0 && continues(&p->axes[kept - 1], &p->axes[i]))
      p->axes[kept - 1].size *= p->axes[i].size;
    else
      p->axes[kept++] = p->axes[i];
  }
  for (; kept < 2; kept++) p->axes[kept] = (axis){.size = 1, .tile = 1};
  p->naxes = kept;
}

/* The axis along which some input is denser than along the columns, or 0. */
static int find_transposed_axis(const plan *p) {
  for (int k = 1; k < p->count; k++) {
    int densest = 0;
    for (int i = 1; i < p->naxes; i++) {
      int64_t step = imaxabs(p->axes[i].step[k]);
      if (step != 0 && step < imaxabs(p->axes[densest].step[k])) densest = i;
    }
    if (densest != 0) return densest;
  }
  return 0;
}

/* Prefers `wanted`, unless its tiles would be so small that stepping between them took the time. */
static int choose_row_axis(const plan *p, int wanted) {
  if (p->axes[0].size * p->axes[wanted].size >= SHORT_ROW) return wanted;
  for (int i = 1; i < p->naxes; i++) {
    if (p->axes[i].size > p->axes[wanted].size) wanted = i;
  }
  return wanted;
}

static void choose_tiles(plan *p) {
  int transposed_axis = find_transposed_axis(p);
  p->row_axis = choose_row_axis(p, transposed_axis ? transposed_axis : 1);
  axis *columns = &p->axes[0];
  axis *rows = &p->axes[p->row_axis];
  bool join_rows = columns->size < SHORT_ROW && rows->size > 1;
  int64_t area = p->piece;
  for (int k = 0; k < p->count; k++) {
    operand *o = &p->operands[k];
    int64_t size = size_of(o->stored);
    o->staged = o->stored != o->seen || columns->step[k] != size ||
                (join_rows && rows->step[k] != columns->size * size);
    o->repeats = k > 0 && columns->step[k] == 0 && columns->size >= LONG_ROW;
    if (o->staged && !o->repeats) area = opd_min(area, STAGED);
  }
  /* Transposing straight to the output would write each of its cache lines in several visits. */
  p->copies = p->walk->is_copy && !transposed_axis;
  if (p->copies) area = p->piece;
  int64_t width = area;
  if (transposed_axis) {
    area = p->piece;
    width = area / opd_min(rows->size, TRANSPOSED_ROWS);
  }
  columns->tile = opd_min(columns->size, width);
  rows->tile = opd_min(rows->size, area / columns->tile);
}

/* Running. */

typedef struct {
  int64_t rows, columns;
  char *at[OPERANDS];
} tile;

static bool is_one_run(const opd_grid *grid, const tile *t, int64_t size) {
  return grid->column_step == size && (t->rows == 1 || grid->row_step == t->columns * size);
}

static opd_grid grid_in_place(const plan *p, const tile *t, int k) {
  return (opd_grid){t->at[k], p->axes[p->row_axis].step[k], p->axes[0].step[k]};
}

static opd_grid dense_grid(char *at, const tile *t, opd_dtype dtype) {
  return (opd_grid){at, t->columns * size_of(dtype), size_of(dtype)};
}

/* Brings a tile of input `k` to `buffer`. */
static void stage_in(const plan *p, const tile *t, int k, char *buffer, char *spare) {
  const operand *o = &p->operands[k];
  opd_grid from = grid_in_place(p, t, k);
  bool casts = o->stored != o->seen;
  if (!casts || !is_one_run(&from, t, size_of(o->stored))) {
    opd_grid to = dense_grid(casts ? spare : buffer, t, o->stored);
    opd_cpu_move->copy_grid(opd_dtype_size(o->stored), t->rows, t->columns, &to, &from);
    from = to;
  }
  if (casts) opd_cpu_move->convert(t->rows * t->columns, buffer, o->seen, from.at, o->stored);
}

/* Sends a tile of the output from `buffer` to its place. */
static void stage_out(const plan *p, const tile *t, char *buffer, char *spare) {
  const operand *o = &p->operands[0];
  opd_grid to = grid_in_place(p, t, 0);
  bool casts = o->stored != o->seen;
  bool direct = casts && is_one_run(&to, t, size_of(o->stored));
  if (casts)
    opd_cpu_move->convert(t->rows * t->columns, direct ? to.at : spare, o->stored, buffer, o->seen);
  if (direct) return;
  opd_grid from = dense_grid(casts ? spare : buffer, t, o->stored);
  opd_cpu_move->copy_grid(opd_dtype_size(o->stored), t->rows, t->columns, &to, &from);
}

/* Where the loop finds operand `k`. `held` is the tile before, which is still staged in `scratch`.
 */
static opd_grid prepare(const plan *p, tile t, const tile *held, int k, char *scratch) {
  const operand *o = &p->operands[k];
  if (!o->staged) return grid_in_place(p, &t, k);
  char *buffer = scratch + (size_t)k * BUFFER_BYTES;
  bool is_held = t.at[k] == held->at[k] && t.rows == held->rows && t.columns == held->columns;
  if (o->repeats) t.columns = OPD_REPEATS;
  if (k > 0 && !is_held) stage_in(p, &t, k, buffer, scratch + SPARE_AT);
  return dense_grid(buffer, &t, o->seen);
}

static void run_tile(const plan *p, const tile *t, const tile *held, char *scratch) {
  opd_grid out = prepare(p, *t, held, 0, scratch);
  bool one_run = is_one_run(&out, t, size_of(p->operands[0].seen));
  opd_grid grids[OPD_MAX_INPUTS];
  opd_run in[OPD_MAX_INPUTS];
  for (int k = 1; k < OPERANDS; k++) {
    const operand *o = &p->operands[k < p->count ? k : 1];
    grids[k - 1] = k == 1 || k < p->count ? prepare(p, *t, held, k, scratch) : grids[0];
    in[k - 1].mask = o->repeats ? 0 : -1;
    one_run &= !o->repeats && is_one_run(&grids[k - 1], t, size_of(o->seen));
  }
  int64_t runs = one_run ? 1 : t->rows;
  int64_t length = one_run ? t->rows * t->columns : t->columns;
  for (int64_t r = 0; r < runs; r++) {
    for (int k = 0; k < OPD_MAX_INPUTS; k++) in[k].at = grids[k].at + r * grids[k].row_step;
    p->walk->loop(length, out.at + r * out.row_step, in, p->walk->params);
  }
  if (p->operands[0].staged) stage_out(p, t, scratch, scratch + SPARE_AT);
}

static void copy_tile(const plan *p, const tile *t) {
  opd_grid to = grid_in_place(p, t, 0);
  opd_grid from = grid_in_place(p, t, 1);
  opd_cpu_move->copy_grid(opd_dtype_size(p->operands[0].stored), t->rows, t->columns, &to, &from);
}

static tile tile_at(const plan *p, const int64_t *index) {
  const axis *rows = &p->axes[p->row_axis];
  tile t = {.rows = opd_min(rows->tile, rows->size - index[p->row_axis]),
            .columns = opd_min(p->axes[0].tile, p->axes[0].size - index[0])};
  for (int k = 0; k < p->count; k++) {
    t.at[k] = p->operands[k].data;
    for (int i = 0; i < p->naxes; i++) t.at[k] += index[i] * p->axes[i].step[k];
  }
  return t;
}

static void run_tiles(void *arg, int64_t begin, int64_t end, void *scratch) {
  const plan *p = arg;
  int64_t index[OPD_MAX_DIMS] = {0};
  for (int64_t i = 0, rest = begin; rest > 0; rest /= tiles_along(&p->axes[i++]))
    index[i] = rest % tiles_along(&p->axes[i]) * p->axes[i].tile;
  tile held = {0};
  for (int64_t n = begin; n < end; n++) {
    tile t = tile_at(p, index);
    if (p->copies)
      copy_tile(p, &t);
    else
      run_tile(p, &t, &held, scratch);
    held = t;
    for (int i = 0; i < p->naxes; i++) {
      index[i] += p->axes[i].tile;
      if (index[i] < p->axes[i].size) break;
      index[i] = 0;
    }
  }
}

static bool is_tiny_and_dense(const opd_walk *walk) {
  int64_t numel = walk->out.tensor->numel;
  if (numel > TINY) return false;
  for (int k = 0; k <= walk->ninputs; k++) {
    const opd_walk_operand *o = operand_of(walk, k);
    if (o->tensor->numel != numel || o->tensor->dtype != o->dtype) return false;
    if (!opd_tensor_is_contiguous(o->tensor)) return false;
  }
  return true;
}

opd_status opd_walk_run(opd_ctx *cx, const opd_walk *walk) {
  const opd_tensor *out = walk->out.tensor;
  if (out->numel == 0) return OPD_OK;
  if (is_tiny_and_dense(walk)) {
    opd_run in[OPD_MAX_INPUTS];
    for (int k = 0; k < OPD_MAX_INPUTS; k++)
      in[k] = (opd_run){walk->in[k < walk->ninputs ? k : 0].tensor->data, -1};
    walk->loop(out->numel, out->data, in, walk->params);
    return OPD_OK;
  }
  plan p; /* not cleared: that would be much of a small call's time */
  p.walk = walk;
  p.piece = walk->is_slow ? SLOW_PIECE : PIECE;
  p.count = 1 + walk->ninputs;
  for (int k = 0; k < p.count; k++) {
    const opd_walk_operand *o = operand_of(walk, k);
    p.operands[k] = (operand){o->tensor->data, o->tensor->dtype, o->dtype};
  }
  sort_axes(&p);
  merge_axes(&p);
  choose_tiles(&p);
  int64_t tiles = 1;
  for (int i = 0; i < p.naxes; i++) tiles *= tiles_along(&p.axes[i]);
  int64_t area = p.axes[0].tile * p.axes[p.row_axis].tile;
  return opd_parallel(cx, tiles, p.piece / (area < SHORT_ROW ? SHORT_ROW : area), run_tiles, &p);
}
