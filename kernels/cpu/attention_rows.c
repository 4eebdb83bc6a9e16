/* attention_rows.c: attention for a few queries, as in decoding against a cache. They would fill
 * too few lanes of a tile, so here the lanes run along a key or a value. Those are widened as they
 * are read, and each load serves several queries. */
#include "cpu/attention_lanes.h"

enum {
  ROWS = 3,    /* queries that share a load */
  KEYS = 4,    /* that are scored at once */
  VECTORS = 4, /* of a value that are summed at once */
  DEPTH = 32,  /* values that are summed at once, so that their rows are read nearly in order */
  /* How many rows early a key or a value is fetched. Rows that are a multiple of 1 KiB apart share
   * a few sets of the cache, where more would push each other out. */
  AHEAD = 4,
  TURN = 16, /* keys of one set before it is the turn of the next */
};

/* Rows of the sum type. */
typedef struct {
  char *data;
  int64_t pitch;
} sheet;

OPD_INLINE sheet sheet_from(sheet s, int64_t row) {
  return (sheet){s.data + row * s.pitch, s.pitch};
}

/* How many of `left` queries to take next. Two and two beat three and one. */
static int64_t next_rows(int64_t left) { return left == ROWS + 1 ? 2 : opd_min(ROWS, left); }

OPD_INLINE void score_step(opd_dtype dtype, int rows, sheet queries, const char *const keys[KEYS],
                           int64_t at, int64_t count, opd_lanes sums[ROWS][KEYS]) {
  const opd_dtype sum = opd_gemm_sum_type(dtype);
  opd_lanes query[ROWS];
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    query[r] = opd_vf32_load(queries.data + r * queries.pitch + at * opd_lanes_size(sum));
  }
  OPD_UNROLL for (int k = 0; k < KEYS; k++) {
    opd_lanes key = opd_lanes_load(dtype, keys[k] + at * opd_lanes_size(dtype), count);
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      sums[r][k] = opd_lanes_accumulate(sum, query[r], key, sums[r][k]);
    }
  }
}

OPD_INLINE void store_totals(opd_dtype sum, const opd_lanes sums[KEYS], char *to) {
  if (sum == OPD_F32) {
    opd_vf32 totals = opd_vf32_sum4(sums);
    memcpy(to, &totals, KEYS * sizeof(float));
    return;
  }
  OPD_UNROLL for (int k = 0; k < KEYS; k++) {
    double total = 0;
    for (int i = 0; i < OPD_VF64_LANES; i++) total += ((opd_vf64)sums[k])[i];
    ((double *)to)[k] = total;
  }
}

/* The products of `rows` queries with `count` keys, and with the last again to fill a group. */
OPD_INLINE void score(opd_dtype dtype, int rows, sheet queries, opd_matrix keys, int64_t count,
                      int64_t depth, sheet scores, int64_t ahead) {
  const opd_dtype sum = opd_gemm_sum_type(dtype);
  const int64_t lanes = opd_lanes_count(dtype);
  const int64_t line = OPD_CACHE_LINE / opd_lanes_size(dtype);
  for (int64_t first = 0; first < count; first += KEYS) {
    const char *some[KEYS];
    opd_lanes sums[ROWS][KEYS];
    OPD_UNROLL for (int k = 0; k < KEYS; k++) {
      some[k] = keys.data + opd_min(first + k, count - 1) * keys.row;
      OPD_UNROLL for (int r = 0; r < rows; r++) sums[r][k] = opd_vf32_zero();
    }
    int64_t at = 0;
    for (; at + line <= depth; at += line) {
      OPD_UNROLL for (int k = 0; k < KEYS; k++) {
        opd_prefetch(some[k], ahead + at * opd_lanes_size(dtype));
      }
      OPD_UNROLL for (int64_t i = 0; i < line; i += lanes) {
        score_step(dtype, rows, queries, some, at + i, lanes, sums);
      }
    }
    for (; at + lanes <= depth; at += lanes)
      score_step(dtype, rows, queries, some, at, lanes, sums);
    if (at < depth) score_step(dtype, rows, queries, some, at, depth - at, sums);
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      store_totals(sum, sums[r], scores.data + r * scores.pitch + first * opd_lanes_size(sum));
    }
  }
}

