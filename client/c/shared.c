#include "shared.h"

#include <unistd.h>

#include "exchange.h"

/* Takes over `fd`. */
static opd_status attach(opd_handle *segment, int fd, opd_error *err) {
  opd_draft draft = opd_draft_new(segment->client, 2, err);
  opd_draft_set(&draft, "id", opd_value_int(segment->id));
  opd_draft_set(&draft, "size", opd_value_int((int64_t)segment->storage.size));
  draft.descriptor = &fd;
  opd_pending pending = {0};
  opd_status status = opd_exchange_begin(&draft, "attach", &pending);
  if (fd >= 0) close(fd);
  OPD_TRY(status);
  opd_exchange_flush(segment->client); /* before any kernel runs, and adds descriptors of its own */
  return opd_exchange_finish(&pending, NULL, err);
}

opd_status opd_shared_attach(opd_client *client, size_t size, opd_handle **out, opd_error *err) {
  if (client->transport.is_tcp)
    return opd_fail(err, OPD_FAILED_PRECONDITION, "memory cannot be shared over TCP");
  opd_handle *segment;
  OPD_TRY(opd_handle_new(client, 0, &segment, err));
  opd_segment memory;
  int fd;
  opd_status status = opd_segment_create(size, &memory, &fd, err);
  if (status == OPD_OK) {
    segment->storage.data = memory.data;
    segment->storage.size = memory.size;
    segment->storage.foreign = segment->large = true;
    status = attach(segment, fd, err);
  }
  if (status == OPD_OK)
    *out = segment;
  else
    opd_storage_release(&segment->storage);
  return status;
}

static opd_status make_tensor(opd_client *client, const opd_tensor *like, opd_tensor **out,
                              opd_error *err) {
  opd_handle *segment;
  OPD_TRY(opd_shared_attach(client, like->numel ? opd_tensor_bytes(like) : 1, &segment, err));
  opd_status status = opd_tensor_wrap(&segment->storage, like->dtype, OPD_CPU, (size_t)like->ndim,
                                      like->size, NULL, 0, out, err);
  opd_storage_release(&segment->storage);
  return status;
}

opd_status opd_tensor_new_shared(opd_client *client, opd_dtype dtype, size_t ndim,
                                 const int64_t *size, opd_tensor **out, opd_error *err) {
  *out = NULL;
  opd_tensor *hollow;
  OPD_TRY(opd_tensor_wrap(NULL, dtype, OPD_META, ndim, size, NULL, 0, &hollow, err));
  opd_client_enter(client);
  opd_status status = opd_client_leave(client, make_tensor(client, hollow, out, err));
  opd_tensor_release(hollow);
  return status;
}
