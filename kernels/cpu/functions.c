/* functions.c: the loops of transcendental functions, and of the activations made from them.
 * In float32 the hot ones are those of vec_math.h. All others are SLEEF's. */

/* These loops are long chains of dependent steps. GCC interleaves two chains only if asked. */
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "cpu/map.h"
#include "cpu/vec_math.h"
#include "cpu/vec_sleef.h"

/* opd_vf32_NAME in float32, and NAME_of_doubles in float64. */
#define OWN(name) OPD_BY_WIDTH(a, opd_vf32_##name, name##_of_doubles)(a)
#define OF_DOUBLES(name, expression) \
  OPD_INLINE opd_vf64 name##_of_doubles(opd_vf64 x) { return expression; }

OF_DOUBLES(exp, OPD_SLEEF(exp, u10, x))
OF_DOUBLES(log, OPD_SLEEF(log, u10, x))
OF_DOUBLES(erf, OPD_SLEEF(erf, u10, x))
OF_DOUBLES(tanh, OPD_SLEEF(tanh, u35, x))
OF_DOUBLES(sigmoid, 1 / (1 + exp_of_doubles(-x)))
OF_DOUBLES(silu, x / (1 + exp_of_doubles(-x)))
OF_DOUBLES(gelu, 0.5 * x * (1 + erf_of_doubles(M_SQRT1_2 * x)))
OF_DOUBLES(gelu_tanh, x / (1 + exp_of_doubles(-M_SQRT2 * M_2_SQRTPI * (x + 0.044715 * x * x * x))))

OPD_MAP_HOT_FLOATS(exp, OWN(exp))
OPD_MAP_FLOATS(log, OWN(log))
OPD_MAP_FLOATS(erf, OWN(erf))
OPD_MAP_HOT_FLOATS(tanh, OWN(tanh))
OPD_MAP_HOT_FLOATS(sigmoid, OWN(sigmoid))
OPD_MAP_HOT_FLOATS(silu, OWN(silu))
OPD_MAP_HOT_FLOATS(gelu, OWN(gelu))
OPD_MAP_HOT_FLOATS(gelu_tanh, OWN(gelu_tanh))

/* sin(x - n pi) for n whole or half, and negated if `odd` has its low bit set. Pi is in three
 * parts, and only a fused multiply-add subtracts the first exactly. */
OPD_INLINE opd_vf32 sine_of_rest(opd_vf32 x, opd_vf32 n, opd_vu32 odd) {
  static const float series[] = {-2.38121e-08F, 2.7520953e-06F, -0.0001984078F, 0.00833333F,
                                 -0.16666667F};
  opd_vf32 r = opd_vf32_fma(n, opd_vf32_splat(-0x1.921fb6p+1F), x);
  r = opd_vf32_fma(n, opd_vf32_splat(0x1.777a5cp-24F), r);
  r = opd_vf32_fma(n, opd_vf32_splat(0x1.ee59dap-49F), r);
  opd_vf32 square = r * r;
  opd_vf32 sine = opd_vf32_fma(r * square, OPD_POLYNOMIAL(square, series), r);
  return (opd_vf32)((opd_vu32)sine ^ (odd << 31));
}

/* The lanes that sine_of_rest can't do. Only the wide builds are sure to fuse. */
OPD_INLINE opd_vi32 is_far(opd_vf32 size) {
  return OPD_VEC_BYTES > 16 ? size > 0x1p20F : opd_vi32_splat(-1);
}

OPD_INLINE opd_vf32 sine_vf32(opd_vf32 x) {
  opd_vf32 size = opd_vf32_abs(x);
  opd_vf32 n = opd_vf32_fma(size, opd_vf32_splat((float)M_1_PI), opd_vf32_splat(OPD_ROUNDER));
  opd_vf32 y = sine_of_rest(size, n - OPD_ROUNDER, (opd_vu32)n ^ ((opd_vu32)x >> 31));
  return opd_vi32_any(is_far(size)) ? opd_vf32_select(is_far(size), OPD_SLEEF(sin, u35, x), y) : y;
}

OPD_INLINE opd_vf32 cosine_vf32(opd_vf32 x) {
  opd_vf32 size = opd_vf32_abs(x);
  opd_vf32 n =
      opd_vf32_fma(size, opd_vf32_splat((float)M_1_PI), opd_vf32_splat(0.5F)) + OPD_ROUNDER;
  opd_vf32 y = sine_of_rest(size, n - OPD_ROUNDER - 0.5F, (opd_vu32)n);
  y = opd_vf32_select(size < 0x1p-12F, opd_vf32_splat(1), y);
  return opd_vi32_any(is_far(size)) ? opd_vf32_select(is_far(size), OPD_SLEEF(cos, u35, x), y) : y;
}

