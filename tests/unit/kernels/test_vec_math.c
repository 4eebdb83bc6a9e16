/* The error bounds that cpu/vec_math.h states, against libm in double precision. */
#include <float.h>

#include "cpu/vec_math.h"
#include "loops.h"
#include "support.h"

enum { BLOCK = 4096, BIT_STEP = 16411 /* a prime, so that the samples vary in every bit */ };

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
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
  } else if (x == 0 || isinf((float)want)) {
    right = got == (float)want && !signbit(got) == !signbit(want);
  } else {
    double allowed = b->ulps * ldexp(FLT_EPSILON, ilogb(fmax(fabs(want), FLT_MIN)));
    if (x < 0 && b->of_negative_x > 0) allowed = fmax(-x * b->of_negative_x, FLT_TRUE_MIN);
    right = fabs(got - want) <= (isinf(x) ? 0 : allowed);
  }
  if (!right) fail_msg("%s at %a: got %a, expected %a", opd_cpu_capability(), x, got, want);
}

static void check_block(opd_loop *loop, const bound *b, const float *x, int count) {
  float y[BLOCK];
  loop(count, y, (opd_run[]){{x, -1}, {x, -1}, {x, -1}}, (opd_scalar[OPD_MAX_PARAMS]){0});
  for (int i = 0; i < count; i++) assert_within(b, x[i], y[i]);
}

static void check(opd_loop *loop, bound b) {
  static const float edges[] = {0,        -0.0F,    INFINITY,     -INFINITY,     NAN,      1,
                                FLT_MAX,  -FLT_MAX, FLT_TRUE_MIN, -FLT_TRUE_MIN, FLT_MIN,  0.625F,
                                88.7228F, 88.7229F, -87.3366F,    -103.97F,      -103.98F, -104};
  check_block(loop, &b, edges, sizeof edges / sizeof *edges);
  float x[BLOCK];
  for (uint64_t bits = 0; bits <= UINT32_MAX;) {
    for (int i = 0; i < BLOCK; i++, bits += BIT_STEP) memcpy(&x[i], &(uint32_t){(uint32_t)bits}, 4);
    check_block(loop, &b, x, BLOCK);
  }
}

#define CHECK(name, ...) \
  FOR_EACH_CAPABILITY() check(opd_cpu_functions->name.of[OPD_F32], (bound){name, __VA_ARGS__})

static void exp_keeps_its_bound(void **state) {
  (void)state;
  CHECK(exp, 1.5);
}

static void log_keeps_its_bound(void **state) {
  (void)state;
  CHECK(log, 1);
}

static void tanh_keeps_its_bound(void **state) {
  (void)state;
  CHECK(tanh, 1.5);
}

static void sigmoid_keeps_its_bound(void **state) {
  (void)state;
  CHECK(sigmoid, 2.5);
}

static void both_forms_of_gelu_keep_their_bounds(void **state) {
  (void)state;
  CHECK(gelu, 3, 1e-7);
  CHECK(gelu_tanh, 2.5, 1e-7);
}

static void erf_loop(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS],
                     const opd_scalar params[OPD_MAX_PARAMS]) {
  (void)params;
  for (int64_t i = 0; i < n; i++)
    ((float *)out)[i] = opd_vf32_erf(opd_vf32_splat(((const float *)in[0].at)[i]))[0];
}

static void erf_keeps_its_bound(void **state) {
  (void)state;
  check(erf_loop, (bound){erf, 1.5});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(exp_keeps_its_bound),
      cmocka_unit_test(log_keeps_its_bound),
      cmocka_unit_test(tanh_keeps_its_bound),
      cmocka_unit_test(sigmoid_keeps_its_bound),
      cmocka_unit_test(both_forms_of_gelu_keep_their_bounds),
      cmocka_unit_test(erf_keeps_its_bound),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
