#include "reduce.h"

#include "loops.h"
#include "reduce_plan.h"
#include "sizes.h"

typedef struct {
  _Alignas(64) int64_t totals[OPD_REDUCE_WIDEST * OPD_FOLD_MAX_WORDS];
  int64_t partials[OPD_REDUCE_WIDEST * OPD_FOLD_MAX_WORDS];
  int64_t widened[OPD_REDUCE_WIDEST * OPD_FOLD_MAX_WORDS];
  int64_t staged[2][OPD_REDUCE_STAGED];
} workspace;
_Static_assert(sizeof(workspace) <= OPD_SCRATCH_SIZE, "the buffers must fit");

typedef struct {
  const char *in;
  int64_t out, width;
} block;

static int64_t size_of(opd_dtype dtype) { return (int64_t)opd_dtype_size(dtype); }

/* Running. See Note [Blocks, chunks and waves]. */

/* The offsets of position `index` among all the axes but the first. */
static opd_reduce_axis locate(const opd_reduce_axes *list, int64_t index) {
  opd_reduce_axis offset = {0};
  for (int i = 1; index > 0; index /= list->at[i++].size) {
    offset.in += index % list->at[i].size * list->at[i].in;
    offset.out += index % list->at[i].size * list->at[i].out;
  }
  return offset;
}

static block block_at(const opd_reduce_plan *p, int64_t index) {
  const opd_reduce_axis *row = &p->kept.at[0];
  opd_reduce_axis offset = locate(&p->kept, index / p->blocks_per_row);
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
static void stage(const opd_reduce_plan *p, opd_fold_tile *tile, workspace *space) {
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
static void fold_chunk(const opd_reduce_plan *p, const block *b, int64_t chunk, int64_t *totals,
                       bool fresh, workspace *space) {
  const opd_fold *fold = p->fold;
  const opd_reduce_axis *line = &p->reduced.at[0];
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
static void store_word(const opd_reduce_plan *p, const block *b, const int64_t *words,
                       const opd_tensor *out, workspace *space) {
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

static void store_answers(const opd_reduce_plan *p, const block *b, int64_t *totals,
                          workspace *space) {
  const opd_reduction *r = p->reduction;
  if (r->finish) r->finish(b->width, totals, p->length, r->parameter);
  store_word(p, b, totals, p->out, space);
  if (r->second) store_word(p, b, totals + 1, *r->second, space);
}

static void run_whole_blocks(void *arg, int64_t begin, int64_t end, void *scratch) {
  const opd_reduce_plan *p = arg;
  workspace *space = scratch;
  for (int64_t i = begin; i < end; i++) {
    block b = block_at(p, i);
    fold_chunk(p, &b, 0, space->totals, true, space);
    store_answers(p, &b, space->totals, space);
  }
}

static int64_t *totals_of(const opd_reduce_plan *p, int64_t split, int64_t block_index) {
  return p->totals + (split * p->blocks + block_index) * p->width * p->fold->words;
}

static void run_wave(void *arg, int64_t begin, int64_t end, void *scratch) {
  const opd_reduce_plan *p = arg;
  for (int64_t i = begin; i < end; i++) {
    int64_t split = i / p->blocks;
    int64_t chunk = split * p->waves + p->wave;
    block b = block_at(p, i % p->blocks);
    if (chunk < p->chunks)
      fold_chunk(p, &b, chunk, totals_of(p, split, i % p->blocks), p->wave == 0, scratch);
  }
}

static void merge_splits(void *arg, int64_t begin, int64_t end, void *scratch) {
  const opd_reduce_plan *p = arg;
  for (int64_t i = begin; i < end; i++) {
    block b = block_at(p, i);
    for (int64_t split = 1; split < p->splits; split++)
      p->fold->merge(b.width, totals_of(p, 0, i), totals_of(p, split, i));
    store_answers(p, &b, totals_of(p, 0, i), scratch);
  }
}

static opd_status run_in_waves(opd_ctx *cx, opd_reduce_plan *p) {
  int64_t size[] = {p->splits, p->blocks, p->width, p->fold->words};
  opd_tensor *totals;
  OPD_TRY(opd_tensor_new(cx, p->total_dtype, 4, size, &totals));
  p->totals = totals->data;
  opd_status status = OPD_OK;
  for (p->wave = 0; p->wave < p->waves && status == OPD_OK; p->wave++)
    status = opd_parallel(cx, p->splits * p->blocks, 1, run_wave, p);
  if (status == OPD_OK) status = opd_parallel(cx, p->blocks, p->grain, merge_splits, p);
  opd_tensor_release(totals);
  return status;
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
  opd_reduce_plan p;
  opd_reduce_plan_make(reduction, dtype, is_reduced, *out, &p);
  if (p.chunks > 1) return run_in_waves(cx, &p);
  return opd_parallel(cx, p.blocks, p.grain, run_whole_blocks, &p);
}
