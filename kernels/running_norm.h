/* running_norm.h: what batch norm does to each channel in inference, which is
 * (x - centre) * scale + shift. */
#ifndef OPD_RUNNING_NORM_H
#define OPD_RUNNING_NORM_H

#include "opd/kernel.h"

/* Each has an element for each channel. `weight` and `bias` may be NULL. */
typedef struct {
  const opd_tensor *weight, *bias, *mean, *variance;
  double eps;
} opd_running_norm;

/* Contiguous, and owned. */
typedef struct {
  opd_tensor *centre, *scale, *shift;
} opd_norm_terms;

static inline void opd_norm_terms_end(opd_norm_terms *terms) {
  opd_tensor_release(terms->centre);
  opd_tensor_release(terms->scale);
  opd_tensor_release(terms->shift);
}
#define OPD_NORM_TERMS __attribute__((cleanup(opd_norm_terms_end))) opd_norm_terms

/* `dtype` is that of the terms: float32 or float64. */
opd_status opd_running_norm_terms(opd_ctx *cx, const opd_running_norm *norm, opd_dtype dtype,
                                  opd_norm_terms *terms);

#endif
