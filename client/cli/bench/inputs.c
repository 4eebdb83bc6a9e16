#include "inputs.h"

#include <inttypes.h>

#include "element.h"
#include "local.h"
#include "schedule.h"

static bool is_named(const opd_argument *arg, const char *name) {
  return strcmp(arg->name, name) == 0;
}

/* Shapes. See Note [Patterns]. */

static opctl_shape given_shape(const opctl_inputs *in, size_t index) {
  const opctl_shape *given = &in->recipe->shapes[index];
  size_t least = in->recipe->nshapes == 1 && !in->subject_given ? in->hints->least_dims : 0;
  size_t extra = given->ndim && given->ndim < least ? least - given->ndim : 0;
  opctl_shape shape = {extra + given->ndim};
  for (size_t d = 0; d < shape.ndim; d++) {
    int64_t size = given->size[d < extra ? 0 : d - extra];
    shape.size[d] = size == OPCTL_SIZE ? in->size : size;
  }
  return shape;
}

static const char *pattern_for(const opctl_inputs *in, const opd_argument *arg) {
  const char *own = opctl_hints_pattern(in->hints, arg->name);
  return own ? own : opctl_hints_pattern(&opctl_usual_hints, arg->name);
}

/* How many places an index can name: the size of the first tensor in the dimension that `dim` or a
 * `target` chooses, or else in its first. */
static int64_t indexed_size(const opctl_inputs *in) {
  const opd_tensor *subject = in->subject;
  if (!subject || !subject->ndim) return 1;
  int64_t dim = 0;
  for (size_t i = 0; i < in->schema->nargs; i++)
    if (is_named(&in->schema->args[i], "dim") || is_named(&in->schema->args[i], "target")) dim = -1;
  const opd_value *given = opctl_inputs_given(in->recipe, "dim");
  if (given && given->kind == OPD_VALUE_INT) dim = given->integer % subject->ndim;
  return subject->size[dim < 0 ? dim + subject->ndim : dim];
}

static opctl_shape expand(const opctl_inputs *in, const char *pattern) {
  opctl_shape from = given_shape(in, 0);
  return opctl_hints_expand(pattern, &from, indexed_size(in));
}

static opd_status next_shape(opctl_inputs *in, const opd_argument *arg, opctl_shape *out) {
  size_t count = in->recipe->nshapes;
  const char *pattern = opctl_hints_pattern(in->hints, arg->name);
  /* One shape is that of the first tensor, unless that was given by name. */
  bool has_own = in->tensors < count && (count > 1 || in->subject_given);
  if (arg->written && arg->keyword_only && (count == 1 || !has_own)) {
    *out = (opctl_shape){1, {0}}; /* the operator resizes an `out` */
    return OPD_OK;
  }
  if (!has_own && !pattern && count > 1)
    return opd_invalid(in->err, "it has no shape; give one for all the tensors, or one for each");
  *out = has_own ? given_shape(in, in->tensors) : expand(in, pattern ? pattern : "*");
  in->tensors++;
  return OPD_OK;
}

/* Tensors */

static bool holds_indices(const opctl_inputs *in, const opd_argument *arg) {
  return is_named(arg, "index") || is_named(arg, "indices") || is_named(arg, "offsets") ||
         (is_named(arg, "target") && strstr(in->schema->name, "::nll_loss"));
}

static opd_dtype dtype_for(const opctl_inputs *in, const opd_argument *arg) {
  if (is_named(arg, "condition") || is_named(arg, "mask")) return OPD_BOOL;
  if (arg->written && strstr(in->schema->name, "::is")) return OPD_BOOL;
  if (holds_indices(in, arg) || (arg->written && strstr(in->schema->name, "::argm")))
    return OPD_I64;
  if (in->recipe->dtype) return in->recipe->dtype;
  bool on_bits = strstr(in->schema->name, "::bitwise_") || strstr(in->schema->name, "::__");
  return on_bits ? OPD_I32 : OPD_F32;
}

/* Steps of a large prime scatter the reads, and visit each place once before any twice. Writes to
 * one place could land in any order, and make the answers vary. */