/* Adds `count` weighted values to `vectors` vectors of `lanes` sums each, from column `at` on. */
OPD_INLINE void gather_columns(opd_dtype dtype, int rows, int vectors, int64_t lanes, sheet weights,
                               opd_matrix values, int64_t count, int64_t at, sheet out,
                               int64_t ahead) {
  const opd_dtype sum = opd_gemm_sum_type(dtype);
  const int64_t size = opd_lanes_size(dtype);
  opd_lanes sums[ROWS][2 * VECTORS];
  out.data += at * opd_lanes_size(sum);
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      sums[r][v] = opd_vf32_load(out.data + r * out.pitch + v * OPD_VEC_BYTES);
    }
  }
  for (int64_t key = 0; key < count; key++) {
    const char *value = values.data + key * values.row + at * size;
    opd_lanes weight[ROWS];
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      weight[r] =
          opd_lanes_splat(sum, weights.data + r * weights.pitch + key * opd_lanes_size(sum));
    }
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      int64_t offset = v * opd_lanes_count(dtype) * size;
      if (offset % OPD_CACHE_LINE == 0) opd_prefetch(value, ahead + offset);
      opd_lanes x = opd_lanes_load(dtype, value + offset, lanes);
      OPD_UNROLL for (int r = 0; r < rows; r++) {
        sums[r][v] = opd_lanes_accumulate(sum, weight[r], x, sums[r][v]);
      }
    }
  }
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    OPD_UNROLL for (int64_t v = 0; v < vectors; v++) {
      opd_vf32_store(out.data + r * out.pitch + v * OPD_VEC_BYTES, sums[r][v]);
    }
  }
}

OPD_INLINE void gather(opd_dtype dtype, int rows, sheet weights, opd_matrix values, int64_t count,
                       int64_t width, sheet out, int64_t ahead) {
  const int64_t lanes = opd_lanes_count(dtype);
  for (int64_t first = 0; first < count; first += DEPTH) {
    int64_t n = opd_min(DEPTH, count - first);
    opd_matrix some = opd_matrix_at(values, first, 0);
    sheet by = {weights.data + first * opd_lanes_size(opd_gemm_sum_type(dtype)), weights.pitch};
    int64_t at = 0;
    for (; rows == 1 && at + 2 * lanes * VECTORS <= width; at += 2 * lanes * VECTORS)
      gather_columns(dtype, rows, 2 * VECTORS, lanes, by, some, n, at, out, ahead);
    for (; at + VECTORS * lanes <= width; at += VECTORS * lanes)
      gather_columns(dtype, rows, VECTORS, lanes, by, some, n, at, out, ahead);
    for (; at + lanes <= width; at += lanes)
      gather_columns(dtype, rows, 1, lanes, by, some, n, at, out, ahead);
    if (at < width) gather_columns(dtype, rows, 1, width - at, by, some, n, at, out, ahead);
  }
}

/* `score` or `gather`, for one dtype and any number of queries. With each line of `by` it
 * fetches the one `ahead` bytes on. */
typedef void product(int64_t rows, sheet in, opd_matrix by, int64_t count, int64_t length,
                     sheet out, int64_t ahead);

