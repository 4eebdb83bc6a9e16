/* Note [Blocks, chunks and waves]: the kept dimensions are sorted by stride and merged, and so are
 * the reduced ones. A block is a run of results along the densest kept axis, a tile is a short run
 * of each of those results' elements, and a chunk is as many tiles as make one piece of work.
 *
 * A fold sums only one tile in its own precision. Tiles meet in 64-bit totals, so sums don't drift.
 *
 * If results have several chunks, their totals outlive a piece. With too few blocks to occupy the
 * threads, the chunks are dealt out in order to a few splits, each with totals of its own. A wave
 * is one opd_parallel job that takes every split of every block one chunk further, and a last job
 * merges the splits. So the totals take memory in proportion to the result, however long the input
 * is, and the order of all arithmetic follows from the geometry alone. */
#include "reduce.h"

#include "loops.h"
#include "sizes.h"

enum {
  PIECE = 1 << 17,     /* dense elements between chances to pause, or the like in time */
  ROW_RUN = 8192,      /* most elements of one row in a tile */
  ROW_TILE = 32768,    /* elements in a tile of rows that is read in place */
  STAGED_TILE = 16384, /* most elements in a tile that has to be copied or cast */
  COLUMN_LENGTH = 128, /* most lines in a tile of columns */
  WIDEST = 1024,       /* results in a block */
  SHORT_LINE = 12,     /* below this, transposing a tile costs less than half-empty vectors */
  ITEMS_PER_WAVE = 64,
};

/* In dense elements. */
enum { GATHER_COST = 7, LINE_COST = 64, TILE_COST = 1024, RESULT_COST = 8 };

typedef struct {
  _Alignas(64) int64_t totals[WIDEST * OPD_FOLD_MAX_WORDS];
  int64_t partials[WIDEST * OPD_FOLD_MAX_WORDS];
  int64_t widened[WIDEST * OPD_FOLD_MAX_WORDS];
  int64_t staged[2][STAGED_TILE];
} workspace;
_Static_assert(sizeof(workspace) <= OPD_SCRATCH_SIZE, "the buffers must fit");

typedef struct {
  int64_t size;
  int64_t in, out; /* steps: in bytes of the input, and in results */
} axis;

typedef struct {
  int count; /* at least 1; the first is the densest */
  axis at[OPD_MAX_DIMS];
} axes;

typedef struct {
  const opd_reduction *reduction;
  const opd_fold *fold;
  const opd_tensor *out;
  opd_dtype dtype, total_dtype;
  axes kept, reduced;
  bool by_columns, gathers;
  int64_t length;     /* elements for each result */
  int64_t width, run; /* of a tile: results, and elements for each */
  int64_t blocks_per_row, blocks;
  int64_t chunk, chunks; /* elements for each result, and how many such there are */
  int64_t splits, waves, wave;
  int64_t *totals; /* by split, then block; NULL if there is one chunk */
} plan;

typedef struct {
  const char *in;
  int64_t out, width;
} block;

static int64_t size_of(opd_dtype dtype) { return (int64_t)opd_dtype_size(dtype); }

/* Planning. */

/* An axis that repeats one element comes last: the step of 0 wraps to the largest. */
static bool is_denser(const axis *a, const axis *b) {
  return (uint64_t)a->in - 1 < (uint64_t)b->in - 1;
}

static void insert_axis(axes *list, axis a, bool sorted) {
  int at = list->count++;
  for (; sorted && at > 0 && is_denser(&a, &list->at[at - 1]); at--)
    list->at[at] = list->at[at - 1];
  list->at[at] = a;
}

static bool continues(const axis *inner, const axis *outer) {
  return (uint64_t)inner->in * (uint64_t)inner->size == (uint64_t)outer->in &&
         inner->out * inner->size == outer->out;
}

static void merge_axes(axes *list, int64_t element_size) {
  if (list->count == 0) list->at[0] = (axis){1, element_size};
  int last = 0;
  for (int i = 1; i < list->count; i++) {
    if (continues(&list->at[last], &list->at[i]))
      list->at[last].size *= list->at[i].size;
    else
      list->at[++last] = list->at[i];
  }
  list->count = last + 1;
}

