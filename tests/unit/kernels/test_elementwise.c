/* The elementwise operators: their loops in every build, and their rules for dtypes and Scalars. */
#include <math.h>

#include "calls.h"

/* Below, at and above the vector widths of all builds and dtypes. */
static const int64_t lengths[] = {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 131};
#define FOR_EACH_LENGTH(n) \
  for (const int64_t *(n) = lengths; (n) < lengths + sizeof lengths / sizeof *lengths; (n)++)

typedef struct {
  const char *op;
  opd_value scalar; /* the last argument, if there is one */
  bool is_binary;
  double (*of_reals)(double a, double b);
  uint64_t (*of_integers)(int64_t a, int64_t b); /* NULL if integers give floats, or an error */
} reference;

#define OF_REALS(name, expression) \
  static double name##_of_reals(double a, double b) { return (void)b, (expression); }
#define OF_NUMBERS(name, real, integer) \
  OF_REALS(name, real)                  \
  static uint64_t name##_of_integers(int64_t a, int64_t b) { return (void)b, (integer); }
OF_NUMBERS(add, a + 3 * b, (uint64_t)a + 3 * (uint64_t)b)
OF_NUMBERS(sub, a - 3 * b, (uint64_t)a - 3 * (uint64_t)b)
OF_NUMBERS(mul, (a * b), (uint64_t)a *(uint64_t)b)
OF_NUMBERS(eq, a == b, a == b)
OF_NUMBERS(gt, a > 0, a > 0)
OF_NUMBERS(abs, fabs(a), a < 0 ? -(uint64_t)a : (uint64_t)a)
OF_NUMBERS(neg, -a, -(uint64_t)a)
OF_NUMBERS(relu, fmax(a, 0), a < 0 ? 0 : a)
OF_NUMBERS(square, pow(a, 2), (uint64_t)a *a)
OF_NUMBERS(cube, pow(a, 3), (uint64_t)a *a *a)
OF_REALS(div, a / b)
OF_REALS(exp, exp(a))
OF_REALS(log, log(a))
OF_REALS(sqrt, sqrt(a))
OF_REALS(tanh, tanh(a))
OF_REALS(sigmoid, 1 / (1 + exp(-a)))
OF_REALS(gelu, (1 + erf(a / sqrt(2))) * a / 2)
OF_REALS(gelu_tanh, (1 + tanh(sqrt(2 / M_PI) * (a + 0.044715 * pow(a, 3)))) * a / 2)
OF_REALS(reciprocal, pow(a, -1))
OF_REALS(inverse_square, pow(a, -2))
OF_REALS(rsqrt, pow(a, -0.5))
OF_REALS(power, pow(a, 1.75))

#define AN_INT(x) \
  { OPD_VALUE_INT, .integer = (x) }
#define A_REAL(x) \
  { OPD_VALUE_FLOAT, .real = (x) }
#define A_TEXT(x)                                    \
  {                                                  \
    OPD_VALUE_STRING, .string = { x, sizeof(x) - 1 } \
  }
