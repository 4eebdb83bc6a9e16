/* unary.c: the loops of arithmetic on one tensor. */
#include "cpu/map.h"
#include "cpu/vec_sleef.h"

#define ONE OPD_SPLAT(a, 1)
#define SQRT(x) OPD_BY_WIDTH(x, opd_vf32_sqrt, sqrt_of_doubles)(x)

OPD_INLINE opd_vf64 sqrt_of_doubles(opd_vf64 x) {
  for (int i = 0; i < OPD_VF64_LANES; i++) x[i] = sqrt(x[i]);
  return x;
}

/* These only touch the sign bit, which both 16-bit floats have in the same place. */
#define MAP_SIGNS(name, of_vectors, of_halves)               \
  OPD_VECTOR_LOOP(name##_f32, OPD_F32, opd_vf32, of_vectors) \
  OPD_DOUBLES_LOOP(name##_f64, of_vectors)                   \
  OPD_ELEMENT_LOOP(name##_halves, uint16_t, uint16_t, integer, , of_halves)
#define SIGN_LOOPS(name)                                                         \
  [OPD_F16] = name##_halves, [OPD_BF16] = name##_halves, [OPD_F32] = name##_f32, \
  [OPD_F64] = name##_f64

MAP_SIGNS(abs, OPD_ABS(a), a & 0x7fff)
OPD_MAP_INTEGERS(abs, a > 0 ? OPD_WRAP(a) : -OPD_WRAP(a))
MAP_SIGNS(neg, -a, a ^ 0x8000)
OPD_MAP_INTEGERS(neg, -OPD_WRAP(a))
OPD_MAP_FLOATS(sign, OPD_WHERE(a > 0, ONE) - OPD_WHERE(a < 0, ONE))
OPD_MAP_INTEGERS(sign, a > 0 ? 1 : -(a != 0))
OPD_MAP_BOOL(sign, a)
OPD_MAP_INTEGERS(bit_not, ~OPD_WRAP(a))
OPD_MAP_BOOL(bit_not, !a)
OPD_MAP_HOT_FLOATS(relu, OPD_WHERE(~(a < 0), a))
OPD_MAP_INTEGERS(relu, a > 0 ? a : 0)
OPD_MAP_FLOATS(leaky_relu, OPD_SELECT(a > 0, a, (a * p)))

OPD_MAP_FLOATS(floor, OPD_CALL(opd_floor, a))
OPD_MAP_FLOATS(ceil, OPD_CALL(opd_ceil, a))
OPD_MAP_FLOATS(trunc, OPD_CALL(opd_trunc, a))
OPD_MAP_FLOATS(round, OPD_CALL(opd_round, a))
OPD_MAP_INTEGERS(same, a)

OPD_MAP_HOT_FLOATS(square, (a * a))
OPD_MAP_INTEGERS(square, OPD_WRAP(a) * OPD_WRAP(a))
OPD_MAP_HOT_FLOATS(cube, (a * a * a))
OPD_MAP_FLOATS(reciprocal, 1 / a)
OPD_MAP_FLOATS(inverse_square, 1 / (a * a))
OPD_MAP_FLOATS(sqrt, SQRT(a))
OPD_MAP_HOT_FLOATS(rsqrt, 1 / SQRT(a))
OPD_MAP_FLOATS(power, OPD_CALL(opd_pow, a, p))
OPD_MAP_INTEGERS(power, opd_wrapping_power(OPD_WRAP(a), OPD_WRAP(p)))
OPD_MAP_BOOL(power, a | !p)

OPD_CPU_EXPORT(unary) = {
    .abs = {{SIGN_LOOPS(abs), OPD_INTEGER_LOOPS(abs)}},
    .neg = {{SIGN_LOOPS(neg), OPD_INTEGER_LOOPS(neg)}},
    .sign = {{OPD_ALL_LOOPS(sign)}},
    .bit_not = {{OPD_BITWISE_LOOPS(bit_not)}},
    .relu = {{OPD_NUMBER_LOOPS(relu)}},
    .leaky_relu = {{OPD_FLOAT_LOOPS(leaky_relu)}},
    .floor = {{OPD_FLOAT_LOOPS(floor), OPD_INTEGER_LOOPS(same)}},
    .ceil = {{OPD_FLOAT_LOOPS(ceil), OPD_INTEGER_LOOPS(same)}},
    .trunc = {{OPD_FLOAT_LOOPS(trunc), OPD_INTEGER_LOOPS(same)}},
    .round = {{OPD_FLOAT_LOOPS(round), OPD_INTEGER_LOOPS(same)}},
    .square = {{OPD_NUMBER_LOOPS(square)}},
    .cube = {{OPD_FLOAT_LOOPS(cube)}},
    .reciprocal = {{OPD_FLOAT_LOOPS(reciprocal)}},
    .inverse_square = {{OPD_FLOAT_LOOPS(inverse_square)}},
    .sqrt = {{OPD_FLOAT_LOOPS(sqrt)}},
    .rsqrt = {{OPD_FLOAT_LOOPS(rsqrt)}},
    .power = {{OPD_ALL_LOOPS(power)}},
};
