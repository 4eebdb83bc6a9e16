/* binary.c: the loops of arithmetic on two tensors. */
#include "cpu/map.h"

/* Fused where the vectors' is, as in PyTorch. */
OPD_INLINE double multiply_add(double a, double b, double c) {
#ifdef FP_FAST_FMA
  return fma(a, b, c);
#else
  return a * b + c;
#endif
}

OPD_MAP_FLOATS(add, opd_vf32_fma(p, b, a), multiply_add(p, b, a))
OPD_MAP_INTEGERS(add, OPD_WRAP(a) + OPD_WRAP(p) * OPD_WRAP(b))
OPD_MAP_BOOL(add, a | (p & b))

OPD_MAP_FLOATS(mul, (a * b), (a * b))
OPD_MAP_INTEGERS(mul, OPD_WRAP(a) * OPD_WRAP(b))
OPD_MAP_BOOL(mul, (a & b))
OPD_MAP_FLOATS(mul_by, (a * p), (a * p))

OPD_MAP_FLOATS(div, a / b, a / b)
OPD_MAP_FLOATS(div_by, a / p, a / p)

/* Python's % and //: the remainder has the divisor's sign. The quotient is worked out from the
 * remainder, since the floor of a rounded a / b can be one too high. */
#define FLOORED_DIVISION(type, f)                                            \
  static type floored_remainder##f(type a, type b) {                         \
    type rest = fmod##f(a, b);                                               \
    return rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;             \
  }                                                                          \
  static type floored_quotient##f(type a, type b) {                          \
    if (b == 0) return a / b;                                                \
    type rest = fmod##f(a, b);                                               \
    type near = (a - rest) / b - (type)(rest != 0 && (b < 0) != (rest < 0)); \
    if (near == 0) return copysign##f(0, a / b);                             \
    return floor##f(near) + (type)(near - floor##f(near) > (type)0.5);       \
  }
FLOORED_DIVISION(float, f)
FLOORED_DIVISION(double, )

/* The operators refuse a divisor of 0, but another stream may write one meanwhile. */
OPD_INLINE int64_t integer_remainder(int64_t a, int64_t b) {
  int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;
}

OPD_INLINE uint64_t integer_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return -OPD_WRAP(a);
  return OPD_WRAP(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

OPD_MAP_FLOATS(remainder, opd_vf32_each2(floored_remainderf, a, b), floored_remainder(a, b))
OPD_MAP_INTEGERS(remainder, integer_remainder(a, b))
OPD_MAP_FLOATS(floor_div, opd_vf32_each2(floored_quotientf, a, b), floored_quotient(a, b))
OPD_MAP_INTEGERS(floor_div, integer_quotient(a, b))
OPD_MAP_FLOATS(floor_div_by, opd_vf32_each2(floored_quotientf, a, p), floored_quotient(a, p))

/* A negative power is a fraction, which is cut off, unless the base is 1 or -1. */
OPD_INLINE uint64_t integer_power(int64_t a, int64_t b) {
  return b < 0 && a != 1 && a != -1 ? 0 : opd_wrapping_power(OPD_WRAP(a), OPD_WRAP(b));
}

OPD_MAP_FLOATS(power, opd_vf32_each2(powf, a, b), pow(a, b))
OPD_MAP_INTEGERS(power, integer_power(a, b))

OPD_MAP_INTEGERS(bit_and, (a & b))
OPD_MAP_BOOL(bit_and, (a & b))
OPD_MAP_INTEGERS(bit_or, a | b)
OPD_MAP_BOOL(bit_or, a | b)
OPD_MAP_INTEGERS(bit_xor, a ^ b)
OPD_MAP_BOOL(bit_xor, a ^ b)

OPD_CPU_EXPORT(binary) = {
    .add = {{OPD_ALL_LOOPS(add)}},
    .mul = {{OPD_ALL_LOOPS(mul)}},
    .mul_by = {{OPD_FLOAT_LOOPS(mul_by)}},
    .div = {{OPD_FLOAT_LOOPS(div)}},
    .div_by = {{OPD_FLOAT_LOOPS(div_by)}},
    .floor_div = {{OPD_NUMBER_LOOPS(floor_div)}},
    .floor_div_by = {{OPD_FLOAT_LOOPS(floor_div_by)}},
    .remainder = {{OPD_NUMBER_LOOPS(remainder)}},
    .power = {{OPD_NUMBER_LOOPS(power)}},
    .bit_and = {{OPD_BITWISE_LOOPS(bit_and)}},
    .bit_or = {{OPD_BITWISE_LOOPS(bit_or)}},
    .bit_xor = {{OPD_BITWISE_LOOPS(bit_xor)}},
};
