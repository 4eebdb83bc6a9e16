#include "calls.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

opd_tensor *test_vector(opd_ctx *cx, opd_dtype dtype, size_t count, const double *values) {
  opd_tensor *t = test_random(cx, dtype, DIMS((int64_t)count), NULL);
  for (size_t i = 0; i < count; i++) test_set(t, (int64_t)i, values[i]);
  return t;
}

opd_tensor *test_scalar(opd_ctx *cx, opd_dtype dtype, double value) {
  return test_view(cx, test_vector(cx, dtype, 1, &value), 0, NULL, NULL, 0);
}

opd_tensor *test_view(opd_ctx *cx, const opd_tensor *base, size_t ndim, const int64_t *size,
                      const int64_t *stride, int64_t offset) {
  opd_tensor *view = NULL;
  assert_int_equal(opd_tensor_view(base, ndim, size, stride, offset, &view, cx->err), OPD_OK);
  return test_keep(cx, view);
}

void assert_geometry(const opd_tensor *tensor, const char *geometry) {
  assert_non_null(tensor);
  char text[3 * sizeof(opd_shape_text)];
  snprintf(text, sizeof text, "%s %s %" PRId64, opd_shape(tensor).text,
           opd_sizes((size_t)tensor->ndim, tensor->stride).text, tensor->offset);
  assert_string_equal(text, geometry);
}

void assert_elements(const opd_tensor *tensor, opd_dtype dtype, size_t count,
                     const double *values) {
  assert_non_null(tensor);
  assert_string_equal(opd_dtype_name(tensor->dtype), opd_dtype_name(dtype));
  assert_int_equal(tensor->numel, count);
  for (size_t i = 0; i < count; i++) {
    double got = test_get(tensor, (int64_t)i);
    if (got != values[i] && !(isnan(got) && isnan(values[i])))
      fail_msg("element %zu: got %.17g, expected %.17g", i, got, values[i]);
  }
}
