/* selection.c: cuts a gather or a scatter into pieces.
 *
 * Note [Boxes]: a piece is a box of the selection, grown from the innermost dimension outwards.
 * A dimension is ordered if two steps along it may write one element. Boxes that differ in an
 * ordered dimension run in separate rounds, first to last, and those of a round run in parallel. So
 * a scatter needs no atomics, and gives what one thread would. */
#include "selection.h"

#include "iter.h"
#include "layout.h"
#include "overlap.h"
#include "sizes.h"
#include "transfer.h"

enum { BOX_ELEMENTS = 1 << 14, BOX_RUNS = 1 << 12, BOX_BYTES = 1 << 17, SHORTEST_SHARE = 256 };

typedef struct {
  int64_t size, block;
  opd_steps step;
  bool is_ordered;
} extent;

typedef struct {
  const opd_tensor *table, *plain, *offsets;
  bool scatters;
  opd_update update;
  int ndim;
  extent dims[OPD_MAX_DIMS]; /* the innermost first, and at least two */
  int64_t rounds, boxes, round;
} plan;

static bool belongs_inside(const extent *outer, const extent *inner) {
  if (outer->is_ordered && inner->is_ordered) return false;
  return outer->step.plain != 0 && outer->step.plain < inner->step.plain;
}

static bool continues(const extent *outer, const extent *inner) {
  return outer->is_ordered == inner->is_ordered &&
         outer->step.table == inner->step.table * inner->size &&
         outer->step.plain == inner->step.plain * inner->size &&
         outer->step.offsets == inner->step.offsets * inner->size;
}

/* Puts the dimensions in the plain tensor's order, and merges those that it can. */
static void arrange(plan *p, const opd_selection *s) {
  bool is_tangled = p->scatters && opd_overlap_may_be_internal(p->table);
  int count = 0;
  for (int d = s->ndim - 1; d >= 0; d--) {
    if (s->size[d] == 1) continue;
    int64_t plain = opd_broadcast_stride(p->plain, s->ndim, s->size, d);
    extent e = {s->size[d],
                1,
                {s->stride[d], plain, s->offset_stride[d]},
                p->scatters && (is_tangled || s->stride[d] == 0)};
    int at = count++;
    for (; at > 0 && belongs_inside(&e, &p->dims[at - 1]); at--) p->dims[at] = p->dims[at - 1];
    p->dims[at] = e;
  }
  p->ndim = 0;
  for (int d = 0; d < count; d++) {
    if (p->ndim > 0 && continues(&p->dims[d], &p->dims[p->ndim - 1]))
      p->dims[p->ndim - 1].size *= p->dims[d].size;
    else
      p->dims[p->ndim++] = p->dims[d];
  }
  while (p->ndim < 2) p->dims[p->ndim++] = (extent){1, 1};
}

static void cut(plan *p, int threads) {
  const extent *inner = p->dims;
  int64_t widest = inner->size;
  int64_t room = BOX_ELEMENTS;
  if (opd_transfer_has_runs(inner->step) && p->update == OPD_REPLACE)
    room = opd_min(BOX_BYTES / (int64_t)opd_dtype_size(p->table->dtype),
                   opd_min(widest, BOX_BYTES) * BOX_RUNS);
  /* Rows that must go in order leave only their columns to share out. */
  if (p->ndim == 2 && !inner->is_ordered && inner[1].is_ordered && widest * inner[1].size > room)
    widest = opd_round_up(opd_divide_up(opd_min(widest, room), threads), SHORTEST_SHARE);
  p->rounds = p->boxes = 1;
  for (extent *e = p->dims; e < p->dims + p->ndim; e++) {
    e->block = opd_min(e == inner ? opd_min(widest, e->size) : e->size, room);
    room /= e->block;
    *(e->is_ordered ? &p->rounds : &p->boxes) *= opd_divide_up(e->size, e->block);
  }
}

static void advance(opd_steps *at, opd_steps step, int64_t count) {
  at->table += step.table * count;
  at->plain += step.plain * count;
  at->offsets += step.offsets * count;
}

static void run_box(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)end, (void)scratch;
  const plan *p = arg;
  int64_t length[OPD_MAX_DIMS] = {0};
  int64_t done[OPD_MAX_DIMS] = {0};
  int64_t numbers[] = {begin, p->round};
  opd_steps at = {0};
  for (int d = 0; d < p->ndim; d++) {
    const extent *e = &p->dims[d];
    int64_t count = opd_divide_up(e->size, e->block);
    int64_t start = numbers[e->is_ordered] % count * e->block;
    numbers[e->is_ordered] /= count;
    length[d] = opd_min(e->block, e->size - start);
    advance(&at, e->step, start);
  }
  int64_t size = (int64_t)opd_dtype_size(p->table->dtype);
  opd_transfer t = {p->table->dtype, .rows = length[1], .columns = length[0],
                    .row = p->dims[1].step, .column = p->dims[0].step};
  for (;;) {
    t.table = (char *)p->table->data + at.table * size;
    t.plain = (char *)p->plain->data + at.plain * size;
    t.offsets = (const int64_t *)p->offsets->data + at.offsets;
    if (p->scatters)
      opd_cpu_transfer->scatter(&t, p->update);
    else
      opd_cpu_transfer->gather(&t);
    int d = 2;
    for (; d < p->ndim && ++done[d] == length[d]; d++) {
      advance(&at, p->dims[d].step, 1 - length[d]);
      done[d] = 0;
    }
    if (d >= p->ndim) return;
    advance(&at, p->dims[d].step, 1);
  }
}

