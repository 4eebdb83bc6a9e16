/* export.h: turns boxed values into those of an outgoing message. */
#ifndef OPD_EXPORT_H
#define OPD_EXPORT_H

#include "arena.h"
#include "opd/kernel.h"

/* Gives what stands for `tensor`. */
typedef opd_status opd_tensor_mapper(void *arg, const opd_tensor *tensor, opd_value *out,
                                     opd_error *err);

/* Makes a value like `value` with each tensor mapped. It borrows from `value` and the arena. */
opd_status opd_map_tensors(opd_arena *arena, const opd_value *value, opd_tensor_mapper *mapper,
                           void *arg, opd_value *out, opd_error *err);

/* The tensor data of one message. Its copies live in the arena. */
typedef struct {
  opd_ctx *cx;
  opd_arena *arena;
  size_t *meter; /* counts the bytes until opd_export_end, since copying them takes many turns */
  size_t bytes;
} opd_export;

/* Gives the description of the handle `id`, which has `tensor`. */
opd_status opd_export_description(opd_arena *arena, const opd_tensor *tensor, int64_t id,
                                  opd_value *out, opd_error *err);

/* Gives the tensor with its data, and with `id` unless that is 0. The data is a snapshot, provided
 * that the message is sent before the task next gives way. A bare number stays one, and a
 * batched tensor can only be described. */
opd_status opd_export_inline(opd_export *export, const opd_tensor *tensor, int64_t id,
                             opd_value *out);

/* Replaces `*tensor` by a copy that is fit to keep, which the arena holds. */
opd_status opd_export_copy(const opd_export *export, const opd_tensor **tensor);

/* Whether nobody but the holder of `tensor` can write it, so that it is its own snapshot. */
bool opd_export_is_unshared(const opd_tensor *tensor);

static inline void opd_export_end(opd_export *export) { *export->meter -= export->bytes; }

#endif