#define NUMBERS(name) name##_of_reals, name##_of_integers
static const reference references[] = {
    {"aten::add.Tensor", AN_INT(3), true, NUMBERS(add)},
    {"aten::sub.Tensor", AN_INT(3), true, NUMBERS(sub)},
    {"aten::mul.Tensor", {0}, true, NUMBERS(mul)},
    {"aten::div.Tensor", {0}, true, div_of_reals},
    {"aten::eq.Tensor", {0}, true, NUMBERS(eq)},
    {"aten::gt.Scalar", AN_INT(0), false, NUMBERS(gt)},
    {"aten::abs", {0}, false, NUMBERS(abs)},
    {"aten::neg", {0}, false, NUMBERS(neg)},
    {"aten::relu", {0}, false, NUMBERS(relu)},
    {"aten::exp", {0}, false, exp_of_reals},
    {"aten::log", {0}, false, log_of_reals},
    {"aten::sqrt", {0}, false, sqrt_of_reals},
    {"aten::tanh", {0}, false, tanh_of_reals},
    {"aten::sigmoid", {0}, false, sigmoid_of_reals},
    {"aten::gelu", A_TEXT("none"), false, gelu_of_reals},
    {"aten::gelu", A_TEXT("tanh"), false, gelu_tanh_of_reals},
    {"aten::pow.Tensor_Scalar", AN_INT(2), false, NUMBERS(square)},
    {"aten::pow.Tensor_Scalar", AN_INT(3), false, NUMBERS(cube)},
    {"aten::pow.Tensor_Scalar", AN_INT(-1), false, reciprocal_of_reals},
    {"aten::pow.Tensor_Scalar", AN_INT(-2), false, inverse_square_of_reals},
    {"aten::pow.Tensor_Scalar", A_REAL(0.5), false, sqrt_of_reals},
    {"aten::pow.Tensor_Scalar", A_REAL(-0.5), false, rsqrt_of_reals},
    {"aten::pow.Tensor_Scalar", A_REAL(1.75), false, power_of_reals},
};
#define FOR_EACH_REFERENCE(r)             \
  for (const reference *(r) = references; \
       (r) < references + sizeof references / sizeof *references; (r)++)

static opd_tensor *apply(opd_ctx *cx, const reference *r, opd_tensor *a, opd_tensor *b) {
  opd_value args[] = {TENSOR(a), r->is_binary ? TENSOR(b) : r->scalar, r->scalar};
  opd_tensor *result = test_call(cx, r->op, args);
  assert_non_null(result);
  return result;
}

static void check_reals(opd_ctx *cx, const reference *r, opd_dtype dtype, int64_t n) {
  static const double tolerance[] = {
      [OPD_F16] = 1e-3, [OPD_BF16] = 8e-3, [OPD_F32] = 5e-7, [OPD_F64] = 1e-14};
  opd_tensor *a = test_random(cx, dtype, DIMS(n), NULL);
  opd_tensor *b = test_random(cx, dtype, DIMS(n), NULL);
  test_set(b, n / 2, test_get(a, n / 2));
  opd_tensor *result = apply(cx, r, a, b);
  for (int64_t i = 0; i < n; i++) {
    double want = r->of_reals(test_get(a, i), test_get(b, i));
    double got = test_get(result, i);
    if (isnan(want) ? isnan(got) : fabs(got - want) <= tolerance[dtype] * fmax(fabs(want), 1))
      continue;
    if (dtype == OPD_F16 && fabs(want) > 65504 && isinf(got)) continue;
    fail_msg("%s, %s, %s: got %g, expected %g", r->op, opd_dtype_name(dtype), opd_cpu_capability(),
             got, want);
  }
}

static void check_integers(opd_ctx *cx, const reference *r, opd_dtype dtype, int64_t n) {
  opd_tensor *a = test_random(cx, dtype, DIMS(n), NULL);
  opd_tensor *b = test_random(cx, dtype, DIMS(n), NULL);
  double lowest = dtype == OPD_U8 ? 0 : -ldexp(1, 8 * (int)opd_dtype_size(dtype) - 1);
  test_set(a, n / 2, lowest);
  test_set(b, n / 2, lowest);
  opd_tensor *result = apply(cx, r, a, b);
  for (int64_t i = 0; i < n; i++) {
    uint64_t want = r->of_integers(test_get_int(a, i), test_get_int(b, i));
    int64_t got = test_get_int(result, i);
    assert_memory_equal(&got, &want, opd_dtype_size(result->dtype));
  }
}

static void every_build_matches_a_plain_reference(void **state) {
  FOR_EACH_CAPABILITY() FOR_EACH_REFERENCE(r) FOR_EACH_DTYPE(dtype) FOR_EACH_LENGTH(n) {
    if (opd_dtype_is_float(dtype))
      check_reals(*state, r, dtype, *n);
    else if (dtype != OPD_BOOL && r->of_integers)
      check_integers(*state, r, dtype, *n);
    test_release_all(*state);
  }
}

