#include "transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exchange.h"
#include "local.h"
#include "ranges.h"
#include "shared.h"

static opd_status ask_for_tensor(opd_draft *draft, const char *method, opd_tensor **out) {
  opd_pending pending = {0};
  OPD_TRY(opd_exchange_begin(draft, method, &pending));
  return opd_exchange_finish_tensor(&pending, out, draft->err);
}

static opd_status expect_handle(const opd_tensor *tensor, opd_error *err) {
  if (tensor->handle && opd_handle_of(tensor)) return OPD_OK;
  return opd_invalid(err, "expected a handle, got a local tensor");
}

static opd_status expect_elements(const opd_tensor *tensor, opd_dtype dtype, size_t count,
                                  opd_error *err) {
  if (dtype <= OPD_NO_DTYPE || dtype >= OPD_DTYPE_END) return opd_invalid(err, "unknown dtype");
  if (tensor->dtype == dtype && (size_t)tensor->numel == count) return OPD_OK;
  return opd_invalid(err, "expected %zu elements of %s, got %" PRId64 " of %s", count,
                     opd_dtype_name(dtype), tensor->numel, opd_dtype_name(tensor->dtype));
}

/* Hands `tensor` over if `status` says that it is complete. */
static opd_status deliver(opd_tensor *tensor, opd_status status, opd_tensor **out) {
  if (status == OPD_OK)
    *out = tensor;
  else
    opd_tensor_release(tensor);
  return status;
}

/* Starts a request that binds a new handle. */
static opd_draft draft_binding(opd_client *client, bool stand_in, opd_error *err) {
  opd_handle *handle;
  opd_status status = opd_handle_new(client, 0, &handle, err);
  if (status != OPD_OK) return (opd_draft){client, err, status};
  handle->stand_in = stand_in;
  opd_draft draft = opd_draft_about(client, handle, 3, err);
  opd_storage_release(&handle->storage);
  return draft;
}

static opd_status ask_for_handle(opd_draft *draft, const char *method, opd_tensor **out) {
  opd_tensor *described;
  OPD_TRY(ask_for_tensor(draft, method, &described));
  return deliver(described, expect_handle(described, draft->err), out);
}

opd_status opd_transfer_pin(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err) {
  opd_draft draft = draft_binding(client, handle->stand_in, err);
  opd_draft_handle(&draft, "tensor", handle);
  return ask_for_handle(&draft, "put", out);
}

/* To the daemon */

static bool is_large(const opd_client *client, const opd_tensor *local) {
  return local->data && opd_tensor_bytes(local) > client->allowance.piece;
}

opd_status opd_transfer_put(opd_client *client, const opd_tensor *local, bool stand_in,
                            opd_tensor **out, opd_error *err) {
  opd_draft draft = draft_binding(client, stand_in, err);
  if (opd_draft_try_placed(&draft, "tensor", local)) return ask_for_handle(&draft, "put", out);
  if (!is_large(client, local)) {
    opd_draft_tensor(&draft, "tensor", local);
    return ask_for_handle(&draft, "put", out);
  }
  opd_draft_text(&draft, "dtype", opd_dtype_name(local->dtype));
  opd_draft_set(&draft, "shape", opd_value_ints(local->size, (size_t)local->ndim));
  opd_draft_text(&draft, "device", opd_device_name(local->device));
  opd_tensor *remote;
  OPD_TRY(ask_for_handle(&draft, "allocate", &remote));
  return deliver(remote, opd_ranges_write(remote, local, err), out);
}

static opd_status put_file(opd_client *client, int file, opd_tensor **out, opd_error *err) {
  struct stat about;
  if (file < 0 || fstat(file, &about) != 0)
    return opd_fail(err, errno == ENOENT ? OPD_NOT_FOUND : OPD_FAILED_PRECONDITION, "%s",
                    strerror(errno));
  if (!S_ISREG(about.st_mode)) return opd_invalid(err, "it is not a regular file");
  int64_t size = about.st_size;
  opd_draft draft = draft_binding(client, false, err);
  opd_draft_text(&draft, "dtype", opd_dtype_name(OPD_U8));
  opd_draft_set(&draft, "shape", opd_value_ints(&size, 1));
  opd_tensor *remote;
  OPD_TRY(ask_for_handle(&draft, "allocate", &remote));
  return deliver(remote, opd_ranges_write_file(remote, file, err), out);
}

opd_status opd_transfer_write(opd_client *client, opd_handle *handle, const opd_tensor *local,
                              opd_error *err) {
  opd_draft draft = opd_draft_about(client, handle, 1, err);
  if (opd_draft_try_placed(&draft, "from", local)) return opd_exchange_ask(&draft, "write", NULL);
  if (!is_large(client, local)) {
    opd_draft_bytes(&draft, "data", local);
    return opd_exchange_ask(&draft, "write", NULL);
  }
  opd_draft_end(&draft);
  opd_tensor *remote;
  opd_tensor *copy = NULL; /* the handle may share the memory, and one range overwrite the next */
  OPD_TRY(opd_transfer_pin(client, handle, &remote, err));
  opd_status status = expect_elements(local, remote->dtype, (size_t)remote->numel, err);
  if (status == OPD_OK && opd_shared_segment_of(local)) status = opd_local_clone(local, &copy, err);
  if (status == OPD_OK) status = opd_ranges_write(remote, copy ? copy : local, err);
  opd_tensor_release(copy);
  opd_tensor_release(remote);
  return status;
}

