/* choose.c: the loops whose result is one of their inputs. */
#include "cpu/map.h"

/* Choosing only moves bits, so one loop serves every dtype of a width. */
#define WHERE(bits)                                                                \
  OPD_MIXED_LOOP(where_##bits, uint8_t, uint##bits##_t, uint##bits##_t, integer, , \
                 c ^ ((b ^ c) & -(uint##bits##_t)(a != 0)))
WHERE(8)
WHERE(16)
WHERE(32)
WHERE(64)

/* A NaN on either side wins: in `y` by itself, and in `x` as the mask, whose bits are a NaN's. */
#define EXTREME(which, x, y) \
  OPD_AS(x, OPD_BITS(OPD_BY_WIDTH(x, opd_vf32_##which, opd_vf64_##which)(x, y)) | ((x) != (x)))
#define MAX(x, y) ((x) > (y) ? (x) : (y))
#define MIN(x, y) ((x) < (y) ? (x) : (y))

OPD_MAP_FLOATS(maximum, EXTREME(max, a, b))
OPD_MAP_INTEGERS(maximum, MAX(a, b))
OPD_MAP_BOOL(maximum, a | b)
OPD_MAP_FLOATS(minimum, EXTREME(min, a, b))
OPD_MAP_INTEGERS(minimum, MIN(a, b))
OPD_MAP_BOOL(minimum, (a & b))
OPD_MAP_FLOATS(clamp, EXTREME(min, c, EXTREME(max, a, b)))
OPD_MAP_INTEGERS(clamp, MIN(MAX(a, b), c))
OPD_MAP_BOOL(clamp, ((a | b) & c))
OPD_MAP_FLOATS(threshold, OPD_WHERE(~(a <= p), b))
OPD_MAP_INTEGERS(threshold, a <= p ? 0 : b)

OPD_CPU_EXPORT(choose) = {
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
    .maximum = {{OPD_ALL_LOOPS(maximum)}},
    .minimum = {{OPD_ALL_LOOPS(minimum)}},
    .clamp = {{OPD_ALL_LOOPS(clamp)}},
    .threshold = {{OPD_NUMBER_LOOPS(threshold)}},
};
