#include "wire_tensor.h"

#include <inttypes.h>

#include "coerce.h"
#include "element.h"
#include "keyset.h"
#include "limit.h"
#include "pace.h"

/* Inline tensors */

enum {
  DTYPE,
  SHAPE,
  DATA,
  DEVICE,
  STRIDES,
  OFFSET,
  ID,
  VALUES,
  SEGMENT,
  TEMPORARY,
  SHARE,
  FIELD_COUNT
};
static const char *const field_names[] = {"dtype",   "shape",     "data", "device",
                                          "strides", "offset",    "id",   "values",
                                          "segment", "temporary", "share"};

typedef struct {
  opd_dtype dtype;
  opd_device device;
  size_t ndim;
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
  int64_t offset;
} header;

static opd_status read_dims(const opd_value *value, int64_t *dims, size_t *ndim, opd_error *err) {
  if (value->kind != OPD_VALUE_LIST) return opd_coerce_refuse("a list of ints", value, err);
  *ndim = value->list.len;
  if (*ndim > opd_limit.max_rank)
    return opd_refuse(err, max_rank, OPD_INVALID_ARGUMENT,
                      "%zu dimensions are past the limit of %zu", *ndim, opd_limit.max_rank);
  for (size_t d = 0; d < *ndim; d++)
    if (!opd_coerce_int(&value->list.at[d], &dims[d]))
      return opd_coerce_refuse("an int", &value->list.at[d], err);
  return OPD_OK;
}

static const char *name_in(const opd_value *value) {
  const char *name = opd_coerce_name(value);
  return name ? name : "";
}

/* Leaves the dtype alone if it is not given. */
static opd_status read_kind(opd_value *const *field, header *out, opd_error *err) {
  if (field[DTYPE] && !(out->dtype = opd_dtype_parse(name_in(field[DTYPE]))))
    return opd_coerce_refuse("a dtype such as 'float32'", field[DTYPE], err);
  out->device = field[DEVICE] ? opd_device_called(name_in(field[DEVICE])) : OPD_CPU;
  return out->device ? OPD_OK : opd_coerce_refuse("a device such as 'cpu'", field[DEVICE], err);
}

static opd_status read_header(opd_value *const *field, header *out, opd_error *err) {
  if (!field[DTYPE] || !field[SHAPE])
    return opd_invalid(err, "%s needs the field '%s'",
                       field[SEGMENT] ? "a tensor in a segment" : "an inline tensor",
                       field[DTYPE] ? "shape" : "dtype");
  OPD_TRY(read_kind(field, out, err));
  OPD_TRY_AT(read_dims(field[SHAPE], out->size, &out->ndim, err), err, "field 'shape'");
  size_t strides = out->ndim;
  if (field[STRIDES])
    OPD_TRY_AT(read_dims(field[STRIDES], out->stride, &strides, err), err, "field 'strides'");
  if (strides != out->ndim)
    return opd_invalid(err, "field 'strides': expected %zu of them, got %zu", out->ndim, strides);

  if (field[OFFSET] && !opd_coerce_int(field[OFFSET], &out->offset))
    return opd_coerce_refuse("an int as 'offset'", field[OFFSET], err);
  return OPD_OK;
}

enum { GRAIN = 256 << 10 }; /* bytes */

typedef struct {
  char *to;
  const char *from;
} transfer;

static void copy_bytes(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  const transfer *job = arg;
  memcpy(job->to + begin, job->from + begin, (size_t)(end - begin));
}

opd_status opd_wire_copy_bytes(opd_ctx *cx, void *to, const void *from, size_t len) {
  transfer job = {to, from};
  if (len > GRAIN) return opd_parallel(cx, (int64_t)len, GRAIN, copy_bytes, &job);
  if (len) memcpy(to, from, len);
  return OPD_OK;
}

