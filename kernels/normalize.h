/* normalize.h: runs the loops of norms.h over a tensor of any strides and dtype, on all threads.
 *
 * `out` is a new, contiguous tensor with the shape of `in`, whose elements are cast to its dtype
 * first. On Meta these do nothing. Results don't depend on the number of threads. */
#ifndef OPD_NORMALIZE_H
#define OPD_NORMALIZE_H

#include "norms.h"
#include "opd/kernel.h"

/* Along the last dimensions. It sets the `out`, `in` and `count` of `rows`. */
opd_status opd_normalize_rows(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                              const opd_tensor *in, opd_rows rows);

/* Along any one dimension. */
opd_status opd_normalize_along(opd_ctx *cx, const opd_norm *norm, const opd_tensor *out,
                               const opd_tensor *in, int dim);

/* The rest take no empty tensor, and none on Meta. */

/* On elements that are already in rows. */
opd_status opd_normalize_dense(opd_ctx *cx, const opd_norm *norm, opd_dtype dtype, opd_rows rows);

/* Dense strides for the same shape, by which dimension `dim` is in rows. */
void opd_strides_along(const opd_tensor *contiguous, int dim, int64_t *stride);

/* An opd_rescaling of a dense tensor, with a centre, scale and shift for each channel. */
typedef struct {
  void *out;
  const void *in;
  int64_t samples, channels, pixels;
  bool channels_last;
  bool per_sample; /* each sample's channels have their own */
  const void *centre, *scale, *shift;
  const void *grad, *gain;
} opd_channels;

opd_status opd_rescale_channels(opd_ctx *cx, opd_dtype dtype, opd_channels channels);

/* Gives a reference to `t` if it has this dtype and these strides, and else a copy that has. With
 * no `stride` it is contiguous. NULL gives NULL. */
opd_status opd_stage_input(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, const int64_t *stride,
                           opd_tensor **staged);

/* The same with no elements copied, for a result that opd_stage_copy then brings home. */
opd_status opd_stage_result(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype,
                            const int64_t *stride, opd_tensor **staged);
opd_status opd_stage_copy(opd_ctx *cx, const opd_tensor *to, const opd_tensor *from);

static inline void *opd_data_or_null(const opd_tensor *t) { return t ? t->data : NULL; }

#endif
