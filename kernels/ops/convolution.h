/* convolution.h: `convolution` in two steps, for a kernel that needs the result's geometry before
 * it is computed. */
#ifndef OPD_OPS_CONVOLUTION_H
#define OPD_OPS_CONVOLUTION_H

#include "convolve.h"

typedef struct {
  opd_ints stride, padding, dilation, output_padding;
  bool transposed;
  int64_t groups;
} opd_conv_options;

/* What the arguments imply. */
typedef struct {
  opd_conv conv;
  int64_t size[2 + OPD_CONV_AXES]; /* of the output */
  bool channels_last;
} opd_conv_outline;

/* `bias` may be NULL. */
opd_status opd_conv_check(const opd_tensor *input, const opd_tensor *weight, const opd_tensor *bias,
                          const opd_conv_options *o, opd_conv_outline *p, opd_error *err);

opd_status opd_conv_new_result(opd_ctx *cx, const opd_tensor *input, const opd_conv_outline *p,
                               opd_tensor **out);

#endif
