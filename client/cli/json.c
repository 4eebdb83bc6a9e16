/* Values as JSON. Each maker returns NULL if memory ran out or a string is not UTF-8. */
#include <float.h>
#include <jansson.h>
#include <math.h>

#include "element.h"
#include "print.h"

/* Jansson writes all floats with one precision. Up to DBL_DIG digits, none gains stray ones. */
typedef struct {
  int digits;
} precision;

static json_t *from_value(const opd_value *value, precision *needed);

/* Takes over both. */
static json_t *append(json_t *array, json_t *item) {
  if (json_array_append_new(array, item) == 0) return array;
  json_decref(array);
  return NULL;
}

static json_t *from_float(double x, precision *needed) {
  if (!isfinite(x)) return json_string(opd_element_print(opd_value_float(x)).text);
  if (needed->digits == DBL_DIG && opd_element_digits(x, OPD_F64) > DBL_DIG)
    needed->digits = DBL_DECIMAL_DIG;
  return json_real(x);
}

static json_t *from_elements(const opd_tensor *tensor, int dim, int64_t offset, precision *needed) {
  if (dim == tensor->ndim) {
    opd_value element = opd_element_load(tensor, offset);
    return from_value(&element, needed);
  }
  json_t *array = json_array();
  for (int64_t i = 0; array && tensor->numel && i < tensor->size[dim]; i++)
    array = append(array, from_elements(tensor, dim + 1, offset + i * tensor->stride[dim], needed));
  return array;
}

static json_t *from_tensor(const opd_tensor *tensor, precision *needed) {
  json_t *shape = json_array();
  for (int d = 0; d < tensor->ndim; d++) shape = append(shape, json_integer(tensor->size[d]));
  return json_pack("{s:s, s:o, s:s, s:o}", "dtype", opd_dtype_name(tensor->dtype), "shape", shape,
                   "device", opd_device_name(tensor->device), "data",
                   tensor->data ? from_elements(tensor, 0, 0, needed) : json_null());
}

static json_t *from_list(opd_list items, precision *needed) {
  json_t *array = json_array();
  for (size_t i = 0; array && i < items.len; i++)
    array = append(array, from_value(&items.at[i], needed));
  return array;
}

static json_t *from_map(opd_list pairs, precision *needed) {
  json_t *object = json_object();
  for (size_t i = 0; i < pairs.len; i++) {
    const opd_value *pair = &pairs.at[2 * i];
    const char *key = pair->kind == OPD_VALUE_STRING ? pair->string.at : NULL;
    if (json_object_set_new(object, key, from_value(&pair[1], needed)) == 0) continue;
    json_decref(object);
    return NULL;
  }
  return object;
}

static json_t *from_value(const opd_value *value, precision *needed) {
  switch (value->kind) {
    case OPD_VALUE_BOOL: return json_boolean(value->boolean);
    case OPD_VALUE_INT: return json_integer(value->integer);
    case OPD_VALUE_BIG_INT: return from_float((double)(uint64_t)value->integer, needed);
    case OPD_VALUE_FLOAT: return from_float(value->real, needed);
    case OPD_VALUE_STRING: return json_stringn(value->string.at, value->string.len);
    case OPD_VALUE_TENSOR: return from_tensor(value->tensor, needed);
    case OPD_VALUE_LIST: return from_list(value->list, needed);
    case OPD_VALUE_MAP: return from_map(value->list, needed);
    default: return json_null();
  }
}

/* Jansson lets one control through, which can be only in a string. */
static int write_piece(const char *piece, size_t len, void *to) {
  for (const char *del; (del = memchr(piece, 0x7f, len)); piece = del + 1) {
    (void)fprintf(to, "%.*s\\u007F", (int)(del - piece), piece);
    len -= (size_t)(del + 1 - piece);
  }
  return fwrite(piece, 1, len, to) == len ? 0 : -1;
}

bool opctl_write_json(FILE *to, const json_t *json, size_t flags) {
  return json_dump_callback(json, write_piece, to, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | flags) ==
         0;
}

opd_status opctl_print_json(const opd_value *value, opd_error *err) {
  precision needed = {DBL_DIG};
  json_t *json = from_value(value, &needed);
  if (!json) return opd_fail(err, OPD_INTERNAL, "cannot make JSON: out of memory, or invalid text");
  opctl_write_json(stdout, json, JSON_REAL_PRECISION(needed.digits));
  putchar('\n');
  json_decref(json);
  return OPD_OK;
}
