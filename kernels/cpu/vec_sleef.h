/* vec_sleef.h: SLEEF's functions, on the vectors of the capability being built. */
#ifndef OPD_CPU_VEC_SLEEF_H
#define OPD_CPU_VEC_SLEEF_H

#include <sleef.h>

#include "cpu/vec_float.h"

/* The names carry the instruction set, so that SLEEF makes no choice of its own at run time. */
#if OPD_VEC_BYTES == 64
#define OPD_SLEEF_NAMES(name, ulps) name##f16_##ulps##avx512f, name##d8_##ulps##avx512f
#elif OPD_VEC_BYTES == 32
#define OPD_SLEEF_NAMES(name, ulps) name##f8_##ulps##avx2, name##d4_##ulps##avx2
#elif defined(OPD_X86)
#define OPD_SLEEF_NAMES(name, ulps) name##f4_##ulps##sse2, name##d2_##ulps##sse2
#else
#define OPD_SLEEF_NAMES(name, ulps) name##f4_##ulps##advsimd, name##d2_##ulps##advsimd
#endif

/* OPD_SLEEF(pow, u10, a, b), for either type of vector. `ulps` is the error bound as SLEEF spells
 * it, in tenths, and is empty for an exact function. */
#define OPD_SLEEF(name, ulps, ...) \
  OPD_SLEEF_CALL(OPD_FIRST(__VA_ARGS__, ), OPD_SLEEF_NAMES(Sleef_##name, ulps), (__VA_ARGS__))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `arguments` has them. */
#define OPD_SLEEF_CALL(like, names, arguments) OPD_AS(like, OPD_BY_WIDTH(like, names) arguments)

/* For OPD_CALL. In float64 SLEEF overflows a little early, as for the largest number to the power
 * of 1, so the C library does its infinities again. */
OPD_INLINE opd_vf32 opd_pow_vf32(opd_vf32 x, opd_vf32 y) { return OPD_SLEEF(pow, u10, x, y); }
static inline opd_vf64 opd_pow_vf64(opd_vf64 x, opd_vf64 y) {
  opd_vf64 z = OPD_SLEEF(pow, u10, x, y);
  if (!OPD_ANY(OPD_ABS(z) == INFINITY)) return z;
  for (int i = 0; i < OPD_VF64_LANES; i++) z[i] = isinf(z[i]) ? pow(x[i], y[i]) : z[i];
  return z;
}

#endif
