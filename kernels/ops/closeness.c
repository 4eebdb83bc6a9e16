/* closeness.c: whether two whole tensors agree. These are made of elementwise operators, so each
 * step promotes and rounds as it does in PyTorch. */
#include <math.h>

#include "compose.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "reduce.h"
#include "temporary.h"

#define TENSOR opd_value_tensor

static opd_status all_hold(opd_ctx *cx, const opd_tensor *mask, bool *out) {
  if (mask->device == OPD_META)
    return opd_bad_argument(cx->err, "self", "the result depends on data, which Meta lacks");
  OPD_TEMPORARY opd_tensor *answer = NULL;
  OPD_TRY(opd_reduce(cx, &(opd_reduction){&opd_cpu_fold->all, mask, .dtype = OPD_BOOL}, &answer));
  *out = answer->data && *(const uint8_t *)answer->data;
  return OPD_OK;
}

static opd_status equal(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, bool *out) {
  *out = false;
  if (self->ndim != other->ndim ||
      memcmp(self->size, other->size, (size_t)self->ndim * sizeof *self->size) != 0)
    return OPD_OK;
  OPD_TEMPORARY opd_tensor *same = NULL;
  OPD_TRY(OPD_CALL(cx, "aten::eq.Tensor", &same, TENSOR(self), TENSOR(other)));
  return all_hold(cx, same, out);
}
OPD_BOX(equal, Tensor, Tensor, RetBool);

/* Sets `*close` where `a` relates to `b` by `comparison`, and `c` holds too. */
static opd_status admit(opd_ctx *cx, opd_tensor **close, const char *comparison,
                        const opd_tensor *a, const opd_tensor *b, const opd_tensor *c) {
  OPD_TEMPORARY opd_tensor *more = NULL;
  OPD_TRY(OPD_CALL(cx, comparison, &more, TENSOR(a), TENSOR(b)));
  OPD_TRY(OPD_CALL(cx, "aten::bitwise_and.Tensor", &more, TENSOR(more), TENSOR(c)));
  return OPD_CALL(cx, "aten::bitwise_or.Tensor", close, TENSOR(*close), TENSOR(more));
}

/* |self - other| is finite, and at most atol + |rtol * other|. */
static opd_status admit_near(opd_ctx *cx, opd_tensor **close, const opd_tensor *self,
                             const opd_tensor *other, double rtol, double atol) {
  OPD_TEMPORARY opd_tensor *error = opd_tensor_retain(self);
  OPD_TEMPORARY opd_tensor *allowed = opd_tensor_retain(other);
  OPD_TEMPORARY opd_tensor *finite = NULL;
  if (!opd_dtype_is_float(self->dtype)) {
    OPD_TRY(OPD_CALL(cx, "aten::_to_copy", &error, TENSOR(self), opd_value_string("float32")));
    OPD_TRY(OPD_CALL(cx, "aten::_to_copy", &allowed, TENSOR(other), opd_value_string("float32")));
  }
  OPD_TRY(OPD_CALL(cx, "aten::sub.Tensor", &error, TENSOR(error), TENSOR(allowed)));
  OPD_TRY(OPD_CALL(cx, "aten::abs", &error, TENSOR(error)));
  OPD_TRY(OPD_CALL(cx, "aten::mul.Tensor", &allowed, TENSOR(allowed), opd_value_float(rtol)));
  OPD_TRY(OPD_CALL(cx, "aten::abs", &allowed, TENSOR(allowed)));
  OPD_TRY(OPD_CALL(cx, "aten::add.Tensor", &allowed, TENSOR(allowed), opd_value_float(atol)));
  OPD_TRY(OPD_CALL(cx, "aten::lt.Scalar", &finite, TENSOR(error), opd_value_float(INFINITY)));
  return admit(cx, close, "aten::le.Tensor", error, allowed, finite);
}

static opd_status allclose(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                           double rtol, double atol, bool equal_nan, bool *out) {
  OPD_TRY(opd_expect_dtype("other", other, self->dtype, cx->err));
  if (!(rtol >= 0)) return opd_bad_argument(cx->err, "rtol", "must be 0 or more, got %g", rtol);
  if (!(atol >= 0)) return opd_bad_argument(cx->err, "atol", "must be 0 or more, got %g", atol);
  OPD_TEMPORARY opd_tensor *close = NULL;
  OPD_TRY(OPD_CALL(cx, "aten::eq.Tensor", &close, TENSOR(self), TENSOR(other)));
  if (equal_nan) {
    OPD_TEMPORARY opd_tensor *is_nan = NULL;
    OPD_TRY(OPD_CALL(cx, "aten::ne.Tensor", &is_nan, TENSOR(other), TENSOR(other)));
    OPD_TRY(admit(cx, &close, "aten::ne.Tensor", self, self, is_nan));
  }
  if (rtol > 0 || atol > 0) OPD_TRY(admit_near(cx, &close, self, other, rtol, atol));
  return all_hold(cx, close, out);
}
OPD_BOX(allclose, Tensor, Tensor, Float, Float, Bool, RetBool);

const opd_impl opd_closeness_impls[] = {
    {"aten::equal(Tensor self, Tensor other) -> bool", "CPU Meta", &equal_kernel},
    {"aten::allclose(Tensor self, Tensor other, float rtol=1.0000000000000001e-05, float "
     "atol=1e-08, bool equal_nan=False) -> bool",
     "CPU Meta", &allclose_kernel},
    {0},
};
