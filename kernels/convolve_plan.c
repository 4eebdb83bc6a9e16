#include "convolve_plan.h"

#include <math.h>

/* Costs count multiplications of vectors. */
enum {
  LEAST_PIECE = 32 << 10, /* worth handing to another thread */
  MOST_PIECE = 1600 << 10,
  PIECES_PER_THREAD = 2,
  MOST_DEPTH = 32 << 10,  /* products in one sum, so that the least block is no long piece */
  WINOGRAD_CHANNELS = 24, /* with fewer, the image's and the grid's transforms eat the gain */
  WINOGRAD_SQUARES = 6,   /* times the stride; with fewer, the larger weights eat the gain */
  SHARING_BLOCKS = 3,
  FEW_PER_THREAD = 16,
  POINTWISE_CHANNELS = 32,   /* of the grid, that pay for packing the pixels */
  POINTWISE_PIXELS = 48,     /* in a plane, that pay for reading the weights */
  POINTWISE_DEPTH = 3 << 10, /* channels of the image, past which a piece has too few of the grid */
  BLOCK_PIXELS = 80, /* where reading the weights again costs as much as packing pixels again */
  MOVE_COST = 10,    /* of a vector into the window, and one out of the sums */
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
  return squares >= (double)(WINOGRAD_SQUARES * stride) &&
         (double)(opd_conv_winograd_points(c) + 2) * squares <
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
    if (p->weight_is_constant) m.channels_per_position = 2;
    m.most_positions = OPD_CONV_WINOGRAD_ROWS / points * 4;
    m.most_area = OPD_CONV_WINOGRAD_SUMS / points * 4;
  } else {
    if (m.chunk * taps <= OPD_CONV_STEPS) p->loop = cpu->direct;
    m.channels_per_position = 1.5 * (double)c->y.stride * (double)c->x.stride / (double)taps;
  }
  return m;
}

/* At most `count` blocks. */
static opd_conv_cut cut_into(int64_t whole, int64_t count, int64_t unit) {
  int64_t units = opd_divide_up(whole, unit);
  return (opd_conv_cut){whole, unit, opd_divide_up(units, count) * unit, opd_min(count, units)};
}

