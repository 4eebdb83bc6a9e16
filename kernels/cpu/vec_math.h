/* vec_math.h: the hot transcendental functions, on vectors of float32.
 *
 * The bounds hold for every input in every build, subnormal ones included. NaN gives NaN, and zeros
 * and infinities give what libm gives. The polynomials are minimax fits, highest power first. */
#ifndef OPD_CPU_VEC_MATH_H
#define OPD_CPU_VEC_MATH_H

#include "cpu/vec.h"

OPD_INLINE opd_vf32 opd_vf32_horner(opd_vf32 x, const float *coefficients, size_t count) {
  opd_vf32 sum = opd_vf32_splat(coefficients[0]);
  OPD_UNROLL
  for (size_t i = 1; i < count; i++) sum = opd_vf32_fma(sum, x, opd_vf32_splat(coefficients[i]));
  return sum;
}
#define OPD_POLYNOMIAL(x, coefficients) \
  opd_vf32_horner(x, coefficients, sizeof(coefficients) / sizeof(float))

/* `magnitude`, which is not negative, with the sign of `x`. */
OPD_INLINE opd_vf32 opd_vf32_with_sign(opd_vf32 magnitude, opd_vf32 x) {
  return (opd_vf32)((opd_vi32)magnitude | ((opd_vi32)x & INT32_MIN));
}

/* ln 2 in two parts. The first has so few bits that its product with an exponent is exact. */
#define OPD_LN2_HIGH 0.693359375F
#define OPD_LN2_LOW (-2.12194440e-4F)
#define OPD_LOG2_E 1.44269504F

/* Within 1.5 ULP. e^x = 2^n e^r, where |r| is at most ln 2 / 2. */
OPD_INLINE opd_vf32 opd_vf32_exp(opd_vf32 x) {
  static const float series[] = {
      0.00138207444F, 0.0083686756F, 0.0416682661F, 0.166665211F, 0.49999994F, 1, 1};
  x = opd_vf32_min(opd_vf32_splat(89), opd_vf32_max(opd_vf32_splat(-104), x));
  opd_vf32 n =
      opd_vf32_fma(x, opd_vf32_splat(OPD_LOG2_E), opd_vf32_splat(OPD_ROUNDER)) - OPD_ROUNDER;
  opd_vf32 r = opd_vf32_fma(n, opd_vf32_splat(-OPD_LN2_HIGH), x);
  r = opd_vf32_fma(n, opd_vf32_splat(-OPD_LN2_LOW), r);
  return opd_vf32_scale(OPD_POLYNOMIAL(r, series), n);
}

/* 2^x for x up to 0, for the functions that come by a logarithm. A NaN gives 0. */
OPD_INLINE opd_vf32 opd_vf32_exp2_of_negative(opd_vf32 x) {
  static const float series[] = {0.000153264613F,
                                 0.00133908063F,
                                 0.00961850584F,
                                 0.0555035993F,
                                 0.240226477F,
                                 0.693147182F,
                                 1};
  x = opd_vf32_max(x, opd_vf32_splat(-160));
  opd_vf32 n = x + OPD_ROUNDER - OPD_ROUNDER;
  return opd_vf32_scale(OPD_POLYNOMIAL(x - n, series), n);
}

/* Within 1 ULP. x = 2^n (1 + f), where 1 + f is between the square roots of 1/2 and 2. */
OPD_INLINE opd_vf32 opd_vf32_log(opd_vf32 x) {
  static const float series[] = {-0.0763643906F, 0.127622172F,  -0.131596103F,
                                 0.1420158F,     -0.166234091F, 0.200012416F,
                                 -0.250008196F,  0.333333313F,  -0.5F};
  opd_vi32 subnormal = x < 0x1p-126F;
  opd_vu32 bits = (opd_vu32)opd_vf32_select(subnormal, x * 0x1p23F, x);
  opd_vi32 exponent = (opd_vi32)(bits - 0x3f3504f3) >> 23;
  opd_vf32 f = (opd_vf32)(bits - ((opd_vu32)exponent << 23)) - 1;
  opd_vf32 n = __builtin_convertvector(exponent - (subnormal & 23), opd_vf32);
  opd_vf32 rest = opd_vf32_fma(f * f, OPD_POLYNOMIAL(f, series), n * OPD_LN2_LOW);
  opd_vf32 y = opd_vf32_fma(n, opd_vf32_splat(OPD_LN2_HIGH), f + rest);
  y = opd_vf32_select(x < INFINITY, y, x);
  y = opd_vf32_select(x < 0, opd_vf32_splat(NAN), y);
  return opd_vf32_select(x == 0, opd_vf32_splat(-INFINITY), y);
}

