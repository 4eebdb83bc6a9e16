#include "convolve_plan.h"

#include <math.h>

/* Costs count multiplications of vectors. */
enum {
  LEAST_PIECE = 32 << 10, /* worth handing to another thread */
  MOST_PIECE = 1600 << 10,
  PIECES_PER_THREAD = 2,
  MOST_DEPTH = 32 << 10, /* products in one sum, so that the least block is no long piece */
  USUAL_STEPS = 320,     /* keeps a panel in the first-level cache */
  LEAST_CHUNK = 16,
  MOST_CHUNK = 256,
  WINOGRAD_CHANNELS = 24, /* with fewer, the image's and the grid's transforms eat the gain */
  WINOGRAD_TAPS_COST = 100,
  DEPTHWISE_MOVE_COST = 10,
  DEPTHWISE_AREA = 24 << 10, /* keeps the window and the sums in the second-level cache */
};

/* What the choice of a loop implies for the blocks. */
typedef struct {
  int64_t cost; /* of one vector of results */
  int64_t unit; /* a block's rows and columns count in these */
  int64_t channel_unit;
  int64_t most_positions, most_channels, most_area;
  double channels_per_position; /* where copying windows costs as much as packing weights */
} method;

static bool is_plain(const opd_conv_axis *a) {
  return a->taps == 3 && a->stride == 1 && a->dilation == 1;
}

static bool winograd_pays(const opd_conv_plan *p) {
  const opd_conv2d *c = &p->conv;
  if (!is_plain(&c->y) || !is_plain(&c->x) || opd_min(c->ins, c->outs) < WINOGRAD_CHANNELS)
    return false;
  double squares = (double)(p->batch * opd_divide_up(c->y.grid, 2) * opd_divide_up(c->x.grid, 2));
  return 18 * squares + WINOGRAD_TAPS_COST < 9 * (double)(p->batch * c->y.grid * c->x.grid);
}

/* Sets the loop, or leaves it NULL, and the chunk. */
static method choose_method(opd_conv_plan *p) {
  const struct opd_cpu_convolution *cpu = opd_cpu_convolution;
  opd_conv2d *c = &p->conv;
  int64_t taps = c->y.taps * c->x.taps;
  method m = {c->ins * taps, 1,  cpu->panel, OPD_CONV_SUMS / OPD_CONV_CHANNELS, OPD_CONV_SUMS / 32,
              OPD_CONV_SUMS, 0.2};
  if (c->ins == 1 && c->outs == 1 && p->groups > 1) {
    if (taps <= OPD_CONV_DEPTHWISE_TAPS) p->loop = cpu->depthwise;
    m.cost += DEPTHWISE_MOVE_COST;
    m.channel_unit = 2 * cpu->lanes;
    m.most_area = DEPTHWISE_AREA;
    m.most_channels = OPD_CONV_DEPTHWISE_CHANNELS;
    m.channels_per_position = c->image.channels_last ? 1 : 0;
  } else if (m.cost > MOST_DEPTH || (p->groups > 1 && c->outs < 3)) {
    p->loop = NULL;
  } else if (winograd_pays(p)) {
    p->loop = cpu->winograd;
    int64_t chunks = opd_divide_up(c->ins, OPD_CONV_WINOGRAD_CHUNK);
    c->chunk = opd_min(c->ins, opd_round_up(opd_divide_up(c->ins, chunks), LEAST_CHUNK));
    m.cost = c->ins * 4;
    m.unit = 2;
    m.most_positions = OPD_CONV_WINOGRAD_POSITIONS;
  } else {
    for (c->chunk = MOST_CHUNK; c->chunk > LEAST_CHUNK && c->chunk * taps > USUAL_STEPS;)
      c->chunk /= 2;
    c->chunk = opd_min(c->chunk, c->ins);
    if (c->chunk * taps <= OPD_CONV_STEPS) p->loop = cpu->direct;
    m.channels_per_position = 1.5 * (double)c->y.stride * (double)c->x.stride / (double)taps;
  }
  return m;
}

/* The fewest equal blocks of at most `most`, or of one `unit`. */
static opd_conv_cut cut(int64_t whole, int64_t most, int64_t unit) {
  int64_t units = opd_divide_up(whole, unit);
  int64_t side = opd_divide_up(units, opd_divide_up(units, opd_max(1, most / unit))) * unit;
  return (opd_conv_cut){whole, side, opd_divide_up(whole, side)};
}

