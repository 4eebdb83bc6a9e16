#include "ops/norm_checks.h"

#include <inttypes.h>

#include "layout.h"

opd_status opd_norm_check_affine(const char *name, const opd_tensor *t, opd_ints shape,
                                 opd_dtype dtype, opd_error *err) {
  if (!t) return OPD_OK;
  OPD_TRY(opd_expect_sizes(name, t, shape.len, shape.at, err));
  return opd_expect_dtype(name, t, dtype, err);
}

opd_status opd_norm_check_count(const char *name, const opd_tensor *t, int64_t count,
                                opd_dtype dtype, opd_error *err) {
  if (!t) return OPD_OK;
  if (t->numel != count)
    return opd_bad_argument(err, name, "expected %" PRId64 " elements, got shape %s", count,
                            opd_shape(t).text);
  return opd_expect_dtype(name, t, dtype, err);
}

opd_status opd_norm_check_layer(const opd_tensor *input, opd_ints shape, const opd_tensor *weight,
                                const opd_tensor *bias, opd_error *err) {
  OPD_TRY(opd_expect_float("input", input, err));
  OPD_TRY(opd_expect_rank_fits("normalized_shape", shape.len, err));
  if (shape.len == 0 || shape.len > (size_t)input->ndim ||
      memcmp(input->size + input->ndim - shape.len, shape.at, shape.len * sizeof *shape.at) != 0)
    return opd_bad_argument(
        err, "normalized_shape",
        "expected one or more of the last sizes of the input's shape %s, got %s",
        opd_shape(input).text, opd_sizes(shape.len, shape.at).text);
  opd_dtype dtype = opd_norm_dtype(input, weight, bias);
  OPD_TRY(opd_norm_check_affine("weight", weight, shape, dtype, err));
  return opd_norm_check_affine("bias", bias, shape, dtype, err);
}

opd_status opd_norm_check_groups(const opd_tensor *input, opd_groups g, int least, opd_error *err) {
  OPD_TRY(opd_expect_float("input", input, err));
  if (g.channels < least)
    return opd_bad_argument(err, "C", "must be %d or more, got %" PRId64, least, g.channels);
  if (g.pixels < least)
    return opd_bad_argument(err, "HxW", "must be %d or more, got %" PRId64, least, g.pixels);
  if (g.groups < 1 || g.channels % g.groups != 0)
    return opd_bad_argument(err, "group",
                            "expected a positive divisor of %" PRId64 " channels, got %" PRId64,
                            g.channels, g.groups);
  int64_t numel;
  if (__builtin_mul_overflow(g.samples, g.channels, &numel) ||
      __builtin_mul_overflow(numel, g.pixels, &numel) || numel != input->numel)
    return opd_bad_argument(err, "input",
                            "expected N * C * HxW elements, which is %" PRId64 " * %" PRId64
                            " * %" PRId64 ", got shape %s",
                            g.samples, g.channels, g.pixels, opd_shape(input).text);
  return OPD_OK;
}

opd_status opd_norm_new_result(opd_ctx *cx, const opd_tensor *input, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_layout_of_format(opd_layout_suggest_format(input), input->ndim, input->size, stride,
                               cx->err));
  return opd_tensor_new_strided(cx, input->dtype, cx->device, (size_t)input->ndim, input->size,
                                stride, out);
}
