/* The methods that move tensors: `put`, `allocate`, `get`, `write` and `free`. */
#include <inttypes.h>

#include "batched.h"
#include "export.h"
#include "kernels.h"
#include "limit.h"
#include "method.h"
#include "traces.h"
#include "wire_tensor.h"

static opd_status pin(opd_request *request, opd_error *err) {
  const opd_value *culprit;
  opd_status status = opd_uses_pin(&request->uses, &culprit, err);
  if (status != OPD_OK && culprit->kind == OPD_VALUE_MAP && opd_value_get(culprit, "segment"))
    opd_error_prefix(err, "%s", opd_request_subject(request));
  return status;
}

/* Whether a pinned field named a segment. */
static bool is_placed(const opd_value *field) {
  return field->kind == OPD_VALUE_TENSOR && !field->tensor->handle;
}

/* Making handles */

enum { TENSOR, NEW_ID, SHARE, PUT_TRACE };

static opd_status put_in(opd_request *request, opd_context *context, opd_trace *trace,
                         opd_value *result) {
  opd_error *err = context->cx.err;
  OPD_TRY(pin(request, err));
  const opd_value *given = request->field[TENSOR];
  opd_tensor *tensor = given->tensor;
  bool share = opd_field_flag(request->field[SHARE], false);
  if (given->kind != OPD_VALUE_TENSOR) {
    if (share) return opd_invalid(err, "put: field 'share': an inline tensor cannot be shared");
    OPD_TRY_AT(opd_wire_read_tensor(&context->cx, given, &tensor), err, "put: field 'tensor'");
    OPD_TRY(opd_arena_own(request->message.arena, tensor, err));
  } else if (is_placed(given) && share) {
    opd_window_share(tensor);
  } else if (is_placed(given)) {
    OPD_TRY_AT(opd_clone(&context->cx, given->tensor, tensor->device, &tensor), err, "put");
    OPD_TRY(opd_arena_own(request->message.arena, tensor, err));
  }
  if (trace) opd_trace_put(trace, &context->cx, tensor);
  return opd_request_fulfil(request, request->promises, tensor, result, err);
}
OPD_TRACEABLE(put, put_in, PUT_TRACE)

enum { DTYPE, SHAPE, DEVICE, ALLOCATED_ID };

static opd_status allocate(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_value *const *field = request->field;
  opd_tensor *tensor;
  OPD_TRY_AT(opd_wire_read_zeros(&context->cx, field[DTYPE], field[SHAPE], field[DEVICE], &tensor),
             err, "allocate");
  OPD_TRY(opd_arena_own(request->message.arena, tensor, err));
  return opd_request_fulfil(request, request->promises, tensor, result, err);
}

/* Reading and writing elements */

enum { HANDLE, START, COUNT, INTO, GET_TRACE, DATA = COUNT, FROM = INTO };

static opd_status check_range(const opd_tensor *tensor, int64_t start, int64_t count,
                              opd_error *err) {
  if (tensor->device == OPD_META) return opd_invalid(err, "a meta tensor has no data");
  OPD_TRY(opd_batched_refuse(tensor, err));
  if (start >= 0 && count >= 0 && count <= tensor->numel - start) return OPD_OK;
  return opd_invalid(
      err, "%" PRId64 " elements from %" PRId64 " on are not within the %" PRId64 " of shape %s",
      count, start, tensor->numel, opd_shape(tensor).text);
}

/* The elements from `start` to the end, or none if it is out of range. */
static int64_t rest_of(const opd_tensor *tensor, int64_t start) {
  return start >= 0 && start <= tensor->numel ? tensor->numel - start : 0;
}

static int64_t int_or(const opd_value *field, int64_t if_absent) {
  return field ? field->integer : if_absent;
}

static opd_status check_writable(const opd_tensor *tensor, opd_error *err) {
  if (!tensor->storage->read_only) return OPD_OK;
  return opd_fail(err, OPD_PERMISSION_DENIED, "the tensor is read-only");
}