/* Gives the positions in a block: at most `most`, and in whole lines if a few of those fit. */
static int64_t cut_positions(opd_conv_plan *p, int64_t most, int64_t unit) {
  const opd_conv2d *c = &p->conv;
  int64_t rows = opd_min(c->y.grid, opd_max(unit, opd_min(c->y.taps - 1, 2)));
  p->x = cut(c->x.grid, most / opd_round_up(rows, unit), unit);
  p->y = cut(c->y.grid, most / p->x.side, unit);
  bool is_whole = p->x.count == 1 && p->y.count == 1;
  p->n = cut(p->batch, is_whole ? most / (p->x.side * p->y.side) : 1, 1);
  return p->n.side * p->y.side * p->x.side;
}

/* In floating point, since strides and dilations may be huge. */
static double window_pixels(const opd_conv_plan *p) {
  return (double)p->n.side * (double)opd_conv_span(&p->conv.y, p->y.side) *
         (double)opd_conv_span(&p->conv.x, p->x.side);
}

bool opd_conv_plan_blocks(opd_conv_plan *p, int threads) {
  const opd_conv2d *c = &p->conv;
  method m = choose_method(p);
  if (!p->loop) return false;
  int64_t lanes = opd_cpu_convolution->lanes;
  bool is_depthwise = p->loop == opd_cpu_convolution->depthwise;
  int64_t channels = is_depthwise ? p->groups : c->outs;
  int64_t all_positions = p->batch * c->y.grid * c->x.grid;

  /* A block's area is its positions times its channels. */
  int64_t share = all_positions * c->outs * p->groups;
  if (threads > 1) share /= (int64_t)threads * PIECES_PER_THREAD;
  int64_t area = opd_max(share, LEAST_PIECE * lanes / m.cost);
  area = opd_min(opd_min(area, MOST_PIECE * lanes / m.cost), m.most_area);
  double best = fmin(sqrt((double)area * m.channels_per_position), (double)m.most_channels);
  int64_t width = cut(channels, (int64_t)best + m.channel_unit / 2, m.channel_unit).side;
  int64_t held = opd_round_up(is_depthwise ? width : c->chunk, OPD_CONV_CHANNELS);
  int64_t most = opd_min(opd_min(area / width, m.most_positions),
                         OPD_CONV_SUMS / opd_round_up(width, OPD_CONV_CHANNELS));
  int64_t positions = cut_positions(p, most, m.unit);
  while (window_pixels(p) * (double)held > OPD_CONV_WINDOW) {
    if (most <= 1) return false;
    most = most * 3 / 4;
    positions = cut_positions(p, most, m.unit);
  }
  if (window_pixels(p) > (double)(4 * positions * c->y.taps * c->x.taps)) return false;

  /* What the positions left of the area goes to the channels. */
  int64_t room = OPD_CONV_SUMS / positions;
  if (is_depthwise) room = opd_min(room, OPD_CONV_WINDOW / (int64_t)window_pixels(p));
  room = opd_min(room / OPD_CONV_CHANNELS * OPD_CONV_CHANNELS, m.most_channels);
  p->c = cut(channels, opd_max(width, opd_min(area / positions, room)), m.channel_unit);
  p->blocks = p->n.count * p->y.count * p->x.count * p->c.count * (is_depthwise ? 1 : p->groups);
  p->grain = opd_max(1, LEAST_PIECE * lanes / ((m.cost + 16) * positions * p->c.side));
  /* Threads take runs of blocks, and so share out whatever is outermost. */
  p->channels_outermost = !is_depthwise && c->outs * c->y.taps * c->x.taps > all_positions;
  return true;
}

static opd_conv_range take(opd_conv_cut cut, int64_t *index) {
  int64_t first = *index % cut.count * cut.side;
  *index /= cut.count;
  return (opd_conv_range){first, opd_min(cut.side, cut.whole - first)};
}

opd_conv_block opd_conv_plan_block(const opd_conv_plan *p, int64_t index) {
  opd_conv_block b;
  if (!p->channels_outermost) b.c = take(p->c, &index);
  b.x = take(p->x, &index);
  b.y = take(p->y, &index);
  b.n = take(p->n, &index);
  if (p->channels_outermost) b.c = take(p->c, &index);
  b.c.first += index * p->conv.outs; /* what is left is the group */
  return b;
}
