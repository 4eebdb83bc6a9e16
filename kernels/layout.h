/* layout.h: which strides a new tensor gets, by PyTorch's rules. Only geometry: no element is read.
 *
 * The functions that write strides take sizes that no one has checked. They wrap rather than
 * overflow, and making the tensor then refuses such sizes. */
#ifndef OPD_LAYOUT_H
#define OPD_LAYOUT_H

#include "opd/tensor.h"

/* The stride of `t` along dimension `d` of a shape that it broadcasts to. */
static inline int64_t opd_broadcast_stride(const opd_tensor *t, int ndim, const int64_t *size,
                                           int d) {
  int own = d - (ndim - t->ndim);
  return own >= 0 && t->size[own] == size[d] ? t->stride[own] : 0;
}

/* Whether, in some order of its dimensions, it is contiguous. */
bool opd_layout_is_dense(const opd_tensor *t);

/* Whether it is contiguous in `format`. A rank that doesn't suit the format gives false. */
bool opd_layout_is_in_format(const opd_tensor *t, opd_format format);

/* The format whose order its strides follow, with or without gaps. */
opd_format opd_layout_suggest_format(const opd_tensor *t);

/* Lists the dimensions of a format that suits the rank, from the innermost. */
void opd_layout_order(opd_format format, int ndim, int *order);

/* Refuses OPD_PRESERVE_FORMAT, and a rank that doesn't suit the format. None means contiguous. */
opd_status opd_layout_of_format(opd_format format, int ndim, const int64_t *size, int64_t *stride,
                                opd_error *err);

/* Dense strides in the order of those of `t`, as preserve_format gives. */
void opd_layout_like(const opd_tensor *t, int64_t *stride);

/* Dense strides for an elementwise result, in the order of the inputs'. The first has most say. */
void opd_layout_of_result(const opd_tensor *const *inputs, int ninputs, int ndim,
                          const int64_t *size, int64_t *stride);

#endif
