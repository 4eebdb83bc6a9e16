/* axis.h: which positions along one spatial dimension of an input each position of a result draws
 * on. Only geometry: no element is read. separable.h runs these rules. */
#ifndef OPD_AXIS_H
#define OPD_AXIS_H

#include <stdbool.h>
#include <stdint.h>

/* The taps of one position: `count` of them, `step` apart, all inside the input. */
typedef struct {
  int64_t first, count, step;
  int64_t divisor;  /* of their sum */
  double weight[2]; /* of the two taps of a blend */
} opd_span;

typedef struct opd_axis opd_axis;
typedef opd_span opd_span_rule(const opd_axis *axis, int64_t position);

struct opd_axis {
  opd_span_rule *rule;
  int64_t in, out; /* the lengths */
  int64_t longest; /* no span has more taps */

  /* Sliding windows and padding. */
  int64_t kernel, stride, dilation, padding;
  bool counts_padding;
  int64_t divisor; /* if set, that of every span */

  /* Resampling. */
  double scale; /* input positions for each of the result */
  bool aligns_corners;
  bool in_float32; /* positions are rounded as float32 arithmetic rounds them */
  int weight_bits; /* if set, weights are rounded to so many binary places */

  const opd_axis *forward; /* of a gradient: the axis that it runs backwards */
};

static inline opd_span opd_span_at(const opd_axis *axis, int64_t position) {
  return axis->rule(axis, position);
}

/* A window that slides by `stride`. With dilation it may miss the input, and have no taps. */
opd_span_rule opd_span_sliding;
/* One tap, for a result that has `padding` positions before the input's first. */
opd_span_rule opd_span_reflected, opd_span_replicated;
/* The one or two taps around a scaled position. */
opd_span_rule opd_span_nearest, opd_span_linear;

/* `out` windows of nearly equal length that cover the input. */
opd_axis opd_axis_adaptive(int64_t in, int64_t out);

/* The two steps of the gradient of an average over sliding or adaptive windows: each window's
 * element is divided into shares, and each position sums the shares of the windows that hold it.
 * Both borrow `forward`. */
opd_axis opd_axis_shares(const opd_axis *forward);
opd_axis opd_axis_transposed(const opd_axis *forward);

#endif
