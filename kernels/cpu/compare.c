/* compare.c: the loops that give bools. */
#include "cpu/map.h"

OPD_MAP_PREDICATE(eq, a == b)
OPD_MAP_PREDICATE(ne, a != b)
OPD_MAP_PREDICATE(gt, a > b)
OPD_MAP_PREDICATE(ge, a >= b)
OPD_MAP_PREDICATE(lt, a < b)
OPD_MAP_PREDICATE(le, a <= b)

OPD_MAP_FLOAT_PREDICATE(isinf, (a == INFINITY) | (a == -INFINITY))
OPD_MAP_FLOAT_PREDICATE(isfinite, (a < INFINITY) & (a > -INFINITY))

OPD_MAP_PREDICATE(logical_not, a == 0)
OPD_MAP_PREDICATE(logical_and, (a != 0) & (b != 0))
OPD_MAP_PREDICATE(logical_or, (a != 0) | (b != 0))
OPD_MAP_PREDICATE(logical_xor, (a != 0) ^ (b != 0))

OPD_CPU_EXPORT(compare) = {
    .eq = {{OPD_ALL_LOOPS(eq)}},
    .ne = {{OPD_ALL_LOOPS(ne)}},
    .gt = {{OPD_ALL_LOOPS(gt)}},
    .ge = {{OPD_ALL_LOOPS(ge)}},
    .lt = {{OPD_ALL_LOOPS(lt)}},
    .le = {{OPD_ALL_LOOPS(le)}},
    /* With one input, an integer is compared with itself. */
    .isinf = {{OPD_FLOAT_LOOPS(isinf), OPD_BITWISE_LOOPS(ne)}},
    .isfinite = {{OPD_FLOAT_LOOPS(isfinite), OPD_BITWISE_LOOPS(eq)}},
    .logical_not = {{OPD_ALL_LOOPS(logical_not)}},
    .logical_and = {{OPD_ALL_LOOPS(logical_and)}},
    .logical_or = {{OPD_ALL_LOOPS(logical_or)}},
    .logical_xor = {{OPD_ALL_LOOPS(logical_xor)}},
};
