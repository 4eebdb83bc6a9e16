/* constant.h: storage that never changes, and the packed forms that kernels keep of it.
 *
 * Note [Packed once]: a program's weights are constants, so a kernel may rearrange one for its
 * loops on first use, and find that again on each later call. The forms end with the storage. They
 * only save time: a kernel gives the same result without one. */
#ifndef OPD_CONSTANT_H
#define OPD_CONSTANT_H

#include "opd/kernel.h"

/* Replaces an owned tensor, to whose storage nobody else has a way, by a read-only constant. */
opd_status opd_constant_freeze(opd_tensor **tensor, opd_error *err);

bool opd_is_constant(const opd_tensor *tensor);

/* What a form depends on besides the tensor's geometry. */
typedef struct {
  const void *maker; /* any address that is the kernel's own */
  int64_t terms[4];
} opd_form_key;

/* Fills `size` bytes, which are aligned to 64. */
typedef opd_status opd_form_filler(opd_ctx *cx, void *arg, void *form);

/* Gives the form of `tensor` under `key`, which lasts as long as the tensor, and makes it if need
 * be. `*out` is NULL if the tensor is no constant, or there is no room, or another call is still
 * making it. */
opd_status opd_constant_form(opd_ctx *cx, const opd_tensor *tensor, opd_form_key key, size_t size,
                             opd_form_filler *fill, void *arg, const void **out);

#endif
