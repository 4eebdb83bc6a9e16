/* norm_checks.h: the checks that the norms and their gradients share. */
#ifndef OPD_OPS_NORM_CHECKS_H
#define OPD_OPS_NORM_CHECKS_H

#include "opd/kernel.h"
#include "ops/checks.h"

/* The dtype of a norm's parameters and statistics: the input's, or float32 if that has 16 bits and
 * the first of them that is given is float32. */
static inline opd_dtype opd_norm_dtype(const opd_tensor *input, const opd_tensor *a,
                                       const opd_tensor *b) {
  const opd_tensor *first = a ? a : b;
  bool mixed = first && first->dtype == OPD_F32 && opd_dtype_size(input->dtype) == 2;
  return mixed ? OPD_F32 : input->dtype;
}

/* These two pass NULL. */
opd_status opd_norm_check_affine(const char *name, const opd_tensor *t, opd_ints shape,
                                 opd_dtype dtype, opd_error *err);
opd_status opd_norm_check_count(const char *name, const opd_tensor *t, int64_t count,
                                opd_dtype dtype, opd_error *err);

opd_status opd_norm_check_layer(const opd_tensor *input, opd_ints shape, const opd_tensor *weight,
                                const opd_tensor *bias, opd_error *err);

/* The arguments N, C, HxW and group. */
typedef struct {
  int64_t samples, channels, pixels, groups;
} opd_groups;

/* `least` is for C and HxW: PyTorch lets them be 0 only in the gradient. */
opd_status opd_norm_check_groups(const opd_tensor *input, opd_groups g, int least, opd_error *err);

/* A tensor with the input's dtype and shape, in the memory format that its strides suggest. */
opd_status opd_norm_new_result(opd_ctx *cx, const opd_tensor *input, opd_tensor **out);

#endif
