/* choose.c: the elementwise operators whose result is one of their inputs. */
#include "ops/forms.h"
#include "promote.h"

static opd_status where(opd_ctx *cx, const opd_tensor *condition, const opd_tensor *self,
                        const opd_tensor *other, opd_target to) {
  if (condition->dtype != OPD_U8) /* which PyTorch still takes */
    OPD_TRY(opd_expect_dtype("condition", condition, OPD_BOOL, cx->err));
  opd_iter it = {&opd_cpu_choose->where,
                 {{"condition", condition, OPD_BOOL}, {"self", self}, {"other", other}},
                 .never_casts = true};
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(where, Tensor, Tensor, Tensor);

/* Makes a Scalar an input, unless it overflows `dtype`. */
static opd_status checked_input(opd_ctx *cx, const char *name, const opd_value *scalar,
                                opd_dtype dtype, opd_number *number, opd_input *in) {
  opd_scalar cast;
  OPD_TRY(opd_scalar_cast(name, scalar, dtype, &cast, cx->err));
  opd_value value =
      opd_dtype_is_float(dtype) ? opd_value_float(cast.real) : opd_value_int(cast.integer);
  *in = (opd_input){name, opd_number_of(&value, number)};
  return OPD_OK;
}

static opd_status masked_fill(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mask,
                              const opd_value *value, opd_target to) {
  OPD_TRY(opd_expect_dtype("mask", mask, OPD_BOOL, cx->err));
  opd_iter it = {&opd_cpu_choose->where,
                 {{"mask", mask, OPD_BOOL}, {0}, {"self", self}},
                 .dtype = self->dtype,
                 .never_casts = true,
                 .contiguous = true};
  opd_number number;
  OPD_TRY(checked_input(cx, "value", value, it.dtype, &number, &it.in[1]));
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(masked_fill, Tensor, Tensor, Scalar);

/* Runs an iterator whose inputs are self and the two bounds. One that is absent has no tensor. */
static opd_status run_clamp(opd_ctx *cx, opd_iter *it, opd_target to) {
  bool has_min = it->in[1].tensor;
  bool has_max = it->in[2].tensor;
  if (!has_min && !has_max)
    return opd_bad_argument(cx->err, "min", "at least one of 'min' and 'max' must not be None");
  it->loops = has_max ? &opd_cpu_choose->clamp : &opd_cpu_choose->maximum;
  if (!has_min) {
    it->loops = &opd_cpu_choose->minimum;
    it->in[1] = it->in[2];
    it->in[2].tensor = NULL;
  }
  return opd_iter_run(cx, it, to);
}

static opd_status clamp_tensor(opd_ctx *cx, const opd_tensor *self, const opd_tensor *min,
                               const opd_tensor *max, opd_target to) {
  opd_iter it = {.in = {{"self", self}, {"min", min}, {"max", max}}};
  return run_clamp(cx, &it, to);
}
OPD_FORMS(clamp_tensor, Tensor, OptTensor, OptTensor);

/* `bounds` are Scalars, or NULL. */
static opd_status clamp_as(opd_ctx *cx, const opd_tensor *self, opd_dtype dtype,
                           const char *const names[2], const opd_value *const bounds[2],
                           opd_target to) {
  opd_iter it = {.in = {{"self", self}}, .dtype = dtype, .never_casts = true};
  opd_number numbers[2];
  for (int k = 0; k < 2; k++) {
    if (bounds[k])
      OPD_TRY(checked_input(cx, names[k], bounds[k], dtype, &numbers[k], &it.in[1 + k]));
  }
  return run_clamp(cx, &it, to);
}

static opd_status clamp(opd_ctx *cx, const opd_tensor *self, const opd_value *min,
                        const opd_value *max, opd_target to) {
  const opd_value *bounds[] = {min, max};
  opd_promotion seen = {0};
  opd_promotion_add(&seen, self);
  for (int k = 0; k < 2; k++) {
    opd_number number;
    if (bounds[k]) opd_promotion_add(&seen, opd_number_of(bounds[k], &number));
  }
  return clamp_as(cx, self, opd_promotion_result(&seen), (const char *[]){"min", "max"}, bounds,
                  to);
}
OPD_FORMS(clamp, Tensor, OptScalar, OptScalar);

/* Defines the forms of NAME, which is `body` with one bound. */
#define ONE_BOUND(name, body, type, kind, min, max)                                               \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, const type *bound, opd_target to) { \
    return body(cx, self, min, max, to);                                                          \
  }                                                                                               \
  OPD_FORMS(name, Tensor, kind)

ONE_BOUND(clamp_min, clamp, opd_value, Scalar, bound, NULL);
ONE_BOUND(clamp_max, clamp, opd_value, Scalar, NULL, bound);
ONE_BOUND(clamp_min_tensor, clamp_tensor, opd_tensor, Tensor, bound, NULL);
ONE_BOUND(clamp_max_tensor, clamp_tensor, opd_tensor, Tensor, NULL, bound);

/* Unlike clamp, it keeps the dtype of self: for integers, the bounds lose their fractions. */
static opd_status hardtanh(opd_ctx *cx, const opd_tensor *self, const opd_value *min,
                           const opd_value *max, opd_target to) {
  static const char *const names[] = {"min_val", "max_val"};
  const opd_value *bounds[] = {min, max};
  opd_value whole[2];
  OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  for (int k = 0; k < 2 && !opd_dtype_is_float(self->dtype); k++) {
    opd_scalar cast;
    OPD_TRY(opd_scalar_cast(names[k], bounds[k], OPD_I64, &cast, cx->err));
    if (self->dtype == OPD_U8 && cast.integer < 0)
      return opd_bad_argument(cx->err, names[k], "must not be negative for uint8");
    whole[k] = opd_value_int(cast.integer);
    bounds[k] = &whole[k];
  }
  return clamp_as(cx, self, self->dtype, names, bounds, to);
}
OPD_FORMS(hardtanh, Tensor, Scalar, Scalar);

#define EXTREME(name)                                                                  \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, \
                         opd_target to) {                                              \
    opd_iter it = {&opd_cpu_choose->name, {{"self", self}, {"other", other}}};         \
    return opd_iter_run(cx, &it, to);                                                  \
  }                                                                                    \
  OPD_FORMS(name, Tensor, Tensor)

