#include "staging.h"

#include <stdlib.h>

#include "local.h"
#include "shared.h"

enum { SEGMENT_SIZE = 64 << 20, FOR_RANGES = 4 << 20, ALIGNMENT = 64 };

static bool has_segment(opd_client *client) {
  if (client->staging.tried) return client->staging.segment;
  client->staging.tried = true; /* first, since kernels may run while it is attached */
  opd_error ignored;
  if (opd_shared_attach(client, SEGMENT_SIZE, &client->staging.segment, &ignored) != OPD_OK)
    return false;
  if (client->lost) opd_staging_end(client);
  return client->staging.segment;
}

/* Lists `place` at the lowest gap of `bytes`, if that ends by `limit`. */
static bool settle(opd_client *client, opd_place *place, size_t bytes, size_t limit) {
  opd_place *before = NULL;
  size_t start = 0;
  for (opd_place *at = LIST_FIRST(&client->staging.places); at && at->start - start < bytes;
       at = LIST_NEXT(at, by_address)) {
    before = at;
    start = at->end;
  }
  if (start + bytes > limit) return false;
  place->start = start;
  place->end = start + (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (before)
    LIST_INSERT_AFTER(before, place, by_address);
  else
    LIST_INSERT_HEAD(&client->staging.places, place, by_address);
  return true;
}

/* Of `like` it uses the dtype, device, shape and count. */
static opd_place *take(opd_client *client, const opd_tensor *like, size_t limit) {
  size_t bytes = opd_tensor_bytes(like);
  if (!opd_staging_pays(client, bytes) || bytes > limit || !has_segment(client)) return NULL;
  opd_place *place = calloc(1, sizeof *place);
  if (!place || !settle(client, place, bytes, limit)) {
    free(place);
    return NULL;
  }
  opd_error ignored;
  int64_t offset = (int64_t)(place->start / opd_dtype_size(like->dtype));
  if (opd_tensor_wrap(&client->staging.segment->storage, like->dtype, like->device,
                      (size_t)like->ndim, like->size, NULL, offset, &place->tensor,
                      &ignored) == OPD_OK)
    return place;
  opd_staging_give(place);
  return NULL;
}

opd_place *opd_staging_copy(opd_client *client, const opd_tensor *local) {
  opd_place *place = local->data ? take(client, local, SEGMENT_SIZE - FOR_RANGES) : NULL;
  if (place) opd_local_gather(local, place->tensor->data);
  return place;
}

opd_place *opd_staging_for_range(opd_client *client, opd_dtype dtype, int64_t count) {
  opd_tensor like = {.dtype = dtype, .device = OPD_CPU, .ndim = 1, .numel = count, .size = {count}};
  return take(client, &like, SEGMENT_SIZE);
}

void opd_staging_give(opd_place *place) {
  for (opd_place *next; place; place = next) {
    next = place->next;
    LIST_REMOVE(place, by_address);
    opd_tensor_release(place->tensor);
    free(place);
  }
}

void opd_staging_end(opd_client *client) {
  opd_handle *segment = client->staging.segment;
  client->staging.segment = NULL;
  client->staging.tried = true;
  if (segment) opd_storage_release(&segment->storage);
}
