#include "fresh.h"

#include "iter.h"
#include "layout.h"

opd_status opd_settle_options(opd_ctx *cx, opd_dtype default_dtype, opd_dtype *dtype,
                              opd_layout layout, opd_device *device, const bool *pin_memory) {
  (void)layout; /* there is only one */
  if (pin_memory && *pin_memory)
    return opd_bad_argument(cx->err, "pin_memory", "there is no accelerator to pin memory for");
  if (!*dtype) *dtype = default_dtype;
  if (!*device) *device = cx->device;
  return OPD_OK;
}

opd_status opd_fresh_sized(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_format format,
                           opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_settle_options(cx, OPD_F32, &dtype, layout, &device, pin_memory));
  OPD_TRY(opd_expect_rank_fits("size", size.len, cx->err));
  OPD_TRY(opd_layout_of_format(format, (int)size.len, size.at, stride, cx->err));
  OPD_TRY_AT(opd_tensor_new_strided(cx, dtype, device, size.len, size.at, stride, out), cx->err,
             "argument 'size'");
  return OPD_OK;
}

opd_status opd_fresh_like(opd_ctx *cx, const opd_tensor *self, OPD_OPTIONS, opd_format format,
                          opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_settle_options(cx, self->dtype, &dtype, layout, &device, pin_memory));
  if (format == OPD_NO_FORMAT || format == OPD_PRESERVE_FORMAT)
    opd_layout_like(self, stride);
  else
    OPD_TRY(opd_layout_of_format(format, self->ndim, self->size, stride, cx->err));
  return opd_tensor_new_strided(cx, dtype, device, (size_t)self->ndim, self->size, stride, out);
}

opd_status opd_fresh_padded(opd_ctx *cx, opd_dtype dtype, const opd_geometry *g, opd_tensor **out) {
  opd_tensor *hollow;
  OPD_TRY(opd_tensor_wrap(NULL, dtype, OPD_META, (size_t)g->ndim, g->size, g->stride, g->offset,
                          &hollow, cx->err));
  int64_t count = (int64_t)(hollow->storage->size / opd_dtype_size(dtype));
  bool has_gaps = hollow->numel == 0 || !opd_layout_is_dense(hollow);
  opd_tensor_release(hollow);
  opd_tensor *all;
  OPD_TRY(opd_tensor_new(cx, dtype, 1, &count, &all));
  opd_tensor padding = *all;
  if (!has_gaps) padding.numel = padding.size[0] = g->offset;
  opd_status status = opd_fill(cx, &padding, opd_value_int(0));
  if (status == OPD_OK) status = opd_view_as(cx, all, g, out);
  opd_tensor_release(all);
  return status;
}

opd_status opd_fill(opd_ctx *cx, const opd_tensor *t, opd_value value) {
  opd_number number;
  return opd_copy_fresh(cx, t, opd_number_of(&value, &number));
}
