/* binary.c: the loops of arithmetic on two tensors, but for division. */
#include "cpu/map.h"
#include "cpu/vec_sleef.h"

OPD_MAP_HOT_FLOATS(add, OPD_FMA(p, b, a))
OPD_MAP_INTEGERS(add, OPD_WRAP(a) + OPD_WRAP(p) * OPD_WRAP(b))
OPD_MAP_BOOL(add, a | (p & b))

OPD_MAP_HOT_FLOATS(mul, (a * b))
OPD_MAP_INTEGERS(mul, OPD_WRAP(a) * OPD_WRAP(b))
OPD_MAP_HOT_FLOATS(mul_by, (a * p))

/* A negative power is a fraction, which is cut off, unless the base is 1 or -1. */
OPD_INLINE uint64_t integer_power(int64_t a, int64_t b) {
  return b < 0 && a != 1 && a != -1 ? 0 : opd_wrapping_power(OPD_WRAP(a), OPD_WRAP(b));
}

OPD_MAP_FLOATS(power, OPD_CALL(opd_pow, a, b))
OPD_MAP_INTEGERS(power, integer_power(a, b))

OPD_MAP_INTEGERS(bit_and, (a & b))
OPD_MAP_BOOL(bit_and, (a & b))
OPD_MAP_INTEGERS(bit_or, a | b)
OPD_MAP_BOOL(bit_or, a | b)
OPD_MAP_INTEGERS(bit_xor, a ^ b)
OPD_MAP_BOOL(bit_xor, a ^ b)

OPD_CPU_EXPORT(binary) = {
    .add = {{OPD_ALL_LOOPS(add)}},
    .mul = {{OPD_NUMBER_LOOPS(mul), [OPD_BOOL] = bit_and_bool}},
    .mul_by = {{OPD_FLOAT_LOOPS(mul_by)}},
    .power = {{OPD_NUMBER_LOOPS(power)}},
    .bit_and = {{OPD_BITWISE_LOOPS(bit_and)}},
    .bit_or = {{OPD_BITWISE_LOOPS(bit_or)}},
    .bit_xor = {{OPD_BITWISE_LOOPS(bit_xor)}},
};
