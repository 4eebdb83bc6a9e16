/* vec_float.h: operations that suit both opd_vf32 and opd_vf64, so that one expression serves both.
 * They are macros, and may evaluate an argument more than once. */
#ifndef OPD_CPU_VEC_FLOAT_H
#define OPD_CPU_VEC_FLOAT_H

#include "cpu/vec.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and fragments. */

/* One of two things, by the type of `like`. Both must compile, so they are mostly functions. */
#define OPD_BY_WIDTH(like, narrow, wide) _Generic(like, opd_vf32 : narrow, opd_vf64 : wide)
/* Calls NAME_vf32 or NAME_vf64. */
#define OPD_CALL(name, ...) \
  OPD_BY_WIDTH(OPD_FIRST(__VA_ARGS__, ), name##_vf32, name##_vf64)(__VA_ARGS__)
#define OPD_FIRST(first, ...) first

#define OPD_SPLAT(like, x) \
  OPD_BY_WIDTH(like, opd_vf32_splat((float)(x)), opd_vf64_splat((double)(x)))
/* A lane's bits as an integer, which is also the type of a comparison. */
#define OPD_BITS(x) ((__typeof__((x) < 0))(x))
#define OPD_AS(like, bits) ((__typeof__(+(like)))(bits))

#define OPD_SELECT(mask, a, b) \
  OPD_AS(a, opd_vi32_select((opd_vi32)(mask), (opd_vi32)(a), (opd_vi32)(b)))
#define OPD_ANY(mask) opd_vi32_any((opd_vi32)(mask))
/* `x` where `mask` holds, else +0. */
#define OPD_WHERE(mask, x) OPD_AS(x, (mask)&OPD_BITS(x))
#define OPD_SIGN_BIT(x) (OPD_BITS(x) & OPD_BITS(OPD_SPLAT(x, -0.0)))
#define OPD_ABS(x) OPD_AS(x, OPD_BITS(x) & ~OPD_BITS(OPD_SPLAT(x, -0.0)))
/* `magnitude` with the sign bit of `x` added. */
#define OPD_WITH_SIGN(magnitude, x) OPD_AS(x, OPD_BITS(magnitude) | OPD_SIGN_BIT(x))
#define OPD_FMA(a, b, c) OPD_BY_WIDTH(a, opd_vf32_fma, opd_vf64_fma)(a, b, c)

/* Defines the functions for OPD_CALL. `whole` is the power of 2 from which there are no fractions,
 * so adding it rounds. */
#ifdef OPD_VEC_ROUND
#define OPD_ROUNDINGS(V, suffix, kind, whole)                                         \
  OPD_INLINE V opd_round##suffix(V x) { return OPD_VEC_ROUND(kind, x, NEAREST_INT); } \
  OPD_INLINE V opd_floor##suffix(V x) { return OPD_VEC_ROUND(kind, x, NEG_INF); }     \
  OPD_INLINE V opd_ceil##suffix(V x) { return OPD_VEC_ROUND(kind, x, POS_INF); }      \
  OPD_INLINE V opd_trunc##suffix(V x) { return OPD_VEC_ROUND(kind, x, ZERO); }
#else
#define OPD_ROUNDINGS(V, suffix, kind, whole)                                      \
  OPD_INLINE V opd_round##suffix(V x) {                                            \
    V size = OPD_ABS(x);                                                           \
    return OPD_WITH_SIGN(OPD_SELECT(size < whole, size + whole - whole, size), x); \
  }                                                                                \
  OPD_INLINE V opd_floor##suffix(V x) {                                            \
    V near = opd_round##suffix(x);                                                 \
    return near - OPD_WHERE(near > x, OPD_SPLAT(x, 1));                            \
  }                                                                                \
  OPD_INLINE V opd_ceil##suffix(V x) { return -opd_floor##suffix(-x); }            \
  OPD_INLINE V opd_trunc##suffix(V x) { return OPD_WITH_SIGN(opd_floor##suffix(OPD_ABS(x)), x); }
#endif
OPD_ROUNDINGS(opd_vf32, _vf32, ps, 0x1p23F)
OPD_ROUNDINGS(opd_vf64, _vf64, pd, 0x1p52)

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
