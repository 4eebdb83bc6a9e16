/* attention_tiles.c: attention for many queries, on the register tile.
 *
 * Everything is transposed, so that each query has a lane. A panel is as many queries as a tile is
 * wide. Its scores are keys times the panel, and its sums are the transposed values times its
 * weights. So keys and values are only broadcast and need no transposing, and the softmax between
 * the two products never works across lanes. */
#include "cpu/attention_lanes.h"
#include "cpu/gemm_tile.h"

enum {
  VECTORS = OPD_TILE_VECTORS,
  PITCH = OPD_TILE_BYTES,
  KEYS = PITCH > 64 ? 64 : 128, /* at a time, so that a panel's scores stay in the L1 cache */
  SCRIBBLES = OPD_VF32_LANES,   /* the rows past its end that opd_gemm_pack may write */
};

typedef struct {
  opd_lanes top[VECTORS], total[VECTORS];
  const opd_attention_row *rows;
  int64_t count, vectors;
  char *queries, *sums;
  bool has_sums;
} panel;

/* The operands of a block in the form that tiles read. Keys and values are KEYS from `key` on. */
typedef struct {
  const opd_attention_block *block;
  const opd_attention_form *form;
  opd_dtype type; /* of the tiles */
  int64_t depth_steps;
  int64_t key, key_count;
  opd_matrix keys, values; /* with no data until a panel needs them */
  char *key_room, *value_room, *scores, *bias, *staging;
} operands;

/* The layout of a panel's bias: one number for each key, or a lane for each query too. */
typedef enum { NO_BIAS, SHARED_BIAS, OWN_BIAS } bias_kind;

/* The bytes from one row to the next in a packed matrix of `count` columns. */
static int64_t pitch_of(const operands *o, int64_t count) {
  return opd_lanes_pitch(o->form->dtype, count);
}

/* Packs the transpose of `rows` by `cols` staged sums, or pairs, as a panel. */
static void transpose_staged(const operands *o, int64_t rows, int64_t cols, char *to) {
  opd_dtype sum = opd_gemm_sum_type(o->form->dtype);
  opd_matrix staged = {o->staging, opd_lanes_size(sum), pitch_of(o, cols)};
  opd_gemm_pack(sum, OPD_UNPAIRED, staged, cols, rows, to, PITCH);
}

static void pack_queries(const operands *o, const panel *p) {
  const opd_attention_form *f = o->form;
  bool paired = o->type == OPD_BF16;
  if (o->block->is_one_head && p->count > 1) {
    opd_matrix queries = {p->rows[0].query, f->query_step, p->rows[1].query - p->rows[0].query};
    opd_gemm_pack(f->dtype, paired ? OPD_PAIR_ROWS : OPD_UNPAIRED, queries, f->depth, p->count,
                  p->queries, PITCH);
    return;
  }
  for (int64_t r = 0; r < p->count; r++)
    opd_gemm_pack(f->dtype, paired ? OPD_PAIR_COLS : OPD_UNPAIRED,
                  (opd_matrix){p->rows[r].query, 0, f->query_step}, 1, f->depth,
                  o->staging + r * pitch_of(o, o->depth_steps), 0);
  transpose_staged(o, p->count, o->depth_steps, p->queries);
}

static opd_matrix pack(const operands *o, opd_pairing pairing, opd_matrix from, int64_t cols,
                       char *to) {
  bool paired = o->type == OPD_BF16;
  int64_t pitch = pitch_of(o, cols);
  opd_gemm_pack(o->form->dtype, paired ? pairing : OPD_UNPAIRED, from, o->key_count, cols, to,
                pitch);
  return (opd_matrix){to, pitch, opd_lanes_size(opd_gemm_sum_type(o->type))};
}

/* Tiles run down the columns of the values, and rows that are far apart would share a few sets of
 * the cache. So those are copied even if they need no conversion. */
static void prepare_keys(operands *o) {
  const opd_attention_form *f = o->form;
  int64_t at = o->key - o->block->first_key;
  o->keys = opd_matrix_at(o->block->keys, at, 0);
  o->values = opd_matrix_at(o->block->values, at, 0);
  bool converts = f->dtype != opd_gemm_sum_type(f->dtype);
  if (converts && !(o->type == OPD_BF16 && f->depth % 2 == 0))
    o->keys = pack(o, OPD_PAIR_COLS, o->keys, f->depth, o->key_room);
  else if (converts)
    o->keys.col *= 2;
  if (converts || o->values.row > f->width * opd_lanes_size(f->dtype))
    o->values = pack(o, OPD_PAIR_ROWS, o->values, f->width, o->value_room);
}