static opd_status run(opd_ctx *cx, const opd_selection *s, const opd_tensor *table,
                      const opd_tensor *plain, const opd_update *update) {
  plan p; /* no initialiser, which would clear every extent */
  p.table = table;
  p.plain = plain;
  p.offsets = s->offsets;
  p.scatters = update != NULL;
  p.update = update ? *update : OPD_REPLACE;
  arrange(&p, s);
  cut(&p, cx->threads);
  for (p.round = 0; p.round < p.rounds; p.round++)
    OPD_TRY(opd_parallel(cx, p.boxes, 1, run_box, &p));
  return OPD_OK;
}

opd_status opd_gather(opd_ctx *cx, const opd_selection *selection, const opd_tensor *table,
                      const opd_tensor *out) {
  if (cx->device == OPD_META || out->numel == 0) return OPD_OK;
  return run(cx, selection, table, out, NULL);
}

static opd_status count_elements(const opd_selection *s, int64_t *count, opd_error *err) {
  *count = 1;
  for (int d = 0; d < s->ndim; d++) *count *= s->size[d] != 0;
  for (int d = 0; d < s->ndim; d++) {
    if (__builtin_mul_overflow(*count, s->size[d], count))
      return opd_invalid(err, "the indexed shape %s has too many elements",
                         opd_sizes((size_t)s->ndim, s->size).text);
  }
  return OPD_OK;
}

/* A sum that rounds to 16 bits at each step soon stops growing, so it is made in a float32 copy of
 * the table, unless that would dwarf the work. */
static bool pays_to_widen(const opd_tensor *table, int64_t count, opd_update update) {
  enum { MOST_COPIED_PER_UPDATE = 16, ALWAYS = 4096 };
  if (table->dtype != OPD_F16 && table->dtype != OPD_BF16) return false;
  int64_t span = (int64_t)(opd_tensor_span(table) / sizeof(opd_f16));
  return (update == OPD_ADD_TO || update == OPD_MULTIPLY) && !opd_overlap_may_be_internal(table) &&
         (span - ALWAYS) / MOST_COPIED_PER_UPDATE <= count;
}

/* A copy with the same strides, which the same selection fits. */
static opd_status strided_copy(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype,
                               opd_tensor **out) {
  OPD_TRY(opd_tensor_new_strided(cx, dtype, cx->device, (size_t)t->ndim, t->size, t->stride, out));
  return opd_copy_fresh(cx, *out, t);
}

/* Only the selection is written back, since another call may be writing to the rest. */
static opd_status scatter_widened(opd_ctx *cx, const opd_selection *s, const opd_tensor *table,
                                  const opd_tensor *values, opd_update update) {
  OPD_TEMPORARY opd_tensor *wide_table = NULL;
  OPD_TEMPORARY opd_tensor *wide_values = NULL;
  OPD_TEMPORARY opd_tensor *rounded = NULL;
  OPD_TEMPORARY opd_tensor *selected = NULL;
  OPD_TRY(strided_copy(cx, table, OPD_F32, &wide_table));
  OPD_TRY(opd_packed_copy(cx, values, OPD_F32, &wide_values));
  OPD_TRY(run(cx, s, wide_table, wide_values, &update));
  OPD_TRY(strided_copy(cx, wide_table, table->dtype, &rounded));
  OPD_TRY(opd_tensor_new(cx, table->dtype, (size_t)s->ndim, s->size, &selected));
  OPD_TRY(opd_gather(cx, s, rounded, selected));
  return run(cx, s, table, selected, &(opd_update){OPD_REPLACE});
}

opd_status opd_scatter(opd_ctx *cx, const opd_selection *selection, const opd_tensor *table,
                       const opd_tensor *values, opd_update update) {
  int64_t count;
  OPD_TRY(count_elements(selection, &count, cx->err));
  if (cx->device == OPD_META || count == 0) return OPD_OK;
  if (pays_to_widen(table, count, update))
    return scatter_widened(cx, selection, table, values, update);
  OPD_TEMPORARY opd_tensor *snapshot = NULL;
  if (opd_overlap_between(table, values) != OPD_APART)
    OPD_TRY(opd_packed_copy(cx, values, values->dtype, &snapshot));
  return run(cx, selection, table, snapshot ? snapshot : values, &update);
}
