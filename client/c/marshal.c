#include "marshal.h"

#include "coerce.h"
#include "local.h"
#include "mirror.h"
#include "shared.h"
#include "staging.h"
#include "transfer.h"
#include "wire_tensor.h"

static const int64_t stand_in_stream = INT64_MIN;

/* Tensors on their way out */

static opd_status hold(opd_draft *draft, opd_handle *handle) {
  if (handle->client != draft->client)
    return opd_invalid(draft->err, "the handle belongs to another connection");
  return opd_handles_add(&draft->handles, handle, draft->err);
}

static opd_status marshal_handle(opd_draft *draft, opd_handle *handle, opd_value *out) {
  OPD_TRY(hold(draft, handle));
  opd_value *pairs = opd_draft_values(draft, 4);
  if (!pairs) return draft->status;
  pairs[0] = opd_value_string("id");
  pairs[1] = opd_value_int(handle->id);
  pairs[2] = opd_value_string("temporary");
  pairs[3] = opd_value_bool(true);
  *out = opd_value_map(pairs, handle->stand_in ? 2 : 1);
  return OPD_OK;
}

static opd_status contents_of(opd_draft *draft, const opd_tensor *tensor, opd_tensor **out) {
  if (tensor->device == OPD_META) return opd_invalid(draft->err, "a meta tensor has no elements");
  OPD_TRY(opd_local_contiguous(tensor, out, draft->err));
  return opd_arena_own(draft->arena, *out, draft->err);
}

static opd_status marshal_inline(opd_draft *draft, const opd_tensor *tensor, opd_value *out) {
  opd_tensor *contents = NULL;
  if (tensor->device != OPD_META) OPD_TRY(contents_of(draft, tensor, &contents));
  return opd_wire_write_brief(draft->arena, tensor, contents, out, draft->err);
}

/* `flag` names a field to set, or is NULL. */
static opd_status marshal_placed(opd_draft *draft, const opd_tensor *tensor, const char *flag,
                                 opd_value *out) {
  opd_handle *segment = opd_handle_of(tensor);
  if (segment->client != draft->client)
    return opd_invalid(draft->err, "the tensor's shared memory belongs to another connection");
  OPD_TRY(hold(draft, segment));
  OPD_TRY(
      opd_wire_write_placed(draft->arena, tensor, segment->id, tensor->offset, out, draft->err));
  if (!flag) return OPD_OK;
  opd_value *pair = &out->list.at[2 * out->list.len++];
  pair[0] = opd_value_string(flag);
  pair[1] = opd_value_bool(true);
  return OPD_OK;
}

/* Gives a copy in the segment, which lasts until the draft is answered, or NULL. */
static const opd_tensor *stage(opd_draft *draft, const opd_tensor *local) {
  opd_place *place = opd_staging_copy(draft->client, local);
  if (!place) return NULL;
  place->next = draft->handles.places;
  draft->handles.places = place;
  return place->tensor;
}

static opd_status marshal_local(opd_draft *draft, const opd_tensor *tensor, opd_value *out) {
  opd_client *client = draft->client;
  size_t bytes = tensor->data ? opd_tensor_bytes(tensor) : 0;
  if (!draft->is_reply) {
    if (opd_shared_segment_of(tensor)) return marshal_placed(draft, tensor, "share", out);
    const opd_tensor *staged = opd_staging_pays(client, bytes) ? stage(draft, tensor) : NULL;
    if (staged) return marshal_placed(draft, staged, "temporary", out);
  }
  size_t total = draft->inline_bytes + bytes;
  if (total <= client->allowance.inline_bytes && bytes <= client->allowance.modest) {
    draft->inline_bytes = total;
    return marshal_inline(draft, tensor, out);
  }
  opd_tensor *stand_in;
  OPD_TRY(opd_transfer_put(client, tensor, true, &stand_in, draft->err));
  opd_status status = marshal_handle(draft, opd_handle_of(stand_in), out);
  opd_tensor_release(stand_in);
  return status;
}

static opd_status marshal_tensor(opd_draft *draft, const opd_tensor *tensor, opd_value *out) {
  if (!tensor || (tensor->is_number && !draft->is_reply)) {
    *out = tensor ? opd_wire_number(tensor) : opd_value_none();
    return OPD_OK;
  }
  /* A view that was made here of a handle's storage is not that handle. */
  opd_handle *handle =
      tensor->handle ? opd_handle_of(tensor) : opd_mirror_find(draft->client->frame, tensor);
  return handle ? marshal_handle(draft, handle, out) : marshal_local(draft, tensor, out);
}

static size_t item_count(const opd_value *value) {
  return value->kind == OPD_VALUE_MAP ? 2 * value->list.len : value->list.len;
}

