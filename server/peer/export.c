#include "export.h"

#include "batched.h"
#include "kernels.h"
#include "limit.h"
#include "outbox.h"
#include "pace.h"
#include "runtime.h"
#include "wire_tensor.h"

opd_status opd_map_tensors(opd_arena *arena, const opd_value *value, opd_tensor_mapper *mapper,
                           void *arg, opd_value *out, opd_error *err) {
  opd_pace();
  if (value->kind == OPD_VALUE_TENSOR) return mapper(arg, value->tensor, out, err);
  if (value->kind != OPD_VALUE_LIST) {
    *out = *value;
    return OPD_OK;
  }
  opd_value *items = opd_arena_alloc(arena, value->list.len, sizeof *items);
  if (!items) return opd_no_memory(err);
  for (size_t i = 0; i < value->list.len; i++)
    OPD_TRY(opd_map_tensors(arena, &value->list.at[i], mapper, arg, &items[i], err));
  *out = opd_value_list(items, value->list.len);
  return OPD_OK;
}

bool opd_export_is_unshared(const opd_tensor *tensor) {
  return tensor->refs == 1 && tensor->storage->refs == 1 && !tensor->storage->foreign;
}

opd_status opd_export_copy(const opd_export *export, const opd_tensor **tensor) {
  opd_tensor *copy;
  OPD_TRY(opd_clone(export->cx, opd_batched_core(*tensor), (*tensor)->device, &copy));
  OPD_TRY(opd_batched_rewrap(*tensor, &copy, export->cx->err));
  *tensor = copy;
  return opd_arena_own(export->arena, copy, export->cx->err);
}

opd_status opd_export_description(opd_arena *arena, const opd_tensor *tensor, int64_t id,
                                  opd_value *out, opd_error *err) {
  OPD_TRY(opd_wire_write_tensor(arena, tensor, id, NULL, out, err));
  const opd_batched *batched = opd_batched_of(tensor);
  if (!batched) return OPD_OK;
  opd_value *pair = &out->list.at[2 * out->list.len++];
  pair[0] = opd_value_string("level");
  pair[1] = opd_value_int(batched->level);
  return OPD_OK;
}

/* A wire copies a small tensor as it takes it. A large one can go as it is if nobody can write it.
 */
static bool can_go_as_it_is(const opd_tensor *tensor) {
  if (!opd_tensor_is_contiguous(tensor)) return false;
  return opd_tensor_bytes(tensor) < OPD_OUTBOX_COPY_BELOW || opd_export_is_unshared(tensor);
}

opd_status opd_export_inline(opd_export *export, const opd_tensor *tensor, int64_t id,
                             opd_value *out) {
  opd_error *err = export->cx->err;
  if (tensor->is_number) {
    *out = opd_wire_number(tensor);
    return OPD_OK;
  }
  if (!id) OPD_TRY(opd_batched_refuse(tensor, err));
  if (tensor->device == OPD_META || opd_batched_of(tensor))
    return opd_export_description(export->arena, tensor, id, out, err);
  size_t bytes = opd_tensor_bytes(tensor);
  if (bytes > opd_limit.max_message - export->bytes) return opd_past_limit(err, max_message);
  export->bytes += bytes;
  *export->meter += bytes;
  const opd_tensor *contents = tensor;
  if (!can_go_as_it_is(tensor)) {
    opd_tensor *snapshot;
    opd_context copying = opd_context_for_snapshots(export->cx);
    OPD_TRY(opd_tensor_new_strided(&copying.cx, tensor->dtype, tensor->device, (size_t)tensor->ndim,
                                   tensor->size, NULL, &snapshot));
    OPD_TRY(opd_arena_own(export->arena, snapshot, err));
    OPD_TRY(opd_copy(&copying.cx, snapshot, tensor));
    contents = snapshot;
  }
  return opd_wire_write_tensor(export->arena, tensor, id, contents, out, err);
}
