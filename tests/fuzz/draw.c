#include "draw.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "batched.h"
#include "element.h"

int64_t fuzz_odd_int(uint64_t which) {
  static const int64_t near[] = {0,
                                 0,
                                 0,
                                 4,
                                 16,
                                 256,
                                 1 << 16,
                                 1LL << 31,
                                 1LL << 32,
                                 1LL << 40,
                                 INT64_MAX / 3,
                                 1LL << 62,
                                 INT64_MAX - 1,
                                 INT64_MAX - 1,
                                 1,
                                 2};
  int64_t x = near[which % 16] + ((int64_t)(which / 16 % 3) - 1);
  return which / 48 % 3 ? x : -x - 1;
}

double fuzz_odd_float(uint64_t which) {
  static const double floats[] = {0,       NAN,   INFINITY, DBL_MAX, DBL_MIN, 5e-324,
                                  FLT_MAX, 1e-40, 65520,    0x1p31,  0x1p63,  1e19,
                                  0.5,     1e-9,  1e9,      255.5};
  return which / 16 % 2 ? -floats[which % 16] : floats[which % 16];
}

static int64_t draw_int(fuzz_draw *d, const char *hint) {
  int64_t spelt[OPD_MAX_DIMS + 1];
  if (fuzz_is_odd(d)) return fuzz_odd_int(fuzz_below(d, 256));
  if (hint && *hint == '#') hint = "i";
  return hint && fuzz_spell(d, hint, spelt) ? *spelt : fuzz_below(d, 3);
}

static double draw_float(fuzz_draw *d, const char *hint) {
  static const double plain[] = {0, 0.1, 0.25, 0.5, 0.9, 1, 1, 2};
  if (fuzz_is_odd(d)) return fuzz_odd_float(fuzz_below(d, 256));
  return hint && !strchr("#!", *hint) ? (double)draw_int(d, hint) : FUZZ_PICK(d, plain);
}

static opd_value draw_scalar(fuzz_draw *d, const char *hint) {
  opd_dtype like = fuzz_is_odd(d) ? 1 + fuzz_below(d, OPD_DTYPE_END - 1) : d->dtype;
  if (like == OPD_BOOL) return opd_value_bool(fuzz_below(d, 2));
  if (opd_dtype_is_float(like) && fuzz_below(d, 4)) return opd_value_float(draw_float(d, hint));
  return opd_value_int(draw_int(d, hint));
}

static void *allocate(const fuzz_draw *d, size_t count, size_t size) {
  return fuzz_exact(d->arena, NULL, count * size);
}

static opd_value draw_ints(fuzz_draw *d, const opd_type *type, const char *hint) {
  int64_t spelt[OPD_MAX_DIMS + 1];
  size_t spelt_len = fuzz_spell(d, hint ? hint : "?", spelt);
  size_t len = spelt_len == 1 && type->fixed_size ? (size_t)type->fixed_size : spelt_len;
  if (fuzz_is_odd(d)) len = fuzz_below(d, 4) ? fuzz_below(d, 7) : fuzz_below(d, 40);
  int64_t *ints = allocate(d, len, sizeof *ints);
  for (size_t i = 0; i < len; i++) {
    ints[i] = spelt_len ? spelt[i % spelt_len] : 1;
    if (fuzz_is_odd(d)) ints[i] = fuzz_odd_int(fuzz_below(d, 256));
  }
  return opd_value_ints(ints, len);
}

static const char *draw_string(fuzz_draw *d, const char *argument) {
  static const char *const words[][6] = {
      {"approximate", "none", "tanh"},
      {"rounding_mode", "floor", "trunc"},
      {"reduce", "sum", "prod", "mean", "amax", "amin"},
      {"reduce", "add", "multiply"},
      {"mode", "constant", "reflect", "replicate", "circular"},
      {"padding", "same", "valid"},
      {"indexing", "ij", "xy"},
  };
  size_t first = fuzz_below(d, FUZZ_COUNT(words));
  size_t pick = 1 + fuzz_below(d, 5);
  for (size_t i = 0; i < FUZZ_COUNT(words) && !fuzz_is_odd(d); i++) {
    const char *const *row = words[(first + i) % FUZZ_COUNT(words)];
    if (strcmp(*row, argument) == 0) return row[pick] ? row[pick] : row[1 + pick % 2];
  }
  return "%s\xc3\xa9";
}

static const char *draw_name(fuzz_draw *d, opd_type_kind kind) {
  bool odd = fuzz_is_odd(d);
  unsigned pick = fuzz_below(d, 256);
  if (kind == OPD_TYPE_DTYPE)
    return opd_dtype_name(odd || pick > 200 ? 1 + pick % (OPD_DTYPE_END - 1) : d->dtype);
  if (kind == OPD_TYPE_FORMAT)
    return opd_format_name(odd || pick > 150 ? 1 + pick % (OPD_FORMAT_END - 1) : 1);
  if (kind == OPD_TYPE_DEVICE) return d->on_meta || odd ? "meta" : "cpu";
  return "strided";
}

