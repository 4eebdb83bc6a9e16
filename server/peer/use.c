#include "use.h"

#include <inttypes.h>

#include "coerce.h"
#include "frame.h"
#include "pace.h"

opd_status opd_uses_add(opd_uses *uses, const opd_handles *table, opd_arena *arena, opd_value *slot,
                        int64_t id, opd_error *err) {
  opd_use *use = opd_arena_alloc(arena, 1, sizeof *use);
  if (!use) return opd_no_memory(err);
  *use = (opd_use){.slot = slot, .item = slot, .id = id, .handle = opd_handles_find(table, id)};
  *(uses->last ? &uses->last->next : &uses->first) = use;
  uses->last = use;
  return OPD_OK;
}

/* A description may come back as it was received. Its geometry is ignored. */
static opd_status read_reference(const opd_value *map, opd_use *use, opd_error *err) {
  enum { ID, DATA, TEMPORARY, COUNT = 9 };
  static const char *const names[COUNT] = {"id",     "data",    "temporary", "dtype", "shape",
                                           "device", "strides", "offset",    "level"};
  opd_value *field[COUNT];
  OPD_TRY(opd_coerce_fields(map, names, COUNT, field, err));
  if (field[DATA]) return opd_invalid(err, "a tensor has 'id' or 'data', not both");
  if (field[TEMPORARY] && field[TEMPORARY]->kind != OPD_VALUE_BOOL)
    return opd_coerce_refuse("a bool as 'temporary'", field[TEMPORARY], err);
  use->temporary = field[TEMPORARY] && field[TEMPORARY]->boolean;
  return opd_coerce_int(field[ID], &use->id) ? OPD_OK
                                             : opd_coerce_refuse("an int as 'id'", field[ID], err);
}

static opd_status collect_placed(opd_uses *uses, const opd_client *client, opd_arena *arena,
                                 const opd_value *item, opd_value *value, opd_error *err) {
  OPD_TRY(opd_uses_add(uses, &client->handles, arena, value, 0, err));
  int64_t id;
  if (opd_coerce_int(opd_value_get(value, "segment"), &id))
    uses->last->attachment = opd_attachments_find(&client->attachments, id);
  uses->last->item = item;
  uses->last->placed = true;
  return OPD_OK;
}

/* Takes one pass and a look at each key's length, since most maps are inline tensors. */
static bool may_refer(const opd_value *map) {
  for (size_t i = 0; i < map->list.len; i++) {
    const opd_value *key = &map->list.at[2 * i];
    if (key->kind == OPD_VALUE_STRING &&
        (key->string.len == strlen("id") || key->string.len == strlen("segment")))
      return true;
  }
  return false;
}

static opd_status collect(opd_uses *uses, const opd_client *client, opd_arena *arena,
                          const opd_value *item, opd_value *value, opd_error *err) {
  if (uses->paced) opd_pace();
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(collect(uses, client, arena, item, &value->list.at[i], err));
  if (value->kind != OPD_VALUE_MAP || !may_refer(value)) return OPD_OK;
  if (opd_value_get(value, "segment")) return collect_placed(uses, client, arena, item, value, err);
  if (!opd_value_get(value, "id")) return OPD_OK;
  /* No handle has the id 0. Pinning says what is wrong, when the argument's name is known. */
  opd_use read = {0};
  if (read_reference(value, &read, err) != OPD_OK) read.id = 0;
  OPD_TRY(opd_uses_add(uses, &client->handles, arena, value, read.id, err));
  uses->last->item = item;
  uses->last->temporary = read.temporary;
  return OPD_OK;
}

opd_status opd_uses_collect(opd_uses *uses, const opd_client *client, opd_arena *arena,
                            opd_value *item, opd_error *err) {
  return collect(uses, client, arena, item, item, err);
}

opd_status opd_uses_pin(opd_uses *uses, const opd_value **culprit, opd_error *err) {
  for (opd_use *use = uses->first; use; use = use->next) {
    opd_pace();
    const opd_handle *handle = use->handle;
    *culprit = use->item;
    if (use->placed) {
      OPD_TRY(opd_window_open(use->attachment, use->slot, &use->tensor, err));
    } else if (handle && handle->tensor && !opd_loan_has_ended(handle->tensor)) {
      use->tensor = opd_tensor_retain(handle->tensor);
      const opd_loan *loan = use->tensor->storage->foreign ? opd_loan_of(use->tensor) : NULL;
      if (loan && loan->in_segment) use->lender = opd_frame_hold(loan->frame);
    } else {
      if (use->slot->kind == OPD_VALUE_MAP) OPD_TRY(read_reference(use->slot, use, err));
      const char *why =
          !handle ? ""
          : handle->promises
              ? ": the request that binds it is on another stream and has not finished"
              : ": the request that was to bind it failed, or its frame has ended";
      return opd_fail(err, OPD_NOT_FOUND, "unknown handle %" PRId64 "%s", use->id, why);
    }
    *use->slot = opd_value_tensor(use->tensor);
  }
  return OPD_OK;
}

opd_status opd_uses_unname_temporaries(opd_uses *uses, opd_error *err) {
  for (opd_use *use = uses->first; use; use = use->next) {
    if (!use->temporary) continue;
    opd_tensor *named = use->tensor;
    opd_tensor *view;
    OPD_TRY(opd_tensor_view(named, (size_t)named->ndim, named->size, named->stride, named->offset,
                            &view, err));
    opd_tensor_release(named);
    use->tensor = use->slot->tensor = view;
  }
  return OPD_OK;
}

opd_handle *opd_uses_handle_of(const opd_uses *uses, const opd_tensor *tensor) {
  for (const opd_use *use = uses->first; use; use = use->next)
    if (use->tensor == tensor && !use->temporary) return use->handle;
  return NULL;
}

bool opd_use_is_last(const opd_use *use) {
  const opd_handle *handle = use->handle;
  const opd_tensor *tensor = use->tensor;
  if (!handle || handle->table || handle->refs > 1 || handle->tensor != tensor) return false;
  return tensor->refs == 2 && tensor->storage->refs == 1 && !tensor->storage->foreign;
}

void opd_uses_release(opd_uses *uses) {
  for (opd_use *use = uses->first; use; use = use->next) {
    opd_tensor_release(use->tensor);
    if (use->handle) opd_handle_release(use->handle);
    if (use->attachment) opd_attachment_release(use->attachment);
    if (use->lender) opd_frame_let_go(use->lender);
  }
  *uses = (opd_uses){0};
}
