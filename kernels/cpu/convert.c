/* convert.c: runs of one dtype to runs of another.
 *
 * Note [Conversions]: to bool, anything but 0 gives 1. Integers wrap. A float goes to an integer
 * by cutting off the fraction, to int64 or else to int32, and then wraps; NaN and values out of
 * that range give its lowest value, as on x86. The 16-bit floats go by way of float32, as in
 * PyTorch. */
#include "cpu/vec.h"
#include "loops.h"

#define TO_INT32(x) (int32_t)(fabs((double)(x)) < 0x1p31 ? (x) : -0x1p31F)
#define TO_INT64(x) (int64_t)(fabs((double)(x)) < 0x1p63 ? (x) : -0x1p63F)
#define AS_IT_IS(x) (x)
#define TRUTH(x) ((x) != 0)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define RUN(type, value) \
  for (int64_t i = 0; i < n; i++) ((type *)to)[i] = (type)value(from[i]);

/* Defines the conversions from `type`. Each of the last three arguments reads an element. */
#define CONVERTER(name, type, for_small_integer, for_int64, for_float)                         \
  static void name(int64_t n, void *restrict to, opd_dtype dtype, const type *restrict from) { \
    switch (dtype) {                                                                           \
      case OPD_BOOL: RUN(uint8_t, TRUTH) break;                                                \
      case OPD_U8:                                                                             \
      case OPD_I8: RUN(uint8_t, for_small_integer) break;                                      \
      case OPD_I16: RUN(uint16_t, for_small_integer) break;                                    \
      case OPD_I32: RUN(uint32_t, for_small_integer) break;                                    \
      case OPD_I64: RUN(int64_t, for_int64) break;                                             \
      case OPD_F32: RUN(float, for_float) break;                                               \
      default: RUN(double, for_float)                                                          \
    }                                                                                          \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

CONVERTER(from_bool, uint8_t, TRUTH, TRUTH, TRUTH)
CONVERTER(from_u8, uint8_t, AS_IT_IS, AS_IT_IS, AS_IT_IS)
CONVERTER(from_i8, int8_t, AS_IT_IS, AS_IT_IS, AS_IT_IS)
CONVERTER(from_i16, int16_t, AS_IT_IS, AS_IT_IS, AS_IT_IS)
CONVERTER(from_i32, int32_t, AS_IT_IS, AS_IT_IS, AS_IT_IS)
CONVERTER(from_i64, int64_t, AS_IT_IS, AS_IT_IS, AS_IT_IS)
CONVERTER(from_f32, float, TO_INT32, TO_INT64, AS_IT_IS)
CONVERTER(from_f64, double, TO_INT32, TO_INT64, AS_IT_IS)

OPD_INLINE void between_floats(int64_t n, void *to, opd_dtype to_dtype, const void *from,
                               opd_dtype from_dtype) {
  enum { LANES = OPD_VF32_LANES };
  int64_t i = 0;
  for (; i + LANES <= n; i += LANES)
    opd_vf32_store_as(to_dtype, to, i, opd_vf32_load_as(from_dtype, from, i, LANES), LANES);
  if (i < n)
    opd_vf32_store_as(to_dtype, to, i, opd_vf32_load_as(from_dtype, from, i, n - i), n - i);
}

static bool is_16_bit_float(opd_dtype dtype) { return dtype == OPD_F16 || dtype == OPD_BF16; }

/* The dtypes differ, and if one is a 16-bit float the other is float32. */
static void convert_directly(int64_t n, void *to, opd_dtype to_dtype, const void *from,
                             opd_dtype from_dtype) {
  switch (from_dtype) {
    case OPD_BOOL: from_bool(n, to, to_dtype, from); break;
    case OPD_U8: from_u8(n, to, to_dtype, from); break;
    case OPD_I8: from_i8(n, to, to_dtype, from); break;
    case OPD_I16: from_i16(n, to, to_dtype, from); break;
    case OPD_I32: from_i32(n, to, to_dtype, from); break;
    case OPD_I64: from_i64(n, to, to_dtype, from); break;
    case OPD_F16: between_floats(n, to, OPD_F32, from, OPD_F16); break;
    case OPD_BF16: between_floats(n, to, OPD_F32, from, OPD_BF16); break;
    case OPD_F64: from_f64(n, to, to_dtype, from); break;
    default:
      if (to_dtype == OPD_F16)
        between_floats(n, to, OPD_F16, from, OPD_F32);
      else if (to_dtype == OPD_BF16)
        between_floats(n, to, OPD_BF16, from, OPD_F32);
      else
        from_f32(n, to, to_dtype, from);
  }
}

static void convert_through_float(int64_t n, char *to, opd_dtype to_dtype, const char *from,
                                  opd_dtype from_dtype) {
  enum { BLOCK = 512 };
  _Alignas(64) float block[BLOCK];
  for (int64_t i = 0; i < n; i += BLOCK) {
    int64_t count = n - i < BLOCK ? n - i : BLOCK;
    convert_directly(count, block, OPD_F32, from + i * opd_dtype_size(from_dtype), from_dtype);
    convert_directly(count, to + i * opd_dtype_size(to_dtype), to_dtype, block, OPD_F32);
  }
}

void OPD_CAP_NAME(opd_convert)(int64_t n, void *to, opd_dtype to_dtype, const void *from,
                               opd_dtype from_dtype) {
  if (to_dtype == from_dtype)
    memcpy(to, from, (size_t)n * opd_dtype_size(to_dtype));
  else if (to_dtype != OPD_F32 && from_dtype != OPD_F32 &&
           (is_16_bit_float(to_dtype) || is_16_bit_float(from_dtype)))
    convert_through_float(n, to, to_dtype, from, from_dtype);
  else
    convert_directly(n, to, to_dtype, from, from_dtype);
}

void OPD_CAP_NAME(opd_loop_widened)(opd_loop *loop, opd_dtype dtype, int64_t n, void *out,
                                    const opd_run in[OPD_MAX_INPUTS],
                                    const opd_scalar params[OPD_MAX_PARAMS]) {
  enum { BLOCK = 256 };
  _Alignas(64) float blocks[OPD_MAX_INPUTS][BLOCK];
  _Alignas(64) float results[BLOCK];
  for (int64_t i = 0; i < n; i += BLOCK) {
    int64_t count = n - i < BLOCK ? n - i : BLOCK;
    opd_run wide[OPD_MAX_INPUTS];
    for (int k = 0; k < OPD_MAX_INPUTS; k++) {
      bool is_first_again = k > 0 && in[k].at == in[0].at;
      wide[k] = (opd_run){blocks[is_first_again ? 0 : k], in[k].mask};
      if (is_first_again || (!in[k].mask && i > 0)) continue;
      convert_directly(in[k].mask ? count : OPD_REPEATS, blocks[k], OPD_F32,
                       (const uint16_t *)in[k].at + i, dtype);
    }
    loop(count, results, wide, params);
    convert_directly(count, (uint16_t *)out + i, dtype, results, OPD_F32);
  }
}