static opd_value draw_value(fuzz_draw *d, const opd_argument *arg, const opd_type *type,
                            const char *hint);

static opd_value draw_list(fuzz_draw *d, const opd_argument *arg, const opd_type *type,
                           const char *hint) {
  size_t len = type->fixed_size ? (size_t)type->fixed_size : 1 + fuzz_below(d, 2);
  if (fuzz_is_odd(d)) len = fuzz_below(d, type->element->element ? 7 : 20);
  opd_value *items = allocate(d, len, sizeof *items);
  for (size_t i = 0; i < len; i++) items[i] = draw_value(d, arg, type->element, hint);
  return opd_value_list(items, len);
}

static opd_value draw_value(fuzz_draw *d, const opd_argument *arg, const opd_type *type,
                            const char *hint) {
  switch (type->kind) {
    case OPD_TYPE_OPTIONAL:
      return fuzz_below(d, 3) ? draw_value(d, arg, type->element, hint) : opd_value_none();
    case OPD_TYPE_LIST:
      if (type->element->kind == OPD_TYPE_INT) return draw_ints(d, type, hint);
      return draw_list(d, arg, type, hint);
    case OPD_TYPE_TENSOR: return opd_value_tensor(fuzz_draw_tensor(d, arg, hint));
    case OPD_TYPE_INT: return opd_value_int(draw_int(d, hint));
    case OPD_TYPE_FLOAT: return opd_value_float(draw_float(d, hint));
    case OPD_TYPE_BOOL: return opd_value_bool(fuzz_below(d, 3) == 0);
    case OPD_TYPE_SCALAR: return draw_scalar(d, hint);
    case OPD_TYPE_STRING: return opd_value_string(draw_string(d, arg->name));
    case OPD_TYPE_OPAQUE: return opd_value_none();
    default: return opd_value_string(draw_name(d, type->kind));
  }
}

opd_value *fuzz_draw_arguments(fuzz_draw draw, const opd_schema *schema) {
  static const uint8_t odd_rates[] = {0, 0, 8, 8, 16, 16, 32, 48};
  fuzz_draw *d = &draw;
  d->op = schema->name;
  d->odd_rate = FUZZ_PICK(d, odd_rates);
  unsigned pick = fuzz_below(d, 256);
  bool bitwise = strstr(d->op, "bitwise") || strstr(d->op, "::__");
  if (pick < 170)
    d->dtype = bitwise ? OPD_BOOL + pick % 6 : OPD_F16 + pick % 4;
  else
    d->dtype = pick < 200 ? OPD_F32 : 1 + pick % (OPD_DTYPE_END - 1);
  fuzz_draw_letters(d);
  opd_value *args = allocate(d, schema->nargs, sizeof *args);
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_argument *arg = &schema->args[i];
    args[i] = arg->default_value && fuzz_below(d, 3) == 0
                  ? *arg->default_value
                  : draw_value(d, arg, arg->type, fuzz_hint(d, arg->name));
  }
  return args;
}

static void print_tensor(const opd_tensor *t) {
  const opd_batched *batched = opd_batched_of(t);
  if (batched) (void)fprintf(stderr, "batched at %d: ", batched->dim);
  t = opd_batched_core(t);
  (void)fprintf(stderr, "<%s %s %s strides %s offset %" PRId64 " at %p%s",
                opd_device_name(t->device), opd_dtype_name(t->dtype), opd_shape(t).text,
                opd_sizes((size_t)t->ndim, t->stride).text, t->offset, t->data,
                t->is_number ? ", a number" : "");
  for (int64_t i = 0; t->data && i < 6 && (size_t)i * opd_dtype_size(t->dtype) < opd_tensor_span(t);
       i++)
    (void)fprintf(stderr, " %s", opd_element_print(opd_element_load(t, i)).text);
  (void)fputc('>', stderr);
}

void fuzz_print_value(const opd_value *value) {
  if (value->kind == OPD_VALUE_TENSOR) {
    print_tensor(value->tensor);
  } else if (value->kind == OPD_VALUE_LIST || value->kind == OPD_VALUE_INTS) {
    bool packed = value->kind == OPD_VALUE_INTS;
    (void)fputc('[', stderr);
    for (size_t i = 0; i < (packed ? value->ints.len : value->list.len); i++) {
      opd_value item = packed ? opd_value_int(value->ints.at[i]) : value->list.at[i];
      (void)fputs(i ? ", " : "", stderr);
      fuzz_print_value(&item);
    }
    (void)fputc(']', stderr);
  } else if (value->kind == OPD_VALUE_STRING || value->kind == OPD_VALUE_NONE) {
    (void)fputs(value->kind == OPD_VALUE_NONE ? "None" : value->string.at, stderr);
  } else {
    (void)fputs(opd_element_print(*value).text, stderr);
  }
}