static void list_axes(plan *p, const bool *is_reduced) {
  const opd_tensor *self = p->reduction->self;
  int64_t element_size = size_of(self->dtype);
  int64_t out_step = 1;
  p->kept.count = p->reduced.count = 0;
  for (int d = self->ndim - 1; d >= 0; d--) {
    if (self->size[d] == 1 || (is_reduced[d] && self->numel == 0)) continue;
    axis a = {self->size[d], self->numel ? self->stride[d] * element_size : 0};
    if (is_reduced[d]) {
      insert_axis(&p->reduced, a, !p->fold->ordered);
    } else {
      a.out = out_step;
      out_step *= a.size;
      insert_axis(&p->kept, a, true);
    }
  }
  merge_axes(&p->kept, element_size);
  merge_axes(&p->reduced, element_size);
}

/* Lines follow the denser of the two axes, unless that is short and the other is longer. */
static void choose_tiles(plan *p) {
  const axis *kept = &p->kept.at[0];
  const axis *reduced = &p->reduced.at[0];
  bool kept_is_denser = kept->size > 1 && (reduced->size == 1 || is_denser(kept, reduced));
  const axis *dense = kept_is_denser ? kept : reduced;
  const axis *other = kept_is_denser ? reduced : kept;
  const axis *line = dense->size < SHORT_LINE && other->size > dense->size ? other : dense;
  opd_dtype stored = p->reduction->self->dtype;
  p->by_columns = line == kept;
  p->gathers = line->in != size_of(stored);
  bool staged = p->gathers || stored != p->dtype || stored != p->fold->reads;
  if (p->by_columns) {
    p->width = opd_min(kept->size, WIDEST);
    p->run =
        opd_min(opd_min(reduced->size, COLUMN_LENGTH), staged ? STAGED_TILE / p->width : INT64_MAX);
  } else {
    int64_t tile = staged || reduced->size > ROW_RUN ? ROW_RUN : ROW_TILE;
    p->width = opd_min(kept->size, kept_is_denser ? WIDEST : opd_max(tile / reduced->size, 1));
    p->width = opd_min(p->width, WIDEST);
    p->run = opd_min(reduced->size, tile / p->width);
  }
  p->blocks_per_row = opd_divide_up(kept->size, p->width);
  p->blocks = p->blocks_per_row * (p->out->numel / kept->size);
}

/* How many elements make a piece. */
static int64_t piece_size(const plan *p) {
  int64_t cost =
      p->fold->words + p->fold->extra_cost + (p->fold->reads != p->reduction->self->dtype);
  cost += p->gathers ? GATHER_COST : LINE_COST / (p->by_columns ? p->width : p->run);
  return PIECE / (cost + RESULT_COST / p->run + TILE_COST / (p->width * p->run));
}

/* Running. */

/* The offsets of position `index` among all the axes but the first. */
static axis locate(const axes *list, int64_t index) {
  axis offset = {0};
  for (int i = 1; index > 0; index /= list->at[i++].size) {
    offset.in += index % list->at[i].size * list->at[i].in;
    offset.out += index % list->at[i].size * list->at[i].out;
  }
  return offset;
}

static block block_at(const plan *p, int64_t index) {
  const axis *row = &p->kept.at[0];
  axis offset = locate(&p->kept, index / p->blocks_per_row);
  int64_t first = index % p->blocks_per_row * p->width;
  return (block){(const char *)p->reduction->self->data + offset.in + first * row->in,
                 offset.out + first * row->out, opd_min(p->width, row->size - first)};
}

static void cast_tile(opd_fold_tile *tile, int64_t lines, int64_t length, void *buffer,
                      opd_dtype to, opd_dtype from) {
  int64_t step = length * size_of(to);
  bool one_run = tile->step == length * size_of(from);
  for (int64_t i = 0; i < (one_run ? 1 : lines); i++) {
    opd_cpu_move->convert(one_run ? lines * length : length, (char *)buffer + i * step, to,
                          tile->at + i * tile->step, from);
  }
  tile->at = buffer;
  tile->step = step;
}

/* Gives the tile dense lines of the dtype that the fold reads, in `space` if need be. */
static void stage(const plan *p, opd_fold_tile *tile, workspace *space) {
  opd_dtype stored = p->reduction->self->dtype;
  int64_t lines = p->by_columns ? tile->length : tile->outputs;
  int64_t length = p->by_columns ? tile->outputs : tile->length;
  if (p->gathers) {
    opd_grid from = {(char *)tile->at, tile->step,
                     (p->by_columns ? &p->kept : &p->reduced)->at[0].in};
    opd_grid to = {(char *)space->staged[0], length * size_of(stored), size_of(stored)};
    opd_cpu_move->copy_grid(opd_dtype_size(stored), lines, length, &to, &from);
    tile->at = to.at;
    tile->step = to.row_step;
  }
  if (p->dtype != stored) cast_tile(tile, lines, length, space->staged[1], p->dtype, stored);
  if (p->dtype != p->fold->reads) {
    void *unused = space->staged[tile->at == (char *)space->staged[0]];
    cast_tile(tile, lines, length, unused, p->fold->reads, p->dtype);
  }
}

