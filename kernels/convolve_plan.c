#include "convolve_plan.h"

#include <math.h>

/* Costs count multiplications of vectors. */
enum {
  LEAST_PIECE = 32 << 10, /* worth handing to another thread */
  MOST_PIECE = 1600 << 10,
  PIECES_PER_THREAD = 2,
  MOST_DEPTH = 32 << 10,  /* products in one sum, so that the least block is no long piece */
  WINOGRAD_CHANNELS = 24, /* with fewer, the image's and the grid's transforms eat the gain */
  WINOGRAD_TAPS_COST = 100,
  SHARING_BLOCKS = 3,
  MOVE_COST = 10,            /* of a vector into the window, and one out of the sums */
  DEPTHWISE_AREA = 24 << 10, /* keeps the window and the sums in the second-level cache */
};

/* What the choice of a loop implies for the blocks. */
typedef struct {
  int64_t cost; /* of one vector of results */
  int64_t unit; /* a block's rows and columns count in these */
  int64_t channel_unit;
  int64_t chunk; /* of the image's channels in a window, or 0 for those of the block */
  int64_t most_positions, most_channels, most_area;
  double channels_per_position; /* where copying windows costs as much as packing weights */
} method;

static bool suits_winograd(const opd_conv_axis *a, int64_t stride) {
  return a->taps == 3 && a->stride == stride && stride <= 2 && a->dilation == 1;
}

static bool winograd_pays(const opd_conv_plan *p) {
  const opd_conv2d *c = &p->conv;
  int64_t stride = c->x.stride;
  if (!suits_winograd(&c->y, stride) || !suits_winograd(&c->x, stride) ||
      opd_min(c->ins, c->outs) < WINOGRAD_CHANNELS * stride * stride)
    return false;
  double squares = (double)(p->batch * opd_divide_up(c->y.grid, 2) * opd_divide_up(c->x.grid, 2));
  return (double)(opd_conv_winograd_points(c) + 2) * squares + WINOGRAD_TAPS_COST <
         9 * (double)(p->batch * c->y.grid * c->x.grid);
}

/* What one position covers. In floating point, since dilations may be huge. */
static double least_pixels(const opd_conv2d *c) {
  return (double)opd_conv_span(&c->y, 1) * (double)opd_conv_span(&c->x, 1);
}