EXTREME(maximum);
EXTREME(minimum);

const opd_impl opd_choose_impls[] = {
    {"aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", "CPU Meta",
     &where_forms[OPD_NEW_FORM]},
    {"aten::where.self_out(Tensor condition, Tensor self, Tensor other, *, Tensor(a!) out) -> "
     "Tensor(a!)",
     "CPU Meta", &where_forms[OPD_OUT_FORM]},
    OPD_ROWS(masked_fill, "masked_fill", ".Scalar", ".Scalar_out", ", Tensor mask, Scalar value"),
    OPD_ROWS(clamp, "clamp", "", ".out", ", Scalar? min=None, Scalar? max=None"),
    OPD_ROWS(clamp_tensor, "clamp", ".Tensor", ".Tensor_out",
             ", Tensor? min=None, Tensor? max=None"),
    OPD_ROWS(clamp_min, "clamp_min", "", ".out", ", Scalar min"),
    OPD_ROWS(clamp_min_tensor, "clamp_min", ".Tensor", ".Tensor_out", ", Tensor min"),
    OPD_ROWS(clamp_max, "clamp_max", "", ".out", ", Scalar max"),
    OPD_ROWS(clamp_max_tensor, "clamp_max", ".Tensor", ".Tensor_out", ", Tensor max"),
    OPD_ROWS(hardtanh, "hardtanh", "", ".out", ", Scalar min_val=-1, Scalar max_val=1"),
    OPD_NEW_ROW(maximum, "maximum", "", ", Tensor other"),
    OPD_OUT_ROW(maximum, "maximum", ".out", ", Tensor other, *"),
    OPD_NEW_ROW(minimum, "minimum", "", ", Tensor other"),
    OPD_OUT_ROW(minimum, "minimum", ".out", ", Tensor other, *"),
    {0},
};
