/* factory.c: operators that make or fill a tensor with one value throughout.
 * The empty ones give zeros, because reused memory may hold another client's data. */
#include "fresh.h"
#include "layout.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "promote.h"

/* The `device` of a factory with no tensor argument has already chosen cx->device, unless the
 * call's key sets overruled it. */
static opd_status fresh(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_format format,
                        opd_tensor **out) {
  (void)device;
  return opd_fresh_sized(cx, size, dtype, layout, cx->device, pin_memory, format, out);
}

/* Fills `t` with the argument `name`, which must fit its dtype. */
static opd_status fill_with(opd_ctx *cx, const opd_tensor *t, const char *name,
                            const opd_value *value) {
  /* PyTorch lets a lone 16-bit float overflow to infinity. */
  bool unchecked = (t->dtype == OPD_F16 || t->dtype == OPD_BF16) && t->numel == 1;
  opd_scalar cast;
  OPD_TRY(opd_scalar_cast(name, value, unchecked ? OPD_F64 : t->dtype, &cast, cx->err));
  return opd_fill(
      cx, t,
      opd_dtype_is_float(t->dtype) ? opd_value_float(cast.real) : opd_value_int(cast.integer));
}

/* From a size. */

static opd_status empty(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_format format,
                        opd_tensor **out) {
  OPD_TRY(fresh(cx, size, OPD_SAME_OPTIONS, format, out));
  return opd_fill(cx, *out, opd_value_int(0));
}
OPD_BOX(empty, IntList, OPD_OPTION_KINDS, OptMemoryFormat, RetTensor);

static opd_status empty_strided(opd_ctx *cx, opd_ints size, opd_ints stride, OPD_OPTIONS,
                                opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(opd_settle_options(cx, OPD_F32, &dtype, layout, &device, pin_memory));
  OPD_TRY(opd_geometry_from(size, stride, 0, &g, cx->err));
  OPD_TRY(opd_fresh_padded(cx, dtype, &g, out));
  return opd_layout_is_dense(*out) ? opd_fill(cx, *out, opd_value_int(0)) : OPD_OK;
}
OPD_BOX(empty_strided, IntList, IntList, OPD_OPTION_KINDS, RetTensor);

static opd_status zeros(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_tensor **out) {
  return empty(cx, size, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out);
}
OPD_BOX(zeros, IntList, OPD_OPTION_KINDS, RetTensor);

static opd_status ones(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_tensor **out) {
  OPD_TRY(fresh(cx, size, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out));
  return opd_fill(cx, *out, opd_value_int(1));
}
OPD_BOX(ones, IntList, OPD_OPTION_KINDS, RetTensor);

static opd_status full(opd_ctx *cx, opd_ints size, const opd_value *fill_value, OPD_OPTIONS,
                       opd_tensor **out) {
  if (!dtype) dtype = opd_scalar_dtype(fill_value);
  OPD_TRY(fresh(cx, size, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out));
  return fill_with(cx, *out, "fill_value", fill_value);
}
OPD_BOX(full, IntList, Scalar, OPD_OPTION_KINDS, RetTensor);

static opd_status scalar_tensor(opd_ctx *cx, const opd_value *s, OPD_OPTIONS, opd_tensor **out) {
  OPD_TRY(fresh(cx, (opd_ints){0}, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out));
  return fill_with(cx, *out, "s", s);
}
OPD_BOX(scalar_tensor, Scalar, OPD_OPTION_KINDS, RetTensor);

/* After the model of a tensor. */

static opd_status new_full(opd_ctx *cx, const opd_tensor *self, opd_ints size,
                           const opd_value *fill_value, OPD_OPTIONS, opd_tensor **out) {
  if (!dtype) dtype = self->dtype;
  OPD_TRY(opd_fresh_sized(cx, size, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out));
  return fill_with(cx, *out, "fill_value", fill_value);
}
OPD_BOX(new_full, Tensor, IntList, Scalar, OPD_OPTION_KINDS, RetTensor);

static opd_status full_like(opd_ctx *cx, const opd_tensor *self, const opd_value *fill_value,
                            OPD_OPTIONS, opd_format format, opd_tensor **out) {
  OPD_TRY(opd_fresh_like(cx, self, OPD_SAME_OPTIONS, format, out));
  return fill_with(cx, *out, "fill_value", fill_value);
}
OPD_BOX(full_like, Tensor, Scalar, OPD_OPTION_KINDS, OptMemoryFormat, RetTensor);

