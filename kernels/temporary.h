/* temporary.h: tensors that a kernel makes for its own use. */
#ifndef OPD_TEMPORARY_H
#define OPD_TEMPORARY_H

#include "opd/kernel.h"

/* `OPD_TEMPORARY opd_tensor *t = NULL;` releases what `t` holds when its scope ends. */
#define OPD_TEMPORARY __attribute__((cleanup(opd_temporary_end)))
static inline void opd_temporary_end(opd_tensor **t) { opd_tensor_release(*t); }

/* A contiguous copy in `dtype`. */
opd_status opd_packed_copy(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype, opd_tensor **out);

/* A contiguous tensor of zeros. */
opd_status opd_zeros(opd_ctx *cx, opd_dtype dtype, size_t ndim, const int64_t *size,
                     opd_tensor **out);

/* Compares two contiguous tensors of as many bytes, bit for bit. */
opd_status opd_same_bytes(opd_ctx *cx, const opd_tensor *a, const opd_tensor *b, bool *same);

/* opd_parallel for work that carries state from piece to piece: each ends before the next starts.
 */
opd_status opd_in_order(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg);

#endif
