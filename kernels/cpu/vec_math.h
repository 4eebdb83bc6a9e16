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

/* e^(x - n ln 2), where n is the whole number nearest to x / ln 2. */
OPD_INLINE opd_vf32 opd_vf32_exp_of_rest(opd_vf32 x, opd_vf32 n) {
  static const float series[] = {
      0.00138207444F, 0.0083686756F, 0.0416682661F, 0.166665211F, 0.49999994F, 1, 1};
  opd_vf32 r = opd_vf32_fma(n, opd_vf32_splat(-OPD_LN2_HIGH), x);
  return OPD_POLYNOMIAL(opd_vf32_fma(n, opd_vf32_splat(-OPD_LN2_LOW), r), series);
}

/* Within 1.5 ULP. */
OPD_INLINE opd_vf32 opd_vf32_exp(opd_vf32 x) {
  x = opd_vf32_min(opd_vf32_splat(89), opd_vf32_max(opd_vf32_splat(-104), x));
  opd_vf32 n =
      opd_vf32_fma(x, opd_vf32_splat(OPD_LOG2_E), opd_vf32_splat(OPD_ROUNDER)) - OPD_ROUNDER;
  return opd_vf32_scale(opd_vf32_exp_of_rest(x, n), n);
}

/* 1 + e^x, which is cheaper than e^x as no subnormal counts. It overflows early, from 88.37. */
OPD_INLINE opd_vf32 opd_vf32_one_plus_exp(opd_vf32 x) {
  x = opd_vf32_min(opd_vf32_splat(89), opd_vf32_max(opd_vf32_splat(-20), x));
  opd_vf32 biased = opd_vf32_fma(x, opd_vf32_splat(OPD_LOG2_E), opd_vf32_splat(OPD_ROUNDER + 127));
  return opd_vf32_fma(opd_vf32_exp_of_rest(x, biased - (OPD_ROUNDER + 127)),
                      (opd_vf32)((opd_vu32)biased << 23), opd_vf32_splat(1));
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
  opd_vf32 far = 1 - 2 / opd_vf32_one_plus_exp(a + a);
  return opd_vf32_with_sign(opd_vf32_select(a < 0.625F, near, far), x);
}

/* Within 3 ULP. The smallest results are e^x, and survive although e^-x overflows. */
OPD_INLINE opd_vf32 opd_vf32_sigmoid(opd_vf32 x) {
  opd_vf32 y = 1 / opd_vf32_one_plus_exp(-x);
  opd_vi32 tiny = x < -87;
  return opd_vi32_any(tiny) ? opd_vf32_select(tiny, opd_vf32_exp(x), y) : y;
}

/* Within 3.5 ULP for positive x, and within 2e-7 |x| for negative x. As in PyTorch, minus infinity
 * gives NaN. */
OPD_INLINE opd_vf32 opd_vf32_silu(opd_vf32 x) { return x / opd_vf32_one_plus_exp(-x); }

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

