/* tensor.h: reference-counted storage, and strided views of it.
 *
 * Note [Geometry never changes]: once a tensor is shared, only its elements may change. An operator
 * that resizes an argument returns a new tensor in its place, and the daemon points the handle at
 * that. So a reference pins both buffer and geometry, whatever other calls do meanwhile.
 *
 * Counts are atomic, so a tensor may be retained and released from any thread. */
#ifndef OPD_TENSOR_H
#define OPD_TENSOR_H

#include "opd/dtype.h"

enum { OPD_MAX_DIMS = 16 };

typedef struct opd_tensor opd_tensor;

/* A set of dispatch keys. What each bit means is the key-set module's secret. */
typedef struct {
  uint64_t bits;
} opd_keyset;

/* Bytes that tensors view. They may be anyone's: whoever makes a storage says how it ends. Two
 * storages can cover the same bytes, so judge overlap by address, not by identity. */
typedef struct opd_storage {
  int refs;
  bool read_only;
  bool foreign; /* the bytes are someone else's, who may change them; a tensor on it has a right to
 its own elements alone, and is never resized in place */
  void *data;   /* aligned for its elements; NULL on Meta, or where the bytes are elsewhere */
  size_t size;
  void (*destroy)(struct opd_storage *storage); /* frees the bytes and this structure */
} opd_storage;

struct opd_tensor {
  int refs;
  opd_dtype dtype;
  opd_device device;
  int ndim;
  bool is_number;  /* a bare number given for a Tensor: it promotes as a scalar does */
  opd_keyset keys; /* those of its device, unless a layer adds more */
  int64_t handle;  /* the id under which the daemon holds it, or 0 */
  opd_storage *storage;
  void *data;     /* the first element, or NULL if the storage has no bytes */
  int64_t offset; /* this and the strides count elements, and are never negative */
  int64_t numel;
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
};

/* Zero-filled heap storage, aligned to 64 bytes. */
OPD_API opd_status opd_storage_new(size_t size, opd_storage **out, opd_error *err);
OPD_API opd_storage *opd_storage_retain(opd_storage *storage);
OPD_API void opd_storage_release(opd_storage *storage); /* NULL is fine */

/* Makes a tensor on `storage`, which it retains, or on no bytes at all if that is NULL. With no
 * `stride` it is contiguous. Refuses a rank past OPD_MAX_DIMS, anything negative, an element or
 * byte count that overflows, and a view that reaches past the end of the storage. */
OPD_API opd_status opd_tensor_wrap(opd_storage *storage, opd_dtype dtype, opd_device device,
                                   size_t ndim, const int64_t *size, const int64_t *stride,
                                   int64_t offset, opd_tensor **out, opd_error *err);

/* The same with the storage, dtype, device and keys of `base`. `offset` is from the start of the
 * storage. */
OPD_API opd_status opd_tensor_view(const opd_tensor *base, size_t ndim, const int64_t *size,
                                   const int64_t *stride, int64_t offset, opd_tensor **out,
                                   opd_error *err);

/* Takes a const pointer, because a reference is no part of the tensor's value. */
OPD_API opd_tensor *opd_tensor_retain(const opd_tensor *tensor);
OPD_API void opd_tensor_release(opd_tensor *tensor); /* NULL is fine */

OPD_API bool opd_tensor_is_contiguous(const opd_tensor *tensor);

/* The bytes of the elements, were they contiguous. Never overflows. */
static inline size_t opd_tensor_bytes(const opd_tensor *tensor) {
  return (size_t)tensor->numel * opd_dtype_size(tensor->dtype);
}

/* The bytes from the first element to the end of the last. */
OPD_API size_t opd_tensor_span(const opd_tensor *tensor);

/* A shape as text, for messages: opd_shape(t).text is "[2, 3]" until the end of the statement. */
typedef struct {
  char text[OPD_MAX_DIMS * 22 + 8];
} opd_shape_text;
OPD_API opd_shape_text opd_sizes(size_t ndim, const int64_t *size);
static inline opd_shape_text opd_shape(const opd_tensor *tensor) {
  return opd_sizes((size_t)tensor->ndim, tensor->size);
}

#endif