/* The fewest blocks of at most `most`, or of one `unit`. */
static opd_conv_cut cut(int64_t whole, int64_t most, int64_t unit) {
  return cut_into(whole, opd_divide_up(opd_divide_up(whole, unit), opd_max(1, most / unit)), unit);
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
 * narrow blocks spread the weights' transform, if there is one, over more positions. */
static void consider_sharing(opd_conv_plan *p, method m, int64_t area, int threads) {
  opd_conv_plan shared = *p;
  m.channels_per_position = p->weight_is_constant ? 0.5 : 0;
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

static int64_t count_blocks(const opd_conv_plan *p) {
  return p->n.count * p->y.count * p->x.count * p->c.count;
}

/* Where blocks are few, cuts `side` finer until every thread gets as many. */
static void even_out(opd_conv_plan *p, opd_conv_cut *side, int threads) {
  int64_t others = count_blocks(p) / side->count;
  if (count_blocks(p) == 1 || count_blocks(p) > (int64_t)FEW_PER_THREAD * threads) return;
  for (int64_t count = side->count; count < 2 * side->count; count++) {
    if (count * others % threads != 0) continue;
    *side = cut_into(side->whole, count, side->unit);
    return;
  }
}

/* The positions times channels of a block, where a vector of results has that `cost`. */
static int64_t area_of_piece(const opd_conv_plan *p, int64_t cost, int threads) {
  int64_t lanes = opd_cpu_convolution->lanes;
  int64_t share = p->batch * p->conv.y.grid * p->conv.x.grid * p->conv.outs * p->groups;
  if (threads > 1) share /= (int64_t)threads * PIECES_PER_THREAD;
  return opd_min(opd_max(share, LEAST_PIECE * lanes / cost), MOST_PIECE * lanes / cost);
}

static int64_t grain_for(const opd_conv_plan *p, int64_t cost) {
  int64_t each = (cost + MOVE_COST) * block_positions(p) * p->c.side;
  return opd_max(1, LEAST_PIECE * opd_cpu_convolution->lanes / each);
}

bool opd_conv_suits_pointwise(const opd_conv_plan *p) {
  const opd_conv2d *c = &p->conv;
  return c->dtype == OPD_F32 && c->y.taps * c->x.taps == 1 && c->y.padding == 0 &&
         c->x.padding == 0 && p->groups == 1 && !c->image.channels_last && !c->grid.channels_last &&
         c->ins <= POINTWISE_DEPTH && c->outs >= POINTWISE_CHANNELS &&
         c->y.grid * c->x.grid >= POINTWISE_PIXELS;
}

/* Each block packs its pixels, so it takes many channels of the grid and few pixels. */
static void plan_pointwise(opd_conv_plan *p, int threads) {
  opd_conv2d *c = &p->conv;
  c->x.image = c->x.grid *= c->y.grid;
  c->y.image = c->y.grid = 1;
  int64_t panel = opd_cpu_convolution->panel;
  int64_t area = area_of_piece(p, c->ins + MOVE_COST, threads);
  int64_t most = OPD_CONV_POINTWISE_PIXELS / opd_max(opd_conv_pointwise_chunk(c), 64);
  p->loop = opd_cpu_convolution->pointwise;
  p->n = cut(p->batch, 1, 1);
  p->y = cut(1, 1, 1);
  p->x = cut(c->x.grid, opd_min(most, opd_max(area / c->outs, BLOCK_PIXELS)), panel);
  p->c = cut(c->outs, area / p->x.side, OPD_GEMM_TILE_ROWS);
  p->channels_outermost = true;
  even_out(p, p->c.count > 1 ? &p->c : &p->x, threads);
  p->blocks = count_blocks(p);
  p->grain = grain_for(p, c->ins);
}

void opd_conv_plan_finishing(opd_conv_plan *p) {
  int64_t area = LEAST_PIECE * opd_cpu_convolution->lanes / MOVE_COST;
  int64_t channels = p->groups * p->conv.outs;
  if (p->conv.grid.channels_last) {
    p->c = cut(channels, area, 1);
    cut_positions(p, area / p->c.side, 1);
  } else {
    p->c = cut(channels, area / cut_positions(p, area, 1), 1);
  }
  p->blocks = count_blocks(p);
  p->grain = grain_for(p, 0);
}

bool opd_conv_plan_blocks(opd_conv_plan *p, int threads) {
  const opd_conv2d *c = &p->conv;
  if (opd_conv_suits_pointwise(p)) {
    plan_pointwise(p, threads);
    return true;
  }
  method m = choose_method(p);
  if (!p->loop || is_sparse(c, &m)) return false;
  int64_t positions = p->batch * c->y.grid * c->x.grid;
  int64_t area = opd_min(area_of_piece(p, m.cost, threads), m.most_area);
  cut_blocks(p, &m, area);
  if (p->loop == opd_cpu_convolution->winograd) consider_sharing(p, m, area, threads);
  if (p->groups == 1) even_out(p, p->c.count > 1 ? &p->c : &p->y, threads);
  p->blocks = count_blocks(p) * (m.chunk ? p->groups : 1);
  p->grain = grain_for(p, m.cost);
  /* Threads take runs of blocks, and so share out whatever is outermost. */
  p->channels_outermost = m.chunk && !p->points_size && c->outs * c->y.taps * c->x.taps > positions;
  return true;
}

/* The blocks that get one unit more are spread out, and the last is one of them. */
static int64_t start_of(opd_conv_cut cut, int64_t block) {
  int64_t units = opd_divide_up(cut.whole, cut.unit);
  return (units / cut.count * block + units % cut.count * block / cut.count) * cut.unit;
}

static opd_conv_range take(opd_conv_cut cut, int64_t *index) {
  if (cut.count == 1) return (opd_conv_range){0, cut.whole};
  int64_t i = *index % cut.count;
  *index /= cut.count;
  int64_t first = start_of(cut, i);
  return (opd_conv_range){first, opd_min(start_of(cut, i + 1), cut.whole) - first};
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
