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

/* Where a tile's cells are in a row of the input. From `run` to `run_end` they are adjacent. */
typedef struct {
  int64_t count, run, run_end;
  int64_t at[MAX_CELLS];
} sources;

static void find_sources(const job *j, int64_t first, sources *s) {
  const opd_axis *axis = &j->windows->axis[j->windows->dims - 1];
  s->count = opd_min(j->cells, axis->out - first);
  s->run = s->run_end = 0;
  for (int64_t i = 0, start = 0; i < s->count; i++) {
    s->at[i] = opd_span_at(axis, first + i).first * j->cell_size;
    if (i > 0 && s->at[i] != s->at[i - 1] + j->cell_size) start = i;
    if (i + 1 - start > opd_max(s->run_end - s->run, LONG_RUN)) s->run = start, s->run_end = i + 1;
  }
}

/* `position` is along each axis but the last. */
static const char *source_row(const job *j, int64_t image, const int64_t *position) {
  const opd_axis *axes = j->windows->axis;
  int last = j->windows->dims - 1;
  int64_t row = image;
  for (int a = 0; a < last; a++) row = row * axes[a].in + opd_span_at(&axes[a], position[a]).first;
  return j->in + row * axes[last].in * j->cell_size;
}

static inline __attribute__((always_inline)) void pick_sized(int64_t size, char *to,
                                                             const char *from, const int64_t *at,
                                                             int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i++) memcpy(to + i * size, from + at[i], (size_t)size);
}

static void pick_cells(int64_t size, char *to, const char *from, const int64_t *at, int64_t begin,
                       int64_t end) {
  switch (size) {
    case 1: pick_sized(1, to, from, at, begin, end); break;
    case 2: pick_sized(2, to, from, at, begin, end); break;
    case 4: pick_sized(4, to, from, at, begin, end); break;
    case 8: pick_sized(8, to, from, at, begin, end); break;
    default: pick_sized(size, to, from, at, begin, end);
  }
}

/* A tile with several cells has the whole of each. */
static void pick_row(const sources *s, int64_t bytes, char *to, const char *from) {
  if (s->run_end > 0) {
    pick_cells(bytes, to, from, s->at, 0, s->run);
    memcpy(to + s->run * bytes, from + s->at[s->run], (size_t)((s->run_end - s->run) * bytes));
  }
  pick_cells(bytes, to, from, s->at, s->run_end, s->count);
}

static void pick_tile(const job *j, int64_t first_row, int64_t cell, int64_t byte, sources *s) {
  const opd_axis *axes = j->windows->axis;
  int last = j->windows->dims - 1;
  find_sources(j, cell, s);
  int64_t position[OPD_MAX_AXES] = {0};
  int64_t image = first_row;
  for (int a = last - 1; a >= 0; a--) position[a] = image % axes[a].out, image /= axes[a].out;
  int64_t bytes = opd_min(j->bytes, j->cell_size - byte);
  int64_t row_size = axes[last].out * j->cell_size;
  const char *previous = NULL;
  for (int64_t row = first_row; row < opd_min(first_row + j->rows, j->all_rows); row++) {
    const char *from = source_row(j, image, position) + byte;
    char *to = j->out + row * row_size + cell * j->cell_size + byte;
    if (from == previous)
      memcpy(to, to - row_size, (size_t)(s->count * bytes));
    else
      pick_row(s, bytes, to, from);
    previous = from;
    int a = last - 1;
    for (; a >= 0 && ++position[a] == axes[a].out; a--) position[a] = 0;
    if (a < 0) image++;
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
