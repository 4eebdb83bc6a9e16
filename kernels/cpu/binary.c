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

OPD_CPU_EXPORT(binary) = {
    .add = {{OPD_ALL_LOOPS(add)}},
    .mul = {{OPD_ALL_LOOPS(mul)}},
    .mul_by = {{OPD_FLOAT_LOOPS(mul_by)}},
    .div = {{OPD_FLOAT_LOOPS(div)}},
    .div_by = {{OPD_FLOAT_LOOPS(div_by)}},
};
