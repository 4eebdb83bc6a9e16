/* loops.h: the inner loops of elementwise work, which cpu/ builds for each capability.
 * They see only dense runs of one dtype each; walk.h feeds them from any strides. */
#ifndef OPD_LOOPS_H
#define OPD_LOOPS_H

#include "cpu.h"
#include "ops/checks.h"

enum { OPD_MAX_INPUTS = 3, OPD_MAX_PARAMS = 3 };

/* An input of a loop. Its element i is at[i & mask]. The mask is -1, or 0 for an input that has one
 * value throughout, and then `at` holds OPD_REPEATS copies of that. */
typedef struct {
  const void *at;
  int64_t mask;
} opd_run;
enum { OPD_REPEATS = 64 };

/* Computes `n` elements. `out` is one of the inputs exactly, or apart from them all. An input that
 * the operator lacks is the first again. `params` are the operator's Scalars. */
typedef void opd_loop(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS],
                      const opd_scalar params[OPD_MAX_PARAMS]);

/* An operator's loop for each dtype that it computes in, or NULL. */
typedef struct {
  opd_loop *of[OPD_DTYPE_END];
} opd_loops;

OPD_CPU_FAMILY(unary) {
  opd_loops abs, neg, sign, bit_not, relu, leaky_relu, floor, ceil, trunc, round;
  opd_loops square, cube, reciprocal, inverse_square, sqrt, rsqrt, power;
};

OPD_CPU_FAMILY(functions) {
  opd_loops exp, expm1, log, log2, log10, log1p, erf;
  opd_loops sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh, asinh, acosh, atanh;
  opd_loops sigmoid, silu, gelu, gelu_tanh, elu;
};

OPD_CPU_FAMILY(binary) { opd_loops add, mul, mul_by, power, bit_and, bit_or, bit_xor; };

OPD_CPU_FAMILY(division) {
  opd_loops div, div_by, floor_div, floor_div_by, trunc_div, trunc_div_by, remainder, fmod;
};

OPD_CPU_FAMILY(compare) {
  opd_loops eq, ne, gt, ge, lt, le, isinf, isfinite;
  opd_loops logical_not, logical_and, logical_or, logical_xor;
};

OPD_CPU_FAMILY(choose) { opd_loops where, maximum, minimum, clamp, threshold; };

/* Rows and columns of elements. The steps count bytes, and may be 0 in a source. */
typedef struct {
  char *at;
  int64_t row_step, column_step;
} opd_grid;

OPD_CPU_FAMILY(move) {
  /* Converts a dense run to one that doesn't overlap it. See Note [Conversions] in cpu/convert.c.
   */
  void (*convert)(int64_t n, void *to, opd_dtype to_dtype, const void *from, opd_dtype from_dtype);
  /* Copies elements of `size` bytes between grids that don't overlap. */
  void (*copy_grid)(size_t size, int64_t rows, int64_t columns, const opd_grid *to,
                    const opd_grid *from);
};

#ifdef OPD_CAP
/* `convert`, for the other loops of the same build. */
void OPD_CAP_NAME(opd_convert)(int64_t n, void *to, opd_dtype to_dtype, const void *from,
                               opd_dtype from_dtype);
/* Runs a loop over float32 as if it were one over `dtype`, a 16-bit float. */
void OPD_CAP_NAME(opd_loop_widened)(opd_loop *loop, opd_dtype dtype, int64_t n, void *out,
                                    const opd_run in[OPD_MAX_INPUTS],
                                    const opd_scalar params[OPD_MAX_PARAMS]);
#endif

#endif
