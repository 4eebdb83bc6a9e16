/* copy.c: operators that copy elements, perhaps to another dtype, layout or device. */
#include "iter.h"
#include "kernels.h"
#include "layout.h"
#include "opd/box.h"
#include "promote.h"

static opd_status copy_as(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype, opd_device device,
                          opd_format format, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  if (format == OPD_NO_FORMAT || format == OPD_PRESERVE_FORMAT)
    opd_layout_like(self, stride);
  else
    OPD_TRY(opd_layout_of_format(format, self->ndim, self->size, stride, cx->err));
  OPD_TRY(opd_tensor_new_strided(cx, dtype, device, (size_t)self->ndim, self->size, stride, out));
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

static opd_status clone_op(opd_ctx *cx, const opd_tensor *self, opd_format format,
                           opd_tensor **out) {
  return copy_as(cx, self, self->dtype, cx->device, format, out);
}
OPD_BOX(clone_op, Tensor, OptMemoryFormat, RetTensor);

static opd_status copy_in_place(opd_ctx *cx, opd_tensor *self, const opd_tensor *src,
                                bool non_blocking, opd_tensor **out) {
  (void)non_blocking;
  *out = opd_tensor_retain(self);
  if (self == src) return OPD_OK;
  return cx->device == OPD_META ? opd_copy_check(cx, self, src) : opd_copy(cx, self, src);
}
OPD_BOX(copy_in_place, MutTensor, Tensor, Bool, RetTensor);

/* PyTorch lets a tensor of shape [0] join tensors of any shape. Only its dtype counts. */
static bool is_skipped(const opd_tensor *t) { return t->ndim == 1 && t->numel == 0; }

/* What the parts of a concatenation have in common. */
typedef struct {
  const opd_tensor *model; /* the first that is not skipped, if any */
  opd_promotion dtypes;
  opd_format format;
} survey;

static opd_status survey_parts(opd_list tensors, survey *s, opd_error *err) {
  if (tensors.len == 0) return opd_bad_argument(err, "tensors", "expected at least one tensor");
  *s = (survey){.format = opd_layout_suggest_format(tensors.at[0].tensor)};
  for (size_t i = 0; i < tensors.len; i++) {
    const opd_tensor *t = tensors.at[i].tensor;
    if (t->ndim == 0)
      return opd_bad_argument(err, "tensors", "item %zu has no dimension to join along", i);
    if (!s->model && !is_skipped(t)) s->model = t;
    opd_promotion_add(&s->dtypes, t);
    if (opd_layout_suggest_format(t) != s->format) s->format = OPD_CONTIGUOUS_FORMAT;
  }
  return OPD_OK;
}

static opd_status joined_shape(opd_list tensors, const opd_tensor *model, int dim, int64_t *size,
                               opd_error *err) {
  memcpy(size, model->size, (size_t)model->ndim * sizeof *size);
  size[dim] = 0;
  for (size_t i = 0; i < tensors.len; i++) {
    const opd_tensor *t = tensors.at[i].tensor;
    if (is_skipped(t)) continue;
    bool fits = t->ndim == model->ndim;
    for (int d = 0; fits && d < t->ndim; d++) fits = d == dim || t->size[d] == size[d];
    if (!fits)
      return opd_bad_argument(err, "tensors",
                              "item %zu has shape %s, which must match %s except in dimension %d",
                              i, opd_shape(t).text, opd_shape(model).text, dim);
    if (__builtin_add_overflow(size[dim], t->size[dim], &size[dim]))
      return opd_bad_argument(err, "tensors", "the joined size overflows");
  }
  return OPD_OK;
}

static void do_nothing(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)arg, (void)begin, (void)end, (void)scratch;
}

static opd_status copy_parts(opd_ctx *cx, opd_list tensors, int dim, const opd_tensor *out) {
  enum { PARTS_BETWEEN_PAUSES = 16 };
  opd_tensor window = *out; /* a view that no one else sees, so it needs no reference */
  for (size_t i = 0; i < tensors.len; i++) {
    const opd_tensor *t = tensors.at[i].tensor;
    if (t->numel == 0) continue;
    window.size[dim] = t->size[dim];
    window.numel = t->numel;
    OPD_TRY(opd_copy_fresh(cx, &window, t));
    if ((i + 1) % PARTS_BETWEEN_PAUSES == 0) OPD_TRY(opd_parallel(cx, 1, 1, do_nothing, NULL));
    window.data =
        (char *)window.data + t->size[dim] * out->stride[dim] * opd_dtype_size(out->dtype);
  }
  return OPD_OK;
}

static opd_status cat(opd_ctx *cx, opd_list tensors, int64_t dim, opd_tensor **out) {
  survey s;
  OPD_TRY(survey_parts(tensors, &s, cx->err));
  opd_dtype dtype = opd_promotion_result(&s.dtypes);
  int64_t size[OPD_MAX_DIMS] = {0};
  int64_t stride[OPD_MAX_DIMS];
  if (!s.model) return opd_tensor_new(cx, dtype, 1, size, out);
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, s.model->ndim, &d, cx->err));
  OPD_TRY(joined_shape(tensors, s.model, d, size, cx->err));
  OPD_TRY(opd_layout_of_format(s.format, s.model->ndim, size, stride, cx->err));
  OPD_TRY(opd_tensor_new_strided(cx, dtype, cx->device, (size_t)s.model->ndim, size, stride, out));
  return cx->device == OPD_META ? OPD_OK : copy_parts(cx, tensors, d, *out);
}
OPD_BOX(cat, TensorList, Int, RetTensor);

const opd_impl opd_copy_impls[] = {
    {"aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, "
     "Device? device=None, bool? pin_memory=None, bool non_blocking=False, "
     "MemoryFormat? memory_format=None) -> Tensor",
     "CPU Meta", &to_copy_kernel},
    {"aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", "CPU Meta",
     &clone_op_kernel},
    {"aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)", "CPU Meta",
     &copy_in_place_kernel, .mixes_devices = true},
    {"aten::cat(Tensor[] tensors, int dim=0) -> Tensor", "CPU Meta", &cat_kernel},
    {0},
};
