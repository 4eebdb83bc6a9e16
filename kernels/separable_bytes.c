/* separable_bytes.c: blends images of uint8 in fixed point, reading only the rows that have weight.
 * A row has the elements of one line of the image, with all channels if they come last. */
#include "pooling.h"
#include "sizes.h"
#include "temporary.h"

enum {
  PIECE = 1 << 16, /* elements of the result */
  MAX_WIDTH = 1 << 10,
  ROW_COST = 64, /* in elements */
};

typedef struct {
  const opd_axis *y, *x;
  const uint8_t *in;
  uint8_t *out;
  int64_t depth, all_rows;
  int64_t rows, width; /* of a tile */
} job;

typedef struct {
  int64_t at[2];
  uint16_t weight[2];
} taps;

/* Rows of the input that have been blended along x. Neighbours get different slots. */
typedef struct {
  int64_t width;
  taps of[MAX_WIDTH];
  int64_t row[2];
  uint8_t blended[2][MAX_WIDTH];
} workspace;

static taps taps_at(const opd_axis *axis, int64_t position) {
  opd_span s = opd_span_at(axis, position);
  return (taps){{s.first, s.first + s.step},
                {(uint16_t)(s.weight[0] * OPD_BYTE_WEIGHT_ONE),
                 (uint16_t)(s.weight[1] * OPD_BYTE_WEIGHT_ONE)}};
}

static void find_columns(const job *j, int64_t first, workspace *w) {
  int64_t position = first / j->depth;
  int64_t channel = first % j->depth;
  for (int64_t i = 0; i < w->width; position++, channel = 0) {
    taps t = taps_at(j->x, position);
    for (; channel < j->depth && i < w->width; channel++, i++) {
      w->of[i] = t;
      for (int k = 0; k < 2; k++) w->of[i].at[k] = t.at[k] * j->depth + channel;
    }
  }
}

static const uint8_t *blended_row(const job *j, int64_t row, workspace *w) {
  uint8_t *to = w->blended[row & 1];
  if (w->row[row & 1] == row) return to;
  w->row[row & 1] = row;
  const uint8_t *from = j->in + row * j->x->in * j->depth;
  for (const taps *t = w->of, *end = t + w->width; t < end; t++)
    *to++ = opd_blend_byte(from[t->at[0]], from[t->at[1]], t->weight[0], t->weight[1]);
  return w->blended[row & 1];
}

static void blend_tile(void *arg, int64_t item, int64_t end, void *scratch) {
  (void)end;
  const job *j = arg;
  workspace *w = scratch;
  int64_t length = j->x->out * j->depth;
  int64_t across = opd_divide_up(length, j->width);
  int64_t left = item % across * j->width;
  int64_t top = item / across * j->rows;
  w->width = opd_min(j->width, length - left);
  w->row[0] = w->row[1] = -1;
  find_columns(j, left, w);
  for (int64_t row = top; row < opd_min(top + j->rows, j->all_rows); row++) {
    taps t = taps_at(j->y, row % j->y->out);
    int64_t image = row / j->y->out * j->y->in;
    const uint8_t *a = blended_row(j, image + t.at[0], w);
    const uint8_t *b = blended_row(j, image + t.at[1], w);
    opd_cpu_pooling_pass->blend_bytes(w->width, j->out + row * length + left, a, b, t.weight[0],
                                      t.weight[1]);
  }
}

opd_status opd_windows_blend_bytes(opd_ctx *cx, const opd_windows *windows, const opd_tensor *self,
                                   const opd_tensor *out) {
  OPD_TEMPORARY opd_tensor *dense = NULL;
  OPD_TRY(opd_windows_input(cx, self, OPD_U8, windows->format, &dense));
  job j = {&windows->axis[0], &windows->axis[1], dense->data, out->data,
           opd_windows_depth(windows, self)};
  int64_t length = j.x->out * j.depth;
  int64_t across = opd_divide_up(length, MAX_WIDTH);
  j.all_rows = out->numel / length;
  j.width = opd_divide_up(length, across);
  j.rows = PIECE / (j.width + ROW_COST);
  return opd_parallel(cx, opd_divide_up(j.all_rows, j.rows) * opd_divide_up(length, j.width), 1,
                      blend_tile, &j);
}
