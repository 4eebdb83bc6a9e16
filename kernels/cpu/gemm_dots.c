/* gemm_dots.c: products as dot products along k. This suits `linear` with few rows, since it reads
 * the weights once, where they lie. See Note [Streams]. */
#include <assert.h>

#include "cpu/gemm_lanes.h"

enum { MOST_ROWS = 4, COLS = 4, CHAINS = OPD_GEMM_DOT_CHAINS };

/* Shorter columns are too little work to pay for storing their totals one by one. */
enum { LEAST_SPREAD_BYTES = 256 };

/* How far ahead a line is fetched in a stream with no gaps that is read once. CPUs without
 * AVX-512 may put it in the nearest cache, from which a whole column would push `a`. */
enum { NEAR_BYTES = 512 };

/* Vectors of contiguous elements, `stride` bytes apart. */
typedef struct {
  const char *data;
  int64_t stride, count;
} vectors;

OPD_INLINE const char *vector_at(vectors v, int64_t index) {
  return v.data + opd_min(index, v.count - 1) * v.stride;
}

OPD_INLINE vectors vectors_from(vectors v, int64_t index) {
  return (vectors){v.data + index * v.stride, v.stride, v.count - index};
}

/* Widening float16 is dear, so `a`, which is read again and again, is widened beforehand. */
OPD_INLINE opd_dtype type_of_a(opd_dtype type) { return type == OPD_F16 ? OPD_F32 : type; }

/* So is bfloat16, unless the CPU multiplies pairs. Each step of it becomes two vectors: the first
 * of each pair, and the second. */
OPD_INLINE bool splits_a(opd_dtype type) { return type == OPD_BF16 && !OPD_VEC_HAS_DOT_PAIRS; }

/* The rows of a tile. Three fit in 16 registers only if nothing needs a spare one. */
OPD_INLINE int rows_of(opd_dtype type) {
  if (OPD_VEC_BYTES == 32 && (type == OPD_F32 || type == OPD_BF16)) return 3;
  return OPD_VEC_REGISTERS / 8;
}

/* How many elements a step takes. */
OPD_INLINE int64_t step_length(opd_dtype type) {
  return opd_lanes_count(type) * (type == OPD_BF16 ? 2 : 1);
}

OPD_INLINE opd_lanes load(opd_dtype type, const char *from, int64_t at, int64_t count) {
  from += at * opd_lanes_size(type);
  return type == OPD_BF16 ? (opd_lanes)opd_vu32_load_pairs(from, count)
                          : opd_lanes_load(type, from, count);
}

/* Loads half a vector here and now, so that GCC can't fold the load into what uses it. */
OPD_INLINE opd_vu16 load_settled(const char *from, int64_t count) {
#define SAME(lane, unused) (lane)
#define ANY(lane, unused) (-1)
  opd_vu16 half = opd_vu16_load_part(from, count);
  union {
    opd_lanes whole;
    opd_vu16 half;
  } v = {opd_vf32_settle((opd_lanes)__builtin_shufflevector(half, half, OPD_EACH_LANE(SAME, 0),
                                                            OPD_EACH_LANE(ANY, 0)))};
  return v.half;
}

/* Some CPUs with AVX2 widen float16 faster from registers, several in a row, than from memory. */
OPD_INLINE bool widens_together(opd_dtype type) { return type == OPD_F16 && OPD_VEC_BYTES == 32; }

/* Loads a step from each of COLS places. */
OPD_INLINE void load_each(opd_dtype type, const char *const from[COLS], int64_t at, int64_t count,
                          opd_lanes to[COLS]) {
  if (!widens_together(type)) {
    OPD_UNROLL for (int c = 0; c < COLS; c++) to[c] = load(type, from[c], at, count);
    return;
  }
  opd_vu16 raw[COLS];
  OPD_UNROLL for (int c = 0; c < COLS; c++) {
    raw[c] = load_settled(from[c] + at * opd_lanes_size(type), count);
  }
  OPD_UNROLL for (int c = 0; c < COLS; c++) to[c] = opd_vf32_settle(opd_vf32_from_f16(raw[c]));
}

OPD_INLINE void store_total(opd_dtype type, opd_lanes v, char *to) {
  if (type == OPD_I64) {
    uint64_t total = 0;
    for (int i = 0; i < OPD_VF64_LANES; i++) total += ((opd_lanes_u64)v)[i];
    memcpy(to, &total, sizeof total);
  } else if (type == OPD_F64) {
    double total = 0;
    for (int i = 0; i < OPD_VF64_LANES; i++) total += ((opd_vf64)v)[i];
    memcpy(to, &total, sizeof total);
  } else {
    float total = opd_vf32_sum(v);
    memcpy(to, &total, sizeof total);
  }
}

