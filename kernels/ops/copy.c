/* copy.c: operators that copy elements, perhaps to another dtype, layout or device. */
#include "fresh.h"
#include "iter.h"
#include "kernels.h"
#include "layout.h"
#include "opd/box.h"

static opd_status copy_as(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype, opd_device device,
                          opd_format format, opd_tensor **out) {
  OPD_TRY(opd_fresh_like(cx, self, dtype, OPD_NO_LAYOUT, device, NULL, format, out));
  return opd_copy_fresh(cx, *out, self);
}

opd_status opd_clone(opd_ctx *cx, const opd_tensor *from, opd_device device, opd_tensor **out) {
  opd_tensor *copy = NULL;
  opd_status status = copy_as(cx, from, from->dtype, device, OPD_PRESERVE_FORMAT, &copy);
  if (status == OPD_OK)
    *out = copy;
  else
    opd_tensor_release(copy);
  return status;
}

static opd_status to_copy(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype, opd_layout layout,
                          opd_device device, const bool *pin_memory, bool non_blocking,
                          opd_format format, opd_tensor **out) {
  (void)layout, (void)pin_memory, (void)non_blocking; /* none matters between host memories */
  if (!device) device = self->device;
  if (self->device == OPD_META && device != OPD_META)
    return opd_bad_argument(cx->err, "self", "a meta tensor has no data to copy");
  if (cx->device == OPD_META) device = OPD_META;
  return copy_as(cx, self, dtype ? dtype : self->dtype, device, format, out);
}
OPD_BOX(to_copy, Tensor, OptScalarType, OptLayout, OptDevice, OptBool, Bool, OptMemoryFormat,
        RetTensor);

/* Gives `self` if it already is what is asked for, and else calls _to_copy. */
static opd_status to_options(opd_ctx *cx, const opd_tensor *self, OPD_OPTIONS, bool non_blocking,
                             bool copy, opd_format format, opd_tensor **out) {
  (void)layout, (void)pin_memory;
  if (!dtype) dtype = self->dtype;
  if (!device) device = self->device;
  if (!format) format = OPD_PRESERVE_FORMAT;
  if (!copy && dtype == self->dtype && device == self->device &&
      (format == OPD_PRESERVE_FORMAT || format == opd_layout_suggest_format(self))) {
    opd_geometry g = opd_geometry_of(self);
    return opd_view_as(cx, self, &g, out);
  }
  opd_value args[] = {opd_value_tensor(self),
                      opd_value_string(opd_dtype_name(dtype)),
                      opd_value_none(),
                      opd_value_string(opd_device_name(device)),
                      opd_value_none(),
                      opd_value_bool(non_blocking),
                      opd_value_string(opd_format_name(format))};
  opd_value result = opd_value_none();
  OPD_TRY(opd_ctx_call(cx, "aten::_to_copy", args, sizeof args / sizeof *args, &result, 1));
  *out = result.tensor;
  return OPD_OK;
}
OPD_BOX(to_options, Tensor, OPD_OPTION_KINDS, Bool, Bool, OptMemoryFormat, RetTensor);

static opd_status to_device(opd_ctx *cx, const opd_tensor *self, opd_device device, opd_dtype dtype,
                            bool non_blocking, bool copy, opd_format format, opd_tensor **out) {
  return to_options(cx, self, dtype, OPD_NO_LAYOUT, device, NULL, non_blocking, copy, format, out);
}
OPD_BOX(to_device, Tensor, Device, ScalarType, Bool, Bool, OptMemoryFormat, RetTensor);

static opd_status to_dtype(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype, bool non_blocking,
                           bool copy, opd_format format, opd_tensor **out) {
  return to_device(cx, self, self->device, dtype, non_blocking, copy, format, out);
}
OPD_BOX(to_dtype, Tensor, ScalarType, Bool, Bool, OptMemoryFormat, RetTensor);

