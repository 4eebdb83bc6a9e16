#include "opd/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "keyset.h"
#include "limit.h"
#include "opd/kernel.h"
#include "spare.h"

enum { ALIGNMENT = 64 };

static void retain(int *refs) { __atomic_add_fetch(refs, 1, __ATOMIC_RELAXED); }

/* Nobody can race with the holder of the only reference, who so is spared a locked instruction. */
static bool was_last(int *refs) {
  return __atomic_load_n(refs, __ATOMIC_ACQUIRE) == 1 ||
         __atomic_sub_fetch(refs, 1, __ATOMIC_ACQ_REL) == 0;
}

static size_t block_size(size_t size, bool hollow) {
  return sizeof(opd_storage) + (hollow ? 0 : size + ALIGNMENT);
}

static void free_storage(opd_storage *storage) {
  opd_spare_give(storage, block_size(storage->size, !storage->data));
}

/* A storage of `size` bytes, which follow it in the same block unless it is `hollow`. */
static opd_status make_storage(size_t size, bool hollow, opd_storage **out, opd_error *err) {
  opd_storage *storage = size <= INT64_MAX ? opd_spare_take_zeroed(block_size(size, hollow)) : NULL;
  if (!storage) return opd_no_memory(err);
  char *bytes = (char *)(storage + 1);
  *storage = (opd_storage){.refs = 1, .size = size, .destroy = free_storage};
  if (!hollow) storage->data = bytes + (-(uintptr_t)bytes & (ALIGNMENT - 1));
  *out = storage;
  return OPD_OK;
}

opd_status opd_storage_new(size_t size, opd_storage **out, opd_error *err) {
  return make_storage(size, false, out, err);
}

opd_storage *opd_storage_retain(opd_storage *storage) {
  retain(&storage->refs);
  return storage;
}

void opd_storage_release(opd_storage *storage) {
  if (storage && was_last(&storage->refs)) storage->destroy(storage);
}

/* Fills in the sizes, strides and count. The product of the sizes that are not 0 must fit too, so
 * that no product of some of a tensor's sizes ever overflows. */
static opd_status set_shape(opd_tensor *t, const int64_t *size, const int64_t *stride,
                            opd_error *err) {
  int64_t dense = 1;
  int64_t bytes = (int64_t)opd_dtype_size(t->dtype);
  bool empty = false;
  for (int d = t->ndim - 1; d >= 0; d--) {
    if (size[d] < 0)
      return opd_invalid(err, "negative size in shape %s", opd_sizes(t->ndim, size).text);
    if (stride && stride[d] < 0)
      return opd_invalid(err, "negative stride in %s", opd_sizes(t->ndim, stride).text);
    t->size[d] = size[d];
    t->stride[d] = stride ? stride[d] : dense;
    empty |= size[d] == 0;
    if (size[d] == 0) continue;
    if (__builtin_mul_overflow(bytes, size[d], &bytes))
      return opd_invalid(err, "the size of shape %s overflows", opd_sizes(t->ndim, size).text);
    dense *= size[d];
  }
  t->numel = empty ? 0 : dense;
  return OPD_OK;
}

/* How many bytes of storage `t` needs. */
static opd_status measure(const opd_tensor *t, size_t *needed, opd_error *err) {
  int64_t end = 0;
  bool overflow = __builtin_add_overflow(t->offset, 1, &end);
  for (int d = 0; d < t->ndim; d++) {
    int64_t reach = 0;
    overflow |= t->size[d] > 0 && __builtin_mul_overflow(t->size[d] - 1, t->stride[d], &reach);
    overflow |= __builtin_add_overflow(end, reach, &end);
  }
  if (overflow || __builtin_mul_overflow(end, (int64_t)opd_dtype_size(t->dtype), &end))
    return opd_invalid(err, "the strides or offset of shape %s overflow", opd_shape(t).text);
  *needed = t->numel ? (size_t)end : 0;
  return OPD_OK;
}

/* Makes a tensor that has no storage yet, and says how many bytes it needs. */
static opd_status describe(opd_dtype dtype, opd_device device, size_t ndim, const int64_t *size,
                           const int64_t *stride, int64_t offset, opd_tensor **out, size_t *needed,
                           opd_error *err) {
  if (dtype <= OPD_NO_DTYPE || dtype >= OPD_DTYPE_END) return opd_invalid(err, "unknown dtype");
  if (device <= OPD_NO_DEVICE || device >= OPD_DEVICE_END)
    return opd_invalid(err, "unknown device");
  if (ndim > opd_limit.max_rank)
    return opd_refuse(err, max_rank, OPD_INVALID_ARGUMENT,
                      "%zu dimensions are past the limit of %zu", ndim, opd_limit.max_rank);
  if (offset < 0) return opd_invalid(err, "negative offset %" PRId64, offset);
  opd_tensor *t = opd_spare_take(sizeof *t);
  if (!t) return opd_no_memory(err);
  memset(t, 0, offsetof(opd_tensor, size));
  t->refs = 1;
  t->dtype = dtype;
  t->device = device;
  t->ndim = (int)ndim;
  t->keys = opd_keyset_of_device(device);
  t->offset = offset;
  opd_status status = set_shape(t, size, stride, err);
  if (status == OPD_OK) status = measure(t, needed, err);
  if (status == OPD_OK)
    *out = t;
  else
    opd_spare_give(t, sizeof *t);
  return status;
}