OPD_INLINE opd_vf64 sine_vf64(opd_vf64 x) { return OPD_SLEEF(sin, u35, x); }
OPD_INLINE opd_vf64 cosine_vf64(opd_vf64 x) { return OPD_SLEEF(cos, u35, x); }

OPD_MAP_FLOATS(sin, OPD_CALL(sine, a))
OPD_MAP_FLOATS(cos, OPD_CALL(cosine, a))
OPD_MAP_FLOATS(tan, OPD_SLEEF(tan, u35, a))
OPD_MAP_FLOATS(asin, OPD_SLEEF(asin, u35, a))
OPD_MAP_FLOATS(acos, OPD_SLEEF(acos, u35, a))
OPD_MAP_FLOATS(atan, OPD_SLEEF(atan, u35, a))
OPD_MAP_FLOATS(atan2, OPD_SLEEF(atan2, u10, a, b))
OPD_MAP_FLOATS(atanh, OPD_SLEEF(atanh, u10, a))
OPD_MAP_FLOATS(expm1, OPD_SLEEF(expm1, u10, a))
OPD_MAP_FLOATS(log2, OPD_SLEEF(log2, u35, a))
OPD_MAP_FLOATS(log10, OPD_SLEEF(log10, u10, a))
OPD_MAP_FLOATS(elu, OPD_ANY(a < 0) ? OPD_SELECT(a < 0, OPD_SLEEF(expm1, u10, (a * r)) * p, (a * q))
                                   : (a *q))

/* SLEEF lets these overflow early, so where `is_large` holds they are `large`, a simpler form. */
#define MENDED(name, ulps, is_large, large)                                            \
  MENDED_AS(opd_vf32, mended_##name##_vf32, OPD_SLEEF(name, ulps, x), is_large, large) \
  MENDED_AS(opd_vf64, mended_##name##_vf64, OPD_SLEEF(name, ulps, x), is_large, large) \
  OPD_MAP_FLOATS(name, OPD_CALL(mended_##name, a))
/* NOLINTBEGIN(bugprone-macro-parentheses): V is a type. */
#define MENDED_AS(V, function, usual, is_large, large)             \
  static V function(V x) {                                         \
    V y = usual;                                                   \
    OPD_MAYBE_UNUSED const V size = OPD_ABS(x);                    \
    return OPD_ANY(is_large) ? OPD_SELECT(is_large, large, y) : y; \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

#define LOG_OF_TWICE(x) (OPD_SLEEF(log, u10, x) + OPD_SPLAT(x, M_LN2))
#define EXP_OF_HALF(x) OPD_SLEEF(exp, u10, (x) / 2)
#define HALF_EXP(x) (EXP_OF_HALF(x) / 2 * EXP_OF_HALF(x))

MENDED(log1p, u10, x > 0x1p60F, OPD_SLEEF(log, u10, x))
MENDED(asinh, u10, size > 0x1p60F, OPD_WITH_SIGN(LOG_OF_TWICE(size), x))
MENDED(acosh, u10, size > 0x1p60F, LOG_OF_TWICE(x))
MENDED(sinh, u35, size > 80, OPD_WITH_SIGN(HALF_EXP(size), x))
MENDED(cosh, u35, size > 80, HALF_EXP(size))

#define ENTRY(name) .name = {{OPD_FLOAT_LOOPS(name)}}
OPD_CPU_EXPORT(functions) = {
    ENTRY(exp),     ENTRY(expm1), ENTRY(log),   ENTRY(log2),      ENTRY(log10),
    ENTRY(log1p),   ENTRY(erf),   ENTRY(sin),   ENTRY(cos),       ENTRY(tan),
    ENTRY(asin),    ENTRY(acos),  ENTRY(atan),  ENTRY(atan2),     ENTRY(sinh),
    ENTRY(cosh),    ENTRY(tanh),  ENTRY(asinh), ENTRY(acosh),     ENTRY(atanh),
    ENTRY(sigmoid), ENTRY(silu),  ENTRY(gelu),  ENTRY(gelu_tanh), ENTRY(elu),
};