static opd_status clone_op(opd_ctx *cx, const opd_tensor *self, opd_format format,
                           opd_tensor **out) {
  return copy_as(cx, self, self->dtype, cx->device, format, out);
}
OPD_BOX(clone_op, Tensor, OptMemoryFormat, RetTensor);

static opd_status lift_fresh_copy(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  return clone_op(cx, self, OPD_CONTIGUOUS_FORMAT, out);
}
OPD_BOX(lift_fresh_copy, Tensor, RetTensor);

static opd_status copy_in_place(opd_ctx *cx, opd_tensor *self, const opd_tensor *src,
                                bool non_blocking, opd_tensor **out) {
  (void)non_blocking;
  *out = opd_tensor_retain(self);
  if (self == src) return OPD_OK;
  return cx->device == OPD_META ? opd_copy_check(cx, self, src) : opd_copy(cx, self, src);
}
OPD_BOX(copy_in_place, MutTensor, Tensor, Bool, RetTensor);

/* The functional forms of writes. */

/* The strides and offset of `self` on a new storage, unless a stride of 0 repeats its elements. */
static opd_status stand_in_for(opd_ctx *cx, const opd_tensor *self, opd_tensor **out) {
  for (int d = 0; d < self->ndim; d++) {
    if (self->size[d] > 1 && self->stride[d] == 0)
      return opd_fresh_twin(cx, self, OPD_PRESERVE_FORMAT, out);
  }
  opd_geometry g = opd_geometry_of(self);
  return opd_fresh_padded(cx, self->dtype, &g, out);
}

static opd_status copy(opd_ctx *cx, const opd_tensor *self, const opd_tensor *src,
                       bool non_blocking, opd_tensor **out) {
  (void)non_blocking;
  OPD_TRY(stand_in_for(cx, self, out));
  return opd_copy(cx, *out, src);
}
OPD_BOX(copy, Tensor, Tensor, Bool, RetTensor);

/* Copies `self` to `out`, and `src` over the `part` of that. */
static opd_status scatter(opd_ctx *cx, const opd_tensor *self, const opd_tensor *src,
                          const opd_geometry *part, const opd_tensor *out) {
  if (src->ndim != part->ndim ||
      memcmp(src->size, part->size, (size_t)src->ndim * sizeof *src->size) != 0)
    return opd_bad_argument(cx->err, "src", "expected the shape %s of the part, got %s",
                            opd_sizes((size_t)part->ndim, part->size).text, opd_shape(src).text);
  OPD_TRY(opd_copy_fresh(cx, out, self));
  opd_tensor *view;
  OPD_TRY(opd_view_as(cx, out, part, &view));
  opd_status status = opd_copy(cx, view, src);
  opd_tensor_release(view);
  return status;
}

static opd_status select_scatter(opd_ctx *cx, const opd_tensor *self, const opd_tensor *src,
                                 int64_t dim, int64_t index, opd_tensor **out) {
  opd_geometry part;
  OPD_TRY(stand_in_for(cx, self, out));
  OPD_TRY(opd_geometry_select(*out, dim, index, &part, cx->err));
  return scatter(cx, self, src, &part, *out);
}
OPD_BOX(select_scatter, Tensor, Tensor, Int, Int, RetTensor);

static opd_status slice_scatter(opd_ctx *cx, const opd_tensor *self, const opd_tensor *src,
                                int64_t dim, const int64_t *start, const int64_t *end, int64_t step,
                                opd_tensor **out) {
  opd_geometry part;
  OPD_TRY(stand_in_for(cx, self, out));
  OPD_TRY(opd_geometry_slice(*out, dim, start, end, step, &part, cx->err));
  return scatter(cx, self, src, &part, *out);
}
OPD_BOX(slice_scatter, Tensor, Tensor, Int, OptInt, OptInt, Int, RetTensor);

/* Resizing. See Note [Geometry never changes]. */