/* Checks that `field` can hold or give `count` elements of `dtype`, or any number if that is -1. */
static opd_status check_run(const opd_value *field, opd_dtype dtype, int64_t count,
                            opd_error *err) {
  if (!is_placed(field)) return opd_invalid(err, "expected a tensor in a segment");
  const opd_tensor *run = field->tensor;
  if (!opd_tensor_is_contiguous(run)) return opd_invalid(err, "expected a contiguous tensor");
  if (run->dtype == dtype && (count == -1 || run->numel == count)) return OPD_OK;
  return opd_invalid(err, "expected %" PRId64 " elements of %s, got %" PRId64 " of %s",
                     count == -1 ? run->numel : count, opd_dtype_name(dtype), run->numel,
                     opd_dtype_name(run->dtype));
}

static opd_status get_into(const opd_request *request, opd_ctx *cx, const opd_tensor *tensor) {
  const opd_value *into = request->field[INTO];
  int64_t start = int_or(request->field[START], 0);
  int64_t count = int_or(request->field[COUNT], rest_of(tensor, start));
  OPD_TRY(check_range(tensor, start, count, cx->err));
  OPD_TRY_AT(check_run(into, tensor->dtype, count, cx->err), cx->err, "field 'into'");
  OPD_TRY_AT(check_writable(into->tensor, cx->err), cx->err, "field 'into'");
  return opd_copy_range(cx, tensor, start, into->tensor, true);
}

/* Gives the elements that the request asks for, as a tensor of one dimension. */
static opd_status cut_range(opd_request *request, const opd_context *context,
                            const opd_tensor *tensor, opd_tensor **out) {
  opd_error *err = context->cx.err;
  int64_t start = int_or(request->field[START], 0);
  int64_t count = int_or(request->field[COUNT], rest_of(tensor, start));
  OPD_TRY(check_range(tensor, start, count, err));
  if (opd_tensor_is_contiguous(tensor)) {
    OPD_TRY(opd_tensor_view(tensor, 1, &count, NULL, tensor->offset + start, out, err));
    return opd_arena_own(request->message.arena, *out, err);
  }
  if ((size_t)count * opd_dtype_size(tensor->dtype) > opd_limit.max_message)
    return opd_past_limit(err, max_message);
  opd_context copying = opd_context_for_snapshots(&context->cx);
  OPD_TRY(opd_tensor_new_strided(&copying.cx, tensor->dtype, tensor->device, 1, &count, NULL, out));
  OPD_TRY(opd_arena_own(request->message.arena, *out, err));
  return opd_copy_range(&copying.cx, tensor, start, *out, true);
}

static opd_status get_in(opd_request *request, opd_context *context, opd_trace *trace,
                         opd_value *result) {
  OPD_TRY(pin(request, context->cx.err));
  opd_tensor *tensor = request->field[HANDLE]->tensor;
  if (trace) {
    tensor = opd_trace_read(trace, &context->cx, tensor);
    OPD_TRY(opd_arena_own(request->message.arena, tensor, context->cx.err));
  }
  if (request->field[INTO]) {
    OPD_TRY_AT(get_into(request, &context->cx, tensor), context->cx.err, "get");
    return OPD_OK;
  }
  if (request->field[START] || request->field[COUNT])
    OPD_TRY_AT(cut_range(request, context, tensor, &tensor), context->cx.err, "get");
  opd_export export = {&context->cx, request->message.arena, &request->client->preparing_replies};
  opd_status status = opd_export_inline(&export, tensor, 0, result);
  opd_export_end(&export);
  return status;
}
OPD_TRACEABLE(get, get_in, GET_TRACE)

static opd_status set_from(const opd_request *request, opd_ctx *cx, const opd_tensor *tensor) {
  const opd_value *from = request->field[FROM];
  int64_t start = int_or(request->field[START], 0);
  int64_t count = request->field[START] ? -1 : tensor->numel;
  OPD_TRY_AT(check_run(from, tensor->dtype, count, cx->err), cx->err, "field 'from'");
  OPD_TRY(check_range(tensor, start, from->tensor->numel, cx->err));
  return opd_copy_range(cx, tensor, start, from->tensor, false);
}

