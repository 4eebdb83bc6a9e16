#include "handle.h"

#include <stdlib.h>

#include "keyset.h"
#include "spare.h"
#include "staging.h"

enum { LARGE = 65536, IDS_PER_FREE = 512 };

static void end_handle(opd_storage *storage) {
  opd_handle *handle = OPD_CONTAINER(storage, opd_handle, storage);
  opd_client *client = handle->client;
  bool large = handle->large;
  opd_segment_unmap(&(opd_segment){storage->data, storage->size});
  if (handle->id < 0) { /* borrowed: it ends with its frame */
    free(handle);
  } else {
    handle->next = client->released;
    while (!atomic_compare_exchange_weak(&client->released, &handle->next, handle)) continue;
    if (large) client->released_much = true;
    /* Whoever ends a turn sends the `free`: this thread, or the one whose turn it is. */
    if (large && opd_client_try_enter(client)) opd_client_end_turn(client);
  }
  opd_client_release(client);
}

opd_status opd_handle_new(opd_client *client, int64_t id, opd_handle **out, opd_error *err) {
  opd_handle *handle;
  if (!id && client->spare) {
    handle = client->spare;
    client->spare = handle->next;
    id = handle->id;
  } else {
    handle = malloc(sizeof *handle);
    if (!handle) return opd_no_memory(err);
    if (!id) id = ++client->last_handle;
  }
  *handle = (opd_handle){{.refs = 1, .size = INT64_MAX, .destroy = end_handle}, client, id};
  opd_client_retain(client);
  *out = handle;
  return OPD_OK;
}

opd_status opd_handle_tensor(opd_handle *handle, const opd_tensor *like, opd_tensor **out,
                             opd_error *err) {
  if (like) {
    OPD_TRY(opd_tensor_wrap(&handle->storage, like->dtype, like->device, (size_t)like->ndim,
                            like->size, like->stride, like->offset, out, err));
    handle->large = like->device != OPD_META && opd_tensor_span(like) >= LARGE;
    handle->bytes = opd_tensor_bytes(like);
  } else {
    OPD_TRY(opd_tensor_wrap(&handle->storage, OPD_U8, OPD_CPU, 0, NULL, NULL, 0, out, err));
    (*out)->dtype = OPD_NO_DTYPE;
    (*out)->device = OPD_NO_DEVICE;
    (*out)->keys = OPD_NO_KEYS;
    handle->bytes = SIZE_MAX;
  }
  (*out)->handle = handle->id;
  return OPD_OK;
}

opd_handle *opd_handle_of(const opd_tensor *tensor) {
  if (tensor->storage->destroy != end_handle) return NULL;
  return OPD_CONTAINER(tensor->storage, opd_handle, storage);
}

int64_t opd_tensor_level(const opd_tensor *tensor) {
  const opd_handle *handle = opd_handle_of(tensor);
  return handle ? handle->level : 0;
}

static void notify(opd_client *client, const char *method, const char *field, opd_value value) {
  opd_value fields[] = {opd_value_string(field), value};
  opd_message message = {.type = OPD_NOTIFICATION,
                         .method = {method, strlen(method)},
                         .body = OPD_VALUE_PAIRS(fields)};
  opd_error err;
  if (!client->lost && opd_rpc_write(&client->writer, &message, &err) != OPD_OK)
    opd_client_starve(client);
}

void opd_handle_collect(opd_client *client) {
  if (!client->released) return;
  client->released_much = false;
  int64_t ids[IDS_PER_FREE];
  size_t count = 0;
  for (opd_handle *handle = atomic_exchange(&client->released, NULL), *next; handle;
       handle = next) {
    next = handle->next;
    if (handle->storage.foreign)
      notify(client, "detach", "id", opd_value_int(handle->id));
    else
      ids[count++] = handle->id;
    if (handle->id <= INT32_MAX) {
      handle->next = client->spare;
      client->spare = handle;
    } else { /* the daemon chose it */
      free(handle);
    }
    if (count < IDS_PER_FREE && next) continue;
    if (count) notify(client, "free", "ids", opd_value_ints(ids, count));
    count = 0;
  }
}

static void free_list(opd_handle *handle) {
  for (opd_handle *next; handle; handle = next) {
    next = handle->next;
    free(handle);
  }
}

void opd_handle_clear(opd_client *client) {
  free_list(client->released);
  free_list(client->spare);
}

opd_status opd_handles_add(opd_handles *set, opd_handle *handle, opd_error *err) {
  if (set->len == set->capacity) {
    size_t capacity = 2 * set->capacity + 4;
    opd_handle **grown = opd_spare_take(capacity * sizeof(opd_handle *));
    if (!grown) return opd_no_memory(err);
    if (set->len) memcpy(grown, set->at, set->len * sizeof(opd_handle *));
    opd_spare_give(set->at, set->capacity * sizeof(opd_handle *));
    set->at = grown;
    set->capacity = capacity;
  }
  opd_storage_retain(&handle->storage);
  set->at[set->len++] = handle;
  return OPD_OK;
}

/* An answer names handles in the order of its request, so the search resumes where it ended. */
opd_handle *opd_handles_find(opd_handles *set, int64_t id) {
  for (size_t step = 0; step < set->len; step++) {
    size_t i = (set->last_found + step) % set->len;
    if (set->at[i]->id != id) continue;
    set->last_found = i;
    return set->at[i];
  }
  return NULL;
}

void opd_handles_clear(opd_handles *set) {
  if (set->places) opd_staging_give(set->places);
  for (size_t i = 0; i < set->len; i++) opd_storage_release(&set->at[i]->storage);
  if (set->at) opd_spare_give(set->at, set->capacity * sizeof(opd_handle *));
  *set = (opd_handles){0};
}