/* From the daemon */

static opd_status get_whole(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err) {
  opd_draft draft = opd_draft_about(client, handle, 0, err);
  return ask_for_tensor(&draft, "get", out);
}

opd_status opd_transfer_get_described(const opd_tensor *remote, opd_tensor **out, opd_error *err) {
  opd_ctx cx = opd_local_context(err);
  opd_tensor *local;
  OPD_TRY(opd_tensor_new_strided(&cx, remote->dtype, remote->device, (size_t)remote->ndim,
                                 remote->size, NULL, &local));
  return deliver(local, local->data ? opd_ranges_read(remote, local->data, err) : OPD_OK, out);
}

opd_status opd_transfer_get(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err) {
  if (handle->bytes <= client->allowance.modest) {
    opd_status status = get_whole(client, handle, out, err);
    if (status != OPD_RESOURCE_EXHAUSTED) return status; /* else it may have been resized */
  }
  opd_tensor *remote;
  OPD_TRY(opd_transfer_pin(client, handle, &remote, err));
  opd_status status = opd_transfer_get_described(remote, out, err);
  opd_tensor_release(remote);
  return status;
}

opd_status opd_transfer_fetch(opd_value *value, opd_error *err) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(opd_transfer_fetch(&value->list.at[i], err));
  if (value->kind != OPD_VALUE_TENSOR || !value->tensor->handle) return OPD_OK;
  opd_tensor *remote = value->tensor;
  opd_handle *handle = opd_handle_of(remote);
  if (!handle->stand_in) return OPD_OK;
  OPD_TRY(opd_transfer_get_described(remote, &value->tensor, err));
  opd_tensor_release(remote);
  return OPD_OK;
}

/* The public functions */

opd_status opd_put(opd_client *client, const opd_tensor *tensor, opd_tensor **handle,
                   opd_error *err) {
  *handle = NULL;
  opd_client_enter(client);
  return opd_client_leave(client, opd_transfer_put(client, tensor, false, handle, err));
}

opd_status opd_put_file(opd_client *client, const char *path, opd_tensor **handle, opd_error *err) {
  *handle = NULL;
  opd_client_enter(client);
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would wait for a writer */
  opd_status status = put_file(client, file, handle, err);
  if (file >= 0) close(file);
  if (status != OPD_OK) opd_error_prefix(err, "%s", path);
  return opd_client_leave(client, status);
}

opd_status opd_get(opd_client *client, const opd_tensor *handle, opd_tensor **out, opd_error *err) {
  *out = NULL;
  OPD_TRY(expect_handle(handle, err));
  opd_client_enter(client);
  return opd_client_leave(client, opd_transfer_get(client, opd_handle_of(handle), out, err));
}

opd_status opd_write(opd_client *client, const opd_tensor *handle, const opd_tensor *from,
                     opd_error *err) {
  OPD_TRY(expect_handle(handle, err));
  /* Of a promise, only the daemon knows the size. */
  if (handle->dtype) OPD_TRY(expect_elements(from, handle->dtype, (size_t)handle->numel, err));
  opd_client_enter(client);
  return opd_client_leave(client, opd_transfer_write(client, opd_handle_of(handle), from, err));
}

/* `tensor` is local, or pinned. */
static opd_status copy_out(const opd_tensor *tensor, opd_dtype dtype, size_t count, void *elements,
                           opd_error *err) {
  OPD_TRY(expect_elements(tensor, dtype, count, err));
  if (tensor->handle) return opd_ranges_read(tensor, elements, err);
  if (count && !tensor->data) return opd_invalid(err, "the tensor has a shape but no elements");
  opd_local_gather(tensor, elements);
  return OPD_OK;
}

opd_status opd_tensor_to_array(const opd_tensor *tensor, opd_dtype dtype, size_t count,
                               void *elements, opd_error *err) {
  if (!tensor->handle) return copy_out(tensor, dtype, count, elements, err);
  OPD_TRY(expect_handle(tensor, err));
  opd_handle *handle = opd_handle_of(tensor);
  opd_client *client = handle->client;
  opd_tensor *source = NULL;
  opd_client_enter(client);
  opd_status status = count > client->allowance.modest / sizeof(int64_t)
                          ? opd_transfer_pin(client, handle, &source, err)
                          : get_whole(client, handle, &source, err);
  if (status == OPD_OK) status = copy_out(source, dtype, count, elements, err);
  opd_tensor_release(source);
  return opd_client_leave(client, status);
}