/* The totals go `apart` bytes from each other. */
OPD_INLINE void store_totals(opd_dtype type, const opd_lanes sums[COLS], char *to, int64_t apart) {
  if (opd_gemm_sum_type(type) != OPD_F32) {
    OPD_UNROLL for (int64_t c = 0; c < COLS; c++) store_total(type, sums[c], to + c * apart);
    return;
  }
  opd_vf32 totals = opd_vf32_sum4(sums);
  if (apart == sizeof(float)) {
    memcpy(to, &totals, COLS * sizeof(float));
    return;
  }
  OPD_UNROLL for (int c = 0; c < COLS; c++) * (float *)(to + c * apart) = totals[c];
}

/* Adds the products of the first or the second of each pair. */
OPD_INLINE void half_step(bool second, int rows, const char *const a[MOST_ROWS],
                          const char *const b[COLS], int64_t at, int64_t count,
                          opd_lanes sums[MOST_ROWS][COLS]) {
  __asm__ volatile("" ::: "memory"); /* so that b is loaded again, since no register can keep it */
  opd_lanes x[MOST_ROWS];
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    x[r] = opd_vf32_settle(load(OPD_F32, a[r], at + (second ? OPD_VF32_LANES : 0), OPD_VF32_LANES));
  }
  OPD_UNROLL for (int c = 0; c < COLS; c++) {
    opd_lanes y = opd_vf32_settle(opd_lanes_of_pairs(load(OPD_BF16, b[c], at, count), second));
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      sums[r][c] = opd_lanes_accumulate_at(r * COLS + c, x[r], y, sums[r][c]);
    }
  }
}

OPD_INLINE void step(opd_dtype type, int rows, const char *const a[MOST_ROWS],
                     const char *const b[COLS], int64_t at, int64_t count,
                     opd_lanes sums[MOST_ROWS][COLS]) {
  if (splits_a(type)) {
    half_step(false, rows, a, b, at, count, sums);
    half_step(true, rows, a, b, at, count, sums);
    return;
  }
  opd_lanes x[MOST_ROWS];
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    x[r] = opd_vf32_settle(load(type_of_a(type), a[r], at, count));
  }
  opd_lanes ys[COLS];
  if (widens_together(type)) load_each(type, b, at, count, ys);
  OPD_UNROLL for (int c = 0; c < COLS; c++) {
    opd_lanes y = widens_together(type) ? ys[c] : opd_vf32_settle(load(type, b[c], at, count));
    OPD_UNROLL for (int r = 0; r < rows; r++) {
      sums[r][c] = type == OPD_F32 ? opd_lanes_accumulate_at(r * COLS + c, x[r], y, sums[r][c])
                                   : opd_lanes_accumulate(type, x[r], y, sums[r][c]);
    }
  }
}

/* The dot products of some of `as` with COLS of `bs`; where there are fewer, the last is repeated.
 * Meanwhile the first `k` elements of each of `ahead` are fetched. */
typedef struct {
  vectors as, bs, ahead;
  int64_t k;
  char *to;
  int64_t to_row, to_col;
} tile;

OPD_INLINE void dot_tile(opd_dtype type, int rows, const tile *t) {
  opd_lanes sums[MOST_ROWS][COLS];
  const char *a[MOST_ROWS];
  const char *b[COLS];
  OPD_UNROLL for (int c = 0; c < COLS; c++) b[c] = vector_at(t->bs, c);
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    a[r] = vector_at(t->as, r);
    OPD_UNROLL for (int c = 0; c < COLS; c++) sums[r][c] = opd_vf32_zero();
  }
  vectors ahead = t->ahead;
  int64_t k = t->k;
  int64_t length = step_length(type);
  int64_t line = OPD_CACHE_LINE / opd_lanes_size(type);
  int64_t at = 0;
  for (; at + line <= k; at += line) {
    OPD_UNROLL for (int c = 0; c < COLS; c++) {
      if (c >= ahead.count) break;
      opd_lanes_fetch(ahead.data + c * ahead.stride + at * opd_lanes_size(type));
    }
    OPD_UNROLL for (int64_t i = 0; i < line; i += length) {
      step(type, rows, a, b, at + i, length, sums);
    }
  }
  for (; at < k; at += length) step(type, rows, a, b, at, opd_min(length, k - at), sums);
  OPD_UNROLL for (int r = 0; r < rows; r++) {
    store_totals(type, sums[r], t->to + r * t->to_row, t->to_col);
  }
}

