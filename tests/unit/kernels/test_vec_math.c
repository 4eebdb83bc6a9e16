/* The error bounds that docs/operators.md states, against libm in a wider type. */
#include <float.h>
#include <math.h>

#include "loops.h"
#include "support.h"

enum { BLOCK = 4096, BIT_STEP = 65521 /* a prime, so that the samples vary in every bit */ };

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double gelu(double x) { return 0.5 * erfc(-x * M_SQRT1_2) * x; }
static double gelu_tanh(double x) {
  return x * sigmoid(sqrt(8 / M_PI) * (x + 0.044715 * x * x * x));
}

typedef struct {
  double (*exact)(double);
  double ulps;
  double of_negative_x; /* if set, the bound for negative x, as a fraction of |x| */
} bound;

static void assert_within(const bound *b, float x, float got) {
  double want = b->exact(x);
  bool right;
  if (isnan(want)) {
    right = isnan(got);
  } else if (x == 0 || isinf(x) || isinf((float)want)) {
    right = got == (float)want && !signbit(got) == !signbit(want);
  } else {
    double allowed = b->ulps * ldexp(FLT_EPSILON, ilogb(fmax(fabs(want), FLT_MIN)));
    if (x < 0 && b->of_negative_x > 0) allowed = fmax(-x * b->of_negative_x, FLT_TRUE_MIN);
    right = fabs(got - want) <= allowed;
  }
  if (!right) fail_msg("%s at %a: got %a, expected %a", opd_cpu_capability(), x, got, want);
}

static void check_block(opd_loop *loop, const bound *b, const float *x, int count) {
  float y[BLOCK];
  loop(count, y, (opd_run[]){{x, -1}, {x, -1}, {x, -1}}, (opd_scalar[OPD_MAX_PARAMS]){0});
  for (int i = 0; i < count; i++) assert_within(b, x[i], y[i]);
}

static void check(opd_loop *loop, bound b) {
  static const float edges[] = {0,        -0.0F,     INFINITY,     -INFINITY,     NAN,     1,
                                FLT_MAX,  -FLT_MAX,  FLT_TRUE_MIN, -FLT_TRUE_MIN, FLT_MIN, 0.625F,
                                0x1p20F,  0x1p61F,   89.4F,        -89.4F,        -88,     88.7228F,
                                88.7229F, -87.3366F, -103.97F,     -103.98F,      -104};
  check_block(loop, &b, edges, sizeof edges / sizeof *edges);
  float x[BLOCK];
  for (uint64_t bits = 0; bits <= UINT32_MAX;) {
    for (int i = 0; i < BLOCK; i++, bits += BIT_STEP) memcpy(&x[i], &(uint32_t){(uint32_t)bits}, 4);
    check_block(loop, &b, x, BLOCK);
  }
}

#define CHECK(name, ...) check(opd_cpu_functions->name.of[OPD_F32], (bound){name, __VA_ARGS__})

static void activations_keep_their_bounds(void **state) {
  (void)state;
  FOR_EACH_CAPABILITY() {
    CHECK(sigmoid, 3);
    CHECK(silu, 3.5, 2e-7);
    CHECK(gelu, 3, 1e-7);
    CHECK(gelu_tanh, 2.5, 1e-7);
  }
}

/* clang-format off */
#define FUNCTIONS(X) /* name, ULP in float32, ULP in float64 */ \
  X(exp, 1.5, 1) X(expm1, 1, 1) X(log, 1, 1) X(log2, 3.5, 3.5) X(log10, 1, 1) X(log1p, 1, 1) \
  X(sin, 3.5, 3.5) X(cos, 3.5, 3.5) X(tan, 3.5, 3.5) X(erf, 1.5, 1.5) \
  X(asin, 3.5, 3.5) X(acos, 3.5, 3.5) X(atan, 3.5, 3.5) \
  X(sinh, 3.5, 3.5) X(cosh, 3.5, 3.5) X(tanh, 1.5, 3.5) \
  X(asinh, 1.5, 1.5) X(acosh, 1.5, 1.5) X(atanh, 1.5, 1.5)
/* clang-format on */

static void functions_keep_their_bounds_in_float32(void **state) {
  (void)state;
#define IN_FLOAT32(name, ulps, wide_ulps) CHECK(name, ulps);
  FOR_EACH_CAPABILITY() { FUNCTIONS(IN_FLOAT32) }
}

