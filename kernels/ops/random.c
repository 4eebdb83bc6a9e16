/* random.c: operators whose results are drawn from the calling client's generator. */
#include <inttypes.h>
#include <math.h>

#include "draws.h"
#include "fresh.h"
#include "iter.h"
#include "kernels.h"
#include "opd/box.h"

/* Uniform and normal numbers. */

typedef opd_status distribution(opd_ctx *cx, const opd_tensor *out, double a, double b);

static opd_status draw_standard(opd_ctx *cx, distribution *draw, const opd_tensor *out) {
  if (out->numel == 0) return OPD_OK;
  OPD_TRY(opd_expect_float("dtype", out, cx->err));
  return draw(cx, out, 0, 1);
}

/* Defines the kernels NAME_sized and NAME_like. */
#define STANDARD(name)                                                                        \
  static opd_status name##_sized(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_tensor **out) { \
    OPD_TRY(opd_fresh_sized(cx, size, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out));                 \
    return draw_standard(cx, opd_draw_##name, *out);                                          \
  }                                                                                           \
  OPD_BOX(name##_sized, IntList, OPD_OPTION_KINDS, RetTensor);                                \
  static opd_status name##_like(opd_ctx *cx, const opd_tensor *self, OPD_OPTIONS,             \
                                opd_format format, opd_tensor **out) {                        \
    OPD_TRY(opd_fresh_like(cx, self, OPD_SAME_OPTIONS, format, out));                         \
    return draw_standard(cx, opd_draw_##name, *out);                                          \
  }                                                                                           \
  OPD_BOX(name##_like, Tensor, OPD_OPTION_KINDS, OptMemoryFormat, RetTensor)

STANDARD(uniform);
STANDARD(normal);

/* Draws in row-major order, so that the values don't depend on the strides of `self`. */
static opd_status draw_in_place(opd_ctx *cx, distribution *draw, opd_tensor *self, double a,
                                double b, opd_tensor **out) {
  *out = opd_tensor_retain(self);
  if (self->numel == 0) return OPD_OK;
  OPD_TRY(opd_expect_float("self", self, cx->err));
  if (cx->device == OPD_META) return opd_copy_check(cx, self, self);
  if (opd_tensor_is_contiguous(self)) return draw(cx, self, a, b);
  opd_tensor *values;
  OPD_TRY(opd_copy_check(cx, self, self));
  OPD_TRY(opd_fresh_twin(cx, self, OPD_CONTIGUOUS_FORMAT, &values));
  opd_status status = draw(cx, values, a, b);
  if (status == OPD_OK) status = opd_copy(cx, self, values);
  opd_tensor_release(values);
  return status;
}

static opd_status round_to_dtype(const char *name, opd_dtype dtype, double *x, opd_error *err) {
  if (!isfinite(*x)) return opd_bad_argument(err, name, "must be finite, got %g", *x);
  opd_value given = opd_value_float(*x);
  opd_scalar cast;
  OPD_TRY(opd_scalar_cast(name, &given, dtype, &cast, err));
  *x = cast.real;
  return OPD_OK;
}

/* No client can send a Generator, so that argument is always None. */
static opd_status uniform_in_place(opd_ctx *cx, opd_tensor *self, double from, double to,
                                   const opd_value *generator, opd_tensor **out) {
  (void)generator;
  if (from > to)
    return opd_bad_argument(cx->err, "to", "%g is less than from, which is %g", to, from);
  OPD_TRY(round_to_dtype("from", self->dtype, &from, cx->err));
  OPD_TRY(round_to_dtype("to", self->dtype, &to, cx->err));
  OPD_TRY(round_to_dtype("to", self->dtype, &(double){to - from}, cx->err));
  return draw_in_place(cx, opd_draw_uniform, self, from, to, out);
}
OPD_BOX(uniform_in_place, MutTensor, Float, Float, OptGenerator, RetTensor);

static opd_status normal_in_place(opd_ctx *cx, opd_tensor *self, double mean, double std,
                                  const opd_value *generator, opd_tensor **out) {
  (void)generator;
  if (!(std >= 0)) return opd_bad_argument(cx->err, "std", "must be 0 or more, got %g", std);
  return draw_in_place(cx, opd_draw_normal, self, mean, std, out);
}
OPD_BOX(normal_in_place, MutTensor, Float, Float, OptGenerator, RetTensor);

/* Whole numbers. */

/* Refuses a bound past which the dtype lacks some whole numbers. */
static opd_status expect_exact(const char *name, int64_t bound, opd_dtype dtype, opd_error *err) {
  int64_t most = dtype == OPD_BOOL ? 1 : INT64_MAX;
  if (opd_dtype_is_float(dtype))
    most = (int64_t)1 << opd_significant_bits(dtype);
  else if (dtype != OPD_BOOL)
    most >>= 64 - 8 * opd_dtype_size(dtype) - (dtype == OPD_U8);
  int64_t least = dtype == OPD_BOOL || dtype == OPD_U8 ? 0 : -most - !opd_dtype_is_float(dtype);
  if (bound >= least && bound <= most) return OPD_OK;
  return opd_bad_argument(err, name, "%s cannot hold every whole number as far as %" PRId64,
                          opd_dtype_name(dtype), bound);
}

static opd_status randint_between(opd_ctx *cx, int64_t low, int64_t high, opd_ints size,
                                  OPD_OPTIONS, opd_tensor **out) {
  if (low >= high)
    return opd_bad_argument(cx->err, "high", "must be more than %" PRId64 ", got %" PRId64, low,
                            high);
  if (!dtype) dtype = OPD_F32; /* as in PyTorch, None is not the schema's default */
  OPD_TRY(expect_exact("low", low, dtype, cx->err));
  OPD_TRY(expect_exact("high", high - 1, dtype, cx->err));
  OPD_TRY(opd_fresh_sized(cx, size, OPD_SAME_OPTIONS, OPD_NO_FORMAT, out));
  return opd_draw_integers(cx, *out, low, high);
}
OPD_BOX(randint_between, Int, Int, IntList, OPD_OPTION_KINDS, RetTensor);

static opd_status randint(opd_ctx *cx, int64_t high, opd_ints size, OPD_OPTIONS, opd_tensor **out) {
  return randint_between(cx, 0, high, size, OPD_SAME_OPTIONS, out);
}
OPD_BOX(randint, Int, IntList, OPD_OPTION_KINDS, RetTensor);

static opd_status randperm(opd_ctx *cx, int64_t n, OPD_OPTIONS, opd_tensor **out) {
  OPD_TRY(opd_settle_options(cx, OPD_I64, &dtype, layout, &device, pin_memory));
  if (n < 0) return opd_bad_argument(cx->err, "n", "must be 0 or more, got %" PRId64, n);
  if (dtype == OPD_BOOL) return opd_bad_argument(cx->err, "dtype", "bool is not supported");
  if (n > 0) OPD_TRY(expect_exact("n", n - 1, dtype, cx->err));
  OPD_TRY_AT(opd_tensor_new(cx, dtype, 1, &n, out), cx->err, "argument 'n'");
  if (dtype == OPD_I64) return opd_draw_permutation(cx, *out);
  opd_tensor *order;
  OPD_TRY(opd_tensor_new(cx, OPD_I64, 1, &n, &order));
  opd_status status = opd_draw_permutation(cx, order);
  if (status == OPD_OK) status = opd_copy_fresh(cx, *out, order);
  opd_tensor_release(order);
  return status;
}
OPD_BOX(randperm, Int, OPD_OPTION_KINDS, RetTensor);

/* Dropout. */

static opd_status expect_probability(double p, opd_error *err) {
  if (p >= 0 && p <= 1) return OPD_OK;
  return opd_bad_argument(err, "p", "expected a probability from 0 to 1, got %g", p);
}

static opd_status multiply(opd_ctx *cx, const char *op, const opd_tensor *t, opd_value by,
                           opd_tensor **out) {
  opd_value product = opd_value_none();
  OPD_TRY(opd_ctx_call(cx, op, (opd_value[]){opd_value_tensor(t), by}, 2, &product, 1));
  opd_tensor_release(*out);
  *out = product.tensor;
  return OPD_OK;
}

/* It multiplies by the mask, as PyTorch does, so an infinity that is dropped gives NaN. */
static opd_status native_dropout(opd_ctx *cx, const opd_tensor *input, double p, const bool *train,
                                 opd_tensor **out, opd_tensor **mask) {
  if (input->numel == 0) {
    OPD_TRY(opd_fresh_twin(cx, input, OPD_PRESERVE_FORMAT, out));
    return opd_fresh_twin(cx, input, OPD_PRESERVE_FORMAT, mask);
  }
  OPD_TRY(opd_fresh_like(cx, input, OPD_BOOL, OPD_NO_LAYOUT, OPD_NO_DEVICE, NULL,
                         OPD_PRESERVE_FORMAT, mask));
  if (train && !*train) {
    OPD_TRY(opd_fill(cx, *mask, opd_value_bool(true)));
    return opd_clone(cx, input, cx->device, out);
  }
  OPD_TRY(expect_probability(p, cx->err));
  OPD_TRY(opd_expect_float("input", input, cx->err));
  OPD_TRY(opd_draw_chances(cx, *mask, 1 - p));
  OPD_TRY(multiply(cx, "aten::mul.Tensor", input, opd_value_tensor(*mask), out));
  return multiply(cx, "aten::mul_.Tensor", *out, opd_value_float(p < 1 ? 1 / (1 - p) : 0), out);
}
OPD_BOX(native_dropout, Tensor, Float, OptBool, RetTensor, RetTensor);

static opd_status dropout(opd_ctx *cx, const opd_tensor *input, double p, bool train,
                          opd_tensor **out) {
  OPD_TRY(expect_probability(p, cx->err));
  if (!train || p == 0 || input->numel == 0) {
    opd_geometry g = opd_geometry_of(input);
    return opd_view_as(cx, input, &g, out);
  }
  if (p == 1) return multiply(cx, "aten::mul.Tensor", input, opd_value_bool(false), out);
  opd_value args[] = {opd_value_tensor(input), opd_value_float(p), opd_value_bool(true)};
  opd_value results[] = {opd_value_none(), opd_value_none()};
  OPD_TRY(opd_ctx_call(cx, "aten::native_dropout", args, 3, results, 2));
  *out = results[0].tensor;
  opd_value_clear(&results[1], 1);
  return OPD_OK;
}
OPD_BOX(dropout, Tensor, Float, Bool, RetTensor);

#define LONG_OPTIONS OPD_OPTIONS_WITH("4")
const opd_impl opd_random_impls[] = {
    {"aten::rand(SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &uniform_sized_kernel},
    {"aten::randn(SymInt[] size, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &normal_sized_kernel},
    {"aten::rand_like(Tensor self, *, " OPD_LIKE_SCHEMA ") -> Tensor", "CPU Meta",
     &uniform_like_kernel},
    {"aten::randn_like(Tensor self, *, " OPD_LIKE_SCHEMA ") -> Tensor", "CPU Meta",
     &normal_like_kernel},
    {"aten::uniform_(Tensor(a!) self, float from=0., float to=1., *, Generator? generator=None) -> "
     "Tensor(a!)",
     "CPU Meta", &uniform_in_place_kernel},
    {"aten::normal_(Tensor(a!) self, float mean=0., float std=1., *, Generator? generator=None) -> "
     "Tensor(a!)",
     "CPU Meta", &normal_in_place_kernel},
    {"aten::randint(SymInt high, SymInt[] size, *, " LONG_OPTIONS ") -> Tensor", "CPU Meta",
     &randint_kernel},
    {"aten::randint.low(SymInt low, SymInt high, SymInt[] size, *, " LONG_OPTIONS ") -> Tensor",
     "CPU Meta", &randint_between_kernel},
    {"aten::randperm(SymInt n, *, " LONG_OPTIONS ") -> Tensor", "CPU Meta", &randperm_kernel},
    {"aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)", "CPU Meta",
     &native_dropout_kernel},
    {"aten::dropout(Tensor input, float p, bool train) -> Tensor", "CompositeImplicitAutograd",
     &dropout_kernel},
    {0},
};
