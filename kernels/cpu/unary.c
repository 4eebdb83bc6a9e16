/* unary.c: the loops of arithmetic on one tensor. */
#include "cpu/map.h"
#include "cpu/vec_sleef.h"

#define ONE OPD_SPLAT(a, 1)
#define SQRT(x) OPD_BY_WIDTH(x, opd_vf32_sqrt, sqrt_of_doubles)(x)

OPD_INLINE opd_vf64 sqrt_of_doubles(opd_vf64 x) {
  for (int i = 0; i < OPD_VF64_LANES; i++) x[i] = sqrt(x[i]);
  return x;
}

OPD_MAP_FLOATS(abs, OPD_ABS(a))
OPD_MAP_INTEGERS(abs, a > 0 ? OPD_WRAP(a) : -OPD_WRAP(a))
OPD_MAP_HOT_FLOATS(neg, -a)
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
OPD_MAP_FLOATS(power, OPD_SLEEF(pow, u10, a, p))
OPD_MAP_INTEGERS(power, opd_wrapping_power(OPD_WRAP(a), OPD_WRAP(p)))
OPD_MAP_BOOL(power, a | !p)

OPD_CPU_EXPORT(unary) = {
    .abs = {{OPD_NUMBER_LOOPS(abs)}},
    .neg = {{OPD_NUMBER_LOOPS(neg)}},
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