/* Folds a chunk of a block into `totals`, which hold nothing yet if `fresh`. With no elements at
 * all it still folds one tile, which gives the identity. */
static void fold_chunk(const plan *p, const block *b, int64_t chunk, int64_t *totals, bool fresh,
                       workspace *space) {
  const opd_fold *fold = p->fold;
  const axis *line = &p->reduced.at[0];
  int64_t at = chunk * p->chunk;
  int64_t end = at + opd_min(p->chunk, p->length - at);
  do {
    int64_t along = at % line->size;
    opd_fold_tile tile = {b->in + locate(&p->reduced, at / line->size).in + along * line->in,
                          p->by_columns ? line->in : p->kept.at[0].in,
                          b->width,
                          opd_min(opd_min(p->run, line->size - along), end - at),
                          at,
                          p->reduction->parameter};
    if (tile.length > 0) stage(p, &tile, space);
    (p->by_columns ? fold->columns : fold->rows)(space->partials, &tile);
    opd_cpu_move->convert(b->width * fold->words, fresh ? totals : space->widened, p->total_dtype,
                          space->partials, fold->gives);
    if (!fresh) fold->merge(b->width, totals, space->widened);
    fresh = false;
    at += tile.length;
  } while (at < end);
}

/* Stores one word of each of a block's totals. */
static void store_word(const plan *p, const block *b, const int64_t *words, const opd_tensor *out,
                       workspace *space) {
  if (p->fold->words > 1) {
    for (int64_t i = 0; i < b->width; i++) space->partials[i] = words[i * p->fold->words];
    words = space->partials;
  }
  int64_t size = size_of(out->dtype);
  opd_grid to = {(char *)out->data + b->out * size, 0, p->kept.at[0].out * size};
  opd_grid from = {(char *)space->widened, 0, size};
  bool dense = b->width == 1 || to.column_step == size;
  opd_cpu_move->convert(b->width, dense ? to.at : from.at, out->dtype, words, p->total_dtype);
  if (!dense) opd_cpu_move->copy_grid((size_t)size, 1, b->width, &to, &from);
}

static void store_answers(const plan *p, const block *b, int64_t *totals, workspace *space) {
  const opd_reduction *r = p->reduction;
  if (r->finish) r->finish(b->width, totals, p->length, r->parameter);
  store_word(p, b, totals, p->out, space);
  if (r->second) store_word(p, b, totals + 1, *r->second, space);
}

static void run_whole_blocks(void *arg, int64_t begin, int64_t end, void *scratch) {
  const plan *p = arg;
  workspace *space = scratch;
  for (int64_t i = begin; i < end; i++) {
    block b = block_at(p, i);
    fold_chunk(p, &b, 0, space->totals, true, space);
    store_answers(p, &b, space->totals, space);
  }
}

static int64_t *totals_of(const plan *p, int64_t split, int64_t block_index) {
  return p->totals + (split * p->blocks + block_index) * p->width * p->fold->words;
}

static void run_wave(void *arg, int64_t begin, int64_t end, void *scratch) {
  const plan *p = arg;
  for (int64_t i = begin; i < end; i++) {
    int64_t split = i / p->blocks;
    int64_t chunk = split * p->waves + p->wave;
    block b = block_at(p, i % p->blocks);
    if (chunk < p->chunks)
      fold_chunk(p, &b, chunk, totals_of(p, split, i % p->blocks), p->wave == 0, scratch);
  }
}

static void merge_splits(void *arg, int64_t begin, int64_t end, void *scratch) {
  const plan *p = arg;
  for (int64_t i = begin; i < end; i++) {
    block b = block_at(p, i);
    for (int64_t split = 1; split < p->splits; split++)
      p->fold->merge(b.width, totals_of(p, 0, i), totals_of(p, split, i));
    store_answers(p, &b, totals_of(p, 0, i), scratch);
  }
}