static opd_status read_inline(opd_ctx *cx, opd_value *const *field, opd_tensor **out) {
  header h; /* zeroing its arrays would show in the time of a small call */
  h.dtype = OPD_NO_DTYPE;
  h.device = OPD_NO_DEVICE;
  h.ndim = 0;
  h.offset = 0;
  OPD_TRY(read_header(field, &h, cx->err));
  const int64_t *stride = field[STRIDES] ? h.stride : NULL;
  if (h.device == OPD_META) {
    if (field[DATA]) return opd_invalid(cx->err, "a meta tensor has no 'data'");
    return opd_tensor_wrap(NULL, h.dtype, h.device, h.ndim, h.size, stride, h.offset, out, cx->err);
  }
  if (field[DATA] && field[DATA]->kind != OPD_VALUE_BYTES)
    return opd_coerce_refuse("binary 'data'", field[DATA], cx->err);
  opd_bytes data = field[DATA] ? field[DATA]->string : (opd_bytes){0};
  if (data.len % opd_dtype_size(h.dtype))
    return opd_invalid(cx->err, "field 'data': %zu bytes are no whole number of %s elements",
                       data.len, opd_dtype_name(h.dtype));

  opd_storage *storage;
  OPD_TRY(cx->runtime->allocate(cx, data.len, &storage));
  opd_status status =
      opd_tensor_wrap(storage, h.dtype, h.device, h.ndim, h.size, stride, h.offset, out, cx->err);
  opd_storage_release(storage);
  OPD_TRY(status);
  if (!stride && !h.offset && data.len != opd_tensor_bytes(*out))
    return opd_invalid(cx->err, "field 'data': shape %s needs %zu bytes, got %zu",
                       opd_shape(*out).text, opd_tensor_bytes(*out), data.len);
  return opd_wire_copy_bytes(cx, (*out)->storage->data, data.at, data.len);
}

static void clear_bytes(void *bytes, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  memset((char *)bytes + begin, 0, (size_t)(end - begin));
}

opd_status opd_wire_read_zeros(opd_ctx *cx, opd_value *dtype, opd_value *shape, opd_value *device,
                               opd_tensor **out) {
  opd_value *field[FIELD_COUNT] = {[DTYPE] = dtype, [SHAPE] = shape, [DEVICE] = device};
  header h = {0};
  opd_tensor *zeros;
  OPD_TRY(read_header(field, &h, cx->err));
  OPD_TRY(opd_tensor_new_strided(cx, h.dtype, h.device, h.ndim, h.size, NULL, &zeros));
  int64_t len = zeros->data ? (int64_t)opd_tensor_bytes(zeros) : 0;
  opd_status status = opd_parallel(cx, len, GRAIN, clear_bytes, zeros->data);
  if (status == OPD_OK)
    *out = zeros;
  else
    opd_tensor_release(zeros);
  return status;
}

opd_status opd_wire_read_placed(opd_storage *storage, const opd_value *map, opd_tensor **out,
                                opd_error *err) {
  opd_value *field[FIELD_COUNT];
  OPD_TRY(opd_coerce_fields(map, field_names, FIELD_COUNT, field, err));
  if (field[ID] || field[DATA] || field[VALUES])
    return opd_invalid(err, "a tensor with 'segment' has no 'id', 'data' or 'values'");
  header h = {0};
  OPD_TRY(read_header(field, &h, err));
  if (h.device == OPD_META) return opd_invalid(err, "a meta tensor has no 'segment'");
  return opd_tensor_wrap(storage, h.dtype, h.device, h.ndim, h.size,
                         field[STRIDES] ? h.stride : NULL, h.offset, out, err);
}

/* Numbers, and nested lists of them */

static opd_dtype dtype_for(const opd_value *number, opd_dtype of_floats) {
  if (number->kind == OPD_VALUE_FLOAT) return of_floats;
  return number->kind == OPD_VALUE_INT ? OPD_I64 : OPD_BOOL;
}