/* Within 1.5 ULP. Near 0, 1 - 2 / (e^2x + 1) would cancel, so a series serves there. */
OPD_INLINE opd_vf32 opd_vf32_tanh(opd_vf32 x) {
  static const float series[] = {-0.0056922962F, 0.0206281673F, -0.0537365153F, 0.133314058F,
                                 -0.333332807F};
  opd_vf32 a = opd_vf32_abs(x);
  opd_vf32 square = a * a;
  opd_vf32 near = opd_vf32_fma(a * square, OPD_POLYNOMIAL(square, series), a);
  opd_vf32 far = 1 - 2 / (opd_vf32_exp(a + a) + 1);
  return opd_vf32_with_sign(opd_vf32_select(a < 0.625F, near, far), x);
}

/* Within 2.5 ULP. e^-|x| cannot overflow, so the smallest results survive. */
OPD_INLINE opd_vf32 opd_vf32_sigmoid(opd_vf32 x) {
  opd_vf32 e = opd_vf32_exp(-opd_vf32_abs(x));
  return opd_vf32_select(x < 0, e, opd_vf32_splat(1)) / (1 + e);
}

/* Within 1.5 ULP. From 1 up, the fit is to the logarithm of 1 - erf. */
OPD_INLINE opd_vf32 opd_vf32_erf(opd_vf32 x) {
  static const float series[] = {7.80690316e-05F, -0.00079978531F, 0.0051871622F, -0.0268533472F,
                                 0.112835787F,    -0.37612626F,    0.128379166F};
  static const float tail[] = {-1.41316605e-05F, 0.000352313131F, -0.00376459584F, 0.024025403F,
                               -0.106549017F,    -0.634958327F,   -0.128697157F};
  opd_vf32 a = opd_vf32_min(opd_vf32_splat(4), opd_vf32_abs(x));
  opd_vf32 near = opd_vf32_fma(a, OPD_POLYNOMIAL(a * a, series), a);
  opd_vf32 far = 1 - opd_vf32_exp(opd_vf32_fma(a, OPD_POLYNOMIAL(a, tail), -a));
  return opd_vf32_with_sign(opd_vf32_select(a < 1, near, far), x);
}

/* x times the normal distribution function, whose tail is fitted by its logarithm. Within 2.5 ULP
 * for positive x, and within 1e-7 |x| for negative x. As in PyTorch, minus infinity gives NaN. */
OPD_INLINE opd_vf32 opd_vf32_gelu(opd_vf32 x) {
  static const float log2_of_both_tails[] = {-2.36229971e-06F, 3.39600629e-05F, -0.000161736505F,
                                             -0.000192428881F, 0.00713058468F,  -0.0525383353F,
                                             -0.459196031F,    -1.15110636F};
  opd_vf32 a = opd_vf32_abs(x);
  opd_vf32 tail = 0.5F * opd_vf32_exp2_of_negative(a * OPD_POLYNOMIAL(a, log2_of_both_tails));
  return x * opd_vf32_select(x < 0, tail, 1 - tail);
}

/* gelu's approximation by tanh, as x / (1 + e^-2u), which doesn't cancel. Within 2.5 ULP of that
 * formula for positive x, and within 1e-7 |x| for negative x. */
OPD_INLINE opd_vf32 opd_vf32_gelu_tanh(opd_vf32 x) {
  static const float minus_2u_over_x[] = {-1.59576912F * 0.044715F, -1.59576912F};
  return x / (1 + opd_vf32_exp(x * OPD_POLYNOMIAL(x * x, minus_2u_over_x)));
}

#endif
