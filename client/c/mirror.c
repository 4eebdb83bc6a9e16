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
  uint64_t epoch;       /* the frame's, when the snapshot last matched the daemon */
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
  *added = (mirror){.local = opd_tensor_retain(local), .handle = handle, .epoch = frame->epoch};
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

static bool differs(const mirror *m, const opd_tensor *contiguous) {
  return memcmp(m->snapshot->data, contiguous->data, opd_tensor_bytes(m->snapshot)) != 0;
}

/* Adds to `theirs` the elements that the kernel has changed in `ours`. All three are contiguous. */
static opd_status merge(const opd_tensor *agreed, const opd_tensor *ours, opd_tensor *theirs,
                        opd_error *err) {
  size_t width = opd_dtype_size(agreed->dtype);
  for (size_t at = 0; at < opd_tensor_bytes(agreed); at += width) {
    const char *before = (const char *)agreed->data + at;
    const char *here = (const char *)ours->data + at;
    char *there = (char *)theirs->data + at;
    if (memcmp(here, before, width) == 0) continue;
    if (memcmp(there, before, width) != 0 && memcmp(there, here, width) != 0)
      return opd_fail(err, OPD_ABORTED,
                      "the kernel wrote element %zu of a tensor of shape %s, which got another "
                      "value through an alias meanwhile",
                      at / width, opd_shape(agreed).text);
    memcpy(there, here, width);
  }
  return OPD_OK;
}

/* Takes in the daemon's elements, and keeps the kernel's writes that are not pushed yet. */
static opd_status take_in(mirror *m, const opd_tensor *remote, opd_error *err) {
  opd_tensor *ours = NULL;
  opd_tensor *merged = NULL;
  opd_status status = opd_local_contiguous(m->local, &ours, err);
  if (status == OPD_OK) status = opd_local_clone(remote, &merged, err);
  if (status == OPD_OK && differs(m, ours)) status = merge(m->snapshot, ours, merged, err);
  if (status == OPD_OK) {
    opd_local_scatter(m->local, merged->data);
    opd_local_scatter(m->snapshot, remote->data);
  }
  opd_tensor_release(ours);
  opd_tensor_release(merged);
  return status;
}

static opd_status pull(opd_frame *frame, mirror *m, opd_error *err) {
  if (!m->snapshot) return OPD_OK;
  opd_tensor *now;
  OPD_TRY(opd_transfer_get(frame->client, m->handle, &now, err));
  opd_status status = OPD_OK;
  m->epoch = frame->epoch;
  if (!opd_local_same_shape(now, m->local) || now->dtype != m->local->dtype)
    drop(frame, m); /* it was resized, so the handle has moved on to a new tensor */
  else if (differs(m, now))
    status = take_in(m, now, err);
  opd_tensor_release(now);
  return status;
}

static opd_status has_writes(const mirror *m, bool *out, opd_error *err) {
  *out = false;
  if (!m->snapshot) return OPD_OK;
  opd_tensor *now;
  OPD_TRY(opd_local_contiguous(m->local, &now, err));
  *out = differs(m, now);
  opd_tensor_release(now);
  return OPD_OK;
}

static opd_status push(opd_frame *frame, mirror *m, opd_error *err) {
  const opd_tensor *local = m->local;
  bool written;
  OPD_TRY(has_writes(m, &written, err));
  if (written && m->epoch != frame->epoch) {
    OPD_TRY(pull(frame, m, err));
    m = find(frame, local);
    if (!m) return OPD_OK;
  }
  if (written) {
    opd_local_gather(local, m->snapshot->data);
    m->epoch = ++frame->epoch;
    OPD_TRY(opd_transfer_write(frame->client, m->handle, m->snapshot, err));
  }
  if (local->refs == 1 && local->storage->refs == 1) drop(frame, m);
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

opd_status opd_mirror_push(opd_frame *frame, opd_error *err) {
  OPD_TRY(each(frame, push, err));
  if (frame) frame->epoch++; /* for the request that follows */
  return OPD_OK;
}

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