static opd_value nth_index(int64_t n, int64_t places) {
  return opd_value_int(places ? (int64_t)((uint64_t)n * 2654435761U % (uint64_t)places) : 0);
}

/* Near 1 and never 0, so that no kernel meets an overflow, a denormal or a pole. */
static opd_value draw(opd_dtype dtype, uint64_t *random) {
  double x = opctl_random(random);
  if (dtype == OPD_BOOL) return opd_value_bool(x < 0.5);
  return opd_dtype_is_float(dtype) ? opd_value_float(0.5 + x) : opd_value_int(1 + (int)(4 * x));
}

static opd_status make_tensor(opctl_inputs *in, const opd_argument *arg, opd_value *out) {
  opctl_shape shape;
  OPD_TRY(next_shape(in, arg, &shape));
  opd_dtype dtype = dtype_for(in, arg);
  double bytes = (double)opd_dtype_size(dtype);
  for (size_t d = 0; d < shape.ndim; d++) bytes *= (double)shape.size[d];
  if (bytes > (double)in->max_bytes)
    return opd_invalid(in->err, "%s is past the daemon's limit of %" PRId64 " bytes in a message",
                       opd_sizes(shape.ndim, shape.size).text, in->max_bytes);
  opd_ctx cx = opd_local_context(in->err);
  opd_tensor *tensor;
  OPD_TRY(opd_tensor_new_strided(&cx, dtype, OPD_CPU, shape.ndim, shape.size, NULL, &tensor));
  OPD_TRY(opd_arena_own(in->arena, tensor, in->err));
  if (!in->subject && !in->subject_given && tensor->ndim) in->subject = tensor;
  bool of_indices = holds_indices(in, arg);
  int64_t places = indexed_size(in);
  for (int64_t i = 0; i < tensor->numel; i++) {
    opd_value element = of_indices ? nth_index(i, places) : draw(dtype, &in->random);
    OPD_TRY(opd_element_store(tensor, i, &element, in->err));
  }
  *out = opd_value_tensor(tensor);
  return OPD_OK;
}

/* Other values */

static opd_status make_value(opctl_inputs *in, const opd_argument *arg, const opd_type *type,
                             opd_value *out);

static opd_status make_list(opctl_inputs *in, const opd_argument *arg, const opd_type *type,
                            opd_value *out) {
  const opd_type *item = type->element;
  const char *pattern = item->kind == OPD_TYPE_INT ? pattern_for(in, arg) : NULL;
  opctl_shape numbers = expand(in, pattern ? pattern : "");
  size_t shapes_left = in->recipe->nshapes > in->tensors ? in->recipe->nshapes - in->tensors : 0;
  size_t len = pattern ? numbers.ndim : type->fixed_size ? (size_t)type->fixed_size : 1;
  if (item->kind == OPD_TYPE_TENSOR) len = shapes_left > 2 ? shapes_left : 2;
  if (item->kind == OPD_TYPE_OPTIONAL && item->element->kind == OPD_TYPE_TENSOR)
    item = item->element;
  *out = opd_value_list(opd_arena_alloc(in->arena, len, sizeof *out), len);
  if (!out->list.at) return opd_no_memory(in->err);
  for (size_t i = 0; i < len; i++) {
    if (pattern)
      out->list.at[i] = opd_value_int(numbers.size[i]);
    else
      OPD_TRY(make_value(in, arg, item, &out->list.at[i]));
  }
  return OPD_OK;
}

static int64_t make_int(const opctl_inputs *in, const opd_argument *arg, int64_t otherwise) {
  const char *pattern = pattern_for(in, arg);
  if (!pattern) return otherwise;
  opctl_shape factors = expand(in, pattern);
  int64_t product = 1;
  for (size_t i = 0; i < factors.ndim; i++)
    if (__builtin_mul_overflow(product, factors.size[i], &product)) return INT64_MAX;
  return product;
}

