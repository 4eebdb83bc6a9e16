/* attend.c: plans and runs attention.
 *
 * Note [Units and spans]: a unit is some queries of the heads that share one set of keys, and a
 * piece of work is one unit against one span of keys. If one span covers the keys, the piece writes
 * results. If not, the units go in waves, whose parts fit in a few megabytes. Each unit has a few
 * parts, its slabs, so that even a single query keeps the threads busy, and each round merges one
 * more span into every slab. Then the slabs are merged. The shapes alone decide all this. */
#include "attend.h"

enum {
  LINE = 64,
  PIECE = 1400 << 10, /* multiply-adds of vectors in the longest piece */
  GRAIN = 64 << 10,   /* and in the shortest */
  FEW_ROWS = 12,      /* too few to gain from tiles */
  WIDE_ROUND = 64,    /* pieces */
  WAVE_BYTES = 4 << 20,
};

typedef struct {
  opd_attention *attention;
  opd_attention_dim group; /* the heads that share their keys and values */
  opd_attention_dim sets;  /* the groups that a unit takes together */
  opd_attention_loop *loop;
  int64_t rows; /* of one set */
  int64_t row_blocks, units;
  int64_t span, spans, slabs, grain;
  int64_t pitch, weight_bytes, part_bytes;
  char *parts;
  int64_t first_unit, first_span; /* of this wave and round */
} job;

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

/* Takes `count` neighbours out of `dim`, as a dimension of their own. */
static opd_attention_dim take_inner(opd_attention_dim *dim, int64_t count) {
  opd_attention_dim inner = *dim;
  inner.size = count;
  dim->size /= count;
  int64_t by = dim->size > 1 ? count : 0;
  dim->query *= by;
  dim->mask *= by;
  dim->out *= by;
  dim->logsumexp *= by;
  return inner;
}

/* Takes out of the heads those that share both keys and values. */
static opd_attention_dim take_group(opd_attention_dim *heads) {
  if (heads->key == 0) heads->key_repeats = heads->size;
  if (heads->value == 0) heads->value_repeats = heads->size;
  int64_t count = common_divisor(heads->key_repeats, heads->value_repeats);
  heads->key_repeats /= count;
  heads->value_repeats /= count;
  return take_inner(heads, count);
}

/* In a cache laid out as [length, heads, dim], one head is a thin column, and reading it alone
 * is slow. So a unit with few rows takes several heads, and reads memory in order. */
static opd_attention_dim take_sets(opd_attention *a, int64_t rows) {
  enum { FAR = 1024 }; /* bytes from one key to the next */
  opd_attention_dim *heads = &a->batch[a->batch_ndim - 1];
  int64_t size = (int64_t)opd_dtype_size(a->form.dtype);
  bool gains = heads->key < a->keys.row && a->keys.row >= FAR && a->keys.col == size &&
               a->values.col == size && heads->key_repeats == 1 && heads->value_repeats == 1 &&
               rows <= FEW_ROWS && a->form.depth + a->form.width <= OPD_ATTENTION_TILES_BREADTH;
  int64_t count = gains ? opd_min(heads->size, OPD_ATTENTION_ROWS_ROWS / rows) : 1;
  while (heads->size % count != 0) count--;
  opd_attention_dim sets = take_inner(heads, count);
  heads->key *= count;
  heads->value *= count;
  return sets;
}

/* The size of equal shares of `count`, none above `most`, in multiples of `unit`. */
static int64_t share(int64_t count, int64_t most, int64_t unit) {
  if (count <= most) return count;
  return opd_min(most, opd_round_up(opd_divide_up(count, opd_divide_up(count, most)), unit));
}

