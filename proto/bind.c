/* Binding is two steps: `fit` says whether a value suits a type, and at what cost, and `convert`
 * makes the boxed value from one that does. Choosing among overloads needs only the first. */
#include "bind.h"

#include "coerce.h"
#include "keyset.h"
#include "pace.h"
#include "utf8.h"
#include "wire_tensor.h"

enum { MISFIT = -1 };

static int refuse(const char *what, const opd_value *value, opd_error *err) {
  opd_coerce_refuse(what, value, err);
  return MISFIT;
}

static bool is_list(const opd_value *value) {
  return value->kind == OPD_VALUE_LIST || value->kind == OPD_VALUE_INTS;
}

static size_t length(const opd_value *list) {
  return list->kind == OPD_VALUE_INTS ? list->ints.len : list->list.len;
}

static opd_value item(const opd_value *list, size_t i) {
  return list->kind == OPD_VALUE_INTS ? opd_value_int(list->ints.at[i]) : list->list.at[i];
}

static int fit_tensor(const opd_value *value, opd_error *err) {
  opd_value number;
  if (value->kind == OPD_VALUE_TENSOR) return 0;
  if (opd_coerce_scalar(value, &number)) return 1;
  if (value->kind == OPD_VALUE_MAP) return 0;
  if (value->kind != OPD_VALUE_LIST) return refuse("Tensor", value, err);
  while (value->kind == OPD_VALUE_LIST && value->list.len) value = value->list.at;
  if (value->kind == OPD_VALUE_LIST || opd_coerce_scalar(value, &number)) return 1;
  return refuse("a Tensor's numbers in the list", value, err);
}

static int fit_name(opd_type_kind kind, const opd_value *value, opd_error *err) {
  const char *name = opd_coerce_name(value);
  switch (kind) {
    case OPD_TYPE_DTYPE:
      return name && opd_dtype_parse(name) ? 0 : refuse("a dtype such as 'float32'", value, err);
    case OPD_TYPE_DEVICE:
      return name && opd_device_called(name) ? 0 : refuse("a device such as 'cpu'", value, err);
    case OPD_TYPE_FORMAT:
      if (name && opd_format_parse(name)) return 0;
      return refuse("a memory format such as 'contiguous_format'", value, err);
    default:
      return name && strcmp(name, "strided") == 0 ? 0 : refuse("the layout 'strided'", value, err);
  }
}

static int fit(const opd_type *type, const opd_value *value, opd_error *err);

static int fit_list(const opd_type *type, const opd_value *value, opd_error *err) {
  if (!is_list(value)) {
    opd_value number; /* nothing else is repeated, as it could be large */
    bool repeats = type->fixed_size > 0 && type->element->kind != OPD_TYPE_TENSOR &&
                   opd_coerce_scalar(value, &number);
    int cost = repeats ? fit(type->element, value, NULL) : MISFIT;
    return cost == MISFIT ? refuse(type->text, value, err) : cost + 1;
  }
  int worst = 0;
  for (size_t i = 0; i < length(value); i++) {
    opd_pace();
    opd_value element = item(value, i);
    int cost = fit(type->element, &element, err);
    if (cost == MISFIT) {
      if (err) opd_error_prefix(err, "item %zu", i);
      return MISFIT;
    }
    if (cost > worst) worst = cost;
  }
  return worst;
}

static int fit(const opd_type *type, const opd_value *value, opd_error *err) {
  opd_value number;
  switch (type->kind) {
    case OPD_TYPE_OPTIONAL:
      return value->kind == OPD_VALUE_NONE ? 0 : fit(type->element, value, err);
    case OPD_TYPE_LIST: return fit_list(type, value, err);
    case OPD_TYPE_TENSOR: return fit_tensor(value, err);
    case OPD_TYPE_INT:
      if (opd_coerce_int(value, &number.integer)) return value->kind != OPD_VALUE_INT;
      break;
    case OPD_TYPE_FLOAT:
      if (opd_coerce_float(value, &number.real))
        return value->kind == OPD_VALUE_INT || value->kind == OPD_VALUE_BIG_INT;
      break;
    case OPD_TYPE_BOOL:
      if (value->kind == OPD_VALUE_BOOL) return 0;
      break;
    case OPD_TYPE_SCALAR:
      if (opd_coerce_scalar(value, &number)) return 0;
      break;
    case OPD_TYPE_STRING:
      if (value->kind != OPD_VALUE_STRING) break;
      if (opd_utf8_valid(value->string.at, value->string.len) == value->string.len) return 0;
      return refuse("valid UTF-8", value, err);
    case OPD_TYPE_OPAQUE:
      if (err) opd_error_set(err, OPD_INVALID_ARGUMENT, "no %s can be sent", type->text);
      return MISFIT;
    default: return fit_name(type->kind, value, err);
  }
  return refuse(type->text, value, err);
}

static opd_status convert(const opd_binder *binder, const opd_type *type, const opd_value *value,
                          opd_value *out);