/* Each form is a function of its own, so that GCC allots registers well. */
typedef void tile_loop(const tile *t);
#define DEFINE_TILES(type)                                              \
  static void one_##type(const tile *t) { dot_tile(OPD_##type, 1, t); } \
  static void two_##type(const tile *t) { dot_tile(OPD_##type, 2, t); } \
  static void most_##type(const tile *t) { dot_tile(OPD_##type, rows_of(OPD_##type), t); }
#define TILES(type) [OPD_##type] = {one_##type, two_##type, most_##type}
DEFINE_TILES(F16)
DEFINE_TILES(BF16)
DEFINE_TILES(F32)
DEFINE_TILES(F64)
DEFINE_TILES(I64)
static tile_loop *const tile_loops[][3] = {TILES(F16), TILES(BF16), TILES(F32), TILES(F64),
                                           TILES(I64)};

/* The dtype in which the operands are read: their own if both can be read where they lie. */
static opd_dtype read_type(const opd_gemm_block *b) {
  int64_t size = opd_lanes_size(b->dtype);
  bool in_place = opd_dtype_is_float(b->dtype) && b->a.col == size && b->b.row == size;
  return in_place ? b->dtype : opd_gemm_sum_type(b->dtype);
}

/* The first `count` rows of `from` as vectors of `type`, packed into `room` if need be. */
OPD_INLINE vectors rows_as(opd_dtype type, const opd_gemm_block *b, opd_matrix from, int64_t count,
                           char *room) {
  if (type == b->dtype && from.col == opd_lanes_size(type))
    return (vectors){from.data, from.row, count};
  int64_t pitch = opd_lanes_pitch(type, b->k);
  opd_gemm_pack(b->dtype, OPD_UNPAIRED, from, count, b->k, room, pitch);
  return (vectors){room, pitch, count};
}

/* The block's `a`, as `splits_a` describes it, padded with zeros. */
static vectors split_rows(const opd_gemm_block *b, char *room) {
  int64_t length = step_length(OPD_BF16);
  int64_t pitch = opd_lanes_pitch(OPD_F32, opd_round_up(b->k, length));
  for (int64_t i = 0; i < b->m; i++) {
    const char *row = b->a.data + i * b->a.row;
    opd_lanes *to = (opd_lanes *)(room + i * pitch);
    for (int64_t at = 0, left = b->k; left > 0; at += length, left -= length) {
      opd_lanes pairs =
          left >= length ? load(OPD_BF16, row, at, length) : load(OPD_BF16, row, at, left);
      *to++ = opd_lanes_of_pairs(pairs, false);
      *to++ = opd_lanes_of_pairs(pairs, true);
    }
  }
  return (vectors){room, pitch, b->m};
}

/* Multiplies all of `as` by the tile's `bs`. The tiles share the fetching of `next`, so that memory
 * is never idle, and after that they fetch `as` if it is not in the cache yet. */
OPD_INLINE void dot_columns(opd_dtype type, tile *t, vectors as, vectors next, bool as_are_new) {
  int64_t rows = rows_of(type);
  int64_t share = as.count <= rows ? COLS : as.count <= 3 * rows ? COLS / 2 : 1;
  for (int64_t i = 0; i < as.count; i += rows, t->to += rows * t->to_row) {
    t->as = vectors_from(as, i);
    t->ahead = (vectors){next.data, next.stride, opd_min(share, next.count)};
    if (next.count > 0) next = vectors_from(next, t->ahead.count);
    if (as_are_new && t->ahead.count == 0 && t->as.count >= 2 * rows)
      t->ahead = (vectors){vector_at(t->as, rows), as.stride, rows};
    tile_loops[type][opd_min(t->as.count, 3) - 1](t);
  }
}