static void plan(job *j) {
  enum { SOFTMAX = 32, ROW_SETUP = 512, READ = 4 }; /* costs, in multiply-adds */
  const opd_attention *a = j->attention;
  int64_t size = (int64_t)opd_dtype_size(opd_gemm_sum_type(a->form.dtype));
  int64_t breadth = a->form.depth + a->form.width;
  int64_t rows = a->positions.size * j->group.size;
  int64_t lanes = opd_cpu_attention->vector_bytes / size;
  int64_t score_cost = breadth + SOFTMAX;
  j->sets = take_sets(j->attention, rows);
  if (rows > FEW_ROWS && breadth <= OPD_ATTENTION_TILES_BREADTH && a->form.dropout == 0) {
    j->loop = opd_cpu_attention->tiles;
    j->rows = share(rows, OPD_ATTENTION_TILES_ROWS / (breadth * size > 2048 ? 2 : 1), 4 * lanes);
    j->span = PIECE / (opd_divide_up(j->rows + READ, lanes) * score_cost);
    j->span -= j->span % (j->span > 128 ? 128 : 8);
  } else {
    j->loop = opd_cpu_attention->rows;
    j->rows = share(rows, FEW_ROWS / (breadth * size > 1 << 15 ? 2 : 1), 1);
    j->span = opd_min(OPD_ATTENTION_ROWS_KEYS, OPD_ATTENTION_ROWS_ELEMENTS / breadth);
    if (j->sets.size > 2)
      j->span =
          opd_min(j->span, 2 * (int64_t)OPD_ATTENTION_ROWS_ELEMENTS / (breadth * j->sets.size)) &
          -8;
    /* Spans may be all that the threads have to share, so a short last one would idle some. */
    j->span = share(opd_max(a->form.key_count, 1), j->span, 8);
  }
  j->span = opd_min(j->span, opd_max(a->form.key_count, 1));
  j->spans = opd_divide_up(a->form.key_count, j->span);
  j->units = j->row_blocks = opd_divide_up(rows, j->rows);
  for (int d = 0; d < a->batch_ndim; d++) j->units *= a->batch[d].size;
  j->slabs = opd_min(j->spans, opd_divide_up(WIDE_ROUND, j->units));
  j->grain = GRAIN * lanes / j->sets.size /
                 ((j->rows + READ) * (j->span * score_cost + ROW_SETUP + 8 * breadth)) +
             1;
  j->pitch = opd_round_up(a->form.width * size, LINE);
  rows = j->rows * j->sets.size;
  j->weight_bytes = opd_round_up(rows * (int64_t)sizeof(opd_attention_weight), LINE);
  j->part_bytes = j->weight_bytes + rows * j->pitch;
  j->slabs = opd_min(j->slabs, WAVE_BYTES / j->part_bytes);
}

static opd_attention_row move_row(opd_attention_row row, const opd_attention_dim *dim, int64_t by) {
  row.query += by * dim->query;
  row.out += by * dim->out;
  if (row.mask) row.mask += by * dim->mask;
  if (row.logsumexp) row.logsumexp += by * dim->logsumexp;
  return row;
}

/* Describes a unit, with no keys yet, and lists its queries in `rows`. The later queries of a head
 * come first, since under a causal mask they take longest. */
static opd_attention_block open_unit(const job *j, int64_t unit, opd_attention_row *rows) {
  const opd_attention *a = j->attention;
  opd_attention_block b = {&a->form,  rows,         0,           j->group.size == 1, a->keys,
                           a->values, j->sets.size, j->sets.key, j->sets.value};
  opd_attention_row origin = a->first;
  int64_t first = (j->row_blocks - 1 - unit % j->row_blocks) * j->rows;
  unit /= j->row_blocks;
  for (int d = a->batch_ndim - 1; unit > 0; d--) {
    const opd_attention_dim *dim = &a->batch[d];
    int64_t at = unit % dim->size;
    unit /= dim->size;
    origin = move_row(origin, dim, at);
    b.keys.data += at / dim->key_repeats * dim->key;
    b.values.data += at / dim->value_repeats * dim->value;
  }
  b.count = opd_min(j->rows, a->positions.size * j->group.size - first);
  origin.position = first / j->group.size;
  for (int64_t r = 0, head = first % j->group.size; r < b.count; r++) {
    rows[r] = move_row(move_row(origin, &a->positions, origin.position), &j->group, head);
    if (++head == j->group.size) head = 0, origin.position++;
  }
  for (int64_t r = b.count; r < b.sets * b.count; r++)
    rows[r] = move_row(rows[r - b.count], &j->sets, 1);
  b.count *= b.sets;
  return b;
}

