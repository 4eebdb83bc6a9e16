#include "batched.h"

#include <inttypes.h>

#include "keyset.h"
#include "spare.h"

static void destroy(opd_storage *storage) {
  opd_tensor_release(((opd_batched *)storage)->value);
  opd_spare_give(storage, sizeof(opd_batched));
}

const opd_batched *opd_batched_of(const opd_tensor *tensor) {
  return tensor->storage->destroy == destroy ? (const opd_batched *)tensor->storage : NULL;
}

opd_status opd_batched_wrap(const opd_tensor *value, int dim, int64_t level, opd_tensor **out,
                            opd_error *err) {
  const opd_batched *inner = opd_batched_of(value);
  if (inner && inner->level >= level)
    return opd_invalid(err, "the tensor is already batched, at vmap level %" PRId64, inner->level);
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
  for (int d = 0; d < value->ndim - 1; d++) {
    size[d] = value->size[d + (d >= dim)];
    stride[d] = value->stride[d + (d >= dim)];
  }
  opd_batched *batched = opd_spare_take(sizeof *batched);
  if (!batched) return opd_no_memory(err);
  /* The sample of an empty batch is larger than the value, so the storage claims any size. */
  opd_storage storage = {1, value->storage->read_only, .foreign = true, .size = INT64_MAX,
                         .destroy = destroy};
  *batched = (opd_batched){storage, opd_tensor_retain(value), dim, level};
  opd_status status =
      opd_tensor_wrap(&batched->storage, value->dtype, value->device, (size_t)value->ndim - 1, size,
                      stride, value->offset, out, err);
  opd_storage_release(&batched->storage);
  if (status == OPD_OK) (*out)->keys = opd_keyset_add(value->keys, OPD_KEY_FuncTorchBatched);
  return status;
}

opd_tensor *opd_batched_core(const opd_tensor *tensor) {
  for (const opd_batched *batched; (batched = opd_batched_of(tensor));) tensor = batched->value;
  return (opd_tensor *)tensor;
}

opd_status opd_batched_rewrap(const opd_tensor *like, opd_tensor **core, opd_error *err) {
  const opd_batched *batched = opd_batched_of(like);
  if (!batched) return OPD_OK;
  OPD_TRY(opd_batched_rewrap(batched->value, core, err));
  opd_tensor *value = *core;
  opd_status status = opd_batched_wrap(value, batched->dim, batched->level, core, err);
  opd_tensor_release(value);
  return status;
}

bool opd_batched_alike(const opd_tensor *a, const opd_tensor *b) {
  const opd_batched *x = opd_batched_of(a);
  const opd_batched *y = opd_batched_of(b);
  if (!x || !y) return x == y;
  return x->level == y->level && x->dim == y->dim &&
         x->value->size[x->dim] == y->value->size[y->dim] && opd_batched_alike(x->value, y->value);
}

opd_status opd_batched_refuse(const opd_tensor *tensor, opd_error *err) {
  if (!opd_batched_of(tensor)) return OPD_OK;
  return opd_invalid(
      err, "a batched tensor has no elements of its own; keep it as a handle until vmap has ended");
}