static opd_status convert_list(const opd_binder *binder, const opd_type *type,
                               const opd_value *value, opd_value *out) {
  opd_error *err = binder->cx->err;
  size_t len = is_list(value) ? length(value) : (size_t)type->fixed_size;

  bool packed = type->element->kind == OPD_TYPE_INT;
  void *items = opd_arena_alloc(binder->arena, len, packed ? sizeof(int64_t) : sizeof(opd_value));
  if (!items) return opd_no_memory(err);
  for (size_t i = 0; i < len; i++) {
    opd_pace();
    opd_value element = is_list(value) ? item(value, i) : *value;
    if (packed)
      opd_coerce_int(&element, (int64_t *)items + i);
    else
      OPD_TRY_AT(convert(binder, type->element, &element, (opd_value *)items + i), err, "item %zu",
                 i);
  }
  *out = packed ? opd_value_ints(items, len) : opd_value_list(items, len);
  return OPD_OK;
}

static opd_status convert(const opd_binder *binder, const opd_type *type, const opd_value *value,
                          opd_value *out) {
  opd_value boxed = *value;
  switch (type->kind) {
    case OPD_TYPE_OPTIONAL:
      if (value->kind == OPD_VALUE_NONE) break;
      return convert(binder, type->element, value, out);
    case OPD_TYPE_LIST: return convert_list(binder, type, value, out);
    case OPD_TYPE_TENSOR:
      if (value->kind == OPD_VALUE_TENSOR) break;
      boxed.kind = OPD_VALUE_TENSOR;
      OPD_TRY(opd_wire_read_tensor(binder->cx, value, &boxed.tensor));
      OPD_TRY(opd_arena_own(binder->arena, boxed.tensor, binder->cx->err));
      break;
    case OPD_TYPE_INT:
      boxed.kind = OPD_VALUE_INT;
      opd_coerce_int(value, &boxed.integer);
      break;
    case OPD_TYPE_FLOAT:
      boxed.kind = OPD_VALUE_FLOAT;
      opd_coerce_float(value, &boxed.real);
      break;
    case OPD_TYPE_SCALAR: opd_coerce_scalar(value, &boxed); break;
    case OPD_TYPE_DEVICE: {
      /* A nickname may have ended since `fit`, while an earlier item's data was copied. */
      opd_device device = opd_device_called(value->string.at);
      if (!device) return opd_coerce_refuse("a device such as 'cpu'", value, binder->cx->err);
      boxed = opd_value_string(opd_device_name(device));
      break;
    }
    default: break;
  }
  *out = boxed;
  return OPD_OK;
}

opd_status opd_bind_value(const opd_binder *binder, const opd_type *type, const opd_value *value,
                          opd_value *out) {
  if (fit(type, value, binder->cx->err) == MISFIT) return OPD_INVALID_ARGUMENT;
  return convert(binder, type, value, out);
}

/* Arguments */

#define MISMATCH(err, ...) ((err) ? opd_invalid(err, __VA_ARGS__) : OPD_INVALID_ARGUMENT)

opd_status opd_bind_arrange(const opd_schema *schema, const opd_given *given,
                            const opd_value **found, opd_error *err) {
  size_t positional = schema->nargs;
  while (!given->all_in_order && positional && schema->args[positional - 1].keyword_only)
    positional--;
  if (given->args.len > positional)
    return MISMATCH(err, "expected at most %zu positional arguments, got %zu", positional,
                    given->args.len);
  for (size_t i = 0; i < schema->nargs; i++)
    found[i] = i < given->args.len ? &given->args.at[i] : NULL;

  for (size_t at = 0; at < given->kwargs.len; at++) {
    const opd_value *pair = &given->kwargs.at[2 * at];
    const char *name = opd_coerce_name(pair);
    if (!name) return opd_coerce_refuse("a keyword argument's name", pair, err);
    size_t i = 0;
    while (i < schema->nargs && strcmp(schema->args[i].name, name) != 0) i++;
    if (i == schema->nargs) return MISMATCH(err, "unknown argument '%.100s'", name);
    if (found[i]) return MISMATCH(err, "argument '%s' is given twice", name);
    found[i] = &pair[1];
  }
  for (size_t i = 0; i < schema->nargs; i++)
    if (!found[i] && !schema->args[i].default_value)
      return MISMATCH(err, "argument '%s' is missing", schema->args[i].name);
  return OPD_OK;
}

opd_status opd_bind_arguments(const opd_binder *binder, const opd_schema *schema,
                              const opd_given *given, opd_value *out) {
  opd_error *err = binder->cx->err;
  const opd_value *found[OPD_MAX_ARGUMENTS];
  OPD_TRY(opd_bind_arrange(schema, given, found, err));
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_argument *arg = &schema->args[i];
    if (found[i])
      OPD_TRY_AT(opd_bind_value(binder, arg->type, found[i], &out[i]), err, "argument '%s'",
                 arg->name);
    else
      out[i] = *arg->default_value;
  }
  return OPD_OK;
}

int opd_bind_cost(const opd_schema *schema, const opd_given *given, opd_error *err) {
  const opd_value *found[OPD_MAX_ARGUMENTS];
  if (opd_bind_arrange(schema, given, found, err) != OPD_OK) return MISFIT;
  int total = 0;
  for (size_t i = 0; i < schema->nargs; i++) {
    int cost = found[i] ? fit(schema->args[i].type, found[i], err) : 0;
    if (cost == MISFIT) {
      if (err) opd_error_prefix(err, "argument '%s'", schema->args[i].name);
      return MISFIT;
    }
    total += cost;
  }
  return total;
}