static void choose_span(const job *j, int64_t span, opd_attention_block *b) {
  int64_t end = b->form->key_count;
  if (b->form->is_causal) end = opd_min(end, b->rows[b->count - 1].position + 1);
  if (span >= opd_divide_up(end, j->span)) return;
  b->first_key = span * j->span;
  b->key_count = opd_min(j->span, end - b->first_key);
  b->keys = opd_matrix_at(b->keys, b->first_key, 0);
  b->values = opd_matrix_at(b->values, b->first_key, 0);
}

static opd_attention_part part_at(const job *j, char *at) {
  return (opd_attention_part){(opd_attention_weight *)at, at + j->weight_bytes, j->pitch};
}

/* The scratch holds a unit's rows, then a part with room to spare, and then what the loop needs. */
enum { ROWS_BYTES = OPD_ATTENTION_TILES_ROWS * sizeof(opd_attention_row) };

static void run_pieces(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  char *room = (char *)scratch + ROWS_BYTES;
  opd_attention_part fresh = part_at(j, room);
  char *rest = fresh.sums + opd_round_up(j->rows * j->sets.size, 16) * j->pitch;
  for (int64_t piece = begin; piece < end; piece++) {
    int64_t slabs = j->parts ? j->slabs : 1;
    opd_attention_block b = open_unit(j, j->first_unit + piece / slabs, scratch);
    choose_span(j, j->first_span + piece % slabs, &b);
    if (b.key_count == 0 && j->first_span > 0) continue;
    j->loop(&b, fresh, rest);
    if (!j->parts)
      opd_cpu_attention->finish(&b, fresh);
    else if (j->first_span == 0)
      memcpy(j->parts + piece * j->part_bytes, room, (size_t)j->part_bytes);
    else
      opd_cpu_attention->merge(&b, part_at(j, j->parts + piece * j->part_bytes), fresh);
  }
}

static void finish_units(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  for (int64_t unit = begin; unit < end; unit++) {
    opd_attention_block b = open_unit(j, j->first_unit + unit, scratch);
    char *slabs = j->parts + unit * j->slabs * j->part_bytes;
    for (int64_t slab = 1; slab < j->slabs; slab++)
      opd_cpu_attention->merge(&b, part_at(j, slabs), part_at(j, slabs + slab * j->part_bytes));
    opd_cpu_attention->finish(&b, part_at(j, slabs));
  }
}

static opd_status run_waves(opd_ctx *cx, job *j, int64_t wave) {
  enum { FINISH_BYTES = 64 << 10 };
  for (; j->first_unit < j->units; j->first_unit += wave) {
    wave = opd_min(wave, j->units - j->first_unit);
    for (j->first_span = 0; j->first_span < j->spans; j->first_span += j->slabs)
      OPD_TRY(opd_parallel(cx, wave * j->slabs, j->grain, run_pieces, j));
    OPD_TRY(opd_parallel(cx, wave, FINISH_BYTES / (j->slabs * j->part_bytes) + 1, finish_units, j));
  }
  return OPD_OK;
}

opd_status opd_attend(opd_ctx *cx, opd_attention *attention) {
  if (attention->form.is_causal)
    attention->form.key_count = opd_min(attention->form.key_count, attention->positions.size);
  job j = {attention, take_group(&attention->batch[attention->batch_ndim - 1])};
  plan(&j);
  if (j.spans <= 1) return opd_parallel(cx, j.units, j.grain, run_pieces, &j);
  int64_t wave = share(j.units, WAVE_BYTES / (j.slabs * j.part_bytes), 1);
  opd_storage *room;
  OPD_TRY(cx->runtime->allocate(cx, (size_t)(wave * j.slabs * j.part_bytes), &room));
  j.parts = room->data;
  opd_status status = run_waves(cx, &j, wave);
  opd_storage_release(room);
  return status;
}
