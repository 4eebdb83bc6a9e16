/* transfer.c: moves and accumulates elements at checked offsets. */
#include "transfer.h"

#include "cpu/vec.h"

enum { LINE = 64, BYTES_AHEAD = 2048, LONG_RUN = 16384, ROWS_AHEAD = 8, BAG_VECTORS = 8 };

static int64_t to_offsets(int64_t n, int64_t *offsets, const int64_t *indices, opd_bounds b) {
  typedef uint64_t vector __attribute__((vector_size(OPD_VEC_BYTES)));
  int64_t i = 0;
  for (; i + OPD_VF64_LANES <= n; i += OPD_VF64_LANES) {
    vector index = (vector)opd_vf32_load(indices + i);
    __asm__ volatile("" ::: "memory"); /* so that the compiler may not read them again */
    if (opd_vi32_any((opd_vi32)(index >= (uint64_t)b.length))) break;
    if (b.stride != 1) index *= (uint64_t)b.stride;
    opd_vf32_store(offsets + i, (opd_vf32)index);
  }
  for (; i < n; i++) {
    int64_t index = __atomic_load_n(&indices[i], __ATOMIC_RELAXED);
    int64_t place = index + (index < 0 ? b.wrap : 0);
    bool is_bad = (uint64_t)place >= (uint64_t)b.length;
    offsets[i] = is_bad ? index : place * b.stride;
    if (is_bad) break;
  }
  return i;
}

static char *table_row(const opd_transfer *t, int64_t r, int64_t size) {
  return (char *)t->table + (r * t->row.table + t->offsets[r * t->row.offsets]) * size;
}

/* Copies at least a vector's bytes, and fetches as many from `ahead`. */
OPD_INLINE void copy_run(char *to, const char *from, int64_t bytes, const char *ahead) {
  int64_t i = 0;
  for (; i + LINE <= bytes; i += LINE) {
    opd_prefetch(ahead, i);
    OPD_UNROLL
    for (int j = 0; j < LINE; j += OPD_VEC_BYTES)
      opd_vf32_store(to + i + j, opd_vf32_load(from + i + j));
  }
  if (i == bytes) return;
  opd_prefetch(ahead, i);
  for (; i + OPD_VEC_BYTES < bytes; i += OPD_VEC_BYTES)
    opd_vf32_store(to + i, opd_vf32_load(from + i));
  opd_vf32_store(to + bytes - OPD_VEC_BYTES, opd_vf32_load(from + bytes - OPD_VEC_BYTES));
}

/* The processor can't guess where the next row of the table is, so it is told. */
static void copy_runs(const opd_transfer *grid, bool into_table) {
  const opd_transfer t = *grid;
  const int64_t size = (int64_t)opd_dtype_size(t.dtype);
  const int64_t bytes = t.columns * size;
  const int64_t lead = 1 + BYTES_AHEAD / (bytes + LINE);
  for (int64_t r = 0; r < t.rows; r++) {
    char *row = table_row(&t, r, size);
    char *plain = (char *)t.plain + r * t.row.plain * size;
    char *to = into_table ? row : plain;
    const char *from = into_table ? plain : row;
    if (bytes >= LONG_RUN)
      memcpy(to, from, (size_t)bytes);
    else
      copy_run(to, from, bytes, r + lead < t.rows ? table_row(&t, r + lead, size) : row);
  }
}