#define PRODUCT(loop, dtype)                                                                       \
  static void loop##_##dtype(int64_t rows, sheet in, opd_matrix by, int64_t count, int64_t length, \
                             sheet out, int64_t ahead) {                                           \
    for (int64_t r = 0, n; r < rows; r += n) {                                                     \
      n = next_rows(rows - r);                                                                     \
      if (n == 1)                                                                                  \
        loop(OPD_##dtype, 1, sheet_from(in, r), by, count, length, sheet_from(out, r), ahead);     \
      if (n == 2)                                                                                  \
        loop(OPD_##dtype, 2, sheet_from(in, r), by, count, length, sheet_from(out, r), ahead);     \
      if (n == 3)                                                                                  \
        loop(OPD_##dtype, 3, sheet_from(in, r), by, count, length, sheet_from(out, r), ahead);     \
    }                                                                                              \
  }
#define PRODUCTS(dtype) PRODUCT(score, dtype) PRODUCT(gather, dtype)
PRODUCTS(F16)
PRODUCTS(BF16)
PRODUCTS(F32)
PRODUCTS(F64)

static const struct {
  product *score, *gather;
} products[OPD_DTYPE_END] = {
    [OPD_F16] = {score_F16, gather_F16},
    [OPD_BF16] = {score_BF16, gather_BF16},
    [OPD_F32] = {score_F32, gather_F32},
    [OPD_F64] = {score_F64, gather_F64},
};

/* Packs rows that aren't contiguous into `room`. Returns the dtype in which to read them. */
static opd_dtype make_dense(opd_dtype dtype, opd_matrix *m, int64_t rows, int64_t cols,
                            char *room) {
  if (m->col == opd_lanes_size(dtype)) return dtype;
  opd_dtype sum = opd_gemm_sum_type(dtype);
  opd_gemm_pack(dtype, OPD_UNPAIRED, *m, rows, cols, room, opd_lanes_pitch(sum, cols));
  *m = (opd_matrix){room, opd_lanes_pitch(sum, cols), opd_lanes_size(sum)};
  return sum;
}

/* Turns a row of `count` products into weights. Its query sees only the first `seen`. */
OPD_INLINE opd_attention_weight weigh(opd_dtype sum, char *row, const char *bias, int64_t seen,
                                      int64_t count, double scale) {
  const int64_t bytes = opd_lanes_bytes(sum, count);
  opd_lanes tops = opd_scores_of(sum, opd_lowest_score(sum));
  for (int64_t at = 0; at < bytes; at += OPD_VEC_BYTES) {
    opd_lanes x = opd_lanes_madd(sum, opd_vf32_load(row + at), opd_scores_of(sum, scale),
                                 bias ? opd_vf32_load(bias + at) : opd_vf32_zero());
    opd_vi32 is_seen = opd_vi32_first((seen * opd_lanes_size(sum) - at) / 4);
    x = opd_vf32_select(is_seen, x, opd_scores_of(sum, -INFINITY));
    opd_vf32_store(row + at, x);
    tops = opd_scores_max(sum, x, tops);
  }
  opd_attention_weight weight = {opd_lowest_score(sum), 0};
  if (sum == OPD_F32) weight.top = opd_vf32_highest(tops);
  for (int i = 0; sum == OPD_F64 && i < OPD_VF64_LANES; i++)
    weight.top = fmax(weight.top, ((opd_vf64)tops)[i]);
  opd_lanes totals = opd_vf32_zero();
  for (int64_t at = 0; at < bytes; at += OPD_VEC_BYTES) {
    opd_lanes x = opd_scores_weigh(sum, opd_vf32_load(row + at), opd_scores_of(sum, weight.top));
    opd_vf32_store(row + at, x);
    totals = opd_lanes_add(sum, totals, x);
  }
  if (sum == OPD_F32) weight.total = opd_vf32_sum(totals);
  for (int i = 0; sum == OPD_F64 && i < OPD_VF64_LANES; i++) weight.total += ((opd_vf64)totals)[i];
  return weight;
}

/* Zeroes some of a row's weights and scales up the rest. Its total stays as it was. */
OPD_INLINE void drop(opd_dtype sum, const opd_attention_block *b, const opd_attention_row *row,
                     char *weights, int64_t count) {
  const opd_attention_form *f = b->form;
  const uint64_t threshold = (uint64_t)(f->dropout * 0x1p32);
  const double kept = 1 / (1 - f->dropout);
  uint64_t number = (uint64_t)((row->out - f->first_out) / opd_lanes_size(f->dtype));
  uint64_t at = number * (uint64_t)f->key_count + (uint64_t)b->first_key;
  uint32_t bits[4];
  for (int64_t i = 0; i < count; i++, at++) {
    if (i == 0 || at % 4 == 0) opd_series_at(f->series, at / 4, bits);
    double factor = (double[]){0, kept}[bits[at % 4] >= threshold];
    if (sum == OPD_F64)
      ((double *)weights)[i] *= factor;
    else
      ((float *)weights)[i] *= (float)factor;
  }
}

/* Runs a product for each set, the sets taking turns. One of `in` and `out` has a column for each
 * key. */
static void take_turns(product *run, const opd_attention_block *b, sheet in, opd_matrix by,
                       int64_t step, int64_t count, int64_t length, sheet out, bool in_is_by_key) {
  const int64_t size = opd_lanes_size(opd_gemm_sum_type(b->form->dtype));
  const int64_t rows = b->count / b->sets;
  const int64_t turn = b->sets > 1 ? TURN : count;
  for (int64_t key = 0; key < count; key += turn) {
    for (int64_t set = 0; set < b->sets; set++) {
      opd_matrix some = {by.data + key * by.row + set * step, by.row, by.col};
      int64_t ahead = set + 1 < b->sets ? step : (b->sets > 1 ? TURN : AHEAD) * by.row - set * step;
      run(rows, sheet_from(in, set * rows), some, opd_min(turn, count - key), length,
          sheet_from(out, set * rows), ahead);
    }
    (in_is_by_key ? &in : &out)->data += turn * size;
  }
}

OPD_INLINE void rows_as(opd_dtype sum, const opd_attention_block *b, opd_attention_part part,
                        char *scratch) {
  const opd_attention_form *f = b->form;
  sheet queries = {.pitch = opd_lanes_pitch(sum, f->depth)};
  sheet scores = {.pitch = opd_lanes_pitch(sum, b->key_count + KEYS)};
  queries.data = opd_scratch_take(&scratch, b->count * queries.pitch);
  scores.data = opd_scratch_take(&scratch, b->count * scores.pitch);
  char *biases = opd_scratch_take(&scratch, b->count * scores.pitch);
  int64_t seen[OPD_ATTENTION_ROWS_ROWS] = {0};
  int64_t count = 0;
  for (int64_t r = 0; r < b->count; r++) {
    const opd_attention_row *row = &b->rows[r];
    opd_gemm_pack(f->dtype, OPD_UNPAIRED, (opd_matrix){row->query, 0, f->query_step}, 1, f->depth,
                  sheet_from(queries, r).data, 0);
    seen[r] = b->key_count;
    if (f->is_causal) seen[r] = opd_max(opd_min(seen[r], row->position + 1 - b->first_key), 0);
    if (f->mask_dtype) {
      opd_attention_bias(f, row, b->first_key, seen[r], biases + r * scores.pitch);
      seen[r] = opd_attention_trim(sum, biases + r * scores.pitch, seen[r]);
    }
    count = opd_max(count, seen[r]);
  }
  opd_matrix keys = b->keys;
  opd_dtype dtype = make_dense(f->dtype, &keys, count, f->depth, scratch);
  take_turns(products[dtype].score, b, queries, keys, b->key_step, count, f->depth, scores, false);
  for (int64_t r = 0; r < b->count; r++) {
    const char *bias = f->mask_dtype ? biases + r * scores.pitch : NULL;
    part.weights[r] = weigh(sum, sheet_from(scores, r).data, bias, seen[r], count, f->scale);
    if (f->dropout > 0) drop(sum, b, &b->rows[r], sheet_from(scores, r).data, seen[r]);
  }
  opd_matrix values = b->values;
  dtype = make_dense(f->dtype, &values, count, f->width, scratch);
  memset(part.sums, 0, (size_t)(b->count * part.pitch));
  take_turns(products[dtype].gather, b, scores, values, b->value_step, count, f->width,
             (sheet){part.sums, part.pitch}, true);
}

void opd_attention_rows(const opd_attention_block *block, opd_attention_part part, char *scratch) {
  if (block->form->dtype == OPD_F64)
    rows_as(OPD_F64, block, part, scratch);
  else
    rows_as(OPD_F32, block, part, scratch);
}
