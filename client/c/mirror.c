#include "mirror.h"

#include <stdlib.h>

#include "frame.h"
#include "local.h"
#include "transfer.h"

typedef struct {
  opd_map_node node; /* by the address of `local` */
  opd_tensor *local;
  opd_handle *handle;
  opd_tensor *snapshot; /* contiguous; NULL unless it is writable */
} mirror;

static mirror *mirror_at(opd_map_node *node) {
  return node ? OPD_CONTAINER(node, mirror, node) : NULL;
}

static mirror *find(const opd_frame *frame, const opd_tensor *local) {
  return frame ? mirror_at(opd_map_find(&frame->mirrors, (intptr_t)local)) : NULL;
}

static void drop(opd_frame *frame, mirror *m) {
  opd_map_remove(&frame->mirrors, &m->node);
  opd_tensor_release(m->local);
  opd_tensor_release(m->snapshot);
  opd_storage_release(&m->handle->storage);
  free(m);
}

opd_status opd_mirror_add(opd_frame *frame, opd_tensor *local, opd_handle *handle, opd_error *err) {
  mirror *added = malloc(sizeof *added);
  if (!added) return opd_no_memory(err);
  opd_storage_retain(&handle->storage);
  *added = (mirror){.local = opd_tensor_retain(local), .handle = handle};
  opd_map_add(&frame->mirrors, &added->node, (intptr_t)local);
  return OPD_OK;
}

opd_status opd_mirror_make_writable(opd_frame *frame, const opd_tensor *local, opd_error *err) {
  mirror *m = find(frame, local);
  return m && !m->snapshot ? opd_local_clone(local, &m->snapshot, err) : OPD_OK;
}

opd_handle *opd_mirror_find(const opd_frame *frame, const opd_tensor *local) {
  mirror *m = find(frame, local);
  return m ? m->handle : NULL;
}

bool opd_mirror_is_writable(const opd_frame *frame, const opd_tensor *local) {
  mirror *m = find(frame, local);
  return m && m->snapshot;
}

static bool has_changed(const mirror *m, const opd_tensor *contiguous) {
  return memcmp(m->snapshot->data, contiguous->data, opd_tensor_bytes(m->snapshot)) != 0;
}

static opd_status push(opd_frame *frame, mirror *m, opd_error *err) {
  if (m->snapshot) {
    opd_tensor *now;
    OPD_TRY(opd_local_contiguous(m->local, &now, err));
    bool changed = has_changed(m, now);
    if (changed) opd_local_gather(now, m->snapshot->data);
    opd_tensor_release(now);
    if (changed) OPD_TRY(opd_transfer_write(frame->client, m->handle, m->snapshot, err));
  }
  if (m->local->refs == 1 && m->local->storage->refs == 1) drop(frame, m);
  return OPD_OK;
}

static opd_status pull(opd_frame *frame, mirror *m, opd_error *err) {
  if (!m->snapshot) return OPD_OK;
  opd_tensor *now;
  OPD_TRY(opd_transfer_get(frame->client, m->handle, &now, err));
  if (!opd_local_same_shape(now, m->local) || now->dtype != m->local->dtype) {
    drop(frame, m); /* it was resized, so the handle has moved on to a new tensor */
  } else if (has_changed(m, now)) {
    opd_local_scatter(m->local, now->data);
    opd_local_scatter(m->snapshot, now->data);
  }
  opd_tensor_release(now);
  return OPD_OK;
}

static opd_status each(opd_frame *frame, opd_status (*step)(opd_frame *, mirror *, opd_error *),
                       opd_error *err) {
  if (!frame) return OPD_OK;
  for (opd_map_node *node = opd_map_next(&frame->mirrors, NULL), *next; node; node = next) {
    next = opd_map_next(&frame->mirrors, node);
    OPD_TRY(step(frame, mirror_at(node), err));
  }
  return OPD_OK;
}

opd_status opd_mirror_push(opd_frame *frame, opd_error *err) { return each(frame, push, err); }
opd_status opd_mirror_pull(opd_frame *frame, opd_error *err) { return each(frame, pull, err); }

static opd_status end(opd_frame *frame, mirror *m, opd_error *err) {
  (void)err;
  drop(frame, m);
  return OPD_OK;
}

void opd_mirror_clear(opd_frame *frame) {
  each(frame, end, NULL);
  opd_map_clear(&frame->mirrors);
}
