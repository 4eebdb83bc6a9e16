/* convolution_panels.c: packs weights for a block's tiles, and lists what those fetch ahead. */
#include "cpu/convolution_block.h"

/* One channel of the grid has its weights for a chunk in `count` contiguous runs. */
typedef struct {
  const char *data;
  int64_t count, stride, length;
} weight_runs;

static weight_runs runs_of(const opd_conv2d *c, int64_t out, opd_conv_range ins) {
  const opd_planes *w = &c->weight;
  const char *data = w->data + out * w->n + ins.first * w->c;
  int64_t taps = c->y.taps * c->x.taps;
  if (w->channels_last && ins.count < c->ins) return (weight_runs){data, taps, w->x, ins.count};
  return (weight_runs){data, 1, 0, taps * ins.count};
}

opd_conv_panel opd_conv_pack_panel(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins,
                                   opd_conv_scratch *s) {
  weight_runs runs = runs_of(c, outs.first, ins);
  char *panel = (char *)s->weights;
  for (int64_t i = 0; i < runs.count; i++) {
    opd_matrix run = {runs.data + i * runs.stride, opd_lanes_size(c->dtype), c->weight.n};
    opd_gemm_pack(c->dtype, OPD_UNPAIRED, run, runs.length, outs.count,
                  panel + i * runs.length * OPD_TILE_BYTES, OPD_TILE_BYTES);
  }
  if (c->weight.channels_last)
    return (opd_conv_panel){panel, OPD_TILE_BYTES, ins.count * OPD_TILE_BYTES};
  return (opd_conv_panel){panel, c->y.taps * c->x.taps * OPD_TILE_BYTES, OPD_TILE_BYTES};
}

void opd_conv_list_lines(const char *from, int64_t count, int64_t stride, int64_t bytes,
                         opd_conv_scratch *s, opd_fetch_list *list) {
  const char **end = list->end;
  int64_t room = s->lines + sizeof s->lines / sizeof *s->lines - end;
  int64_t each = opd_divide_up(bytes, OPD_CACHE_LINE);
  bool straddles = ((uintptr_t)from | (uintptr_t)stride) % OPD_CACHE_LINE != 0;
  if (count * (each + 1) > room) count = room / (each + 1);
  for (int64_t i = 0; i < count; i++, end += each) {
    const char *place = from + i * stride;
    if (straddles) *end++ = place + bytes - 1;
    for (int64_t line = 0; line < each; line++) end[line] = place + line * OPD_CACHE_LINE;
  }
  list->end = end;
}

static void list_weights(const opd_conv2d *c, opd_conv_range outs, opd_conv_range ins,
                         opd_conv_scratch *s, opd_fetch_list *list) {
  weight_runs runs = runs_of(c, outs.first, ins);
  for (int64_t out = 0; out < outs.count; out++)
    opd_conv_list_lines(runs.data + out * c->weight.n, runs.count, runs.stride,
                        runs.length * opd_lanes_size(c->dtype), s, list);
}

/* With channels last a chunk is a little of each pixel, which the hardware doesn't foresee. */
static void list_pixels(const opd_conv2d *c, const opd_conv_block *b, opd_conv_range channels,
                        opd_conv_scratch *s, opd_fetch_list *list) {
  const opd_planes *image = &c->image;
  opd_conv_overlap y = opd_conv_overlap_of(&c->y, b->y.first, opd_conv_span(&c->y, b->y.count));
  opd_conv_overlap x = opd_conv_overlap_of(&c->x, b->x.first, opd_conv_span(&c->x, b->x.count));
  const char *first = image->data + channels.first * image->c + x.in_image * image->x;
  for (int64_t n = b->n.first; n < b->n.first + b->n.count; n++)
    for (int64_t r = y.in_image; r < y.in_image + y.count; r++)
      opd_conv_list_lines(first + n * image->n + r * image->y, x.count, image->x,
                          channels.count * image->c, s, list);
}

opd_fetch_list opd_conv_list_next(const opd_conv2d *c, const opd_conv_block *b, opd_conv_range outs,
                                  opd_conv_range ins, int64_t taps, opd_conv_scratch *s) {
  opd_fetch_list list = {s->lines, s->lines};
  int64_t end = b->c.first + b->c.count;
  bool ends_chunk = outs.first + outs.count == end;
  if (ends_chunk && !opd_conv_next_chunk(c, ins.count, &ins)) return list;
  int64_t first = ends_chunk ? b->c.first : outs.first + outs.count;
  if (c->panels)
    opd_conv_list_lines(opd_conv_ready_panel(c, taps, first, ins), 1, 0,
                        ins.count * taps * OPD_TILE_BYTES, s, &list);
  else if (c->weight_is_far)
    list_weights(c, (opd_conv_range){first, opd_min(OPD_TILE_COLS, end - first)}, ins, s, &list);
  if (ends_chunk && c->image.channels_last && !c->points)
    list_pixels(c, b, opd_conv_in_group(c, b, ins), s, &list);
  return list;
}