/* Padding masks, and most of a causal one, are the same for all of a panel's queries. */
static bool masks_agree(const operands *o, const panel *p, int64_t keys) {
  int64_t step = o->form->mask_step;
  bool is_dense = step == opd_lanes_size(o->form->mask_dtype);
  const char *first = p->rows[0].mask + o->key * step;
  for (int64_t r = p->count - 1; r > 0; r--) {
    const char *other = p->rows[r].mask + o->key * step;
    if (other != first && !(is_dense && memcmp(other, first, (size_t)(keys * step)) == 0))
      return false;
  }
  return true;
}

/* Fills o->bias, and takes off `*keys` the last ones that no query sees. */
OPD_INLINE bias_kind read_mask(opd_dtype sum, const operands *o, const panel *p, int64_t *keys) {
  if (!o->form->mask_dtype) return NO_BIAS;
  if (masks_agree(o, p, *keys)) {
    opd_attention_bias(o->form, p->rows, o->key, *keys, o->bias);
    *keys = opd_attention_trim(sum, o->bias, *keys);
    return SHARED_BIAS;
  }
  int64_t pitch = pitch_of(o, KEYS);
  int64_t seen = 0;
  for (int64_t r = p->count - 1; r >= 0; r--) {
    char *row = o->staging + r * pitch;
    opd_attention_bias(o->form, &p->rows[r], o->key, *keys, row);
    seen += opd_attention_trim(sum, row + seen * opd_lanes_size(sum), *keys - seen);
  }
  opd_gemm_pack(sum, OPD_UNPAIRED, (opd_matrix){o->staging, opd_lanes_size(sum), pitch}, seen,
                p->count, o->bias, PITCH);
  *keys = seen;
  return OWN_BIAS;
}

/* Sets `rows` rows of `out`, which may be `addend`, to addend + a b. All but `a` are panels. */
static void multiply(opd_dtype type, opd_matrix a, int64_t rows, int64_t steps, const panel *p,
                     const char *b, const char *addend, char *out) {
  opd_tile tile = {.cols = p->vectors * opd_lanes_count(type),
                   .steps = steps,
                   .a_step = a.col,
                   .b = b,
                   .b_step = PITCH,
                   .addend_row = PITCH,
                   .out_row = PITCH};
  for (int64_t i = 0; i < rows; i += tile.rows) {
    opd_tile_set_rows(&tile, a.data + i * a.row, a.row, opd_tile_next_rows(rows - i));
    tile.addend = addend ? addend + i * PITCH : NULL;
    tile.out = out + i * PITCH;
    opd_tile_multiply(type, &tile);
  }
}

/* For each lane of vector `v`, how many of the keys at hand its query may see. */
OPD_INLINE opd_vi32 causal_limits(opd_dtype sum, const operands *o, const panel *p, int64_t v) {
  opd_vi32 limits;
  for (int64_t i = 0; i < OPD_VF32_LANES; i++) {
    int64_t row = v * opd_lanes_count(sum) + (sum == OPD_F64 ? i / 2 : i);
    int64_t seen = p->rows[opd_min(row, p->count - 1)].position + 1 - o->key;
    limits[i] = (int32_t)opd_max(opd_min(seen, KEYS), 0);
  }
  return limits;
}

OPD_INLINE opd_lanes biased(opd_dtype sum, bias_kind kind, const char *column, const char *bias,
                            int64_t key, opd_lanes scale) {
  opd_lanes product = opd_vf32_load(column + key * PITCH);
  if (kind == NO_BIAS) return opd_scores_mul(sum, product, scale);
  return opd_lanes_madd(sum, product, scale,
                        kind == OWN_BIAS ? opd_vf32_load(bias + key * PITCH)
                                         : opd_lanes_splat(sum, bias + key * opd_lanes_size(sum)));
}

