/* pooling_windows.h: how the pooling operators and their gradients read their arguments. */
#ifndef OPD_OPS_POOLING_WINDOWS_H
#define OPD_OPS_POOLING_WINDOWS_H

#include "separable.h"

/* A list has one number for all axes, or one for each. No `stride` means the kernel's size. */
typedef struct {
  opd_ints kernel_size, stride, padding, dilation;
  bool ceil_mode, count_include_pad;
  const int64_t *divisor_override;
} opd_sliding;

#define OPD_NO_DILATION ((opd_ints){(const int64_t[]){1}, 1})

/* These check the arguments, and give the windows over the last `dims` dimensions of `self`. */
opd_status opd_sliding_windows(const opd_tensor *self, int dims, const opd_sliding *sliding,
                               opd_windows *windows, opd_error *err);
opd_status opd_adaptive_windows(const opd_tensor *self, int dims, opd_ints output_size,
                                opd_windows *windows, opd_error *err);

/* Averages over sliding windows take the floats and int64. */
opd_status opd_expect_averageable(const opd_tensor *self, opd_error *err);

#endif
