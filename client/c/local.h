/* local.h: tensors whose elements are in this process. */
#ifndef OPD_LOCAL_H
#define OPD_LOCAL_H

#include "opd/kernel.h"

/* An opd_runtime's `allocate`. The bytes are zeros. */
opd_status opd_local_allocate(opd_ctx *cx, size_t size, opd_storage **out);

/* A context for making tensors outside any kernel. It has no scratch, and cannot call. */
opd_ctx opd_local_context(opd_error *err);

/* Copy the elements of a tensor that has `data` to and from row-major order. */
void opd_local_gather(const opd_tensor *tensor, void *elements);
void opd_local_gather_range(const opd_tensor *tensor, int64_t start, int64_t count, void *elements);
void opd_local_scatter(opd_tensor *tensor, const void *elements);

/* Makes a contiguous copy. */
opd_status opd_local_clone(const opd_tensor *tensor, opd_tensor **out, opd_error *err);

/* The same, unless a new reference to `tensor` will do. */
opd_status opd_local_contiguous(const opd_tensor *tensor, opd_tensor **out, opd_error *err);

bool opd_local_same_shape(const opd_tensor *a, const opd_tensor *b);

#endif
