/* map.h: makes an operator's inner loops from one expression for each kind of dtype.
 *
 *   OPD_MAP_FLOATS(hypot, opd_vf32_sqrt(a * a + b * b), sqrt(a * a + b * b))
 *   ... .hypot = {{OPD_FLOAT_LOOPS(hypot)}}
 *
 * An expression reads the inputs as a, b and c, and the Scalars as p and q. For float32 and the
 * 16-bit floats they are vectors of float32, and a loop's tail runs the same code as its body. For
 * other dtypes they are elements, and the compiler vectorises. Unused inputs cost nothing. */
#ifndef OPD_CPU_MAP_H
#define OPD_CPU_MAP_H

#include "cpu/vec.h"
#include "loops.h"

/* Operators that give the dtype that they compute in. */
#define OPD_MAP_FLOATS(name, of_vectors, of_doubles) \
  OPD_VECTOR_LOOPS(name, opd_vf32, of_vectors)       \
  OPD_ELEMENT_LOOP(name##_f64, double, double, real, , of_doubles)
#define OPD_MAP_INTEGERS(name, expression) \
  OPD_INTEGER_ELEMENT_LOOPS(name, OPD_SAME_TYPE, expression)
#define OPD_MAP_BOOL(name, expression) \
  OPD_ELEMENT_LOOP(name##_bool, uint8_t, uint8_t, integer, !!, expression)

/* An operator that gives bool, for every dtype. */
#define OPD_MAP_PREDICATE(name, expression)                         \
  OPD_VECTOR_LOOPS(name, opd_vi32, expression)                      \
  OPD_ELEMENT_LOOP(name##_f64, double, uint8_t, real, , expression) \
  OPD_INTEGER_ELEMENT_LOOPS(name, OPD_BOOL_TYPE, expression)        \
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

/* Applies a function of two floats, such as one of libm's, to each lane. */
OPD_INLINE opd_vf32 opd_vf32_each2(float (*function)(float, float), opd_vf32 a, opd_vf32 b) {
  float lanes[OPD_VF32_LANES];
  for (int i = 0; i < OPD_VF32_LANES; i++) lanes[i] = function(a[i], b[i]);
  return opd_vf32_load(lanes);
}

/* What follows is the machinery. */

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and fragments. */
#define OPD_MAYBE_UNUSED __attribute__((unused))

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
      for (int64_t i = 0, count = n - done < block ? n - done : block; i < count; i++) {           \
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

#define OPD_STORE_opd_vf32(dtype, out, at, v, count) opd_vf32_store_as(dtype, out, at, v, count)
#define OPD_STORE_opd_vi32(dtype, out, at, v, count) \
  opd_vi32_store_bools((uint8_t *)out + at, v, count)

#define OPD_VECTOR_STEP(dtype, result_type, expression, count)                              \
  {                                                                                         \
    OPD_MAYBE_UNUSED const opd_vf32 a = opd_vf32_load_as(dtype, as.at, i & as.mask, count), \
                                    b = opd_vf32_load_as(dtype, bs.at, i & bs.mask, count), \
                                    c = opd_vf32_load_as(dtype, cs.at, i & cs.mask, count); \
    OPD_STORE_##result_type(dtype, out, i, expression, count);                              \
  }

#define OPD_VECTOR_LOOP(name, dtype, result_type, expression)                  \
  static void name(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS],     \
                   const opd_scalar params[OPD_MAX_PARAMS]) {                  \
    const opd_run as = in[0], bs = in[1], cs = in[2];                          \
    OPD_MAYBE_UNUSED const opd_vf32 p = opd_vf32_splat((float)params[0].real), \
                                    q = opd_vf32_splat((float)params[1].real); \
    int64_t i = 0;                                                             \
    for (; i + OPD_VF32_LANES <= n; i += OPD_VF32_LANES)                       \
      OPD_VECTOR_STEP(dtype, result_type, expression, OPD_VF32_LANES)          \
    if (i < n) OPD_VECTOR_STEP(dtype, result_type, expression, n - i)          \
  }

#define OPD_VECTOR_LOOPS(name, result_type, expression)           \
  OPD_VECTOR_LOOP(name##_f16, OPD_F16, result_type, expression)   \
  OPD_VECTOR_LOOP(name##_bf16, OPD_BF16, result_type, expression) \
  OPD_VECTOR_LOOP(name##_f32, OPD_F32, result_type, expression)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