/* Defines new_NAME and NAME_like. */
#define CONSTANT(name, value)                                                                   \
  static const opd_value name##_value = {OPD_VALUE_INT, .integer = (value)};                    \
  static opd_status new_##name(opd_ctx *cx, const opd_tensor *self, opd_ints size, OPD_OPTIONS, \
                               opd_tensor **out) {                                              \
    return new_full(cx, self, size, &name##_value, OPD_SAME_OPTIONS, out);                      \
  }                                                                                             \
  OPD_BOX(new_##name, Tensor, IntList, OPD_OPTION_KINDS, RetTensor);                            \
  static opd_status name##_like(opd_ctx *cx, const opd_tensor *self, OPD_OPTIONS,               \
                                opd_format format, opd_tensor **out) {                          \
    return full_like(cx, self, &name##_value, OPD_SAME_OPTIONS, format, out);                   \
  }                                                                                             \
  OPD_BOX(name##_like, Tensor, OPD_OPTION_KINDS, OptMemoryFormat, RetTensor)

CONSTANT(zeros, 0);
CONSTANT(ones, 1);

/* Filling. */

static opd_status fill(opd_ctx *cx, const opd_tensor *self, const opd_value *value,
                       opd_tensor **out) {
  OPD_TRY(opd_fresh_twin(cx, self, OPD_PRESERVE_FORMAT, out));
  return fill_with(cx, *out, "value", value);
}
OPD_BOX(fill, Tensor, Scalar, RetTensor);

/* Elements that share memory all get one value, so even an expanded tensor may be filled. */
static opd_status fill_in_place(opd_ctx *cx, opd_tensor *self, const opd_value *value,
                                opd_tensor **out) {
  *out = opd_tensor_retain(self);
  opd_tensor distinct = *self;
  distinct.device = cx->device;
  for (int d = 0; d < self->ndim && self->numel > 0; d++) {
    if (self->stride[d] != 0) continue;
    distinct.numel /= self->size[d];
    distinct.size[d] = 1;
  }
  return fill_with(cx, &distinct, "value", value);
}
OPD_BOX(fill_in_place, MutTensor, Scalar, RetTensor);

static opd_status zero_in_place(opd_ctx *cx, opd_tensor *self, opd_tensor **out) {
  return fill_in_place(cx, self, &zeros_value, out);
}
OPD_BOX(zero_in_place, MutTensor, RetTensor);

const opd_impl opd_factory_impls[] = {
    {"aten::empty.memory_format(SymInt[] size, *, " OPD_LIKE_SCHEMA ") -> Tensor", "CPU Meta",
     &empty_kernel},
    {"aten::empty_strided(SymInt[] size, SymInt[] stride, *, " OPD_OPTION_SCHEMA ") -> Tensor",
     "CPU Meta", &empty_strided_kernel},
    {"aten::zeros(SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta", &zeros_kernel},
    {"aten::ones(SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta", &ones_kernel},
    {"aten::full(SymInt[] size, Scalar fill_value, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &full_kernel},
    {"aten::scalar_tensor(Scalar s, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &scalar_tensor_kernel},
    {"aten::new_empty(Tensor self, SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &new_zeros_kernel},
    {"aten::new_zeros(Tensor self, SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &new_zeros_kernel},
    {"aten::new_ones(Tensor self, SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &new_ones_kernel},
    {"aten::new_full(Tensor self, SymInt[] size, Scalar fill_value, *, " OPD_OPTION_SCHEMA
     ") -> Tensor",
     "CPU Meta", &new_full_kernel},
    {"aten::empty_like(Tensor self, *, " OPD_LIKE_SCHEMA ") -> Tensor", "CPU Meta",
     &zeros_like_kernel},
    {"aten::zeros_like(Tensor self, *, " OPD_LIKE_SCHEMA ") -> Tensor", "CPU Meta",
     &zeros_like_kernel},
    {"aten::ones_like(Tensor self, *, " OPD_LIKE_SCHEMA ") -> Tensor", "CPU Meta",
     &ones_like_kernel},
    {"aten::full_like(Tensor self, Scalar fill_value, *, " OPD_LIKE_SCHEMA ") -> Tensor",
     "CPU Meta", &full_like_kernel},
    {"aten::fill.Scalar(Tensor self, Scalar value) -> Tensor", "CPU Meta", &fill_kernel},
    {"aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)", "CPU Meta",
     &fill_in_place_kernel},
    {"aten::zero_(Tensor(a!) self) -> Tensor(a!)", "CPU Meta", &zero_in_place_kernel},
    {0},
};
