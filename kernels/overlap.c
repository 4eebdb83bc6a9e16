#include "overlap.h"

#include "layout.h"
#include "ops/checks.h"

static bool has_same_elements(const opd_tensor *out, const opd_tensor *in) {
  if (out->data != in->data || out->dtype != in->dtype) return false;
  for (int d = 0; d < out->ndim; d++) {
    if (out->size[d] > 1 && out->stride[d] != opd_broadcast_stride(in, out->ndim, out->size, d))
      return false;
  }
  return true;
}

opd_overlap opd_overlap_between(const opd_tensor *out, const opd_tensor *in) {
  if (!out->data || !in->data || out->numel == 0 || in->numel == 0) return OPD_APART;
  uintptr_t a = (uintptr_t)out->data;
  uintptr_t b = (uintptr_t)in->data;
  if (a < b ? b - a >= opd_tensor_span(out) : a - b >= opd_tensor_span(in)) return OPD_APART;
  return has_same_elements(out, in) ? OPD_SAME_ELEMENTS : OPD_ENTANGLED;
}

opd_status opd_overlap_refuse_repeats(const char *name, const opd_tensor *t, opd_error *err) {
  for (int d = 0; d < t->ndim; d++) {
    if (t->size[d] > 1 && t->stride[d] == 0 && t->numel > 0)
      return opd_bad_argument(err, name,
                              "cannot be written, as some of its elements share memory (shape %s, "
                              "strides %s): clone it first",
                              opd_shape(t).text, opd_sizes((size_t)t->ndim, t->stride).text);
  }
  return OPD_OK;
}

bool opd_overlap_may_be_internal(const opd_tensor *t) {
  for (int d = 0; d < t->ndim && t->numel > 0; d++) {
    if (t->size[d] == 1) continue;
    int64_t reach = 0;
    for (int e = 0; e < t->ndim; e++) {
      if (e != d && t->stride[e] <= t->stride[d]) reach += (t->size[e] - 1) * t->stride[e];
    }
    if (t->stride[d] <= reach) return true;
  }
  return false;
}