void opd_gemm_dots(const opd_gemm_block *b, char *scratch) {
  opd_dtype type = read_type(b);
  int64_t sum_size = opd_lanes_size(opd_gemm_sum_type(type));
  opd_matrix sums = {scratch + OPD_SCRATCH_SUMS, opd_lanes_pitch(type, b->n + COLS), sum_size};
  opd_matrix columns = opd_matrix_transposed(b->b);
  vectors as =
      splits_a(type) ? split_rows(b, scratch) : rows_as(type_of_a(type), b, b->a, b->m, scratch);
  bool in_place = type == b->dtype && columns.col == opd_lanes_size(type);
  int64_t groups = opd_divide_up(b->n, COLS);
  int64_t spread = in_place && b->k * columns.col >= LEAST_SPREAD_BYTES ? groups : 1;
  bool fetches_near = OPD_VEC_BYTES < 64 && b->m <= rows_of(type) && spread > 1 &&
                      columns.row == b->k * columns.col;
  tile t = {.k = b->k, .to_row = sums.row, .to_col = spread * sum_size};
  for (int64_t group = 0; group < groups; group++) {
    int64_t j = spread > 1 ? group : group * COLS;
    int64_t count = COLS;
    while (j + (count - 1) * spread >= b->n) count--;
    opd_matrix some = {opd_matrix_at(columns, j, 0).data, spread * columns.row, columns.col};
    t.bs = rows_as(type, b, some, count, scratch + OPD_SCRATCH_B);
    t.to = scratch + OPD_SCRATCH_SUMS + j * sum_size;
    int64_t next_j = group + 1 == groups ? b->n : spread > 1 ? j + 1 : j + COLS;
    vectors next = {0};
    if (in_place && b->b_is_far && next_j + (COLS - 1) * spread < b->n + b->n_ahead)
      next = (vectors){opd_matrix_at(columns, next_j, 0).data, some.row, COLS};
    if (fetches_near && next.count) next.data = t.bs.data + opd_min(NEAR_BYTES, columns.row);
    dot_columns(type, &t, as, next, group == 0);
  }
  opd_gemm_finish(b, 0, 0, b->m, b->n, sums);
}

/* Loads a step for each chain, from element `at` on. Slow widening keeps the CPU from running
 * far enough ahead by itself. */
OPD_INLINE void load_chains(opd_dtype type, const char *from, int64_t at, opd_lanes to[CHAINS]) {
  static_assert(CHAINS == COLS, "load_each serves both");
  int64_t size = opd_lanes_size(type);
  const char *starts[CHAINS];
  OPD_UNROLL for (int64_t c = 0; c < CHAINS; c++) starts[c] = from + c * step_length(type) * size;
  if (widens_together(type)) opd_prefetch(from, at * size + 2 * (int64_t)NEAR_BYTES);
  load_each(type, starts, at, step_length(type), to);
}

/* One dot product, in several chains so that no addition waits for the one before. */
OPD_INLINE void dot_as(opd_dtype type, const opd_gemm_block *b, char *scratch) {
  const char *x = rows_as(type, b, b->a, 1, scratch).data;
  const char *y = rows_as(type, b, opd_matrix_transposed(b->b), 1, scratch + OPD_SCRATCH_B).data;
  opd_lanes sums[CHAINS] = {{0}};
  int64_t length = step_length(type);
  int64_t at = 0;
  for (; at + CHAINS * length <= b->k; at += CHAINS * length) {
    opd_lanes xs[CHAINS];
    opd_lanes ys[CHAINS];
    load_chains(type, x, at, xs);
    load_chains(type, y, at, ys);
    OPD_UNROLL for (int c = 0; c < CHAINS; c++) {
      sums[c] = opd_lanes_madd(type, xs[c], ys[c], sums[c]);
    }
  }
  OPD_UNROLL for (int c = 1; c < CHAINS; c++) sums[0] = opd_lanes_add(type, sums[0], sums[c]);
  for (; at < b->k; at += length) {
    int64_t count = opd_min(length, b->k - at);
    sums[0] = opd_lanes_madd(type, load(type, x, at, count), load(type, y, at, count), sums[0]);
  }
  opd_lanes total = {0};
  store_total(type, sums[0], (char *)&total);
  opd_gemm_finish(b, 0, 0, 1, 1, (opd_matrix){(char *)&total});
}

void opd_gemm_dot(const opd_gemm_block *block, char *scratch) {
  switch (read_type(block)) {
    case OPD_F16: dot_as(OPD_F16, block, scratch); break;
    case OPD_BF16: dot_as(OPD_BF16, block, scratch); break;
    case OPD_F32: dot_as(OPD_F32, block, scratch); break;
    case OPD_F64: dot_as(OPD_F64, block, scratch); break;
    default: dot_as(OPD_I64, block, scratch);
  }
}
