/* matrices.h: a tensor seen as a batch of matrices. Dimensions count from the end, as broadcasting
 * does: 1 is the columns, 2 the rows, and the rest are the batch. */
#ifndef OPD_OPS_MATRICES_H
#define OPD_OPS_MATRICES_H

#include "cpu/gemm.h"

static inline int64_t opd_size_from_end(const opd_tensor *t, int back) {
  return back <= t->ndim ? t->size[t->ndim - back] : 1;
}

/* In bytes, and 0 for no tensor. An empty tensor's strides could be anything. */
static inline int64_t opd_stride_from_end(const opd_tensor *t, int back) {
  if (!t || t->numel == 0 || opd_size_from_end(t, back) == 1) return 0;
  return t->stride[t->ndim - back] * (int64_t)opd_dtype_size(t->dtype);
}

/* The first matrix of the batch. */
static inline opd_matrix opd_matrix_of(const opd_tensor *t) {
  return (opd_matrix){t->data, opd_stride_from_end(t, 2), opd_stride_from_end(t, 1)};
}

static inline opd_status opd_expect_matrices(const char *name, const opd_tensor *t,
                                             opd_error *err) {
  if (t->ndim >= 2) return OPD_OK;
  return opd_bad_argument(err, name, "expected at least 2 dimensions, got shape %s",
                          opd_shape(t).text);
}

/* Broadcasts `*size`, which comes from `other`, with dimension `back` of `t`. */
static inline opd_status opd_broadcast_batch(const char *name, const opd_tensor *t,
                                             const char *other_name, const opd_tensor *other,
                                             int back, int64_t *size, opd_error *err) {
  int64_t own = opd_size_from_end(t, back);
  if (*size == 1) *size = own;
  if (own == *size || own == 1) return OPD_OK;
  return opd_bad_argument(err, name,
                          "the batch of shape %s does not broadcast with '%s' of shape %s",
                          opd_shape(t).text, other_name, opd_shape(other).text);
}

#endif
