#include "ops/indexing.h"

#include "iter.h"
#include "layout.h"

opd_status opd_expect_index_within(const opd_tensor *index, const char *name, const opd_tensor *t,
                                   int except, opd_error *err) {
  if (index->ndim != t->ndim)
    return opd_bad_argument(err, "index",
                            "shape %s must have as many dimensions as shape %s of '%s'",
                            opd_shape(index).text, opd_shape(t).text, name);
  for (int d = 0; d < t->ndim; d++) {
    if (d != except && index->size[d] > t->size[d])
      return opd_bad_argument(err, "index", "shape %s exceeds shape %s of '%s' in dimension %d",
                              opd_shape(index).text, opd_shape(t).text, name, d);
  }
  return OPD_OK;
}

opd_status opd_expect_index_vector(const opd_tensor *index, opd_error *err) {
  if (index->ndim > 1) return opd_expect_ndim("index", index, 1, err);
  return opd_expect_index("index", index, err);
}

static opd_status expand(const opd_tensor *t, int ndim, const int64_t *size, opd_tensor **out,
                         opd_error *err) {
  int64_t stride[OPD_MAX_DIMS];
  for (int d = 0; d < ndim; d++) stride[d] = opd_broadcast_stride(t, ndim, size, d);
  return opd_tensor_view(t, (size_t)ndim, size, stride, t->offset, out, err);
}

opd_status opd_broadcast_with_mask(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mask,
                                   opd_tensor **wide_self, opd_tensor **wide_mask) {
  OPD_TRY(opd_expect_dtype("mask", mask, OPD_BOOL, cx->err));
  int ndim = self->ndim > mask->ndim ? self->ndim : mask->ndim;
  int64_t size[OPD_MAX_DIMS];
  for (int back = 1; back <= ndim; back++) {
    int64_t a = back <= self->ndim ? self->size[self->ndim - back] : 1;
    int64_t b = back <= mask->ndim ? mask->size[mask->ndim - back] : 1;
    if (a != b && a != 1 && b != 1)
      return opd_bad_argument(cx->err, "mask",
                              "shape %s does not broadcast with shape %s of 'self'",
                              opd_shape(mask).text, opd_shape(self).text);
    size[ndim - back] = a == 1 ? b : a;
  }
  OPD_TRY(expand(self, ndim, size, wide_self, cx->err));
  return expand(mask, ndim, size, wide_mask, cx->err);
}

opd_status opd_divide_rows(opd_ctx *cx, opd_tensor *sums, const opd_tensor *counts) {
  opd_tensor column = *counts;
  column.ndim = 2;
  column.numel = column.size[0] = sums->size[0];
  column.size[1] = column.stride[1] = 1;
  opd_number one;
  OPD_TEMPORARY opd_tensor *divisors = NULL;
  OPD_TEMPORARY opd_tensor *result = NULL;
  opd_value unit = opd_value_int(1);
  opd_iter choose = {&opd_cpu_choose->where,
                     {{"indices", &column, OPD_BOOL},
                      {"indices", &column},
                      {"indices", opd_number_of(&unit, &one)}}};
  OPD_TRY(opd_iter_run(cx, &choose, opd_to_new(&divisors)));
  opd_iter divide = {&opd_cpu_division->div,
                     {{"weight", sums}, {"indices", divisors}},
                     .dtype = sums->dtype == OPD_F64 ? OPD_F64 : OPD_F32};
  return opd_iter_run(cx, &divide, opd_to_self(sums, &result));
}