static void a_result_does_not_depend_on_its_position(void **state) {
  enum { LENGTH = 45 };
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY()
  FOR_EACH_REFERENCE(r) for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    opd_tensor *a = test_random(cx, dtype, DIMS(LENGTH), NULL);
    opd_tensor *b = test_random(cx, dtype, DIMS(LENGTH), NULL);
    opd_tensor *whole = apply(cx, r, a, b);
    for (int64_t i = 0; i < LENGTH; i++) {
      opd_tensor *one =
          apply(cx, r, test_view(cx, a, DIMS(1), NULL, i), test_view(cx, b, DIMS(1), NULL, i));
      assert_elements(one, whole->dtype, VALUES(test_get(whole, i)));
    }
    test_release_all(cx);
  }
}

static void where_chooses_in_every_dtype(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() FOR_EACH_DTYPE(dtype) FOR_EACH_LENGTH(n) {
    opd_tensor *condition = test_random(cx, OPD_BOOL, DIMS(*n), NULL);
    opd_tensor *a = test_random(cx, dtype, DIMS(*n), NULL);
    opd_tensor *b = test_random(cx, dtype, DIMS(*n), NULL);
    opd_tensor *result = CALL("where.self", TENSOR(condition), TENSOR(a), TENSOR(b));
    for (int64_t i = 0; i < *n; i++)
      assert_true(test_get(result, i) == test_get(test_get_int(condition, i) ? a : b, i));
    test_release_all(cx);
  }
}

static void any_byte_but_zero_is_true(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *a = test_random(cx, OPD_BOOL, DIMS(3), NULL);
  opd_tensor *b = test_random(cx, OPD_BOOL, DIMS(3), NULL);
  memcpy(a->data, (uint8_t[]){2, 128, 0}, 3);
  memcpy(b->data, (uint8_t[]){1, 128, 0}, 3);
  opd_tensor *one = test_scalar(cx, OPD_I32, 1);
  opd_tensor *seven = test_scalar(cx, OPD_I32, 7);
  FOR_EACH_CAPABILITY() {
    assert_elements(CALL("eq.Tensor", TENSOR(a), TENSOR(b)), OPD_BOOL, VALUES(1, 1, 1));
    assert_elements(CALL("mul.Tensor", TENSOR(a), TENSOR(b)), OPD_BOOL, VALUES(1, 1, 0));
    assert_elements(CALL("add.Tensor", TENSOR(a), TENSOR(b), INT(1)), OPD_BOOL, VALUES(1, 1, 0));
    assert_elements(CALL("add.Tensor", TENSOR(a), TENSOR(one), INT(1)), OPD_I32, VALUES(2, 2, 1));
    assert_elements(CALL("where.self", TENSOR(a), TENSOR(one), TENSOR(seven)), OPD_I32,
                    VALUES(1, 1, 7));
  }
}

static opd_dtype dtype_of_sum(opd_ctx *cx, opd_tensor *a, opd_tensor *b) {
  return CALL("add.Tensor", TENSOR(a), TENSOR(b), INT(1))->dtype;
}

static void a_lower_rank_of_operand_promotes_only_to_a_higher_category(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *bytes = test_vector(cx, OPD_U8, VALUES(1));
  opd_tensor *halves = test_vector(cx, OPD_F16, VALUES(1));
  opd_tensor *number = test_scalar(cx, OPD_F64, 1);
  number->is_number = true;
  assert_int_equal(dtype_of_sum(cx, bytes, test_vector(cx, OPD_I8, VALUES(1))), OPD_I16);
  assert_int_equal(dtype_of_sum(cx, halves, test_vector(cx, OPD_BF16, VALUES(1))), OPD_F32);
  assert_int_equal(dtype_of_sum(cx, halves, test_vector(cx, OPD_I64, VALUES(1))), OPD_F16);
  assert_int_equal(dtype_of_sum(cx, bytes, test_scalar(cx, OPD_I64, 1)), OPD_U8);
  assert_int_equal(dtype_of_sum(cx, halves, test_scalar(cx, OPD_F64, 1)), OPD_F16);
  assert_int_equal(dtype_of_sum(cx, bytes, test_scalar(cx, OPD_F64, 1)), OPD_F64);
  assert_int_equal(dtype_of_sum(cx, bytes, number), OPD_F32);
  assert_int_equal(dtype_of_sum(cx, test_scalar(cx, OPD_F16, 1), number), OPD_F16);
  assert_int_equal(CALL("div.Tensor", TENSOR(bytes), TENSOR(bytes))->dtype, OPD_F32);
}