static opd_status marshal(opd_draft *draft, const opd_value *value, int depth, opd_value *out) {
  if (value->kind == OPD_VALUE_TENSOR) return marshal_tensor(draft, value->tensor, out);
  *out = *value;
  if (value->kind != OPD_VALUE_LIST && value->kind != OPD_VALUE_MAP) return OPD_OK;
  if (depth == OPD_MAX_NESTING)
    return opd_invalid(draft->err, "lists nest past the limit of %d levels", OPD_MAX_NESTING);
  out->list.at = opd_draft_values(draft, item_count(value));
  if (!out->list.at) return draft->status;
  for (size_t i = 0; i < item_count(value); i++) {
    opd_status status = marshal(draft, &value->list.at[i], depth + 1, &out->list.at[i]);
    if (status == OPD_OK) continue;
    const char *name = value->kind == OPD_VALUE_MAP ? opd_coerce_name(&value->list.at[i & ~1U]) : 0;
    if (name)
      opd_error_prefix(draft->err, "'%s'", name);
    else
      opd_error_prefix(draft->err, "item %zu", i);
    return status;
  }
  return OPD_OK;
}

opd_status opd_marshal(opd_draft *draft, const opd_value *value, opd_value *out) {
  return draft->status != OPD_OK ? draft->status : marshal(draft, value, 0, out);
}

/* Drafts */

opd_draft opd_draft_new(opd_client *client, size_t nfields, opd_error *err) {
  opd_draft draft = {client, err, opd_client_check(client, err), opd_arena_new()};
  if (!draft.arena) draft.status = opd_no_memory(err);
  draft.fields = opd_value_map(opd_draft_values(&draft, 2 * (nfields + 1)), 0);
  return draft;
}

opd_draft opd_draft_about(opd_client *client, opd_handle *handle, size_t nfields, opd_error *err) {
  opd_draft draft = opd_draft_new(client, nfields + 2, err);
  if (draft.status == OPD_OK) draft.status = hold(&draft, handle);
  opd_draft_set(&draft, "id", opd_value_int(handle->id));
  if (handle->stand_in) opd_draft_set(&draft, "stream", opd_value_int(stand_in_stream));
  return draft;
}

void opd_draft_end(opd_draft *draft) {
  opd_handles_clear(&draft->handles);
  opd_arena_free(draft->arena);
}

opd_value *opd_draft_values(opd_draft *draft, size_t count) {
  if (draft->status != OPD_OK) return NULL;
  opd_value *values = opd_arena_alloc(draft->arena, count, sizeof *values);
  if (!values) draft->status = opd_no_memory(draft->err);
  return values;
}

void opd_draft_set(opd_draft *draft, const char *name, opd_value value) {
  if (draft->status != OPD_OK) return;
  opd_value *pair = &draft->fields.list.at[2 * draft->fields.list.len++];
  pair[0] = opd_value_string(name);
  pair[1] = value;
}

void opd_draft_text(opd_draft *draft, const char *name, const char *text) {
  if (text) opd_draft_set(draft, name, opd_value_string(text));
}

void opd_draft_limit_results(opd_draft *draft) {
  opd_draft_set(draft, "inline_limit", opd_value_int((int64_t)draft->client->allowance.modest));
  draft->handles.rest_stand_in = true;
}

void opd_draft_levels(opd_draft *draft) {
  size_t count = 0;
  for (const opd_level *level = draft->client->level; level; level = level->outer) count++;
  opd_value *ids = count ? opd_draft_values(draft, count) : NULL;
  if (!ids) return;
  opd_value *next = ids + count;
  for (const opd_level *level = draft->client->level; level; level = level->outer)
    *--next = opd_value_int(level->id);
  opd_draft_set(draft, "levels", opd_value_list(ids, count));
}

/* Adds a field whose making ended with `status`. */
static void set_made(opd_draft *draft, const char *name, opd_status status, opd_value value) {
  draft->status = status;
  if (status != OPD_OK) opd_error_prefix(draft->err, "field '%s'", name);
  opd_draft_set(draft, name, value);
}

void opd_draft_value(opd_draft *draft, const char *name, opd_value value) {
  if (draft->status != OPD_OK) return;
  opd_value wire = opd_value_none();
  opd_status status = marshal(draft, &value, 0, &wire);
  set_made(draft, name, status, wire);
}

void opd_draft_map(opd_draft *draft, const char *name, const opd_kwarg *items, size_t count) {
  opd_value *pairs = count ? opd_draft_values(draft, 2 * count) : NULL;
  if (!pairs) return;
  for (size_t i = 0; i < count; i++) {
    pairs[2 * i] = opd_value_string(items[i].name);
    pairs[2 * i + 1] = items[i].value;
  }
  opd_draft_value(draft, name, opd_value_map(pairs, count));
}

void opd_draft_handle(opd_draft *draft, const char *name, opd_handle *handle) {
  if (draft->status != OPD_OK) return;
  opd_value wire = opd_value_none();
  draft->status = marshal_handle(draft, handle, &wire);
  opd_draft_set(draft, name, wire);
}

void opd_draft_tensor(opd_draft *draft, const char *name, const opd_tensor *tensor) {
  if (draft->status != OPD_OK) return;
  opd_value wire = opd_value_none();
  opd_status status = marshal_inline(draft, tensor, &wire);
  set_made(draft, name, status, wire);
}

