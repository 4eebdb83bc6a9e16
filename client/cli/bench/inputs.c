#include "inputs.h"

#include <inttypes.h>

#include "element.h"
#include "local.h"
#include "schedule.h"

/* Operators whose tensors can't all have the one shape that was given. b, m and k are its last
 * three dimensions, and "" is the whole of it. */
static const struct {
  const char *op;
  size_t most_dims;
  const char *tensors[3];
} products[] = {
    {"aten::mm", 2, {"mk", "km"}},
    {"aten::mv", 2, {"mk", "k"}},
    {"aten::bmm", 3, {"bmk", "bkm"}},
    {"aten::addmm", 2, {"mm", "mk", "km"}},
    {"aten::matmul", OPD_MAX_DIMS, {"", "km"}},
    {"aten::linear", OPD_MAX_DIMS, {"", "mk"}},
};

static bool is_op(const opd_schema *schema, const char *name) {
  return strlen(name) == schema->base_len && strncmp(schema->name, name, schema->base_len) == 0;
}

static bool is_named(const opd_argument *arg, const char *name) {
  return strcmp(arg->name, name) == 0;
}

/* Shapes */

static opctl_shape given_shape(const opctl_inputs *in, size_t index) {
  opctl_shape shape = in->recipe->shapes[index];
  for (size_t d = 0; d < shape.ndim; d++)
    if (shape.size[d] == OPCTL_SIZE) shape.size[d] = in->size;
  return shape;
}

static opctl_shape rearrange(opctl_shape from, const char *letters) {
  static const char from_last[] = "kmb";
  if (!letters || !*letters || !from.ndim) return from;
  opctl_shape shape = {strlen(letters)};
  for (size_t d = 0; d < shape.ndim; d++) {
    size_t back = (size_t)(strchr(from_last, letters[d]) - from_last);
    shape.size[d] = from.size[back < from.ndim ? from.ndim - 1 - back : 0];
  }
  return shape;
}

static opd_status next_shape(opctl_inputs *in, const opd_argument *arg, opctl_shape *out) {
  size_t index = in->tensors;
  size_t count = in->recipe->nshapes;
  if (arg->written && arg->keyword_only && (count == 1 || index >= count)) {
    *out = (opctl_shape){1, {0}}; /* the operator resizes an `out` */
    return OPD_OK;
  }
  if (count > 1 && index >= count)
    return opd_invalid(in->err, "it has no shape; give one for all the tensors, or one for each");
  in->tensors++;
  *out = given_shape(in, count > 1 ? index : 0);
  for (size_t i = 0; count == 1 && index < 3 && i < sizeof products / sizeof *products; i++)
    if (is_op(in->schema, products[i].op) && out->ndim <= products[i].most_dims)
      *out = rearrange(*out, products[i].tensors[index]);
  return OPD_OK;
}

/* Tensors */

static opd_dtype dtype_for(const opctl_inputs *in, const opd_argument *arg) {
  if (is_named(arg, "condition") || is_named(arg, "mask")) return OPD_BOOL;
  if (arg->written && is_op(in->schema, "aten::argmax")) return OPD_I64;
  if (in->recipe->dtype) return in->recipe->dtype;
  return strstr(in->schema->name, "::bitwise_") ? OPD_I32 : OPD_F32;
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
  for (int64_t i = 0; i < tensor->numel; i++) {
    opd_value element = draw(dtype, &in->random);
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
  opctl_shape shape = given_shape(in, 0);
  size_t shapes_left = in->recipe->nshapes > in->tensors ? in->recipe->nshapes - in->tensors : 0;
  bool of_ints = type->element->kind == OPD_TYPE_INT;
  bool is_shape = of_ints && (is_named(arg, "size") || is_named(arg, "shape"));
  bool is_order = of_ints && is_named(arg, "dims");
  bool is_row = of_ints && is_named(arg, "normalized_shape") && shape.ndim;
  size_t len = type->fixed_size ? (size_t)type->fixed_size : 1;
  if (is_shape || is_order) len = shape.ndim;
  if (type->element->kind == OPD_TYPE_TENSOR) len = shapes_left > 2 ? shapes_left : 2;
  *out = opd_value_list(opd_arena_alloc(in->arena, len, sizeof *out), len);
  if (!out->list.at) return opd_no_memory(in->err);
  for (size_t i = 0; i < len; i++) {
    if (is_shape || is_row)
      out->list.at[i] = opd_value_int(shape.size[is_row ? shape.ndim - 1 : i]);
    else if (is_order)
      out->list.at[i] = opd_value_int((int64_t)(len - 1 - i));
    else
      OPD_TRY(make_value(in, arg, type->element, &out->list.at[i]));
  }
  return OPD_OK;
}

static int64_t make_int(const opctl_inputs *in, const opd_argument *arg, int64_t otherwise) {
  if (is_named(arg, "dim") || is_named(arg, "dim1")) return -1;
  if (is_named(arg, "dim0") || is_named(arg, "index") || is_named(arg, "start")) return 0;
  return is_named(arg, "end") ? given_shape(in, 0).size[0] : otherwise;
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
    case OPD_TYPE_BOOL: *out = opd_value_bool(false); break;
    case OPD_TYPE_DTYPE: *out = opd_value_string(opd_dtype_name(dtype_for(in, arg))); break;
    case OPD_TYPE_DEVICE: *out = opd_value_string("cpu"); break;
    case OPD_TYPE_LAYOUT: *out = opd_value_string("strided"); break;
    case OPD_TYPE_FORMAT: *out = opd_value_string("contiguous_format"); break;
    default:
      return opd_invalid(in->err, "cannot make up a %s; pass it as %s=VALUE", type->text,
                         arg->name);
  }
  return OPD_OK;
}

const opd_value *opctl_inputs_given(const opctl_recipe *recipe, const char *name) {
  opd_list pairs = recipe->given.list;
  for (size_t i = 0; i < pairs.len; i++)
    if (strcmp(pairs.at[2 * i].string.at, name) == 0) return &pairs.at[2 * i + 1];
  return NULL;
}

/* An optional is filled if it is a tensor and a shape is left for it, or is the dtype of a factory.
 */
static const opd_type *type_to_make(const opctl_inputs *in, const opd_argument *arg) {
  const opd_type *inner = arg->type->kind == OPD_TYPE_OPTIONAL ? arg->type->element : NULL;
  if (inner && inner->kind == OPD_TYPE_TENSOR && in->tensors < in->recipe->nshapes) return inner;
  if (inner && inner->kind == OPD_TYPE_DTYPE && !in->tensors && in->recipe->dtype) return inner;
  return arg->default_value ? NULL : arg->type;
}

opd_status opctl_inputs_make(opctl_inputs *in, opd_value *values, bool *passed) {
  for (size_t i = 0; i < in->schema->nargs; i++) {
    const opd_argument *arg = &in->schema->args[i];
    const opd_value *given = opctl_inputs_given(in->recipe, arg->name);
    const opd_type *type = given ? NULL : type_to_make(in, arg);
    passed[i] = given || type;
    if (given) values[i] = *given;
    if (type)
      OPD_TRY_AT(make_value(in, arg, type, &values[i]), in->err, "argument '%s'", arg->name);
  }
  if (in->recipe->nshapes == 1 || in->tensors == in->recipe->nshapes) return OPD_OK;
  return opd_invalid(in->err, "got %zu shapes, but has a use for %zu", in->recipe->nshapes,
                     in->tensors);
}