typedef struct {
  header shape;       /* as the first item of each list has it; `dtype` is the widest so far */
  opd_tensor *tensor; /* NULL while checking */
  int64_t next;
} nesting;

static opd_status visit(nesting *n, const opd_value *value, size_t depth, opd_error *err) {
  opd_pace();
  if (depth == n->shape.ndim) {
    opd_value number;
    if (!opd_coerce_scalar(value, &number)) return opd_coerce_refuse("a number", value, err);
    if (dtype_for(&number, OPD_F32) > n->shape.dtype) n->shape.dtype = dtype_for(&number, OPD_F32);
    if (!n->tensor) return OPD_OK;
    /* A float too large for its dtype becomes infinite, as in torch.tensor. */
    opd_status status = opd_element_store(n->tensor, n->next++, &number, err);
    return opd_dtype_is_float(n->tensor->dtype) ? OPD_OK : status;
  }
  if (value->kind != OPD_VALUE_LIST) return opd_coerce_refuse("a nested list", value, err);
  if ((int64_t)value->list.len != n->shape.size[depth])
    return opd_invalid(err,
                       "expected a list of length %" PRId64 " at dimension %zu, got length %zu",
                       n->shape.size[depth], depth, value->list.len);
  for (size_t i = 0; i < value->list.len; i++)
    OPD_TRY(visit(n, &value->list.at[i], depth + 1, err));
  return OPD_OK;
}

/* Of `wanted` it uses the device, the dtype unless that is 0, and the shape if it has dimensions.
 */
static opd_status read_nested(opd_ctx *cx, const opd_value *value, const header *wanted,
                              opd_tensor **out) {
  nesting n = {0};
  header *h = &n.shape;
  for (const opd_value *at = value; at && at->kind == OPD_VALUE_LIST;
       at = at->list.len ? at->list.at : NULL) {
    if ((size_t)h->ndim == opd_limit.max_rank)
      return opd_refuse(cx->err, max_rank, OPD_INVALID_ARGUMENT,
                        "the lists nest past the limit of %zu dimensions", opd_limit.max_rank);
    h->size[h->ndim++] = (int64_t)at->list.len;
  }
  OPD_TRY(visit(&n, value, 0, cx->err));
  /* An empty list can't show the dimensions after its own. */
  bool empty = h->ndim && !h->size[h->ndim - 1];
  if (wanted->ndim && ((empty ? wanted->ndim < h->ndim : wanted->ndim != h->ndim) ||
                       memcmp(wanted->size, h->size, h->ndim * sizeof *h->size) != 0))
    return opd_invalid(cx->err, "field 'values': expected shape %s, got %s",
                       opd_sizes(wanted->ndim, wanted->size).text,
                       opd_sizes(h->ndim, h->size).text);
  const header *shape = wanted->ndim ? wanted : h;
  opd_dtype dtype = wanted->dtype ? wanted->dtype : h->dtype ? h->dtype : OPD_F32;
  OPD_TRY(opd_tensor_new_strided(cx, dtype, wanted->device, shape->ndim, shape->size, NULL, out));
  n.tensor = *out;
  return visit(&n, value, 0, cx->err);
}

static opd_status read_map(opd_ctx *cx, const opd_value *map, opd_tensor **out) {
  opd_value *field[FIELD_COUNT];
  field[SEGMENT] = NULL; /* this field and those after it belong to another form */
  OPD_TRY(opd_coerce_fields(map, field_names, SEGMENT, field, cx->err));
  if (!field[VALUES]) return read_inline(cx, field, out);
  if (field[DATA] || field[STRIDES] || field[OFFSET])
    return opd_invalid(cx->err, "a tensor with 'values' has no 'data', 'strides' or 'offset'");
  header h = {0};
  OPD_TRY(read_kind(field, &h, cx->err));
  if (h.device == OPD_META) return opd_invalid(cx->err, "a meta tensor has no 'values'");
  if (field[SHAPE])
    OPD_TRY_AT(read_dims(field[SHAPE], h.size, &h.ndim, cx->err), cx->err, "field 'shape'");
  return read_nested(cx, field[VALUES], &h, out);
}