/* Ends the making of `t`: hands it over if `status` says that it got its storage. */
static opd_status finish(opd_tensor *t, opd_status status, opd_tensor **out) {
  if (status != OPD_OK) {
    opd_spare_give(t, sizeof *t);
    return status;
  }
  char *bytes = t->storage->data;
  if (bytes) t->data = t->numel ? bytes + (size_t)t->offset * opd_dtype_size(t->dtype) : bytes;
  *out = t;
  return OPD_OK;
}

opd_status opd_tensor_wrap(opd_storage *storage, opd_dtype dtype, opd_device device, size_t ndim,
                           const int64_t *size, const int64_t *stride, int64_t offset,
                           opd_tensor **out, opd_error *err) {
  opd_tensor *t;
  size_t needed;
  OPD_TRY(describe(dtype, device, ndim, size, stride, offset, &t, &needed, err));
  opd_status status = OPD_OK;
  if (!storage) {
    status = make_storage(needed, true, &t->storage, err);
  } else if (needed > storage->size) {
    status = opd_invalid(err, "shape %s, strides %s and offset %" PRId64 " need %zu bytes, got %zu",
                         opd_shape(t).text, opd_sizes(ndim, t->stride).text, offset, needed,
                         storage->size);
  } else {
    t->storage = opd_storage_retain(storage);
  }
  return finish(t, status, out);
}

opd_status opd_tensor_view(const opd_tensor *base, size_t ndim, const int64_t *size,
                           const int64_t *stride, int64_t offset, opd_tensor **out,
                           opd_error *err) {
  OPD_TRY(opd_tensor_wrap(base->storage, base->dtype, base->device, ndim, size, stride, offset, out,
                          err));
  (*out)->keys = base->keys;
  return OPD_OK;
}

opd_status opd_tensor_new_strided(opd_ctx *cx, opd_dtype dtype, opd_device device, size_t ndim,
                                  const int64_t *size, const int64_t *stride, opd_tensor **out) {
  opd_tensor *t;
  size_t needed;
  OPD_TRY(describe(dtype, device, ndim, size, stride, 0, &t, &needed, cx->err));
  if (device == OPD_META) return finish(t, make_storage(needed, true, &t->storage, cx->err), out);
  return finish(t, cx->runtime->allocate(cx, needed, &t->storage), out);
}

opd_tensor *opd_tensor_retain(const opd_tensor *tensor) {
  opd_tensor *shared = (opd_tensor *)tensor;
  retain(&shared->refs);
  return shared;
}

void opd_tensor_release(opd_tensor *tensor) {
  if (!tensor || !was_last(&tensor->refs)) return;
  opd_storage_release(tensor->storage);
  opd_spare_give(tensor, sizeof *tensor);
}

bool opd_tensor_is_contiguous(const opd_tensor *tensor) {
  if (tensor->numel == 0) return true;
  int64_t dense = 1;
  for (int d = tensor->ndim - 1; d >= 0; d--) {
    if (tensor->size[d] != 1 && tensor->stride[d] != dense) return false;
    dense *= tensor->size[d];
  }
  return true;
}

size_t opd_tensor_span(const opd_tensor *tensor) {
  if (tensor->numel == 0) return 0;
  int64_t last = 0;
  for (int d = 0; d < tensor->ndim; d++) last += (tensor->size[d] - 1) * tensor->stride[d];
  return (size_t)(last + 1) * opd_dtype_size(tensor->dtype);
}

opd_shape_text opd_sizes(size_t ndim, const int64_t *size) {
  opd_shape_text shape = {"["};
  size_t len = 1;
  for (size_t d = 0; d < ndim && d < OPD_MAX_DIMS; d++) {
    len += (size_t)snprintf(shape.text + len, sizeof shape.text - len, "%s%" PRId64, d ? ", " : "",
                            size[d]);
  }
  (void)snprintf(shape.text + len, sizeof shape.text - len, ndim > OPD_MAX_DIMS ? ", ...]" : "]");
  return shape;
}
