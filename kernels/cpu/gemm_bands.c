/* gemm_bands.c: the general product. It packs b one band of columns at a time, as panels that are
 * each as wide as a tile, and runs every strip of a's rows past the band. Elements of a are only
 * broadcast, so it is read where it lies if it needs no conversion. */
#include "cpu/gemm_tile.h"

enum {
  ROWS = OPD_TILE_ROWS,
  VECTORS = OPD_TILE_VECTORS,
  PANEL_BYTES = OPD_TILE_BYTES,
  BAND_BYTES = OPD_GEMM_BAND_BYTES,
  SLICE_ROWS = BAND_BYTES > PANEL_BYTES ? 32 : 2 * OPD_GEMM_RUN,
};

/* Lists the lines of `cols` columns of b from `j` on, if they are contiguous either way. */
static opd_fetch_list list_lines(const opd_gemm_block *b, int64_t j, int64_t cols,
                                 const char **list) {
  opd_fetch_list ahead = {list, list};
  int64_t size = opd_lanes_size(b->dtype);
  if (cols == 0 || opd_matrix_is_scattered(b->b, size)) return ahead;
  bool by_rows = b->b.col == size;
  const char *first = opd_matrix_at(b->b, 0, j).data;
  int64_t stride = by_rows ? b->b.row : b->b.col;
  int64_t bytes = (by_rows ? cols : b->k) * size;
  bool straddles = ((uintptr_t)first | (uintptr_t)stride) % OPD_CACHE_LINE != 0;
  int64_t count = by_rows ? b->k : cols;
  int64_t each = opd_divide_up(bytes, OPD_CACHE_LINE) + (straddles && bytes > 0);
  for (int64_t line = 0; line < each; line++) {
    const char *next = first + opd_min(line * OPD_CACHE_LINE, bytes - 1);
    for (int64_t i = 0; i < count; i++) list[i * each + line] = next + i * stride;
  }
  ahead.end += count * each;
  return ahead;
}

/* A block, with `a` and a band of b in the form that the tiles read. */
typedef struct {
  const opd_gemm_block *block;
  opd_dtype type;      /* of the tiles */
  opd_pairing pairing; /* of b */
  int64_t steps;
  opd_matrix a;
  char *band;
  int64_t panel_pitch;
} operands;

static void pack_band(const operands *o, int64_t j, int64_t cols) {
  const opd_gemm_block *b = o->block;
  int64_t width = VECTORS * opd_lanes_count(b->dtype);
  /* Long rows of b are read a few at a time, while their lines are still in the nearest cache. */
  int64_t slice = b->b.col == opd_lanes_size(b->dtype) && !o->pairing ? SLICE_ROWS : b->k;
  for (int64_t p = 0; p < b->k; p += slice) {
    char *panel = o->band + p * PANEL_BYTES;
    for (int64_t c = 0; c < cols; c += width, panel += o->panel_pitch)
      opd_gemm_pack(b->dtype, o->pairing, opd_matrix_at(b->b, p, j + c), opd_min(slice, b->k - p),
                    opd_min(width, cols - c), panel, PANEL_BYTES);
  }
}

/* How many rows of tiles it takes to fetch a list. */
static int64_t rows_to_fetch(const operands *o, opd_fetch_list ahead) {
  int64_t each_strip =
      BAND_BYTES / PANEL_BYTES * (o->steps / OPD_TILE_FETCH_STEPS) * OPD_TILE_FETCHES;
  return ROWS * (2 + (ahead.end - ahead.next) / opd_max(each_strip, 1));
}