static opd_status read_any(opd_ctx *cx, const opd_value *value, opd_tensor **out) {
  opd_value number;
  if (opd_coerce_scalar(value, &number)) {
    OPD_TRY(opd_tensor_new_strided(cx, dtype_for(&number, OPD_F64), OPD_CPU, 0, NULL, NULL, out));
    (*out)->is_number = true;
    return opd_element_store(*out, 0, &number, cx->err);
  }
  if (value->kind == OPD_VALUE_MAP) return read_map(cx, value, out);
  if (value->kind == OPD_VALUE_LIST)
    return read_nested(cx, value, &(header){.device = OPD_CPU}, out);
  return opd_coerce_refuse("Tensor", value, cx->err);
}

opd_status opd_wire_read_tensor(opd_ctx *cx, const opd_value *value, opd_tensor **out) {
  opd_tensor *tensor = NULL;
  opd_status status = read_any(cx, value, &tensor);
  if (status == OPD_OK)
    *out = tensor;
  else
    opd_tensor_release(tensor);
  return status;
}

opd_value opd_wire_number(const opd_tensor *tensor) {
  if (tensor->dtype == OPD_F64) return opd_value_float(*(const double *)tensor->data);
  if (tensor->dtype == OPD_I64) return opd_value_int(*(const int64_t *)tensor->data);
  return opd_value_bool(*(const uint8_t *)tensor->data != 0);
}

/* Writing */

enum { MOST_WRITTEN = 7 }; /* fields in one map */

static inline void put(opd_value *map, int field, opd_value value) {
  opd_value *pair = &map->list.at[2 * map->list.len++];
  pair[0] = opd_value_string(field_names[field]);
  pair[1] = value;
}

static opd_status write_map(opd_arena *arena, const opd_tensor *tensor, int64_t id,
                            bool names_device, const opd_tensor *contents, opd_value *out,
                            opd_error *err) {
  opd_value *pairs = opd_arena_alloc(arena, MOST_WRITTEN, 2 * sizeof *pairs);
  if (!pairs) return opd_no_memory(err);
  *out = opd_value_map(pairs, 0);
  if (id) put(out, ID, opd_value_int(id));
  put(out, DTYPE, opd_value_string(opd_dtype_name(tensor->dtype)));
  put(out, SHAPE, opd_value_ints(tensor->size, (size_t)tensor->ndim));
  if (names_device) put(out, DEVICE, opd_value_string(opd_device_name(tensor->device)));
  if (contents) {
    put(out, DATA, opd_value_tensor(contents));
  } else if (id || tensor->device != OPD_META) {
    put(out, STRIDES, opd_value_ints(tensor->stride, (size_t)tensor->ndim));
    put(out, OFFSET, opd_value_int(tensor->offset));
  }
  return OPD_OK;
}

opd_status opd_wire_write_tensor(opd_arena *arena, const opd_tensor *tensor, int64_t id,
                                 const opd_tensor *contents, opd_value *out, opd_error *err) {
  return write_map(arena, tensor, id, true, contents, out, err);
}

opd_status opd_wire_write_brief(opd_arena *arena, const opd_tensor *tensor,
                                const opd_tensor *contents, opd_value *out, opd_error *err) {
  return write_map(arena, tensor, 0, tensor->device != OPD_CPU, contents, out, err);
}

opd_status opd_wire_write_placed(opd_arena *arena, const opd_tensor *tensor, int64_t segment,
                                 int64_t offset, opd_value *out, opd_error *err) {
  OPD_TRY(opd_wire_write_tensor(arena, tensor, 0, NULL, out, err));
  *opd_value_get(out, field_names[OFFSET]) = opd_value_int(offset);
  put(out, SEGMENT, opd_value_int(segment));
  return OPD_OK;
}
