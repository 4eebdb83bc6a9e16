#include "transfer.h"

#include <inttypes.h>

#include "exchange.h"
#include "local.h"

static opd_status ask_for_tensor(opd_draft *draft, const char *method, opd_tensor **out) {
  opd_value result;
  OPD_TRY(opd_exchange_ask(draft, method, &result));
  if (result.kind != OPD_VALUE_TENSOR || !result.tensor) {
    opd_value_clear(&result, 1);
    return opd_fail(draft->err, OPD_INTERNAL, "the daemon answered '%s' with no tensor", method);
  }
  *out = result.tensor;
  return OPD_OK;
}

opd_status opd_transfer_put(opd_client *client, const opd_tensor *local, opd_tensor **out,
                            opd_error *err) {
  opd_handle *handle;
  OPD_TRY(opd_handle_new(client, 0, &handle, err));
  opd_draft draft = opd_draft_new(client, 2, err);
  opd_draft_id(&draft, "id", handle);
  opd_draft_tensor(&draft, "tensor", local);
  opd_storage_release(&handle->storage);
  return ask_for_tensor(&draft, "put", out);
}

opd_status opd_transfer_get(opd_client *client, opd_handle *handle, opd_tensor **out,
                            opd_error *err) {
  opd_draft draft = opd_draft_new(client, 1, err);
  opd_draft_id(&draft, "id", handle);
  return ask_for_tensor(&draft, "get", out);
}

opd_status opd_transfer_write(opd_client *client, opd_handle *handle, const opd_tensor *local,
                              opd_error *err) {
  opd_draft draft = opd_draft_new(client, 2, err);
  opd_draft_id(&draft, "id", handle);
  opd_draft_bytes(&draft, "data", local);
  return opd_exchange_ask(&draft, "write", NULL);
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

opd_status opd_put(opd_client *client, const opd_tensor *tensor, opd_tensor **handle,
                   opd_error *err) {
  *handle = NULL;
  opd_client_enter(client);
  return opd_client_leave(client, opd_transfer_put(client, tensor, handle, err));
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

static opd_status copy_out(const opd_tensor *local, opd_dtype dtype, size_t count, void *elements,
                           opd_error *err) {
  OPD_TRY(expect_elements(local, dtype, count, err));
  if (count && !local->data) return opd_invalid(err, "the tensor has a shape but no elements");
  opd_local_gather(local, elements);
  return OPD_OK;
}

opd_status opd_tensor_to_array(const opd_tensor *tensor, opd_dtype dtype, size_t count,
                               void *elements, opd_error *err) {
  if (!tensor->handle) return copy_out(tensor, dtype, count, elements, err);
  OPD_TRY(expect_handle(tensor, err));
  opd_tensor *local;
  OPD_TRY(opd_get(opd_handle_of(tensor)->client, tensor, &local, err));
  opd_status status = copy_out(local, dtype, count, elements, err);
  opd_tensor_release(local);
  return status;
}