static opd_status make_text(const opctl_inputs *in, const opd_argument *arg, const opd_type *type,
                            opd_value *out) {
  const char *pattern = opctl_hints_pattern(in->hints, arg->name);
  if (!pattern)
    return opd_invalid(in->err, "cannot make up a %s; pass it as %s=VALUE", type->text, arg->name);
  const char *text = opd_arena_string(in->arena, pattern, strcspn(pattern, " "));
  if (!text) return opd_no_memory(in->err);
  *out = opd_value_string(text);
  return OPD_OK;
}

static opd_status make_value(opctl_inputs *in, const opd_argument *arg, const opd_type *type,
                             opd_value *out) {
  switch (type->kind) {
    case OPD_TYPE_TENSOR: return make_tensor(in, arg, out);
    case OPD_TYPE_LIST: return make_list(in, arg, type, out);
    case OPD_TYPE_OPTIONAL: *out = opd_value_none(); break;
    case OPD_TYPE_INT: *out = opd_value_int(make_int(in, arg, 1)); break;
    case OPD_TYPE_SCALAR: *out = opd_value_int(make_int(in, arg, 2)); break;
    case OPD_TYPE_FLOAT: *out = opd_value_float(1); break;
    case OPD_TYPE_BOOL: *out = opd_value_bool(make_int(in, arg, 0) != 0); break;
    case OPD_TYPE_DTYPE: *out = opd_value_string(opd_dtype_name(dtype_for(in, arg))); break;
    case OPD_TYPE_DEVICE: *out = opd_value_string("cpu"); break;
    case OPD_TYPE_LAYOUT: *out = opd_value_string("strided"); break;
    case OPD_TYPE_FORMAT: *out = opd_value_string("contiguous_format"); break;
    default: return make_text(in, arg, type, out);
  }
  return OPD_OK;
}

const opd_value *opctl_inputs_given(const opctl_recipe *recipe, const char *name) {
  opd_list pairs = recipe->given.list;
  for (size_t i = 0; i < pairs.len; i++)
    if (strcmp(pairs.at[2 * i].string.at, name) == 0) return &pairs.at[2 * i + 1];
  return NULL;
}

/* An optional is filled if the operator has a pattern for it, if it is a tensor and a shape is left
 * for it, or if it is the dtype of a factory. */
static const opd_type *type_to_make(const opctl_inputs *in, const opd_argument *arg) {
  const opd_type *inner = arg->type->kind == OPD_TYPE_OPTIONAL ? arg->type->element : NULL;
  if (inner && opctl_hints_pattern(in->hints, arg->name)) return inner;
  if (inner && inner->kind == OPD_TYPE_TENSOR && in->tensors < in->recipe->nshapes) return inner;
  if (inner && inner->kind == OPD_TYPE_DTYPE && !in->tensors && in->recipe->dtype) return inner;
  return arg->default_value ? NULL : arg->type;
}

opd_status opctl_inputs_make(opctl_inputs *in, opd_value *values, bool *passed) {
  in->hints = opctl_hints_find(in->schema);
  in->random_answers = in->hints->random;
  for (size_t i = 0; i < in->schema->nargs; i++) {
    const opd_argument *arg = &in->schema->args[i];
    const opd_value *given = opctl_inputs_given(in->recipe, arg->name);
    const opd_type *type = given ? NULL : type_to_make(in, arg);
    passed[i] = given || type;
    if (given) values[i] = *given;
    if (given && i == 0 && arg->type->kind == OPD_TYPE_TENSOR) {
      in->subject_given = true;
      if (given->kind == OPD_VALUE_TENSOR) in->subject = given->tensor;
    }
    in->random_answers |= strstr(arg->type->text, "Generator") != NULL;
    if (type)
      OPD_TRY_AT(make_value(in, arg, type, &values[i]), in->err, "argument '%s'", arg->name);
  }
  if (in->recipe->nshapes == 1 || in->tensors >= in->recipe->nshapes) return OPD_OK;
  return opd_invalid(in->err, "got %zu shapes, but has a use for %zu", in->recipe->nshapes,
                     in->tensors);
}
