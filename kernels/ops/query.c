/* query.c: operators that give a plain value, or only check something. */
#include "geometry.h"
#include "layout.h"
#include "loops.h"
#include "opd/box.h"

static opd_status sym_size(opd_ctx *cx, const opd_tensor *self, int64_t dim, int64_t *out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  *out = self->size[at];
  return OPD_OK;
}
OPD_BOX(sym_size, Tensor, Int, RetInt);

static opd_status sym_stride(opd_ctx *cx, const opd_tensor *self, int64_t dim, int64_t *out) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, cx->err));
  *out = self->stride[at];
  return OPD_OK;
}
OPD_BOX(sym_stride, Tensor, Int, RetInt);

static opd_status sym_numel(opd_ctx *cx, const opd_tensor *self, int64_t *out) {
  (void)cx;
  *out = self->numel;
  return OPD_OK;
}
OPD_BOX(sym_numel, Tensor, RetInt);

static opd_status sym_storage_offset(opd_ctx *cx, const opd_tensor *self, int64_t *out) {
  (void)cx;
  *out = self->offset;
  return OPD_OK;
}
OPD_BOX(sym_storage_offset, Tensor, RetInt);

static opd_status sym_is_contiguous(opd_ctx *cx, const opd_tensor *self, opd_format format,
                                    bool *out) {
  (void)cx;
  *out = opd_layout_is_in_format(self, format);
  return OPD_OK;
}
OPD_BOX(sym_is_contiguous, Tensor, MemoryFormat, RetBool);

static opd_status first_element(opd_ctx *cx, const opd_tensor *self, opd_value *out) {
  if (self->numel == 0)
    return opd_bad_argument(cx->err, "self", "shape %s has no element", opd_shape(self).text);
  if (cx->device == OPD_META)
    return opd_bad_argument(cx->err, "self", "the result depends on data, which Meta lacks");
  if (opd_dtype_is_float(self->dtype)) {
    *out = opd_value_float(0);
    opd_cpu_move->convert(1, &out->real, OPD_F64, self->data, self->dtype);
    return OPD_OK;
  }
  int64_t whole;
  opd_cpu_move->convert(1, &whole, OPD_I64, self->data, self->dtype);
  *out = self->dtype == OPD_BOOL ? opd_value_bool(whole != 0) : opd_value_int(whole);
  return OPD_OK;
}
OPD_BOX(first_element, Tensor, RetScalar);

static opd_status assert_scalar(opd_ctx *cx, const opd_value *self, const char *message) {
  if (opd_value_number(self) != 0) return OPD_OK;
  return opd_invalid(cx->err, "%s", *message ? message : "the assertion failed");
}
OPD_BOX(assert_scalar, Scalar, Str);

static opd_status expect_ints(const char *what, const opd_ints *wanted, const opd_tensor *a,
                              const int64_t *actual, opd_error *err) {
  if (!wanted) return OPD_OK;
  bool same = wanted->len == (size_t)a->ndim;
  for (int d = 0; same && d < a->ndim; d++) same = wanted->at[d] == actual[d];
  if (same) return OPD_OK;
  return opd_bad_argument(err, "a", "expected %s %s, got %s", what,
                          opd_sizes(wanted->len, wanted->at).text,
                          opd_sizes((size_t)a->ndim, actual).text);
}

static opd_status assert_metadata(opd_ctx *cx, const opd_tensor *a, const opd_ints *size,
                                  const opd_ints *stride, opd_dtype dtype, opd_device device,
                                  opd_layout layout) {
  (void)layout; /* there is only one */
  OPD_TRY(expect_ints("shape", size, a, a->size, cx->err));
  OPD_TRY(expect_ints("strides", stride, a, a->stride, cx->err));
  if (dtype) OPD_TRY(opd_expect_dtype("a", a, dtype, cx->err));
  /* A meta tensor stands for one on any device, so that a graph with such checks runs on Meta. */
  if (!device || device == a->device || a->device == OPD_META) return OPD_OK;
  return opd_bad_argument(cx->err, "a", "expected a tensor on %s, got one on %s",
                          opd_device_name(device), opd_device_name(a->device));
}
OPD_BOX(assert_metadata, Tensor, OptIntList, OptIntList, OptScalarType, OptDevice, OptLayout);

const opd_impl opd_query_impls[] = {
    {"aten::sym_size.int(Tensor self, int dim) -> SymInt", OPD_ANY_DEVICE, &sym_size_kernel},
    {"aten::sym_stride.int(Tensor self, int dim) -> SymInt", OPD_ANY_DEVICE, &sym_stride_kernel},
    {"aten::sym_numel(Tensor self) -> SymInt", OPD_ANY_DEVICE, &sym_numel_kernel},
    {"aten::sym_storage_offset(Tensor self) -> SymInt", OPD_ANY_DEVICE, &sym_storage_offset_kernel},
    {"aten::sym_is_contiguous(Tensor self, MemoryFormat memory_format=0) -> SymBool",
     OPD_ANY_DEVICE, &sym_is_contiguous_kernel},
    {"aten::_local_scalar_dense(Tensor self) -> Scalar", "CPU Meta", &first_element_kernel},
    {"aten::_assert_scalar(Scalar self, str assert_msg) -> ()", OPD_ANY_DEVICE,
     &assert_scalar_kernel},
    {"aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
     "ScalarType? dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
     OPD_ANY_DEVICE, &assert_metadata_kernel},
    {0},
};