/* Sets the loop, or leaves it NULL. */
static method choose_method(opd_conv_plan *p) {
  const struct opd_cpu_convolution *cpu = opd_cpu_convolution;
  opd_conv2d *c = &p->conv;
  int64_t taps = c->y.taps * c->x.taps;
  method m = {c->ins * taps,
              1,
              cpu->panel,
              opd_conv_direct_chunk(c),
              OPD_CONV_SUMS / OPD_CONV_CHANNELS,
              OPD_CONV_SUMS / 32,
              OPD_CONV_SUMS,
              0.2};
  if (c->ins == 1 && c->outs == 1 && p->groups > 1) {
    p->loop = cpu->depthwise;
    m.cost += MOVE_COST;
    m.channel_unit = opd_max(cpu->lanes, 16);
    m.chunk = 0;
    m.most_area = DEPTHWISE_AREA;
    /* A large window takes few channels, so that it has room for many positions. */
    int64_t room = (int64_t)(OPD_CONV_WINDOW / (8 * least_pixels(c))) / 16 * 16;
    m.most_channels = opd_min(opd_max(room, 16), OPD_CONV_DEPTHWISE_CHANNELS);
    m.channels_per_position = c->image.channels_last ? 1 : 0;
  } else if (m.cost > MOST_DEPTH || (p->groups > 1 && c->outs < 3)) {
    p->loop = NULL;
  } else if (winograd_pays(p)) {
    p->loop = cpu->winograd;
    m.chunk = opd_conv_winograd_chunk(c);
    int64_t points = opd_conv_winograd_points(c);
    m.cost = c->ins * points / 4;
    m.unit = 2;
    m.most_positions = OPD_CONV_WINOGRAD_ROWS / points * 4;
    m.most_area = OPD_CONV_WINOGRAD_SUMS / points * 4;
  } else {
    if (m.chunk * taps <= OPD_CONV_STEPS) p->loop = cpu->direct;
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

/* Whether a block's window, which holds so many channels, and its strips fit in the scratch. */
static bool fits(const opd_conv_plan *p, const method *m, int64_t width) {
  const opd_conv2d *c = &p->conv;
  if (window_pixels(p) * (double)opd_round_up(m->chunk ? m->chunk : width, 16) > OPD_CONV_WINDOW)
    return false;
  int64_t strip = opd_conv_span(&c->x, p->x.side) * c->y.taps * opd_conv_direct_chunk(c);
  return !m->chunk || p->n.side * p->y.side * strip <= OPD_CONV_STRIPS;
}

/* Cuts blocks of about `area` positions times channels. */
static void cut_blocks(opd_conv_plan *p, const method *m, int64_t area) {
  int64_t channels = m->chunk ? p->conv.outs : p->groups;
  double best = fmin(sqrt((double)area * m->channels_per_position), (double)m->most_channels);
  int64_t width = cut(channels, (int64_t)best + m->channel_unit / 2, m->channel_unit).side;
  int64_t most = opd_min(opd_min(area / width, m->most_positions),
                         m->most_area / opd_round_up(width, OPD_CONV_CHANNELS));
  int64_t positions = cut_positions(p, most, m->unit);
  while (most > 1 && !fits(p, m, width)) {
    most = most * 3 / 4;
    positions = cut_positions(p, most, m->unit);
  }
  /* What the positions left of the area goes to the channels. */
  int64_t room = m->most_area / positions;
  if (!m->chunk) room = opd_min(room, OPD_CONV_WINDOW / (int64_t)window_pixels(p));
  room = opd_min(room / OPD_CONV_CHANNELS * OPD_CONV_CHANNELS, m->most_channels);
  p->c = cut(channels, opd_max(width, opd_min(area / positions, room)), m->channel_unit);
}

static int64_t block_positions(const opd_conv_plan *p) { return p->n.side * p->y.side * p->x.side; }

/* Where many blocks would transform the same pixels, that is better done once for them all. Then
 * nothing speaks against narrow blocks, which spread the weights' transform over more positions. */
static void consider_sharing(opd_conv_plan *p, method m, int64_t area, int threads) {
  opd_conv_plan shared = *p;
  m.channels_per_position = 0;
  if (p->c.count < SHARING_BLOCKS) return;
  cut_blocks(&shared, &m, area);
  shared.points_size = opd_divide_up(p->conv.ins, m.chunk) *
                       opd_conv_points_size(&p->conv, block_positions(&shared));
  if (shared.c.count >= (int64_t)threads * PIECES_PER_THREAD) *p = shared;
}

/* Whether strides or dilations skip so much that windows would be mostly waste. This also makes
 * sure that the least block fits, so that it doesn't depend on the threads whether any does. */
static bool is_sparse(const opd_conv2d *c, const method *m) {
  double pixels = least_pixels(c);
  double skipped = (double)c->y.stride * (double)c->x.stride;
  double taps = (double)(c->y.taps * c->x.taps);
  double most_per_tap = m->chunk ? 64 : 256; /* columns serve a depthwise layer badly */
  return skipped > 16 * taps || pixels > most_per_tap * taps ||
         pixels * (double)opd_round_up(m->chunk ? m->chunk : m->most_channels, 16) >
             OPD_CONV_WINDOW;
}

bool opd_conv_plan_blocks(opd_conv_plan *p, int threads) {
  const opd_conv2d *c = &p->conv;
  method m = choose_method(p);
  if (!p->loop || is_sparse(c, &m)) return false;
  int64_t lanes = opd_cpu_convolution->lanes;
  int64_t positions = p->batch * c->y.grid * c->x.grid;
  int64_t share = positions * c->outs * p->groups;
  if (threads > 1) share /= (int64_t)threads * PIECES_PER_THREAD;
  int64_t area = opd_max(share, LEAST_PIECE * lanes / m.cost);
  area = opd_min(opd_min(area, MOST_PIECE * lanes / m.cost), m.most_area);
  cut_blocks(p, &m, area);
  if (p->loop == opd_cpu_convolution->winograd) consider_sharing(p, m, area, threads);
  p->blocks = p->n.count * p->y.count * p->x.count * p->c.count * (m.chunk ? p->groups : 1);
  p->grain =
      opd_max(1, LEAST_PIECE * lanes / ((m.cost + MOVE_COST) * block_positions(p) * p->c.side));
  /* Threads take runs of blocks, and so share out whatever is outermost. */
  p->channels_outermost = m.chunk && !p->points_size && c->outs * c->y.taps * c->x.taps > positions;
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