static opd_status run_in_waves(opd_ctx *cx, plan *p) {
  p->waves = opd_divide_up(p->chunks, opd_divide_up(ITEMS_PER_WAVE, p->blocks));
  p->splits = opd_divide_up(p->chunks, p->waves);
  int64_t size[] = {p->splits, p->blocks, p->width, p->fold->words};
  opd_tensor *totals;
  OPD_TRY(opd_tensor_new(cx, p->total_dtype, 4, size, &totals));
  p->totals = totals->data;
  opd_status status = OPD_OK;
  for (p->wave = 0; p->wave < p->waves && status == OPD_OK; p->wave++)
    status = opd_parallel(cx, p->splits * p->blocks, 1, run_wave, p);
  int64_t grain =
      opd_divide_up(PIECE, p->splits * (p->width * RESULT_COST + LINE_COST) + TILE_COST);
  if (status == OPD_OK) status = opd_parallel(cx, p->blocks, grain, merge_splits, p);
  opd_tensor_release(totals);
  return status;
}

static opd_status compute(opd_ctx *cx, const opd_reduction *r, opd_dtype dtype,
                          const bool *is_reduced, const opd_tensor *out) {
  plan p = {r, r->folds->of[dtype], out, dtype, .length = r->self->numel / out->numel};
  p.total_dtype = opd_dtype_is_float(p.fold->gives) ? OPD_F64 : OPD_I64;
  list_axes(&p, is_reduced);
  choose_tiles(&p);
  int64_t piece = piece_size(&p);
  p.chunk = opd_divide_up(piece, p.width);
  p.chunk -= p.chunk > p.run ? p.chunk % p.run : 0;
  p.chunks = opd_divide_up(p.length, p.chunk);
  if (p.chunks > 1) return run_in_waves(cx, &p);
  int64_t grain = opd_max(piece / (p.width * opd_max(p.length, 1)), 1);
  return opd_parallel(cx, p.blocks, grain, run_whole_blocks, &p);
}

void opd_finish_moments(int64_t n, void *totals, int64_t count, double correction) {
  double freedom = (double)count < correction || count == 0 ? 0 : (double)count - correction;
  for (opd_moments *m = totals; n > 0; n--, m++) {
    m->spread /= freedom;
    m->sum /= (double)count;
  }
}

/* Checking. */

opd_status opd_reduce_float_dtype(const opd_tensor *self, opd_dtype *dtype, opd_error *err) {
  if (*dtype && !opd_dtype_is_float(*dtype))
    return opd_bad_argument(err, "dtype", "expected a floating-point dtype, got %s",
                            opd_dtype_name(*dtype));
  if (*dtype) return OPD_OK;
  *dtype = self->dtype;
  return opd_expect_float("self", self, err);
}

static opd_status mark_dims(const opd_reduction *r, bool *is_reduced, opd_error *err) {
  const opd_tensor *self = r->self;
  size_t listed = r->dims ? r->dims->len : 0;
  bool all = !r->dims || (listed == 0 && !r->empty_means_none);
  for (int d = 0; d < OPD_MAX_DIMS; d++) is_reduced[d] = all;
  for (size_t i = 0; i < listed; i++) {
    int d;
    OPD_TRY(opd_wrap_dim("dim", r->dims->at[i], self->ndim, &d, err));
    if (is_reduced[d]) return opd_bad_argument(err, "dim", "dimension %d is listed twice", d);
    is_reduced[d] = true;
  }
  for (int d = 0; r->needs_elements && d < self->ndim; d++) {
    if (is_reduced[d] && self->size[d] == 0)
      return opd_bad_argument(err, "self", "cannot reduce dimension %d of shape %s, which is empty",
                              d, opd_shape(self).text);
  }
  return OPD_OK;
}

opd_status opd_reduce(opd_ctx *cx, const opd_reduction *reduction, opd_tensor **out) {
  const opd_tensor *self = reduction->self;
  bool is_reduced[OPD_MAX_DIMS];
  OPD_TRY(mark_dims(reduction, is_reduced, cx->err));
  int64_t size[OPD_MAX_DIMS];
  size_t ndim = 0;
  for (int d = 0; d < self->ndim; d++) {
    if (!is_reduced[d] || reduction->keepdim) size[ndim++] = is_reduced[d] ? 1 : self->size[d];
  }
  opd_dtype dtype = reduction->dtype ? reduction->dtype : self->dtype;
  opd_dtype result_dtype = reduction->result_dtype ? reduction->result_dtype : dtype;
  OPD_TRY(opd_tensor_new(cx, result_dtype, ndim, size, out));
  if (reduction->second)
    OPD_TRY(opd_tensor_new(cx, reduction->second_dtype, ndim, size, reduction->second));
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  return compute(cx, reduction, dtype, is_reduced, *out);
}