/* Turns the products of vector `v` into scores, and returns the new top. */
OPD_INLINE opd_lanes score(opd_dtype sum, bias_kind kind, const operands *o, const panel *p,
                           int64_t v, int64_t keys) {
  char *column = o->scores + v * OPD_VEC_BYTES;
  const char *bias = o->bias + (kind == OWN_BIAS ? v * OPD_VEC_BYTES : 0);
  const opd_lanes scale = opd_scores_of(sum, o->form->scale);
  int64_t seen_by_all = keys;
  if (o->form->is_causal) seen_by_all = opd_min(keys, p->rows[0].position + 1 - o->key);
  opd_lanes top = p->top[v];
  int64_t key = 0;
  for (; key + 2 <= seen_by_all; key += 2) {
    opd_lanes a = biased(sum, kind, column, bias, key, scale);
    opd_lanes b = biased(sum, kind, column, bias, key + 1, scale);
    opd_vf32_store(column + key * PITCH, a);
    opd_vf32_store(column + (key + 1) * PITCH, b);
    top = opd_scores_max(sum, opd_scores_max(sum, a, b), top);
  }
  opd_vi32 limits = seen_by_all < keys ? causal_limits(sum, o, p, v) : opd_vi32_splat(KEYS);
  for (; key < keys; key++) {
    opd_lanes x =
        opd_vf32_select(limits > (int32_t)key, biased(sum, kind, column, bias, key, scale),
                        opd_scores_of(sum, -INFINITY));
    opd_vf32_store(column + key * PITCH, x);
    top = opd_scores_max(sum, x, top);
  }
  return top;
}

/* Turns a column of scores into weights, and returns their total. */
OPD_INLINE opd_lanes weigh(opd_dtype type, char *column, int64_t keys, opd_lanes top) {
  const opd_dtype sum = opd_gemm_sum_type(type);
  opd_lanes total = opd_vf32_zero();
  opd_vf32_store(column + keys * PITCH, opd_scores_of(sum, -INFINITY)); /* to fill a last pair */
  for (int64_t key = 0; key < keys; key += 2) {
    opd_lanes a = opd_scores_weigh(sum, opd_vf32_load(column + key * PITCH), top);
    opd_lanes b = opd_scores_weigh(sum, opd_vf32_load(column + (key + 1) * PITCH), top);
    total = opd_lanes_add(sum, total, opd_lanes_add(sum, a, b));
    if (type == OPD_BF16) { /* This rounding may lose a NaN, but the total keeps it. */
      opd_vu32 pairs = ((opd_vu32)a + 0x8000) >> 16 | (((opd_vu32)b + 0x8000) & 0xffff0000U);
      opd_vf32_store(column + key / 2 * PITCH, (opd_lanes)pairs);
    } else {
      opd_vf32_store(column + key * PITCH, a);
      opd_vf32_store(column + (key + 1) * PITCH, b);
    }
  }
  return total;
}

/* Scales what vector `v` has gathered so far to a new top. */
OPD_INLINE void raise_top(opd_dtype sum, panel *p, int64_t v, int64_t width, opd_lanes top) {
  if (p->has_sums && opd_vi32_any((opd_vi32)top != (opd_vi32)p->top[v])) {
    opd_lanes factor = opd_scores_weigh(sum, p->top[v], top);
    p->total[v] = opd_scores_mul(sum, p->total[v], factor);
    char *at = p->sums + v * OPD_VEC_BYTES;
    for (int64_t i = 0; i < width; i++, at += PITCH)
      opd_vf32_store(at, opd_scores_mul(sum, opd_vf32_load(at), factor));
  }
  p->top[v] = top;
}

/* Adds the keys at hand to a panel's sums. */
OPD_INLINE void attend(opd_dtype type, operands *o, panel *p) {
  const opd_dtype sum = opd_gemm_sum_type(type);
  int64_t keys = o->key_count;
  if (o->form->is_causal) keys = opd_min(keys, p->rows[p->count - 1].position + 1 - o->key);
  if (keys <= 0) return;
  bias_kind kind = read_mask(sum, o, p, &keys);
  if (keys == 0) return;
  if (!o->values.data) prepare_keys(o);
  multiply(type, o->keys, keys, o->depth_steps, p, p->queries, NULL, o->scores);
  for (int64_t v = 0; v < p->vectors; v++) {
    opd_lanes top = kind == NO_BIAS       ? score(sum, NO_BIAS, o, p, v, keys)
                    : kind == SHARED_BIAS ? score(sum, SHARED_BIAS, o, p, v, keys)
                                          : score(sum, OWN_BIAS, o, p, v, keys);
    raise_top(sum, p, v, o->form->width, top);
    opd_lanes total = weigh(type, o->scores + v * OPD_VEC_BYTES, keys, top);
    p->total[v] = opd_lanes_add(sum, p->total[v], total);
  }
  multiply(type, opd_matrix_transposed(o->values), o->form->width,
           type == OPD_BF16 ? (keys + 1) / 2 : keys, p, o->scores, p->has_sums ? p->sums : NULL,
           p->sums);
  p->has_sums = true;
}