/* A view of a copy of the storage of `self`, which is made as long as the view needs with zeros. */
static opd_status outgrow(opd_ctx *cx, const opd_tensor *self, const opd_geometry *g,
                          opd_tensor **out) {
  OPD_TRY_AT(opd_fresh_padded(cx, self->dtype, g, out), cx->err, "argument 'size'");
  if (cx->device == OPD_META) return OPD_OK;
  OPD_TRY(opd_fill(cx, *out, opd_value_int(0)));
  opd_tensor from = {.dtype = OPD_U8, .device = OPD_CPU, .ndim = 1, .stride = {1}};
  from.numel = from.size[0] = (int64_t)self->storage->size;
  opd_tensor to = from;
  from.data = self->storage->data;
  to.data = (*out)->storage->data;
  return opd_copy_fresh(cx, &to, &from);
}

static opd_status resize_own(opd_ctx *cx, const opd_tensor *self, opd_geometry *g,
                             opd_tensor **out) {
  opd_tensor *hollow;
  g->offset = self->offset;
  OPD_TRY_AT(opd_tensor_wrap(NULL, self->dtype, OPD_META, (size_t)g->ndim, g->size, g->stride,
                             g->offset, &hollow, cx->err),
             cx->err, "argument 'size'");
  bool fits = hollow->storage->size <= self->storage->size;
  opd_tensor_release(hollow);
  return fits ? opd_view_as(cx, self, g, out) : outgrow(cx, self, g, out);
}

static opd_status resize(opd_ctx *cx, opd_tensor *self, opd_ints size, opd_format format,
                         opd_tensor **out) {
  opd_geometry g;
  OPD_TRY(opd_geometry_from(size, size, 0, &g, cx->err));
  OPD_TRY(opd_layout_of_format(format, g.ndim, g.size, g.stride, cx->err));
  if (g.ndim == self->ndim && memcmp(g.size, self->size, size.len * sizeof *g.size) == 0 &&
      (!format || opd_layout_is_in_format(self, format))) {
    *out = opd_tensor_retain(self);
    return OPD_OK;
  }
  if (!self->storage->foreign) return resize_own(cx, self, &g, out);
  opd_tensor *own;
  OPD_TRY(opd_clone(cx, self, cx->device, &own));
  opd_status status = resize_own(cx, own, &g, out);
  opd_tensor_release(own);
  return status;
}
OPD_BOX(resize, MutTensor, IntList, OptMemoryFormat, RetTensor);

const opd_impl opd_copy_impls[] = {
    {"aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, "
     "Device? device=None, bool? pin_memory=None, bool non_blocking=False, "
     "MemoryFormat? memory_format=None) -> Tensor",
     "CPU Meta", &to_copy_kernel},
    {"aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", "CPU Meta",
     &clone_op_kernel},
    {"aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)", "CPU Meta",
     &copy_in_place_kernel, .mixes_devices = true},
    {"aten::to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
     "MemoryFormat? memory_format=None) -> Tensor(a)",
     "CompositeImplicitAutograd", &to_dtype_kernel},
    {"aten::to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, "
     "bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
     "CompositeImplicitAutograd", &to_device_kernel},
    {"aten::to.dtype_layout(Tensor(a) self, *, " OPD_OPTION_SCHEMA
     ", bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
     "CompositeImplicitAutograd", &to_options_kernel},
    {"aten::lift_fresh_copy(Tensor self) -> Tensor", "CPU Meta", &lift_fresh_copy_kernel},
    {"aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", "CPU Meta",
     &copy_kernel},
    {"aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor", "CPU Meta",
     &select_scatter_kernel},
    {"aten::slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? "
     "end=None, SymInt step=1) -> Tensor",
     "CPU Meta", &slice_scatter_kernel},
    {"aten::resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None) -> "
     "Tensor(a!)",
     "CPU Meta", &resize_kernel},
    {0},
};
