/* batched.h: a tensor as code under vmap sees it.
 *
 * Note [Batched tensors]: a batched tensor has the geometry of one sample, and a storage with no
 * bytes that holds its value, batch dimension and level. The value may be batched at a lower level.
 * Since there is no data, the dispatcher lets none reach a kernel below FuncTorchBatched. Rights
 * and lifetime are those of the innermost value. */
#ifndef OPD_BATCHED_H
#define OPD_BATCHED_H

#include "opd/tensor.h"

typedef struct {
  opd_storage storage; /* first, so that it converts to this */
  opd_tensor *value;
  int dim;
  int64_t level;
} opd_batched;

const opd_batched *opd_batched_of(const opd_tensor *tensor); /* NULL if it is not batched */

/* `dim` is one of the value's. */
opd_status opd_batched_wrap(const opd_tensor *value, int dim, int64_t level, opd_tensor **out,
                            opd_error *err);

/* What is left without any wrapper. */
opd_tensor *opd_batched_core(const opd_tensor *tensor);

/* Replaces `*core`, an owned tensor with the shape of the core of `like`, by one that is wrapped as
 * `like` is. On failure it is released. */
opd_status opd_batched_rewrap(const opd_tensor *like, opd_tensor **core, opd_error *err);

/* Whether the two have the same levels, batch dimensions and batch sizes. */
bool opd_batched_alike(const opd_tensor *a, const opd_tensor *b);

/* Refuses a batched tensor, for what needs elements. */
opd_status opd_batched_refuse(const opd_tensor *tensor, opd_error *err);

#endif