/* Edges, then by turns any bits at all and numbers of a usual size. */
static double sample(int i) {
  static const double edges[] = {0,     -0.0,   INFINITY, -INFINITY, NAN,     1,
                                 -1,    0.5,    DBL_MAX,  -DBL_MAX,  DBL_MIN, DBL_TRUE_MIN,
                                 710.4, -710.4, 2.5,      -1.5};
  if (i < (int)(sizeof edges / sizeof *edges)) return edges[i];
  uint64_t bits = (uint64_t)i * 0x9e3779b97f4a7c15U;
  double x;
  memcpy(&x, &bits, sizeof x);
  return i % 2 ? x : ldexp((double)(int64_t)bits, i / 2 % 12 - 66);
}

static void assert_near(const char *name, double x, double got, long double want, double ulps,
                        opd_dtype dtype) {
  bool is_wide = dtype == OPD_F64;
  double rounded = is_wide ? (double)want : (float)want;
  if (isnan(want) ? isnan(got) : got == rounded && !signbit(got) == !signbit(rounded)) return;
  if (isfinite(rounded) && ulps > 0) {
    int exponent = ilogb(fmax(fabs(rounded), is_wide ? DBL_MIN : FLT_MIN));
    if (fabsl(got - want) <= ulps * ldexpl(is_wide ? DBL_EPSILON : FLT_EPSILON, exponent)) return;
  }
  fail_msg("%s, %s, %s at %a: got %a, expected %La", name, opd_dtype_name(dtype),
           opd_cpu_capability(), x, got, want);
}

/* Checks a function of `one` argument, or else of `two`. */
static void check_samples(const char *name, const opd_loops *loops, opd_dtype dtype, double ulps,
                          long double (*one)(long double),
                          long double (*two)(long double, long double)) {
  enum { SIDE = 47, COUNT = SIDE * SIDE };
  static double values[3][COUNT], stored[3][COUNT];
  for (int i = 0; i < COUNT; i++) {
    values[0][i] = sample(one ? i : i % SIDE);
    values[1][i] = sample(i / SIDE);
  }
  for (int k = 0; k < 2; k++) opd_cpu_move->convert(COUNT, stored[k], dtype, values[k], OPD_F64);
  loops->of[dtype](COUNT, stored[2], (opd_run[]){{stored[0], -1}, {stored[1], -1}, {stored[0], -1}},
                   (opd_scalar[OPD_MAX_PARAMS]){0});
  for (int k = 0; k < 3; k++) opd_cpu_move->convert(COUNT, values[k], OPD_F64, stored[k], dtype);
  for (int i = 0; i < COUNT; i++) {
    double x = values[0][i];
    assert_near(name, x, values[2][i], one ? one(x) : two(x, values[1][i]), ulps, dtype);
  }
}

static void functions_keep_their_bounds_in_float64(void **state) {
  (void)state;
#define IN_FLOAT64(name, narrow_ulps, ulps) \
  check_samples(#name, &opd_cpu_functions->name, OPD_F64, ulps, name##l, NULL);
  FOR_EACH_CAPABILITY() { FUNCTIONS(IN_FLOAT64) }
}

static void functions_of_two_keep_their_bounds(void **state) {
  (void)state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_F32; dtype <= OPD_F64; dtype++) {
    check_samples("pow", &opd_cpu_binary->power, dtype, 1, NULL, powl);
    check_samples("atan2", &opd_cpu_functions->atan2, dtype, 1, NULL, atan2l);
  }
}

static void rounding_and_fmod_are_exact(void **state) {
  (void)state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_F32; dtype <= OPD_F64; dtype++) {
    check_samples("floor", &opd_cpu_unary->floor, dtype, 0, floorl, NULL);
    check_samples("ceil", &opd_cpu_unary->ceil, dtype, 0, ceill, NULL);
    check_samples("trunc", &opd_cpu_unary->trunc, dtype, 0, truncl, NULL);
    check_samples("round", &opd_cpu_unary->round, dtype, 0, rintl, NULL);
    check_samples("fmod", &opd_cpu_division->fmod, dtype, 0, NULL, fmodl);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(activations_keep_their_bounds),
      cmocka_unit_test(functions_keep_their_bounds_in_float32),
      cmocka_unit_test(functions_keep_their_bounds_in_float64),
      cmocka_unit_test(functions_of_two_keep_their_bounds),
      cmocka_unit_test(rounding_and_fmod_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
