#include "axis.h"

#include <math.h>

#include "sizes.h"

opd_span opd_span_sliding(const opd_axis *axis, int64_t position) {
  int64_t start = position * axis->stride - axis->padding;
  int64_t step = axis->dilation;
  int64_t end = start + (axis->kernel - 1) * step + 1;
  int64_t first = start < 0 ? start + opd_round_up(-start, step) : start;
  int64_t reach = opd_max(opd_min(end, axis->in) - first, 0);
  int64_t count = step == 1 ? reach : opd_divide_up(reach, step);
  int64_t counted = axis->counts_padding ? opd_min(end, axis->in + axis->padding) - start : count;
  return (opd_span){first, count, step, axis->divisor ? axis->divisor : counted};
}

static opd_span one_tap(int64_t at) { return (opd_span){at, 1, 1, 1}; }

opd_span opd_span_reflected(const opd_axis *axis, int64_t position) {
  int64_t at = position - axis->padding;
  int64_t last = axis->in - 1;
  return one_tap(at > last ? last - (at - last) : opd_max(at, -at));
}

opd_span opd_span_replicated(const opd_axis *axis, int64_t position) {
  return one_tap(opd_min(opd_max(position - axis->padding, 0), axis->in - 1));
}

/* The whole part of a position that is not negative, held inside the input. */
static int64_t floor_inside(const opd_axis *axis, double at) {
  return at < (double)(axis->in - 1) ? (int64_t)at : axis->in - 1;
}

opd_span opd_span_nearest(const opd_axis *axis, int64_t position) {
  if (axis->in_float32) return one_tap(floor_inside(axis, (float)position * (float)axis->scale));
  return one_tap(floor_inside(axis, (float)((double)position * axis->scale)));
}

opd_span opd_span_linear(const opd_axis *axis, int64_t position) {
  if (axis->in == axis->out) return (opd_span){position, 2, 0, 1, {1, 0}};
  double half = axis->aligns_corners ? 0 : 0.5;
  double at = axis->scale * ((double)position + half) - half;
  if (axis->in_float32) at = (float)at;
  if (at < 0) at = 0;
  int64_t first = floor_inside(axis, at);
  double past = at - (double)first < 1 ? at - (double)first : 1;
  opd_span span = {first, 2, first < axis->in - 1, 1, {1 - past, past}};
  if (axis->weight_bits) {
    double unit = 1 << axis->weight_bits;
    if (span.step == 0) span.weight[0] = 1, span.weight[1] = 0;
    for (int i = 0; i < 2; i++) span.weight[i] = floor(span.weight[i] * unit + 0.5) / unit;
  }
  return span;
}

/* (position * in + extra) / out, whose product may pass 64 bits. */
static int64_t rescale(const opd_axis *axis, int64_t position, int64_t extra) {
  __extension__ typedef unsigned __int128 wide;
  wide product = (wide)position * (wide)axis->in + (wide)extra;
  if (product <= UINT32_MAX && axis->out <= UINT32_MAX)
    return (uint32_t)product / (uint32_t)axis->out;
  return (int64_t)(product / (wide)axis->out);
}

static opd_span adaptive(const opd_axis *axis, int64_t position) {
  int64_t first = rescale(axis, position, 0);
  int64_t count = rescale(axis, position + 1, axis->out - 1) - first;
  return (opd_span){first, count, 1, axis->divisor ? axis->divisor : count};
}

opd_axis opd_axis_adaptive(int64_t in, int64_t out) {
  return (opd_axis){adaptive, in, out, out > 1 ? in / out + 2 : in, .dilation = 1};
}

static opd_span share(const opd_axis *axis, int64_t position) {
  return (opd_span){position, 1, 1, opd_span_at(axis->forward, position).divisor};
}

opd_axis opd_axis_shares(const opd_axis *forward) {
  return (opd_axis){share, forward->out, forward->out, 1, .dilation = 1, .forward = forward};
}

static opd_span windows_holding(const opd_axis *axis, int64_t position) {
  const opd_axis *forward = axis->forward;
  int64_t at = position + forward->padding;
  int64_t first = at < forward->kernel ? 0 : (at - forward->kernel) / forward->stride + 1;
  int64_t end = opd_min(at / forward->stride + 1, axis->in);
  return (opd_span){first, opd_max(end - first, 0), 1, 1};
}

opd_axis opd_axis_transposed(const opd_axis *forward) {
  /* Adaptive windows are their own transposition. */
  opd_axis axis = opd_axis_adaptive(forward->out, forward->in);
  axis.divisor = 1;
  if (forward->rule == opd_span_sliding) {
    axis.rule = windows_holding;
    axis.longest = opd_min(opd_divide_up(forward->kernel, forward->stride), forward->out);
    axis.forward = forward;
  }
  return axis;
}
