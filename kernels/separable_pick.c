/* separable_pick.c: windows of one tap, which move elements of any dtype in a single pass.
 *
 * A row is a line along the last axis. A cell is what lies at one position of it: an element, or
 * with channels last one of each channel. */
#include "separable.h"
#include "sizes.h"
#include "temporary.h"

enum {
  PIECE = 1 << 17, /* bytes */
  MAX_CELLS = 1 << 11,
  ROW_COST = 64, /* of finding a row's source, in bytes */
  LONG_RUN = 8,  /* cells that are better copied at once */
};

typedef struct {
  const opd_windows *windows;
  const char *in;
  char *out;
  int64_t all_rows, cell_size;
  int64_t rows, cells, bytes; /* of a tile; `bytes` is of each cell */
} job;

/* Where a tile's rows are in the input, and its cells in each. From `run` to `run_end` they are
 * adjacent. */
typedef struct {
  int64_t rows, count, run, run_end;
  const char *row[PIECE / ROW_COST];
  int64_t at[MAX_CELLS];
} sources;

static void find_cells(const job *j, int64_t first, sources *s) {
  const opd_axis *axis = &j->windows->axis[j->windows->dims - 1];
  s->count = opd_min(j->cells, axis->out - first);
  s->run = s->run_end = 0;
  for (int64_t i = 0, start = 0; i < s->count; i++) {
    s->at[i] = opd_span_at(axis, first + i).first * j->cell_size;
    if (i > 0 && s->at[i] != s->at[i - 1] + j->cell_size) start = i;
    if (i + 1 - start > opd_max(s->run_end - s->run, LONG_RUN)) s->run = start, s->run_end = i + 1;
  }
}

/* The rules are asked about one image's rows at most: the rest lie an image further on. */
static void find_rows(const job *j, int64_t first, int64_t byte, sources *s) {
  const opd_axis *axes = j->windows->axis;
  int last = j->windows->dims - 1;
  int64_t position[OPD_MAX_AXES] = {0};
  int64_t image = first;
  int64_t period = 1;
  int64_t image_size = axes[last].in * j->cell_size;
  for (int a = last - 1; a >= 0; a--) {
    position[a] = image % axes[a].out;
    image /= axes[a].out;
    period *= axes[a].out;
    image_size *= axes[a].in;
  }
  s->rows = opd_min(j->rows, j->all_rows - first);
  for (int64_t r = 0; r < opd_min(s->rows, period); r++) {
    int64_t row = image;
    for (int a = 0; a < last; a++)
      row = row * axes[a].in + opd_span_at(&axes[a], position[a]).first;
    s->row[r] = j->in + row * axes[last].in * j->cell_size + byte;
    int a = last - 1;
    for (; a >= 0 && ++position[a] == axes[a].out; a--) position[a] = 0;
    if (a < 0) image++;
  }
  for (int64_t r = period; r < s->rows; r++) s->row[r] = s->row[r - period] + image_size;
}

/* A tile with several cells has the whole of each. */
static inline __attribute__((always_inline)) void pick_row(const sources *s, int64_t bytes,
                                                           char *restrict to, const char *from) {
  for (int64_t i = 0; i < s->run; i++) memcpy(to + i * bytes, from + s->at[i], (size_t)bytes);
  if (s->run_end > 0)
    memcpy(to + s->run * bytes, from + s->at[s->run], (size_t)((s->run_end - s->run) * bytes));
  for (int64_t i = s->run_end; i < s->count; i++)
    memcpy(to + i * bytes, from + s->at[i], (size_t)bytes);
}

static inline __attribute__((always_inline)) void pick_rows(const sources *s, int64_t bytes,
                                                            char *to, int64_t row_size) {
  for (int64_t r = 0; r < s->rows; r++, to += row_size) {
    if (r > 0 && s->row[r] == s->row[r - 1])
      memcpy(to, to - row_size, (size_t)(s->count * bytes));
    else
      pick_row(s, bytes, to, s->row[r]);
  }
}

static void pick_tile(const job *j, int64_t first_row, int64_t cell, int64_t byte, sources *s) {
  find_cells(j, cell, s);
  find_rows(j, first_row, byte, s);
  int64_t bytes = opd_min(j->bytes, j->cell_size - byte);
  int64_t row_size = j->windows->axis[j->windows->dims - 1].out * j->cell_size;
  char *to = j->out + first_row * row_size + cell * j->cell_size + byte;
  switch (bytes) {
    case 1: pick_rows(s, 1, to, row_size); break;
    case 2: pick_rows(s, 2, to, row_size); break;
    case 3: pick_rows(s, 3, to, row_size); break;
    case 4: pick_rows(s, 4, to, row_size); break;
    case 8: pick_rows(s, 8, to, row_size); break;
    case 12: pick_rows(s, 12, to, row_size); break;
    default: pick_rows(s, bytes, to, row_size);
  }
}

static void pick_tiles(void *arg, int64_t begin, int64_t end, void *scratch) {
  const job *j = arg;
  int64_t deep = opd_divide_up(j->cell_size, j->bytes);
  int64_t along = opd_divide_up(j->windows->axis[j->windows->dims - 1].out, j->cells);
  for (int64_t i = begin; i < end; i++)
    pick_tile(j, i / deep / along * j->rows, i / deep % along * j->cells, i % deep * j->bytes,
              scratch);
}

static opd_status pick(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                       const opd_tensor *out) {
  int64_t length = windows->axis[windows->dims - 1].out;
  int64_t depth = opd_windows_depth(windows, self);
  job j = {windows, self->data, out->data, out->numel / depth / length,
           depth * (int64_t)opd_dtype_size(self->dtype)};
  j.bytes = opd_min(j.cell_size, PIECE);
  j.cells = opd_min(opd_min(length, MAX_CELLS), PIECE / j.bytes);
  j.rows = opd_divide_up(PIECE, j.cells * j.bytes + ROW_COST);
  int64_t tiles = opd_divide_up(j.all_rows, j.rows) * opd_divide_up(length, j.cells) *
                  opd_divide_up(j.cell_size, j.bytes);
  return opd_parallel(cx, tiles, 1, pick_tiles, &j);
}

opd_status opd_windows_pick(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                            const opd_tensor *out) {
  if (cx->device == OPD_META || out->numel == 0) return OPD_OK;
  OPD_TEMPORARY opd_tensor *dense = NULL;
  OPD_TRY(opd_windows_input(cx, self, self->dtype, windows->format, &dense));
  return pick(cx, windows, dense, out);
}
