/* division.c: the loops of quotients and remainders. */
#include "cpu/map.h"
#include "cpu/vec_sleef.h"

OPD_MAP_HOT_FLOATS(div, a / b)
OPD_MAP_HOT_FLOATS(div_by, a / p)

/* C's fmod, then Python's % and //, whose remainder has the divisor's sign. The quotient is worked
 * out from the remainder, since the floor of a rounded a / b can be one too high.
 * SLEEF's fmod is exact only within a range, so the C library's does the other lanes. */
/* NOLINTBEGIN(bugprone-macro-parentheses): V is a type. */
#define DIVISIONS(V, suffix, lanes, scalar_fmod)                                                 \
  static V truncated_rest##suffix(V a, V b) {                                                    \
    V rest = OPD_SLEEF(fmod, , a, b);                                                            \
    V size = OPD_ABS(b);                                                                         \
    __auto_type is_usual = (OPD_ABS(a) < size * 0x1p60F) & (size > 0x1p-60F) & (size < 0x1p60F); \
    if (!OPD_ANY(~is_usual)) return rest;                                                        \
    for (int i = 0; i < lanes; i++) rest[i] = is_usual[i] ? rest[i] : scalar_fmod(a[i], b[i]);   \
    return rest;                                                                                 \
  }                                                                                              \
  static V floored_rest##suffix(V a, V b) {                                                      \
    V rest = truncated_rest##suffix(a, b);                                                       \
    return OPD_SELECT((rest != 0) & ((b < 0) ^ (rest < 0)), rest + b, rest);                     \
  }                                                                                              \
  static V floored_quotient##suffix(V a, V b) {                                                  \
    V one = OPD_SPLAT(a, 1);                                                                     \
    V plain = a / b;                                                                             \
    V rest = truncated_rest##suffix(a, b);                                                       \
    V near = (a - rest) / b - OPD_WHERE((rest != 0) & ((b < 0) ^ (rest < 0)), one);              \
    V whole = opd_floor##suffix(near);                                                           \
    whole += OPD_WHERE(near - whole > 0.5F, one);                                                \
    return OPD_SELECT(b == 0, plain,                                                             \
                      OPD_SELECT(near == 0, OPD_AS(a, OPD_SIGN_BIT(plain)), whole));             \
  }
/* NOLINTEND(bugprone-macro-parentheses) */
DIVISIONS(opd_vf32, _vf32, OPD_VF32_LANES, fmodf)
DIVISIONS(opd_vf64, _vf64, OPD_VF64_LANES, fmod)

OPD_MAP_FLOATS(fmod, OPD_CALL(truncated_rest, a, b))
OPD_MAP_FLOATS(remainder, OPD_CALL(floored_rest, a, b))
OPD_MAP_FLOATS(floor_div, OPD_CALL(floored_quotient, a, b))
OPD_MAP_FLOATS(floor_div_by, OPD_CALL(floored_quotient, a, p))
OPD_MAP_FLOATS(trunc_div, OPD_CALL(opd_trunc, a / b))
OPD_MAP_FLOATS(trunc_div_by, OPD_CALL(opd_trunc, a / p))

/* The operators refuse a divisor of 0, but another stream may write one meanwhile. The lowest
 * int64 over -1 would trap too. */
OPD_INLINE bool may_trap(int64_t divisor) { return divisor == 0 || divisor == -1; }

OPD_INLINE int64_t integer_rest(int64_t a, int64_t b, bool floors) {
  int64_t rest = may_trap(b) ? 0 : a % b;
  return rest + (b & -(int64_t)(floors & (rest != 0) & ((rest ^ b) < 0)));
}

OPD_INLINE uint64_t integer_quotient(int64_t a, int64_t b, bool floors) {
  if (may_trap(b)) return -OPD_WRAP(a);
  return OPD_WRAP(a / b - (floors & (a % b != 0) & ((a ^ b) < 0)));
}

OPD_MAP_INTEGERS(fmod, integer_rest(a, b, false))
OPD_MAP_INTEGERS(remainder, integer_rest(a, b, true))
OPD_MAP_INTEGERS(trunc_div, integer_quotient(a, b, false))
OPD_MAP_INTEGERS(floor_div, integer_quotient(a, b, true))

OPD_CPU_EXPORT(division) = {
    .div = {{OPD_FLOAT_LOOPS(div)}},
    .div_by = {{OPD_FLOAT_LOOPS(div_by)}},
    .floor_div = {{OPD_NUMBER_LOOPS(floor_div)}},
    .floor_div_by = {{OPD_FLOAT_LOOPS(floor_div_by)}},
    .trunc_div = {{OPD_NUMBER_LOOPS(trunc_div)}},
    .trunc_div_by = {{OPD_FLOAT_LOOPS(trunc_div_by)}},
    .remainder = {{OPD_NUMBER_LOOPS(remainder)}},
    .fmod = {{OPD_NUMBER_LOOPS(fmod)}},
};