static opd_status set_range(opd_request *request, opd_ctx *cx, opd_tensor *tensor) {
  if (!request->field[DATA] && !request->field[FROM])
    return opd_invalid(cx->err, "field 'data' is missing");
  if (request->field[DATA] && request->field[FROM])
    return opd_invalid(cx->err, "expected 'data' or 'from', not both");
  OPD_TRY(check_writable(tensor, cx->err));
  if (request->field[FROM]) return set_from(request, cx, tensor);
  opd_bytes data = request->field[DATA]->string;
  const opd_value *from = request->field[START];
  size_t width = opd_dtype_size(tensor->dtype);
  int64_t start = from ? from->integer : 0;
  int64_t count = (int64_t)(data.len / width);
  if (!from && tensor->device != OPD_META && data.len != opd_tensor_bytes(tensor))
    return opd_invalid(cx->err, "field 'data': %s %s needs %zu bytes, got %zu",
                       opd_dtype_name(tensor->dtype), opd_shape(tensor).text,
                       opd_tensor_bytes(tensor), data.len);
  if (data.len % width)
    return opd_invalid(cx->err, "field 'data': %zu bytes are no whole number of %s elements",
                       data.len, opd_dtype_name(tensor->dtype));
  OPD_TRY(check_range(tensor, start, count, cx->err));
  if (opd_tensor_is_contiguous(tensor))
    return opd_wire_copy_bytes(cx, (char *)tensor->data + (size_t)start * width, data.at, data.len);

  opd_tensor *aligned;
  OPD_TRY(opd_tensor_new(cx, tensor->dtype, 1, &count, &aligned));
  OPD_TRY(opd_arena_own(request->message.arena, aligned, cx->err));
  OPD_TRY(opd_wire_copy_bytes(cx, aligned->data, data.at, data.len));
  return opd_copy_range(cx, tensor, start, aligned, false);
}

static opd_status write_elements(opd_request *request, opd_context *context, opd_value *result) {
  (void)result;
  opd_error *err = context->cx.err;
  OPD_TRY(pin(request, err));
  request->writes = true;
  OPD_TRY_AT(set_range(request, &context->cx, request->field[HANDLE]->tensor), err, "write");
  return OPD_OK;
}

/* clang-format off */
const opd_method opd_method_put = {"put", put, {
    [TENSOR] = {"tensor", OPD_FIELD_TENSOR, .required = true},
    [NEW_ID] = {"id", OPD_FIELD_NEW_ID, .required = true},
    [SHARE] = {"share", OPD_FIELD_BOOL},
    [PUT_TRACE] = {"trace", OPD_FIELD_INT},
}};
const opd_method opd_method_allocate = {"allocate", allocate, {
    [DTYPE] = {"dtype", OPD_FIELD_NAME, .required = true},
    [SHAPE] = {"shape", OPD_FIELD_INTS, .required = true},
    [DEVICE] = {"device", OPD_FIELD_NAME},
    [ALLOCATED_ID] = {"id", OPD_FIELD_NEW_ID, .required = true},
}};
const opd_method opd_method_get = {"get", get, {
    [HANDLE] = {"id", OPD_FIELD_HANDLE, .required = true},
    [START] = {"start", OPD_FIELD_INT},
    [COUNT] = {"count", OPD_FIELD_INT},
    [INTO] = {"into", OPD_FIELD_TENSOR},
    [GET_TRACE] = {"trace", OPD_FIELD_INT},
}};
const opd_method opd_method_write = {"write", write_elements, {
    [HANDLE] = {"id", OPD_FIELD_HANDLE, .required = true},
    [START] = {"start", OPD_FIELD_INT},
    [DATA] = {"data", OPD_FIELD_BYTES},
    [FROM] = {"from", OPD_FIELD_TENSOR},
}};
const opd_method opd_method_free = {"free", NULL, {
    {"ids", OPD_FIELD_FREED, .required = true},
}};
/* clang-format on */
