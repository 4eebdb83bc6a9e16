/* channel_norm.h: what batch norm and group norm share. Both find a centre, scale and shift for
 * each channel, and then rescale the input in the result's memory format. */
#ifndef OPD_CHANNEL_NORM_H
#define OPD_CHANNEL_NORM_H

#include "normalize.h"

enum { OPD_STATISTICS_GRAIN = 4096 }; /* statistics in a piece */

/* `in` has the result's dtype and strides. */
typedef struct {
  const opd_tensor *in, *weight, *bias;
  opd_channels channels;
  double eps;
  /* A variance and eps of 0 give an rstd of 0, as in PyTorch's batch norm. */
  bool zero_for_constants;
} opd_channel_norm;

/* In float64, for each channel of a batch or for each group of each sample. */
typedef struct {
  opd_tensor *mean, *variance, *rstd;
} opd_statistics;

static inline void opd_statistics_end(opd_statistics *s) {
  opd_tensor_release(s->mean);
  opd_tensor_release(s->variance);
  opd_tensor_release(s->rstd);
}
#define OPD_STATISTICS __attribute__((cleanup(opd_statistics_end))) opd_statistics

/* Views a dense tensor in three dimensions, and finds the moments over some of them. */
opd_status opd_find_moments(opd_ctx *cx, const opd_tensor *t, const int64_t size[3], opd_ints dims,
                            opd_statistics *s);

/* Rescales by the input's own statistics, and sets `s->rstd` too. */
opd_status opd_rescale_by(opd_ctx *cx, opd_channel_norm j, opd_statistics *s);

opd_channels opd_channels_of(const opd_tensor *in, const opd_tensor *out, int64_t samples,
                             int64_t channels);

#endif