static void a_scalar_is_rounded_to_16_bits_for_add_but_not_for_mul_or_div(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_vector(cx, OPD_F16, VALUES(0.5, -32768));
  opd_tensor *big = test_scalar(cx, OPD_F64, 65536);
  assert_elements(CALL("add.Tensor", TENSOR(x), TENSOR(big), INT(1)), OPD_F16,
                  VALUES(INFINITY, INFINITY));
  assert_elements(CALL("mul.Tensor", TENSOR(x), TENSOR(big)), OPD_F16, VALUES(32768, -INFINITY));
  assert_elements(CALL("div.Tensor", TENSOR(x), TENSOR(big)), OPD_F16, VALUES(0x1p-17, -0.5));
}

static void nan_passes_through_relu_and_fails_comparisons(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    opd_tensor *x = test_vector(cx, dtype, VALUES(NAN, -INFINITY, 2));
    assert_elements(CALL("relu", TENSOR(x)), dtype, VALUES(NAN, 0, 2));
    assert_elements(CALL("eq.Tensor", TENSOR(x), TENSOR(x)), OPD_BOOL, VALUES(0, 1, 1));
    assert_elements(CALL("gt.Scalar", TENSOR(x), INT(0)), OPD_BOOL, VALUES(0, 0, 1));
  }
}

static void a_refusal_names_the_argument_and_the_cause(void **state) {
  opd_ctx *cx = *state;
  opd_value bytes = TENSOR(test_vector(cx, OPD_U8, VALUES(1, 2)));
  opd_value bools = TENSOR(test_vector(cx, OPD_BOOL, VALUES(1, 0)));
  opd_value three = TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2, 3)));
  assert_refused(CALL("mul.Tensor", bytes, three),
                 "argument 'other': shape [3] does not broadcast with shape [2] of 'self'");
  assert_refused(CALL("add.Tensor", bytes, bytes, REAL(0.5)),
                 "argument 'alpha': a float needs a floating-point result, not uint8");
  assert_refused(CALL("add.Tensor", bytes, bytes, NO),
                 "argument 'alpha': a bool needs a bool result, not uint8");
  assert_refused(CALL("add.Tensor", bytes, bytes, INT(256)),
                 "argument 'alpha': 256 cannot be converted to uint8 without overflow");
  assert_refused(CALL("sub.Tensor", bytes, bools, INT(1)),
                 "argument 'other': expected a numeric dtype, got bool");
  assert_refused(CALL("neg", bools), "argument 'self': dtype bool is not supported");
  assert_refused(CALL("pow.Tensor_Scalar", bytes, INT(-1)),
                 "argument 'exponent': integers cannot be raised to a negative integer");
  assert_refused(CALL("gelu", three, TEXT("fast")),
                 "argument 'approximate': expected 'none' or 'tanh', got 'fast'");
  assert_refused(CALL("where.self", three, three, three),
                 "argument 'condition': expected dtype bool, got float32");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(every_build_matches_a_plain_reference),
      KERNEL_TEST(a_result_does_not_depend_on_its_position),
      KERNEL_TEST(where_chooses_in_every_dtype),
      KERNEL_TEST(any_byte_but_zero_is_true),
      KERNEL_TEST(a_lower_rank_of_operand_promotes_only_to_a_higher_category),
      KERNEL_TEST(a_scalar_is_rounded_to_16_bits_for_add_but_not_for_mul_or_div),
      KERNEL_TEST(nan_passes_through_relu_and_fails_comparisons),
      KERNEL_TEST(a_refusal_names_the_argument_and_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
