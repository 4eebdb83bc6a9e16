/* The methods that move tensors: `put`, `get`, `write` and `free`. */
#include "export.h"
#include "kernels.h"
#include "method.h"
#include "wire_tensor.h"

enum { TENSOR, NEW_ID, DATA = NEW_ID };

static opd_status pin(opd_request *request, opd_error *err) {
  const opd_value *culprit;
  return opd_uses_pin(&request->uses, &culprit, err);
}

static opd_status put(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  OPD_TRY(pin(request, err));
  const opd_value *given = request->field[TENSOR];
  opd_tensor *tensor = given->tensor;
  if (given->kind != OPD_VALUE_TENSOR) {
    OPD_TRY_AT(opd_wire_read_tensor(&context->cx, given, &tensor), err, "put: field 'tensor'");
    OPD_TRY(opd_arena_own(request->message.arena, tensor, err));
  }
  return opd_request_fulfil(request, request->promises, tensor, result, err);
}

static opd_status get(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY(pin(request, context->cx.err));
  opd_export export = {&context->cx, request->message.arena, &request->client->preparing_replies};
  opd_status status = opd_export_inline(&export, request->field[TENSOR]->tensor, 0, result);
  opd_export_end(&export);
  return status;
}

static opd_status write_elements(opd_request *request, opd_context *context, opd_value *result) {
  (void)result;
  opd_ctx *cx = &context->cx;
  OPD_TRY(pin(request, cx->err));
  opd_tensor *tensor = request->field[TENSOR]->tensor;
  opd_bytes data = request->field[DATA]->string;
  if (tensor->storage->read_only)
    return opd_fail(cx->err, OPD_PERMISSION_DENIED, "write: the tensor is read-only");
  if (tensor->device == OPD_META) return opd_invalid(cx->err, "write: a meta tensor has no data");
  if (data.len != opd_tensor_bytes(tensor))
    return opd_invalid(cx->err, "write: field 'data': %s %s needs %zu bytes, got %zu",
                       opd_dtype_name(tensor->dtype), opd_shape(tensor).text,
                       opd_tensor_bytes(tensor), data.len);
  if (opd_tensor_is_contiguous(tensor))
    return opd_wire_copy_bytes(cx, tensor->data, data.at, data.len);

  opd_tensor *aligned;
  OPD_TRY(opd_tensor_new(cx, tensor->dtype, (size_t)tensor->ndim, tensor->size, &aligned));
  OPD_TRY(opd_arena_own(request->message.arena, aligned, cx->err));
  OPD_TRY(opd_wire_copy_bytes(cx, aligned->data, data.at, data.len));
  OPD_TRY_AT(opd_copy(cx, tensor, aligned), cx->err, "write");
  return OPD_OK;
}

const opd_method opd_method_put = {"put",
                                   put,
                                   {
                                       [TENSOR] = {"tensor", OPD_FIELD_TENSOR, .required = true},
                                       [NEW_ID] = {"id", OPD_FIELD_NEW_ID, .required = true},
                                   }};
const opd_method opd_method_get = {
    "get", get, {[TENSOR] = {"id", OPD_FIELD_HANDLE, .required = true}}};
const opd_method opd_method_write = {"write",
                                     write_elements,
                                     {
                                         [TENSOR] = {"id", OPD_FIELD_HANDLE, .required = true},
                                         [DATA] = {"data", OPD_FIELD_BYTES, .required = true},
                                     }};
const opd_method opd_method_free = {"free", NULL, {{"ids", OPD_FIELD_FREED, .required = true}}};
