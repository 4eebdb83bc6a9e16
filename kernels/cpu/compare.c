/* compare.c: the loops of comparisons, and of choosing by their results. */
#include "cpu/map.h"

OPD_MAP_PREDICATE(eq, a == b)
OPD_MAP_PREDICATE(ne, a != b)
OPD_MAP_PREDICATE(gt, a > b)
OPD_MAP_PREDICATE(ge, a >= b)
OPD_MAP_PREDICATE(lt, a < b)
OPD_MAP_PREDICATE(le, a <= b)

/* Choosing only moves bits, so one loop serves every dtype of a width. */
#define WHERE(bits)                                                                \
  OPD_MIXED_LOOP(where_##bits, uint8_t, uint##bits##_t, uint##bits##_t, integer, , \
                 c ^ ((b ^ c) & -(uint##bits##_t)(a != 0)))
WHERE(8)
WHERE(16)
WHERE(32)
WHERE(64)

OPD_CPU_EXPORT(compare) = {
    .eq = {{OPD_ALL_LOOPS(eq)}},
    .ne = {{OPD_ALL_LOOPS(ne)}},
    .gt = {{OPD_ALL_LOOPS(gt)}},
    .ge = {{OPD_ALL_LOOPS(ge)}},
    .lt = {{OPD_ALL_LOOPS(lt)}},
    .le = {{OPD_ALL_LOOPS(le)}},
    .where = {{[OPD_BOOL] = where_8,
               [OPD_U8] = where_8,
               [OPD_I8] = where_8,
               [OPD_I16] = where_16,
               [OPD_F16] = where_16,
               [OPD_BF16] = where_16,
               [OPD_I32] = where_32,
               [OPD_F32] = where_32,
               [OPD_I64] = where_64,
               [OPD_F64] = where_64}},
};