void opd_draft_bytes(opd_draft *draft, const char *name, const opd_tensor *tensor) {
  if (draft->status != OPD_OK) return;
  opd_tensor *contents = NULL;
  opd_status status = contents_of(draft, tensor, &contents);
  set_made(draft, name, status, opd_value_tensor(contents));
}

void opd_draft_placed(opd_draft *draft, const char *name, const opd_tensor *tensor) {
  if (draft->status != OPD_OK) return;
  opd_value wire = opd_value_none();
  opd_status status = marshal_placed(draft, tensor, NULL, &wire);
  set_made(draft, name, status, wire);
}

bool opd_draft_try_placed(opd_draft *draft, const char *name, const opd_tensor *local) {
  if (draft->status != OPD_OK) return false;
  const opd_handle *segment = opd_shared_segment_of(local);
  bool in_place = segment && segment->client == draft->client && opd_tensor_is_contiguous(local);
  const opd_tensor *placed = in_place ? local : stage(draft, local);
  if (placed) opd_draft_placed(draft, name, placed);
  return placed;
}

/* Values on their way in */

/* A tensor in a segment comes back only if the request named that segment. */
static opd_status read_placed(opd_handles *known, const opd_value *map, opd_tensor **out,
                              opd_error *err) {
  const opd_value *id = opd_value_get(map, "segment");
  opd_handle *segment = id->kind == OPD_VALUE_INT ? opd_handles_find(known, id->integer) : NULL;
  if (segment && segment->storage.foreign)
    return opd_wire_read_placed(&segment->storage, map, out, err);
  return opd_fail(err, OPD_INTERNAL, "the daemon described a tensor in an unknown segment");
}

/* A description is read as a meta tensor, which likewise has geometry and no elements. */
static opd_status read_description(opd_ctx *cx, opd_value *map, opd_handle *handle,
                                   opd_tensor **out) {
  opd_value *device = opd_value_get(map, "device");
  const char *name = device ? opd_coerce_name(device) : NULL;
  if (!name) return opd_fail(cx->err, OPD_INTERNAL, "the daemon described a tensor with no device");
  *device = opd_value_string("meta");
  opd_value *level = opd_value_get(map, "level");
  if (level && level->kind == OPD_VALUE_INT) { /* no tensor has this field, so it is taken out */
    handle->level = level->integer;
    memmove(level - 1, &map->list.at[2 * --map->list.len], 2 * sizeof *level);
  }
  opd_tensor *geometry;
  OPD_TRY(opd_wire_read_tensor(cx, map, &geometry));
  geometry->device = opd_device_parse(name);
  opd_status status = opd_handle_tensor(handle, geometry, out, cx->err);
  opd_tensor_release(geometry);
  return status;
}

static opd_status unmarshal_tensor(opd_client *client, opd_handles *known, opd_value *map,
                                   opd_tensor **out, opd_error *err) {
  opd_ctx cx = opd_local_context(err);
  const opd_value *id = opd_value_get(map, "id");
  if (known->len && opd_value_get(map, "segment")) return read_placed(known, map, out, err);
  if (!id || id->kind != OPD_VALUE_INT) return opd_wire_read_tensor(&cx, map, out);

  opd_handle *handle = opd_handles_find(known, id->integer);
  if (handle) {
    opd_storage_retain(&handle->storage);
  } else {
    OPD_TRY(opd_handle_new(client, id->integer, &handle, err));
    handle->stand_in = known->rest_stand_in && id->integer > 0;
  }
  bool has_data = opd_value_get(map, "data") != NULL;
  opd_status status =
      has_data ? opd_wire_read_tensor(&cx, map, out) : read_description(&cx, map, handle, out);
  if (status == OPD_OK && has_data && client->frame)
    status = opd_mirror_add(client->frame, *out, handle, err);
  opd_storage_release(&handle->storage);
  return status;
}

opd_status opd_unmarshal(opd_client *client, opd_handles *known, opd_value *value, opd_value *out,
                         opd_error *err) {
  if (value->kind != OPD_VALUE_LIST && value->kind != OPD_VALUE_MAP)
    return opd_value_copy(value, out, err);
  opd_status status = OPD_OK;
  *out = opd_value_none();
  if (!known->none && opd_value_get(value, "dtype") && opd_value_get(value, "shape")) {
    *out = opd_value_tensor(NULL);
    status = unmarshal_tensor(client, known, value, &out->tensor, err);
  } else {
    OPD_TRY(opd_value_new_list(item_count(value), out, err));
    out->kind = value->kind;
    out->list.len = value->list.len;
    for (size_t i = 0; i < item_count(value) && status == OPD_OK; i++)
      status = opd_unmarshal(client, known, &value->list.at[i], &out->list.at[i], err);
  }
  if (status != OPD_OK) opd_value_clear(out, 1);
  return status;
}
