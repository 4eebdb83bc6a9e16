#include "opd/value.h"

#include <stdlib.h>

#include "coerce.h"

const char *opd_value_kind_name(opd_value_kind kind) {
  static const char *const names[] = {
      [OPD_VALUE_NONE] = "None",
      [OPD_VALUE_BOOL] = "a bool",
      [OPD_VALUE_INT] = "an int",
      [OPD_VALUE_FLOAT] = "a float",
      [OPD_VALUE_STRING] = "a string",
      [OPD_VALUE_INTS] = "a list",
      [OPD_VALUE_LIST] = "a list",
      [OPD_VALUE_TENSOR] = "a tensor",
      [OPD_VALUE_BYTES] = "binary data",
      [OPD_VALUE_MAP] = "a map",
      [OPD_VALUE_BIG_INT] = "an integer past 2^63-1",
      [OPD_VALUE_EXTENSION] = "an extension type",
  };
  return names[kind];
}

opd_value *opd_value_get(const opd_value *map, const char *key) {
  if (map->kind != OPD_VALUE_MAP) return NULL;
  for (size_t i = 0; i < map->list.len; i++) {
    opd_value *pair = &map->list.at[2 * i];
    if (pair->kind == OPD_VALUE_STRING && opd_coerce_is(pair->string, key))
      return pair[1].kind == OPD_VALUE_NONE ? NULL : &pair[1];
  }
  return NULL;
}

opd_status opd_value_new_list(size_t len, opd_value *out, opd_error *err) {
  opd_value *items = calloc(len ? len : 1, sizeof *items);
  if (!items) return opd_no_memory(err);
  *out = opd_value_list(items, len);
  return OPD_OK;
}

static size_t item_count(const opd_value *value) {
  return value->kind == OPD_VALUE_MAP ? 2 * value->list.len : value->list.len;
}

static opd_status copy_items(const opd_value *value, opd_value *out, opd_error *err) {
  OPD_TRY(opd_value_new_list(item_count(value), out, err));
  for (size_t i = 0; i < out->list.len; i++) {
    opd_status status = opd_value_copy(&value->list.at[i], &out->list.at[i], err);
    if (status != OPD_OK) {
      opd_value_clear(out, 1);
      return status;
    }
  }
  out->kind = value->kind;
  out->list.len = value->list.len;
  return OPD_OK;
}

/* A copy of `size` bytes with a NUL after them. */
static void *duplicate(const void *bytes, size_t size) {
  char *copy = malloc(size + 1);
  if (!copy) return NULL;
  if (size) memcpy(copy, bytes, size);
  copy[size] = '\0';
  return copy;
}

opd_status opd_value_copy(const opd_value *value, opd_value *out, opd_error *err) {
  opd_value copy = *value;
  *out = opd_value_none();
  switch (copy.kind) {
    case OPD_VALUE_LIST:
    case OPD_VALUE_MAP: return copy_items(&copy, out, err);
    case OPD_VALUE_STRING:
    case OPD_VALUE_BYTES:
      copy.string.at = duplicate(copy.string.at, copy.string.len);
      if (!copy.string.at) return opd_no_memory(err);
      break;
    case OPD_VALUE_INTS:
      copy.ints.at = duplicate(copy.ints.at, copy.ints.len * sizeof(int64_t));
      if (!copy.ints.at) return opd_no_memory(err);
      break;
    case OPD_VALUE_TENSOR: opd_tensor_retain(copy.tensor); break;
    default: break;
  }
  *out = copy;
  return OPD_OK;
}

void opd_value_clear(opd_value *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    opd_value *value = &values[i];
    switch (value->kind) {
      case OPD_VALUE_LIST:
      case OPD_VALUE_MAP:
        opd_value_clear(value->list.at, item_count(value));
        free(value->list.at);
        break;
      case OPD_VALUE_STRING:
      case OPD_VALUE_BYTES: free((void *)value->string.at); break;
      case OPD_VALUE_INTS: free((void *)value->ints.at); break;
      case OPD_VALUE_TENSOR: opd_tensor_release(value->tensor); break;
      default: break;
    }
    *value = opd_value_none();
  }
}