/* Runs the strips of `a` past the packed band, which holds `cols` columns from `j` on. */
static void multiply_band(const operands *o, int64_t j, int64_t cols, opd_fetch_list ahead) {
  const opd_gemm_block *b = o->block;
  int64_t size = opd_lanes_size(opd_gemm_sum_type(b->dtype));
  int64_t width = VECTORS * opd_lanes_count(b->dtype);
  opd_lanes sums[ROWS][BAND_BYTES / OPD_VEC_BYTES];
  bool direct = opd_tiles_finish(b);
  opd_matrix addend = b->carry ? (opd_matrix){b->carry, b->pitch * size, size} : b->bias;
  opd_tile t = {.steps = o->steps,
                .a_step = size,
                .b_step = PANEL_BYTES,
                .addend_row = addend.row,
                .out_row = direct ? b->pitch * size : BAND_BYTES};
  /* The last strips fetch the next band, or the rest of `a` would push it out of the cache. */
  int64_t fetch_from = ahead.next == ahead.end ? b->m : b->m - rows_to_fetch(o, ahead);
  for (int64_t i = 0; i < b->m; i += t.rows) {
    if (i >= fetch_from && !t.ahead.end) t.ahead = ahead;
    opd_tile_set_rows(&t, o->a.data + i * o->a.row, o->a.row, opd_tile_next_rows(b->m - i));
    t.b = o->band;
    char *out = direct ? b->out + (i * b->pitch + j) * size : (char *)sums;
    for (int64_t c = 0; c < cols; c += width, t.b += o->panel_pitch) {
      t.cols = opd_min(width, cols - c);
      t.addend = direct && addend.data ? opd_matrix_at(addend, i, j + c).data : NULL;
      t.out = out + c * size;
      opd_tile_multiply(o->type, &t);
    }
    if (!direct) opd_gemm_finish(b, i, j, t.rows, cols, (opd_matrix){out, BAND_BYTES, size});
  }
}

static void tiles(const opd_gemm_block *b, char *scratch) {
  int64_t size = opd_lanes_size(b->dtype);
  bool paired = OPD_VEC_HAS_DOT_PAIRS && b->dtype == OPD_BF16 && !b->a_is_packed &&
                !opd_matrix_is_scattered(b->a, size) && !opd_matrix_is_scattered(b->b, size);
  operands o = {b, opd_gemm_sum_type(b->dtype), OPD_UNPAIRED, b->k, b->a};
  if (paired) o = (operands){b, OPD_BF16, OPD_PAIR_ROWS, (b->k + 1) / 2, b->a};
  o.band = scratch + OPD_SCRATCH_B;
  o.panel_pitch = (o.steps + OPD_VF32_LANES) * PANEL_BYTES; /* with room for scribbles */
  opd_dtype sum = opd_gemm_sum_type(b->dtype);
  if (!b->a_is_packed && (b->a.col != size || !(paired ? b->k % 2 == 0 : b->dtype == sum))) {
    o.a = (opd_matrix){scratch, opd_lanes_pitch(b->dtype, o.steps)};
    opd_gemm_pack(b->dtype, paired ? OPD_PAIR_COLS : OPD_UNPAIRED, b->a, b->m, b->k, scratch,
                  o.a.row);
  }
  const char **list = (const char **)(scratch + OPD_SCRATCH_SUMS);
  int64_t width = BAND_BYTES / opd_lanes_size(sum);
  for (int64_t j = 0; j < b->n; j += width) {
    int64_t cols = opd_min(width, b->n - j);
    int64_t next_cols = b->b_is_far ? opd_min(width, b->n + b->n_ahead - j - cols) : 0;
    pack_band(&o, j, cols);
    multiply_band(&o, j, cols, list_lines(b, j + cols, next_cols, list));
  }
}

static void pack(opd_dtype dtype, opd_matrix from, int64_t rows, int64_t cols, char *to,
                 int64_t pitch) {
  opd_gemm_pack(dtype, OPD_UNPAIRED, from, rows, cols, to, pitch);
}

OPD_CPU_EXPORT(gemm) = {
    .tiles = tiles,
    .panels = opd_gemm_panels,
    .rows = opd_gemm_rows,
    .dots = opd_gemm_dots,
    .dot = opd_gemm_dot,
    .pack = pack,
    .vector_bytes = OPD_VEC_BYTES,
    .panel_cols = OPD_TILE_COLS,
    .pairs_bf16 = OPD_VEC_HAS_DOT_PAIRS,
};