OPD_INLINE void open_panel(opd_dtype sum, const operands *o, int64_t row, panel *p,
                           char **scratch) {
  p->rows = o->block->rows + row;
  p->count = opd_min(VECTORS * opd_lanes_count(sum), o->block->count - row);
  p->vectors = opd_lanes_bytes(sum, p->count) / OPD_VEC_BYTES;
  p->queries = opd_scratch_take(scratch, (o->depth_steps + SCRIBBLES) * PITCH);
  p->sums = opd_scratch_take(scratch, o->form->width * PITCH);
  p->has_sums = false;
  for (int v = 0; v < VECTORS; v++) {
    p->top[v] = opd_scores_of(sum, opd_lowest_score(sum));
    p->total[v] = opd_vf32_zero();
  }
  pack_queries(o, p);
}

OPD_INLINE void close_panel(opd_dtype sum, const operands *o, const panel *p,
                            opd_attention_part part) {
  int64_t row = p->rows - o->block->rows;
  for (int64_t r = 0; r < p->count; r++)
    part.weights[row + r] =
        (opd_attention_weight){opd_score_at(sum, p->top, r), opd_score_at(sum, p->total, r)};
  char *to = part.sums + row * part.pitch;
  if (p->has_sums)
    opd_gemm_pack(sum, OPD_UNPAIRED, (opd_matrix){p->sums, opd_lanes_size(sum), PITCH}, p->count,
                  o->form->width, to, part.pitch);
  else
    memset(to, 0, (size_t)(p->count * part.pitch));
}

OPD_INLINE void tiles_as(opd_dtype type, const opd_attention_block *b, opd_attention_part part,
                         char *scratch) {
  const opd_dtype sum = opd_gemm_sum_type(type);
  const opd_attention_form *f = b->form;
  const int64_t lanes = VECTORS * opd_lanes_count(sum);
  const int64_t count = opd_divide_up(b->count, lanes);
  operands o = {b, f, type, type == OPD_BF16 ? (f->depth + 1) / 2 : f->depth};
  panel *panels = (panel *)opd_scratch_take(&scratch, count * (int64_t)sizeof(panel));
  o.scores = opd_scratch_take(&scratch, (int64_t)(KEYS + 1) * PITCH);
  o.bias = opd_scratch_take(&scratch, (int64_t)(KEYS + SCRIBBLES) * PITCH);
  o.staging = opd_scratch_take(&scratch, lanes * pitch_of(&o, opd_max(KEYS, f->depth)));
  o.key_room = opd_scratch_take(&scratch, KEYS * pitch_of(&o, f->depth));
  o.value_room = opd_scratch_take(&scratch, KEYS * pitch_of(&o, f->width));
  for (int64_t i = 0; i < count; i++) open_panel(sum, &o, i * lanes, &panels[i], &scratch);
  const int64_t end = b->first_key + b->key_count;
  for (o.key = b->first_key; o.key < end; o.key += o.key_count) {
    o.key_count = opd_min(KEYS, end - o.key);
    o.values.data = NULL;
    for (int64_t i = 0; i < count; i++) attend(type, &o, &panels[i]);
  }
  for (int64_t i = 0; i < count; i++) close_panel(sum, &o, &panels[i], part);
}

void opd_attention_tiles(const opd_attention_block *block, opd_attention_part part, char *scratch) {
  const opd_attention_form *f = block->form;
  int64_t size = opd_lanes_size(f->dtype);
  bool is_dense = f->query_step == size && block->keys.col == size && block->values.col == size;
  if (OPD_VEC_HAS_DOT_PAIRS && f->dtype == OPD_BF16 && is_dense)
    tiles_as(OPD_BF16, block, part, scratch);
  else if (f->dtype == OPD_F64)
    tiles_as(OPD_F64, block, part, scratch);
  else
    tiles_as(OPD_F32, block, part, scratch);
}
