#include "reduce_plan.h"

#include "sizes.h"

enum {
  PIECE = 1 << 17,     /* dense elements between chances to pause, or the like in time */
  ROW_RUN = 8192,      /* most elements of one row in a tile */
  ROW_TILE = 32768,    /* elements in a tile of rows that is read in place */
  COLUMN_LENGTH = 128, /* most lines in a tile of columns */
  SHORT_LINE = 12,     /* below this, transposing a tile costs less than half-empty vectors */
  ITEMS_PER_WAVE = 64,
};

/* In dense elements. */
enum { GATHER_COST = 7, LINE_COST = 64, TILE_COST = 1024, RESULT_COST = 8 };

/* An axis that repeats one element comes last: the step of 0 wraps to the largest. */
static bool is_denser(const opd_reduce_axis *a, const opd_reduce_axis *b) {
  return (uint64_t)a->in - 1 < (uint64_t)b->in - 1;
}

static void insert_axis(opd_reduce_axes *list, opd_reduce_axis a, bool sorted) {
  int at = list->count++;
  for (; sorted && at > 0 && is_denser(&a, &list->at[at - 1]); at--)
    list->at[at] = list->at[at - 1];
  list->at[at] = a;
}

static bool continues(const opd_reduce_axis *inner, const opd_reduce_axis *outer) {
  return (uint64_t)inner->in * (uint64_t)inner->size == (uint64_t)outer->in &&
         inner->out * inner->size == outer->out;
}

static void merge_axes(opd_reduce_axes *list, int64_t element_size) {
  if (list->count == 0) list->at[0] = (opd_reduce_axis){1, element_size};
  int last = 0;
  for (int i = 1; i < list->count; i++) {
    if (continues(&list->at[last], &list->at[i]))
      list->at[last].size *= list->at[i].size;
    else
      list->at[++last] = list->at[i];
  }
  list->count = last + 1;
}

static void list_axes(opd_reduce_plan *p, const bool *is_reduced) {
  const opd_tensor *self = p->reduction->self;
  int64_t element_size = (int64_t)opd_dtype_size(self->dtype);
  int64_t out_step = 1;
  p->kept.count = p->reduced.count = 0;
  for (int d = self->ndim - 1; d >= 0; d--) {
    if (self->size[d] == 1 || (is_reduced[d] && self->numel == 0)) continue;
    opd_reduce_axis a = {self->size[d], self->numel ? self->stride[d] * element_size : 0};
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
static void choose_tiles(opd_reduce_plan *p) {
  const opd_reduce_axis *kept = &p->kept.at[0];
  const opd_reduce_axis *reduced = &p->reduced.at[0];
  bool kept_is_denser = kept->size > 1 && (reduced->size == 1 || is_denser(kept, reduced));
  const opd_reduce_axis *dense = kept_is_denser ? kept : reduced;
  const opd_reduce_axis *other = kept_is_denser ? reduced : kept;
  const opd_reduce_axis *line =
      dense->size < SHORT_LINE && other->size > dense->size ? other : dense;
  opd_dtype stored = p->reduction->self->dtype;
  p->by_columns = line == kept;
  p->gathers = line->in != (int64_t)opd_dtype_size(stored);
  bool staged = p->gathers || stored != p->dtype || stored != p->fold->reads;
  if (p->by_columns) {
    p->width = opd_min(kept->size, OPD_REDUCE_WIDEST);
    p->run = opd_min(opd_min(reduced->size, COLUMN_LENGTH),
                     staged ? OPD_REDUCE_STAGED / p->width : INT64_MAX);
  } else {
    int64_t tile = staged || reduced->size > ROW_RUN ? ROW_RUN : ROW_TILE;
    p->width =
        opd_min(kept->size, kept_is_denser ? OPD_REDUCE_WIDEST : opd_max(tile / reduced->size, 1));
    p->width = opd_min(p->width, OPD_REDUCE_WIDEST);
    p->run = opd_min(reduced->size, tile / p->width);
  }
  p->blocks_per_row = opd_divide_up(kept->size, p->width);
  p->blocks = p->blocks_per_row * (p->out->numel / kept->size);
}

/* How many elements make a piece. */
static int64_t piece_size(const opd_reduce_plan *p) {
  int64_t cost =
      p->fold->words + p->fold->extra_cost + (p->fold->reads != p->reduction->self->dtype);
  cost += p->gathers ? GATHER_COST : LINE_COST / (p->by_columns ? p->width : p->run);
  return PIECE / (cost + RESULT_COST / p->run + TILE_COST / (p->width * p->run));
}

void opd_reduce_plan_make(const opd_reduction *r, opd_dtype dtype, const bool *is_reduced,
                          const opd_tensor *out, opd_reduce_plan *p) {
  *p = (opd_reduce_plan){r, r->folds->of[dtype], out, dtype, .length = r->self->numel / out->numel};
  p->total_dtype = opd_dtype_is_float(p->fold->gives) ? OPD_F64 : OPD_I64;
  list_axes(p, is_reduced);
  choose_tiles(p);
  int64_t piece = piece_size(p);
  p->chunk = opd_divide_up(piece, p->width);
  p->chunk -= p->chunk > p->run ? p->chunk % p->run : 0;
  p->chunks = opd_divide_up(p->length, p->chunk);
  if (p->chunks <= 1) {
    p->grain = opd_max(piece / (p->width * opd_max(p->length, 1)), 1);
    return;
  }
  p->waves = opd_divide_up(p->chunks, opd_divide_up(ITEMS_PER_WAVE, p->blocks));
  p->splits = opd_divide_up(p->chunks, p->waves);
  p->grain = opd_divide_up(PIECE, p->splits * (p->width * RESULT_COST + LINE_COST) + TILE_COST);
}