static bool has_long_runs(const opd_transfer *t) {
  return opd_transfer_has_runs(t->column) &&
         t->columns * (int64_t)opd_dtype_size(t->dtype) >= OPD_VEC_BYTES;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and statements. */

/* Runs `statement` for each element, with `a` pointing into the table and `b` into the other. */
#define EACH_STEP(type, statement, table_step, plain_step, offsets_step) \
  for (int64_t r = 0; r < t.rows; r++) {                                 \
    type *table = (type *)t.table + r * t.row.table;                     \
    type *plain = (type *)t.plain + r * t.row.plain;                     \
    const int64_t *offsets = t.offsets + r * t.row.offsets;              \
    for (int64_t c = 0; c < t.columns; c++) {                            \
      type *a = table + c * (table_step) + offsets[c * (offsets_step)];  \
      type *b = plain + c * (plain_step);                                \
      statement;                                                         \
    }                                                                    \
  }
#define EACH_ELEMENT(type, statement) \
  EACH_STEP(type, statement, t.column.table, t.column.plain, t.column.offsets)

/* The same, with a quicker loop for when the indexed dimension is the innermost. */
#define EACH_ELEMENT_QUICKLY(type, statement)                                \
  if (t.column.table == 0 && t.column.plain == 1 && t.column.offsets == 1) { \
    EACH_STEP(type, statement, 0, 1, 1)                                      \
  } else {                                                                   \
    EACH_ELEMENT(type, statement)                                            \
  }

/* Without a branch, which random values would mispredict. */
#define TAKE_IF(type, condition) (*a = (type[]){*a, *b}[condition])

#define EACH_SIZE(statement)                                 \
  switch (opd_dtype_size(t.dtype)) {                         \
    case 1: EACH_ELEMENT_QUICKLY(uint8_t, statement) break;  \
    case 2: EACH_ELEMENT_QUICKLY(uint16_t, statement) break; \
    case 4: EACH_ELEMENT_QUICKLY(uint32_t, statement) break; \
    default: EACH_ELEMENT_QUICKLY(uint64_t, statement)       \
  }

/* Elements are compared as `load` gives them, and combined as `wide`, in which integers wrap. A NaN
 * on either side is kept. */
#define ACCUMULATOR(name, type, wide, load, store, is_nan)                          \
  static void name(const opd_transfer *grid, opd_update update) {                   \
    const opd_transfer t = *grid;                                                   \
    if (update == OPD_ADD_TO && opd_transfer_has_runs(t.column)) {                  \
      for (int64_t r = 0; r < t.rows; r++) {                                        \
        type *restrict a = (type *)table_row(&t, r, sizeof(type));                  \
        const type *restrict b = (type *)t.plain + r * t.row.plain;                 \
        for (int64_t c = 0; c < t.columns; c++)                                     \
          a[c] = (type)store((wide)load(a[c]) + (wide)load(b[c]));                  \
      }                                                                             \
    } else if (update == OPD_ADD_TO) {                                              \
      EACH_ELEMENT_QUICKLY(type, *a = (type)store((wide)load(*a) + (wide)load(*b))) \
    } else if (update == OPD_MULTIPLY) {                                            \
      EACH_ELEMENT(type, *a = (type)store((wide)load(*a) * (wide)load(*b)))         \
    } else if (update == OPD_KEEP_LEAST) {                                          \
      EACH_ELEMENT(type, TAKE_IF(type, (load(*b) < load(*a)) | is_nan(load(*b))))   \
    } else {                                                                        \
      EACH_ELEMENT(type, TAKE_IF(type, (load(*b) > load(*a)) | is_nan(load(*b))))   \
    }                                                                               \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

#define SAME(x) (x)
#define TRUTH(x) ((x) != 0)
#define NEVER(x) 0
#define IS_NAN(x) (int)(isnan(x) != 0)
ACCUMULATOR(accumulate_BOOL, uint8_t, uint32_t, TRUTH, TRUTH, NEVER)
ACCUMULATOR(accumulate_U8, uint8_t, uint32_t, SAME, SAME, NEVER)
ACCUMULATOR(accumulate_I8, int8_t, int32_t, SAME, SAME, NEVER)
ACCUMULATOR(accumulate_I16, int16_t, int32_t, SAME, SAME, NEVER)
ACCUMULATOR(accumulate_I32, int32_t, uint32_t, SAME, SAME, NEVER)
ACCUMULATOR(accumulate_I64, int64_t, uint64_t, SAME, SAME, NEVER)
ACCUMULATOR(accumulate_F16, opd_f16, float, opd_f16_to_float, opd_f16_from_float, IS_NAN)
ACCUMULATOR(accumulate_BF16, opd_bf16, float, opd_bf16_to_float, opd_bf16_from_float, IS_NAN)
ACCUMULATOR(accumulate_F32, float, float, SAME, SAME, IS_NAN)
ACCUMULATOR(accumulate_F64, double, double, SAME, SAME, IS_NAN)

static void gather(const opd_transfer *grid) {
  const opd_transfer t = *grid;
  if (has_long_runs(grid))
    copy_runs(grid, false);
  else
    EACH_SIZE(memcpy(b, a, sizeof *a))
}

static void replace(const opd_transfer *grid) {
  const opd_transfer t = *grid;
  if (has_long_runs(grid))
    copy_runs(grid, true);
  else
    EACH_SIZE(memcpy(a, b, sizeof *a))
}

static void scatter(const opd_transfer *t, opd_update update) {
#define ROW(id, ...) [OPD_##id] = accumulate_##id,
  static void (*const accumulators[])(const opd_transfer *, opd_update) = {OPD_DTYPES(ROW)};
  if (update == OPD_REPLACE)
    replace(t);
  else
    accumulators[t->dtype](t, update);
}

/* Adds `vectors` vectors of each row from column `at` on, of `lanes` elements each. */
OPD_INLINE void add_columns(opd_dtype dtype, const opd_bag *b, float *sums, int64_t at, int vectors,
                            int64_t lanes) {
  const void *table = b->table->data;
  const int64_t stride = b->table->stride[0];
  const int64_t size = dtype == OPD_F32 ? 4 : 2;
  opd_vf32 total[BAG_VECTORS];
  OPD_UNROLL
  for (int64_t v = 0; v < vectors; v++) total[v] = opd_vf32_load_part(sums + at + v * lanes, lanes);
  for (int64_t i = 0; i < b->count; i++) {
    int64_t coming = b->rows[i + ROWS_AHEAD < b->known ? i + ROWS_AHEAD : i] * stride;
    for (int64_t byte = 0; byte < vectors * lanes * size; byte += LINE)
      opd_prefetch(table, (coming + b->column + at) * size + byte);
    if (b->rows[i] == b->padding) continue;
    int64_t start = b->rows[i] * stride + b->column + at;
    opd_vf32 scale = opd_vf32_splat(b->scales ? (float)b->scales[i] : 1);
    OPD_UNROLL
    for (int64_t v = 0; v < vectors; v++)
      total[v] =
          opd_vf32_fma(opd_vf32_load_as(dtype, table, start + v * lanes, lanes), scale, total[v]);
  }
  OPD_UNROLL
  for (int64_t v = 0; v < vectors; v++) opd_vf32_store_part(sums + at + v * lanes, total[v], lanes);
}

OPD_INLINE void add_rows_of(opd_dtype dtype, const opd_bag *b, float *sums) {
  enum { LANES = OPD_VF32_LANES, WIDE = BAG_VECTORS * LANES };
  int64_t at = 0;
  for (; at + WIDE <= b->columns; at += WIDE) add_columns(dtype, b, sums, at, BAG_VECTORS, LANES);
  for (; at + LANES <= b->columns; at += LANES) add_columns(dtype, b, sums, at, 1, LANES);
  if (at < b->columns) add_columns(dtype, b, sums, at, 1, b->columns - at);
}

static void add_rows(const opd_bag *bag, float *sums) {
  switch (bag->table->dtype) {
    case OPD_F16: add_rows_of(OPD_F16, bag, sums); break;
    case OPD_BF16: add_rows_of(OPD_BF16, bag, sums); break;
    default: add_rows_of(OPD_F32, bag, sums);
  }
}

OPD_CPU_EXPORT(transfer) = {
    .add_rows = add_rows, .to_offsets = to_offsets, .gather = gather, .scatter = scatter};
