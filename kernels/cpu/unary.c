/* unary.c: the loops of operators on one tensor. */
#include "cpu/map.h"
#include "cpu/vec_math.h"

static double gelu_by_tanh(double x) {
  return x / (1 + exp(-M_SQRT2 * M_2_SQRTPI * (x + 0.044715 * x * x * x)));
}

OPD_MAP_FLOATS(abs, opd_vf32_abs(a), fabs(a))
OPD_MAP_INTEGERS(abs, a > 0 ? OPD_WRAP(a) : -OPD_WRAP(a))
OPD_MAP_FLOATS(neg, -a, -a)
OPD_MAP_INTEGERS(neg, -OPD_WRAP(a))
OPD_MAP_INTEGERS(bit_not, ~OPD_WRAP(a))
OPD_MAP_BOOL(bit_not, !a)
OPD_MAP_FLOATS(relu, opd_vf32_max(opd_vf32_zero(), a), a < 0 ? 0 : a)
OPD_MAP_INTEGERS(relu, a > 0 ? a : 0)

OPD_MAP_FLOATS(square, (a * a), (a * a))
OPD_MAP_INTEGERS(square, OPD_WRAP(a) * OPD_WRAP(a))
OPD_MAP_FLOATS(cube, (a * a * a), (a * a * a))
OPD_MAP_FLOATS(reciprocal, 1 / a, 1 / a)
OPD_MAP_FLOATS(inverse_square, 1 / (a * a), 1 / (a * a))
OPD_MAP_FLOATS(sqrt, opd_vf32_sqrt(a), sqrt(a))
OPD_MAP_FLOATS(rsqrt, 1 / opd_vf32_sqrt(a), 1 / sqrt(a))
OPD_MAP_FLOATS(power, opd_vf32_each2(powf, a, p), pow(a, p))
OPD_MAP_INTEGERS(power, opd_wrapping_power(OPD_WRAP(a), OPD_WRAP(p)))
OPD_MAP_BOOL(power, a | !p)

OPD_MAP_FLOATS(exp, opd_vf32_exp(a), exp(a))
OPD_MAP_FLOATS(log, opd_vf32_log(a), log(a))
OPD_MAP_FLOATS(sigmoid, opd_vf32_sigmoid(a), 1 / (1 + exp(-a)))
OPD_MAP_FLOATS(tanh, opd_vf32_tanh(a), tanh(a))
OPD_MAP_FLOATS(gelu, opd_vf32_gelu(a), 0.5 * erfc(-M_SQRT1_2 * a) * a)
OPD_MAP_FLOATS(gelu_tanh, opd_vf32_gelu_tanh(a), gelu_by_tanh(a))

OPD_CPU_EXPORT(unary) = {
    .abs = {{OPD_NUMBER_LOOPS(abs)}},
    .neg = {{OPD_NUMBER_LOOPS(neg)}},
    .bit_not = {{OPD_BITWISE_LOOPS(bit_not)}},
    .relu = {{OPD_NUMBER_LOOPS(relu)}},
    .square = {{OPD_NUMBER_LOOPS(square)}},
    .cube = {{OPD_FLOAT_LOOPS(cube)}},
    .reciprocal = {{OPD_FLOAT_LOOPS(reciprocal)}},
    .inverse_square = {{OPD_FLOAT_LOOPS(inverse_square)}},
    .sqrt = {{OPD_FLOAT_LOOPS(sqrt)}},
    .rsqrt = {{OPD_FLOAT_LOOPS(rsqrt)}},
    .power = {{OPD_ALL_LOOPS(power)}},
    .exp = {{OPD_FLOAT_LOOPS(exp)}},
    .log = {{OPD_FLOAT_LOOPS(log)}},
    .sigmoid = {{OPD_FLOAT_LOOPS(sigmoid)}},
    .tanh = {{OPD_FLOAT_LOOPS(tanh)}},
    .gelu = {{OPD_FLOAT_LOOPS(gelu)}},
    .gelu_tanh = {{OPD_FLOAT_LOOPS(gelu_tanh)}},
};
