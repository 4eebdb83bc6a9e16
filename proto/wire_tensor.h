/* wire_tensor.h: the forms that a tensor takes in a message. */
#ifndef OPD_WIRE_TENSOR_H
#define OPD_WIRE_TENSOR_H

#include "arena.h"
#include "opd/kernel.h"

/* Makes a new tensor from a MAP with `data` or `values`, nested lists of numbers, or a bare number.
 * Of the context it uses `err`, `allocate` and `parallel`. A MAP's `id` is for the caller to deal
 * with. */
opd_status opd_wire_read_tensor(opd_ctx *cx, const opd_value *value, opd_tensor **out);

/* Makes a contiguous tensor of zeros from those fields of an inline one. `device` may be NULL. */
opd_status opd_wire_read_zeros(opd_ctx *cx, opd_value *dtype, opd_value *shape, opd_value *device,
                               opd_tensor **out);

/* Makes the MAP for `tensor`, borrowing from it and from the arena. With an `id` that is not 0, the
 * map names that handle. With `contents`, a contiguous tensor of the same elements, it has their
 * `data`; without, it has `strides` and `offset`, unless it is a Meta tensor with no id.
 * There is room in the map for one more pair. */
opd_status opd_wire_write_tensor(opd_arena *arena, const opd_tensor *tensor, int64_t id,
                                 const opd_tensor *contents, opd_value *out, opd_error *err);

/* The same with no id, for the daemon alone, which takes a tensor that names no device to be on the
 * CPU. */
opd_status opd_wire_write_brief(opd_arena *arena, const opd_tensor *tensor,
                                const opd_tensor *contents, opd_value *out, opd_error *err);

/* The form of a tensor in a segment: a MAP with `segment`, and the geometry. Reading makes a tensor
 * on `storage`, which stands for the whole segment; `segment` and the flags are the caller's to
 * deal with. Writing borrows as above, and leaves room in the map for one more pair. */
opd_status opd_wire_read_placed(opd_storage *storage, const opd_value *map, opd_tensor **out,
                                opd_error *err);
opd_status opd_wire_write_placed(opd_arena *arena, const opd_tensor *tensor, int64_t segment,
                                 int64_t offset, opd_value *out, opd_error *err);

/* memcpy, in pieces: a message's bytes may be many. */
opd_status opd_wire_copy_bytes(opd_ctx *cx, void *to, const void *from, size_t len);

/* The BOOL, INT or FLOAT that a tensor with `is_number` stands for. */
opd_value opd_wire_number(const opd_tensor *tensor);

#endif
