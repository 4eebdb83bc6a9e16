/* map.h: makes an operator's inner loops from one expression for each kind of dtype.
 *
 *   OPD_MAP_FLOATS(cube, a * a * a)
 *   ... .cube = {{OPD_FLOAT_LOOPS(cube)}}
 *
 * An expression reads the inputs as a, b and c, and the Scalars as p, q and r. For floats they are
 * vectors: of float64 for that dtype and else of float32. vec_float.h has what suits both, and a
 * loop's tail runs the same code as its body. For other dtypes they are elements, and the compiler
 * vectorises. Unused inputs cost nothing. */
#ifndef OPD_CPU_MAP_H
#define OPD_CPU_MAP_H

#include "cpu/vec_float.h"
#include "loops.h"

/* Operators that give the dtype that they compute in. For the 16-bit floats, a hot one has loops of
 * its own. Any other borrows that of float32, which saves much code for a little time. */
#define OPD_MAP_HOT_FLOATS(name, expression)   \
  OPD_VECTOR_LOOPS(name, opd_vf32, expression) \
  OPD_DOUBLES_LOOP(name##_f64, expression)
#define OPD_MAP_FLOATS(name, expression)                     \
  OPD_VECTOR_LOOP(name##_f32, OPD_F32, opd_vf32, expression) \
  OPD_WIDENED_LOOP(name##_f16, OPD_F16, name##_f32)          \
  OPD_WIDENED_LOOP(name##_bf16, OPD_BF16, name##_f32)        \
  OPD_DOUBLES_LOOP(name##_f64, expression)
#define OPD_MAP_INTEGERS(name, expression) \
  OPD_INTEGER_ELEMENT_LOOPS(name, OPD_SAME_TYPE, expression)
#define OPD_MAP_BOOL(name, expression) \
  OPD_ELEMENT_LOOP(name##_bool, uint8_t, uint8_t, integer, !!, expression)

/* Operators that give bool: for floats, and for every dtype. Here float64 is elements too. */
#define OPD_MAP_FLOAT_PREDICATE(name, expression) \
  OPD_VECTOR_LOOPS(name, opd_vi32, expression)    \
  OPD_ELEMENT_LOOP(name##_f64, double, uint8_t, real, , expression)
#define OPD_MAP_PREDICATE(name, expression)                  \
  OPD_MAP_FLOAT_PREDICATE(name, expression)                  \
  OPD_INTEGER_ELEMENT_LOOPS(name, OPD_BOOL_TYPE, expression) \
  OPD_MAP_BOOL(name, expression)

/* The entries of an opd_loops. */
#define OPD_FLOAT_LOOPS(name) \
  [OPD_F16] = name##_f16, [OPD_BF16] = name##_bf16, [OPD_F32] = name##_f32, [OPD_F64] = name##_f64
#define OPD_INTEGER_LOOPS(name)                                                               \
  [OPD_U8] = name##_u8, [OPD_I8] = name##_i8, [OPD_I16] = name##_i16, [OPD_I32] = name##_i32, \
  [OPD_I64] = name##_i64
#define OPD_BITWISE_LOOPS(name) OPD_INTEGER_LOOPS(name), [OPD_BOOL] = name##_bool
#define OPD_NUMBER_LOOPS(name) OPD_FLOAT_LOOPS(name), OPD_INTEGER_LOOPS(name)
#define OPD_ALL_LOOPS(name) OPD_NUMBER_LOOPS(name), [OPD_BOOL] = name##_bool

/* Makes integer arithmetic wrap, where signed arithmetic would overflow. */
#define OPD_WRAP(x) ((uint64_t)(x))

OPD_INLINE uint64_t opd_wrapping_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

/* What follows is the machinery. */

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and fragments. */
#define OPD_MAYBE_UNUSED __attribute__((unused))

/* The output is an input exactly or apart from it, so no element depends on another. */
#ifdef __clang__
#define OPD_INDEPENDENT
#else
#define OPD_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* `a_type` is apart for the sake of a condition. A repeated input makes the loop go in blocks. */
#define OPD_MIXED_LOOP(name, a_type, type, result_type, member, normalise, expression)             \
  static void name(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS],                         \
                   const opd_scalar params[OPD_MAX_PARAMS]) {                                      \
    OPD_MAYBE_UNUSED const type p = (type)params[0].member, q = (type)params[1].member;            \
    const int64_t block = (in[0].mask & in[1].mask & in[2].mask) ? n : OPD_REPEATS;                \
    for (int64_t done = 0; done < n; done += block) {                                              \
      const a_type *as = (const a_type *)in[0].at + (done & in[0].mask);                           \
      const type *bs = (const type *)in[1].at + (done & in[1].mask);                               \
      const type *cs = (const type *)in[2].at + (done & in[2].mask);                               \
      const int64_t count = n - done < block ? n - done : block;                                   \
      OPD_INDEPENDENT for (int64_t i = 0; i < count; i++) {                                        \
        OPD_MAYBE_UNUSED const type a = normalise as[i], b = normalise bs[i], c = normalise cs[i]; \
        ((result_type *)out)[done + i] = (result_type)(expression);                                \
      }                                                                                            \
    }                                                                                              \
  }
#define OPD_ELEMENT_LOOP(name, type, ...) OPD_MIXED_LOOP(name, type, type, __VA_ARGS__)

#define OPD_SAME_TYPE(type) type
#define OPD_BOOL_TYPE(type) uint8_t
#define OPD_INTEGER_ELEMENT_LOOPS(name, RESULT, expression)                     \
  OPD_ELEMENT_LOOP(name##_u8, uint8_t, RESULT(uint8_t), integer, , expression)  \
  OPD_ELEMENT_LOOP(name##_i8, int8_t, RESULT(int8_t), integer, , expression)    \
  OPD_ELEMENT_LOOP(name##_i16, int16_t, RESULT(int16_t), integer, , expression) \
  OPD_ELEMENT_LOOP(name##_i32, int32_t, RESULT(int32_t), integer, , expression) \
  OPD_ELEMENT_LOOP(name##_i64, int64_t, RESULT(int64_t), integer, , expression)

/* The body of a vector loop takes two vectors at a time, which hides their latency. Of bfloat16
 * these are the even and the odd elements, so that no lane has to move. */
enum { OPD_TWO_VECTORS = 2 * OPD_VF32_LANES };

OPD_INLINE opd_vf32 opd_load_one_of_two(opd_dtype dtype, bool unzips, opd_run in, int64_t at,
                                        int64_t which) {
  at &= in.mask;
  if (!unzips) return opd_vf32_load_as(dtype, in.at, at + which * OPD_VF32_LANES, OPD_VF32_LANES);
  opd_vu32 pairs = (opd_vu32)opd_vf32_load((const opd_bf16 *)in.at + at);
  return (opd_vf32)(which ? pairs & 0xffff0000U : pairs << 16);
}

/* Rounds the upper halves by the lower, all at once. A NaN shows in its upper half, since it is
 * either quiet or an input. */
OPD_INLINE opd_vf32 opd_zip_bf16(opd_vf32 even, opd_vf32 odd) {
  typedef int16_t halves __attribute__((vector_size(OPD_VEC_BYTES)));
  typedef uint16_t wrapping __attribute__((vector_size(OPD_VEC_BYTES)));
  halves upper = (halves)(((opd_vu32)even >> 16) | ((opd_vu32)odd & 0xffff0000U));
  halves lower = (halves)(((opd_vu32)even & 0xffff) | ((opd_vu32)odd << 16));
  halves rounds_up = (lower ^ INT16_MIN) > -(upper & 1);
  halves is_nan = (upper & INT16_MAX) > 0x7f80;
  return (opd_vf32)((wrapping)upper - (wrapping)(rounds_up & ~is_nan));
}

/* A partial store is slow, so the last vector overlaps the one before, unless that spoilt its
 * input. */
OPD_INLINE bool opd_may_step_back(int64_t done, const void *out, const opd_run in[OPD_MAX_INPUTS]) {
  return done > 0 && out != in[0].at && out != in[1].at && out != in[2].at;
}

#define OPD_UNZIPS_opd_vf32(dtype) (dtype == OPD_BF16)
#define OPD_UNZIPS_opd_vi32(dtype) false
#define OPD_STORE_opd_vf32(dtype, out, at, v, count) opd_vf32_store_as(dtype, out, at, v, count)
#define OPD_STORE_opd_vi32(dtype, out, at, v, count) \
  opd_vi32_store_bools((uint8_t *)out + at, v, count)

#define OPD_INPUTS(type, LOAD, ...)                                                 \
  OPD_MAYBE_UNUSED const type a = LOAD(as, __VA_ARGS__), b = LOAD(bs, __VA_ARGS__), \
                              c = LOAD(cs, __VA_ARGS__)
#define OPD_LOAD_ONE_OF_TWO(run, dtype, which) opd_load_one_of_two(dtype, unzips, run, i, which)
#define OPD_LOAD_FLOATS(run, dtype) /* a masked load is slow even if it is whole */        \
  (count == OPD_VF32_LANES ? opd_vf32_load_as(dtype, run.at, i & run.mask, OPD_VF32_LANES) \
                           : opd_vf32_load_as(dtype, run.at, i & run.mask, count))
#define OPD_LOAD_DOUBLES(run, count) \
  (opd_vf64) opd_vf32_load_part((const double *)run.at + (i & run.mask), 2 * (count))

#define OPD_VECTOR_PROLOGUE(type)                                       \
  const opd_run as = in[0], bs = in[1], cs = in[2];                     \
  OPD_MAYBE_UNUSED const type p = OPD_SPLAT((type){0}, params[0].real), \
                              q = OPD_SPLAT((type){0}, params[1].real), \
                              r = OPD_SPLAT((type){0}, params[2].real); \
  int64_t i = 0

#define OPD_VECTOR_LOOP(name, dtype, result_type, expression)                                  \
  static void name(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS],                     \
                   const opd_scalar params[OPD_MAX_PARAMS]) {                                  \
    const bool unzips = OPD_UNZIPS_##result_type(dtype);                                       \
    OPD_VECTOR_PROLOGUE(opd_vf32);                                                             \
    for (; i + OPD_TWO_VECTORS <= n; i += OPD_TWO_VECTORS) {                                   \
      result_type two[2];                                                                      \
      OPD_UNROLL for (int which = 0; which < 2; which++) {                                     \
        OPD_INPUTS(opd_vf32, OPD_LOAD_ONE_OF_TWO, dtype, which);                               \
        two[which] = expression;                                                               \
      }                                                                                        \
      if (unzips) {                                                                            \
        opd_vf32_store((opd_bf16 *)out + i, opd_zip_bf16((opd_vf32)two[0], (opd_vf32)two[1])); \
        continue;                                                                              \
      }                                                                                        \
      OPD_STORE_##result_type(dtype, out, i, two[0], OPD_VF32_LANES);                          \
      OPD_STORE_##result_type(dtype, out, i + OPD_VF32_LANES, two[1], OPD_VF32_LANES);         \
    }                                                                                          \
    for (int64_t count; i < n; i += count) {                                                   \
      if (n - i < OPD_VF32_LANES && opd_may_step_back(i, out, in)) i = n - OPD_VF32_LANES;     \
      count = n - i < OPD_VF32_LANES ? n - i : OPD_VF32_LANES;                                 \
      OPD_INPUTS(opd_vf32, OPD_LOAD_FLOATS, dtype);                                            \
      OPD_STORE_##result_type(dtype, out, i, expression, count);                               \
    }                                                                                          \
  }

#define OPD_DOUBLES_STEP(expression, count)                                      \
  {                                                                              \
    OPD_INPUTS(opd_vf64, OPD_LOAD_DOUBLES, count);                               \
    opd_vf32_store_part((double *)out + i, (opd_vf32)(expression), 2 * (count)); \
  }

#define OPD_DOUBLES_LOOP(name, expression)                                 \
  static void name(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS], \
                   const opd_scalar params[OPD_MAX_PARAMS]) {              \
    OPD_VECTOR_PROLOGUE(opd_vf64);                                         \
    for (; i + OPD_VF64_LANES <= n; i += OPD_VF64_LANES)                   \
      OPD_DOUBLES_STEP(expression, (int64_t)OPD_VF64_LANES)                \
    if (i < n) OPD_DOUBLES_STEP(expression, n - i)                         \
  }

#define OPD_WIDENED_LOOP(name, dtype, loop)                                \
  static void name(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS], \
                   const opd_scalar params[OPD_MAX_PARAMS]) {              \
    OPD_CAP_NAME(opd_loop_widened)(loop, dtype, n, out, in, params);       \
  }

#define OPD_VECTOR_LOOPS(name, result_type, expression)           \
  OPD_VECTOR_LOOP(name##_f16, OPD_F16, result_type, expression)   \
  OPD_VECTOR_LOOP(name##_bf16, OPD_BF16, result_type, expression) \
  OPD_VECTOR_LOOP(name##_f32, OPD_F32, result_type, expression)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