/* The normal distribution's tail from `a` up, within 1e-7, and 0 for a large `a`. */
#ifdef OPD_VEC_HAS_LOOKUP
OPD_INLINE opd_vf32 opd_vf32_normal_tail(opd_vf32 a) {
  /* Column k is a polynomial in a - k * width. The last column is 0. */
  static const float pieces[6][16] = {
      {-0.009558479F, -0.0066824188F, 0.00010937057F, 0.0052321586F, 0.005830761F, 0.0032776322F,
       0.00047015294F, -0.00096061657F, -0.0011022564F, -0.00072030956F, -0.00034408388F,
       -0.00012931834F, -3.951756e-05F, -9.998178e-06F, -2.1177261e-06F},
      {-0.00014635769F, -0.016385492F, -0.02280011F, -0.017163577F, -0.0060958527F, 0.0026880985F,
       0.0060830098F, 0.005398027F, 0.003329587F, 0.0015926238F, 0.00061646546F, 0.00019730139F,
       5.287877e-05F, 1.196478e-05F, 2.298535e-06F},
      {0.066509865F, 0.053258788F, 0.021959273F, -0.009379216F, -0.026982063F, -0.028839733F,
       -0.021490408F, -0.012492282F, -0.0059092403F, -0.0023224987F, -0.00076758553F,
       -0.00021495284F, -5.1266925e-05F, -1.0451918e-05F, -1.8263923e-06F},
      {-1.0657598e-06F, 0.06971805F, 0.11292533F, 0.11918F, 0.09713826F, 0.064488366F, 0.035707846F,
       0.016700719F, 0.006647699F, 0.002263004F, 0.0006610245F, 0.00016607127F, 3.5947785e-05F,
       6.7131054e-06F, 1.0826592e-06F},
      {-0.39894226F, -0.37185508F, -0.30113745F, -0.21187665F, -0.1295176F, -0.06878628F,
       -0.031739652F, -0.012724182F, -0.004431848F, -0.001341119F, -0.00035259593F, -8.054062e-05F,
       -1.598382e-05F, -2.7559697e-06F, -4.1285443e-07F},
      {0.5F, 0.35383025F, 0.22662735F, 0.13029452F, 0.0668072F, 0.030396359F, 0.012224471F,
       0.004332448F, 0.0013498982F, 0.0003690787F, 8.8417466e-05F, 1.8536823e-05F, 3.3977037e-06F,
       5.440511e-07F, 7.605169e-08F},
  };
  const float width = 0.375F;
  a = opd_vf32_min(a, opd_vf32_splat(15 * width));
  opd_vf32 k = opd_vf32_fma(a, opd_vf32_splat(1 / width), opd_vf32_splat(OPD_ROUNDER));
  opd_vf32 r = opd_vf32_fma(k - OPD_ROUNDER, opd_vf32_splat(-width), a);
  opd_vf32 sum = opd_vf32_lookup(pieces[0], (opd_vi32)k);
  OPD_UNROLL
  for (int i = 1; i < 6; i++) sum = opd_vf32_fma(sum, r, opd_vf32_lookup(pieces[i], (opd_vi32)k));
  return sum;
}
#else
OPD_INLINE opd_vf32 opd_vf32_normal_tail(opd_vf32 a) {
  static const float log2_of_twice[] = {-2.36229971e-06F, 3.39600629e-05F, -0.000161736505F,
                                        -0.000192428881F, 0.00713058468F,  -0.0525383353F,
                                        -0.459196031F,    -1.15110636F};
  static const float exp2_series[] = {0.000153264613F,
                                      0.00133908063F,
                                      0.00961850584F,
                                      0.0555035993F,
                                      0.240226477F,
                                      0.693147182F,
                                      1};
  opd_vf32 y = opd_vf32_max(a * OPD_POLYNOMIAL(a, log2_of_twice), opd_vf32_splat(-126));
  opd_vf32 n =
      y + (OPD_ROUNDER + 126); /* ends in the exponent field of 2^(y - 1): 0 at the limit */
  return OPD_POLYNOMIAL(y - (n - (OPD_ROUNDER + 126)), exp2_series) * (opd_vf32)((opd_vu32)n << 23);
}
#endif

/* Within 3 ULP for positive x, and within 1e-7 |x| for negative x. As in PyTorch, minus infinity
 * gives NaN. */
OPD_INLINE opd_vf32 opd_vf32_gelu(opd_vf32 x) {
  opd_vf32 tail = opd_vf32_normal_tail(opd_vf32_abs(x));
  return x * opd_vf32_select(x < 0, tail, 1 - tail);
}

/* gelu's approximation by tanh, as x / (1 + e^-2u), which doesn't cancel. Within 2.5 ULP of that
 * formula for positive x, and within 1e-7 |x| for negative x. */
OPD_INLINE opd_vf32 opd_vf32_gelu_tanh(opd_vf32 x) {
  static const float minus_2u_over_x[] = {-1.59576912F * 0.044715F, -1.59576912F};
  return x / opd_vf32_one_plus_exp(x * OPD_POLYNOMIAL(x * x, minus_2u_over_x));
}

#endif
