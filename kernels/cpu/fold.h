/* fold.h: folding lines of elements, along them or across them.
 *
 * The loops are written once, on vectors of bits. Their recipe is a constant argument, so each use
 * compiles to a loop of its own. */
#ifndef OPD_CPU_FOLD_H
#define OPD_CPU_FOLD_H

#include "cpu/vec_math.h"
#include "folds.h"

typedef enum { SUM, PRODUCT, MAX, MIN } operation;

/* What is folded in the place of an element. Integers have only PLAIN. WIDENED reads float32
 * elements into float64 lanes. */
typedef enum { PLAIN, WIDENED, MAGNITUDE, SQUARE, NONZERO, POWER } term;

typedef struct {
  operation op;
  term term;
  opd_dtype dtype;
} recipe;

typedef opd_vf32 bits;
typedef int64_t vi64 __attribute__((vector_size(OPD_VEC_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(OPD_VEC_BYTES)));

enum {
  CHAINS = 4,    /* independent accumulators, to hide the latency of `combine` */
  ROW_GROUP = 8, /* lines that meet in registers before they meet the partial results in memory */
};

/* Lanes. `dtype` is that of the elements in memory: the 16-bit floats have float32 lanes. */

OPD_INLINE int64_t lane_size(opd_dtype dtype) {
  return dtype == OPD_F64 || dtype == OPD_I64 ? 8 : 4;
}
OPD_INLINE int64_t lanes_of(opd_dtype dtype) { return OPD_VEC_BYTES / lane_size(dtype); }

/* `count` elements in terms of the 32-bit lanes that vec.h counts. */
OPD_INLINE int64_t narrow_lanes(opd_dtype dtype, int64_t count) {
  return count * (lane_size(dtype) / 4);
}

/* `real` in each lane of a float dtype, and else one of the integers. */
OPD_INLINE bits constant(opd_dtype dtype, double real, int32_t narrow, int64_t wide) {
  switch (dtype) {
    case OPD_I32: return (bits)opd_vi32_splat(narrow);
    case OPD_I64: return (bits)((vi64){0} + wide);
    case OPD_F64: return (bits)opd_vf64_splat(real);
    default: return opd_vf32_splat((float)real);
  }
}

OPD_INLINE bits identity(recipe how) {
  switch (how.op) {
    case SUM: return opd_vf32_zero();
    case PRODUCT: return constant(how.dtype, 1, 1, 1);
    case MAX: return constant(how.dtype, -INFINITY, INT32_MIN, INT64_MIN);
    default: return constant(how.dtype, INFINITY, INT32_MAX, INT64_MAX);
  }
}

/* Integers wrap. */
#define ARITHMETIC(dtype, a, op, b)                            \
  ((dtype) == OPD_I64   ? (bits)((vu64)(a)op(vu64)(b))         \
   : (dtype) == OPD_F64 ? (bits)((opd_vf64)(a)op(opd_vf64)(b)) \
                        : (a)op(b))

/* The mask of the lanes in which `a` is as extreme as `b` or more so, or is NaN. */
OPD_INLINE opd_vi32 reaches(recipe how, bits a, bits b) {
  bits high = how.op == MAX ? a : b;
  bits low = how.op == MAX ? b : a;
  /* NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself. */
  switch (how.dtype) {
    case OPD_I32: return (opd_vi32)high >= (opd_vi32)low;
    case OPD_I64: return (opd_vi32)((vi64)high >= (vi64)low);
    case OPD_F64:
      return (opd_vi32)((opd_vf64)high >= (opd_vf64)low) | (opd_vi32)((opd_vf64)a != (opd_vf64)a);
    default: return (high >= low) | (a != a);
  }
  /* NOLINTEND(misc-redundant-expression) */
}

OPD_INLINE bits combine(recipe how, bits a, bits b) {
  switch (how.op) {
    case SUM: return ARITHMETIC(how.dtype, a, +, b);
    case PRODUCT: return ARITHMETIC(how.dtype, a, *, b);
    default: break;
  }
  if (how.dtype == OPD_I32 || lane_size(how.dtype) == 8)
    return opd_vf32_select(reaches(how, a, b), a, b);
  /* These pass on a NaN in `b`. For one in `a`, a lane of all ones is a NaN too. */
  bits extreme = how.op == MAX ? opd_vf32_max(a, b) : opd_vf32_min(a, b);
  return (bits)((opd_vi32)extreme | (a != a)); /* NOLINT(misc-redundant-expression) */
}

/* Loads `count` elements from element `at` on, and leaves 0 in the other lanes. */
OPD_INLINE bits load(opd_dtype dtype, const char *line, int64_t at, int64_t count) {
  if (dtype == OPD_F16 || dtype == OPD_BF16) return opd_vf32_load_as(dtype, line, at, count);
  return opd_vf32_load_part(line + at * lane_size(dtype), narrow_lanes(dtype, count));
}

OPD_INLINE bits load_widened(const char *line, int64_t at, int64_t count) {
  float narrow[OPD_VF64_LANES] = {0};
  memcpy(narrow, (const float *)line + at, (size_t)count * sizeof *narrow);
  opd_vf64 v;
  OPD_UNROLL
  for (int k = 0; k < OPD_VF64_LANES; k++) v[k] = narrow[k];
  return (bits)v;
}

/* Too long to repeat in every unrolled step. */
__attribute__((noinline, unused)) static bits power(bool wide, bits magnitude, double exponent) {
  if (!wide) return opd_vf32_exp(opd_vf32_log(magnitude) * (float)exponent);
  opd_vf64 v = (opd_vf64)magnitude;
  for (int k = 0; k < OPD_VF64_LANES; k++) v[k] = pow(v[k], exponent);
  return (bits)v;
}

OPD_INLINE bits load_terms(recipe how, const char *line, int64_t at, int64_t count,
                           double exponent) {
  const bool wide = how.dtype == OPD_F64;
  if (how.term == WIDENED) return load_widened(line, at, count);
  bits x = load(how.dtype, line, at, count);
  bits magnitude = wide ? (bits)((vi64)x & INT64_MAX) : opd_vf32_abs(x);
  opd_vi32 nonzero = wide ? (opd_vi32)((opd_vf64)x != 0) : x != 0;
  switch (how.term) {
    case PLAIN: return x;
    case MAGNITUDE: return magnitude;
    case SQUARE: return ARITHMETIC(how.dtype, x, *, x);
    case NONZERO: return (bits)(nonzero & (opd_vi32)constant(how.dtype, 1, 1, 1));
    default: return power(wide, magnitude, exponent);
  }
}

/* Reducing along a line. */

/* Every lane of the result holds the answer. */
OPD_INLINE bits fold_line(recipe how, const char *line, opd_fold_tile t) {
  const int64_t lanes = lanes_of(how.dtype);
  bits chain[CHAINS];
  OPD_UNROLL
  for (int k = 0; k < CHAINS; k++) chain[k] = identity(how);
  int64_t i = 0;
  for (; i + CHAINS * lanes <= t.length; i += CHAINS * lanes) {
    OPD_UNROLL
    for (int k = 0; k < CHAINS; k++)
      chain[k] = combine(how, chain[k], load_terms(how, line, i + k * lanes, lanes, t.parameter));
  }
  for (; i + lanes <= t.length; i += lanes)
    chain[0] = combine(how, chain[0], load_terms(how, line, i, lanes, t.parameter));
  if (i < t.length) {
    opd_vi32 present = opd_vi32_first(narrow_lanes(how.dtype, t.length - i));
    bits tail = load_terms(how, line, i, t.length - i, t.parameter);
    chain[1] = combine(how, chain[1], opd_vf32_select(present, tail, identity(how)));
  }
  bits v = combine(how, combine(how, chain[0], chain[1]), combine(how, chain[2], chain[3]));
#define ACROSS(d) \
  if ((d) >= narrow_lanes(how.dtype, 1)) v = combine(how, v, OPD_VEC_SWAP(v, d));
  OPD_EACH_DISTANCE(ACROSS)
  return v;
}

/* Reducing across lines. */

/* Folds `count` columns from `at` on, of the tile's first `rows` lines. */
OPD_INLINE bits fold_group(recipe how, opd_fold_tile t, int rows, int64_t at, int64_t count) {
  bits v[ROW_GROUP];
  OPD_UNROLL
  for (int r = 0; r < rows; r++) v[r] = load_terms(how, t.at + r * t.step, at, count, t.parameter);
  OPD_UNROLL
  for (int r = rows - 1; r > 0; r--) { /* up a binomial tree, whose root is 0 */
    int parent = r & (r - 1);
    v[parent] = combine(how, v[parent], v[r]);
  }
  return v[0];
}

OPD_INLINE void fold_lines(recipe how, bits *partials, opd_fold_tile t, int64_t first, int rows) {
  const int64_t lanes = lanes_of(how.dtype);
  t.at += first * t.step;
  int64_t o = 0;
  for (; o + lanes <= t.outputs; o += lanes, partials++)
    *partials = combine(how, *partials, fold_group(how, t, rows, o, lanes));
  if (o < t.outputs)
    *partials = combine(how, *partials, fold_group(how, t, rows, o, t.outputs - o));
}

OPD_INLINE void fold_columns(recipe how, bits *partials, opd_fold_tile t) {
  for (int64_t v = 0; v * lanes_of(how.dtype) < t.outputs; v++) partials[v] = identity(how);
  int64_t r = 0;
  for (; r + ROW_GROUP <= t.length; r += ROW_GROUP) fold_lines(how, partials, t, r, ROW_GROUP);
  for (; r < t.length; r++) fold_lines(how, partials, t, r, 1);
}

/* clang-format off */
/* An opd_folds, from the folds `name`_I32 and so on that read each kind of dtype. */
#define FLOAT_FOLDS(name, f16, bf16, f32) \
  [OPD_F16] = &name##_##f16, [OPD_BF16] = &name##_##bf16, [OPD_F32] = &name##_##f32, [OPD_F64] = &name##_F64
#define INTEGER_FOLDS(name, small)                                                             \
  [OPD_BOOL] = &name##_##small, [OPD_U8] = &name##_##small, [OPD_I8] = &name##_##small,        \
  [OPD_I16] = &name##_##small, [OPD_I32] = &name##_##small, [OPD_I64] = &name##_I64
/* clang-format on */

#endif
