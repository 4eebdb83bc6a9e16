/* vec.h: vectors as wide as the capability being built. All instruction-set #ifs live here.
 *
 * The types are GCC vectors: C's operators work on each lane, a scalar operand is broadcast, a
 * comparison gives an opd_vi32 of -1 and 0, and a cast between vectors keeps the bits.
 *
 * Loads and stores need only an element's alignment. Those that take a count, from 0 to the number
 * of lanes, touch no memory past it, and a load leaves 0 in the other lanes. So a loop's tail can
 * run the same arithmetic as its body. */
#ifndef OPD_CPU_VEC_H
#define OPD_CPU_VEC_H

#include <math.h>

#include "cpu.h"
#include "opd/dtype.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(OPD_NEON) /* from the build: the compiler's own macro is set for `portable` too */
#include <arm_neon.h>
#endif

/* For code that is specialised by constant arguments, or that keeps vectors in registers. */
#ifdef __SANITIZE_ADDRESS__ /* instrumenting every copy takes the compiler minutes */
#define OPD_INLINE static inline
#else
#define OPD_INLINE static inline __attribute__((always_inline))
#endif
/* Before a loop with a small constant count, so that the arrays it indexes become registers. */
#ifdef __clang__
#define OPD_UNROLL _Pragma("clang loop unroll(full)")
#elif defined(__SANITIZE_ADDRESS__)
#define OPD_UNROLL
#else
#define OPD_UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(__AVX512F__)
#define OPD_VEC_BYTES 64
#define OPD_VEC_REGISTERS 32
#define OPD_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define OPD_VEC_BYTES 32
#define OPD_VEC_REGISTERS 16
#define OPD_X86(name) _mm256_##name
#elif defined(__x86_64__)
#define OPD_VEC_BYTES 16
#define OPD_VEC_REGISTERS 16
#define OPD_X86(name) _mm_##name
#else
#define OPD_VEC_BYTES 16
#define OPD_VEC_REGISTERS 32
#endif

enum { OPD_VF32_LANES = OPD_VEC_BYTES / 4, OPD_VF64_LANES = OPD_VEC_BYTES / 8 };

typedef float opd_vf32 __attribute__((vector_size(OPD_VEC_BYTES)));
typedef double opd_vf64 __attribute__((vector_size(OPD_VEC_BYTES)));
typedef int32_t opd_vi32 __attribute__((vector_size(OPD_VEC_BYTES)));
typedef uint32_t opd_vu32 __attribute__((vector_size(OPD_VEC_BYTES)));
typedef uint16_t opd_vu16 __attribute__((vector_size(OPD_VEC_BYTES / 2))); /* as many lanes */

/* Making vectors. Subtracting +0 broadcasts, and keeps -0. */

OPD_INLINE opd_vf32 opd_vf32_zero(void) { return (opd_vf32){0}; }
OPD_INLINE opd_vf32 opd_vf32_splat(float x) { return x - (opd_vf32){0}; }
OPD_INLINE opd_vf64 opd_vf64_splat(double x) { return x - (opd_vf64){0}; }
OPD_INLINE opd_vi32 opd_vi32_splat(int32_t x) { return x - (opd_vi32){0}; }

/* 0, 1, 2, ... */
OPD_INLINE opd_vi32 opd_vi32_iota(void) {
  static const int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  opd_vi32 v;
  memcpy(&v, counting, sizeof v);
  return v;
}

/* The mask of the first `count` lanes. */
OPD_INLINE opd_vi32 opd_vi32_first(int64_t count) { return opd_vi32_iota() < (int32_t)count; }

/* Arithmetic. */

/* Lanes of `a` where `mask`, a comparison, holds, else of `b`. */
OPD_INLINE opd_vi32 opd_vi32_select(opd_vi32 mask, opd_vi32 a, opd_vi32 b) {
  return (mask & a) | (~mask & b);
}

OPD_INLINE opd_vf32 opd_vf32_select(opd_vi32 mask, opd_vf32 a, opd_vf32 b) {
  return (opd_vf32)opd_vi32_select(mask, (opd_vi32)a, (opd_vi32)b);
}

/* Whether any lane of a comparison holds. */
OPD_INLINE bool opd_vi32_any(opd_vi32 mask) {
#if OPD_VEC_BYTES == 64
  return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(OPD_X86)
  return OPD_X86(movemask_ps)((opd_vf32)mask) != 0;
#elif defined(OPD_NEON)
  return vmaxvq_u32((uint32x4_t)mask) != 0;
#else
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

/* a * b + c, which rounds twice in the portable build and once in the others. */
#ifdef __FMA__
OPD_INLINE opd_vf32 opd_vf32_fma(opd_vf32 a, opd_vf32 b, opd_vf32 c) {
  return OPD_X86(fmadd_ps)(a, b, c);
}
OPD_INLINE opd_vf64 opd_vf64_fma(opd_vf64 a, opd_vf64 b, opd_vf64 c) {
  return OPD_X86(fmadd_pd)(a, b, c);
}
#elif defined(OPD_NEON)
OPD_INLINE opd_vf32 opd_vf32_fma(opd_vf32 a, opd_vf32 b, opd_vf32 c) { return vfmaq_f32(c, a, b); }
OPD_INLINE opd_vf64 opd_vf64_fma(opd_vf64 a, opd_vf64 b, opd_vf64 c) { return vfmaq_f64(c, a, b); }
#else
OPD_INLINE opd_vf32 opd_vf32_fma(opd_vf32 a, opd_vf32 b, opd_vf32 c) { return a * b + c; }
OPD_INLINE opd_vf64 opd_vf64_fma(opd_vf64 a, opd_vf64 b, opd_vf64 c) { return a * b + c; }
#endif

/* min and max give `b` if either is NaN. NEON's own don't, so it compares and selects. */
#ifdef OPD_X86
OPD_INLINE opd_vf32 opd_vf32_min(opd_vf32 a, opd_vf32 b) { return OPD_X86(min_ps)(a, b); }
OPD_INLINE opd_vf32 opd_vf32_max(opd_vf32 a, opd_vf32 b) { return OPD_X86(max_ps)(a, b); }
OPD_INLINE opd_vf32 opd_vf32_sqrt(opd_vf32 x) { return OPD_X86(sqrt_ps)(x); }
OPD_INLINE opd_vf64 opd_vf64_min(opd_vf64 a, opd_vf64 b) { return OPD_X86(min_pd)(a, b); }
OPD_INLINE opd_vf64 opd_vf64_max(opd_vf64 a, opd_vf64 b) { return OPD_X86(max_pd)(a, b); }
#else
OPD_INLINE opd_vf64 opd_vf64_min(opd_vf64 a, opd_vf64 b) {
  return (opd_vf64)opd_vi32_select((opd_vi32)(a < b), (opd_vi32)a, (opd_vi32)b);
}
OPD_INLINE opd_vf64 opd_vf64_max(opd_vf64 a, opd_vf64 b) {
  return (opd_vf64)opd_vi32_select((opd_vi32)(a > b), (opd_vi32)a, (opd_vi32)b);
}
OPD_INLINE opd_vf32 opd_vf32_min(opd_vf32 a, opd_vf32 b) { return opd_vf32_select(a < b, a, b); }
OPD_INLINE opd_vf32 opd_vf32_max(opd_vf32 a, opd_vf32 b) { return opd_vf32_select(a > b, a, b); }
OPD_INLINE opd_vf32 opd_vf32_sqrt(opd_vf32 x) {
#ifdef OPD_NEON
  return vsqrtq_f32(x);
#else
  return (opd_vf32){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}
#endif

typedef uint64_t opd_vu64 __attribute__((vector_size(OPD_VEC_BYTES)));

/* The whole product of each lane's low half and `by`. */
OPD_INLINE opd_vu64 opd_vu64_mul_low(opd_vu64 a, uint32_t by) {
#ifdef OPD_X86
  typedef long long lanes __attribute__((vector_size(OPD_VEC_BYTES)));
  return (opd_vu64)OPD_X86(mul_epu32)((lanes)a, (lanes){0} + by);
#else
  return (a & UINT32_MAX) * by;
#endif
}

OPD_INLINE opd_vf32 opd_vf32_abs(opd_vf32 x) { return (opd_vf32)((opd_vi32)x & INT32_MAX); }

/* Rounds to whole numbers, where there is an instruction for it. `kind` is ps or pd. */
#if OPD_VEC_BYTES == 64
#define OPD_VEC_ROUND(kind, x, toward) _mm512_roundscale_##kind(x, _MM_FROUND_TO_##toward)
#elif OPD_VEC_BYTES == 32
#define OPD_VEC_ROUND(kind, x, toward) _mm256_round_##kind(x, _MM_FROUND_TO_##toward)
#elif defined(OPD_NEON)
#define OPD_VEC_ROUND(kind, x, toward) OPD_NEON_##kind(OPD_NEON_##toward)(x)
#define OPD_NEON_ps(stem) OPD_CAP_JOIN(stem, f32)
#define OPD_NEON_pd(stem) OPD_CAP_JOIN(stem, f64)
#define OPD_NEON_NEAREST_INT vrndnq
#define OPD_NEON_NEG_INF vrndmq
#define OPD_NEON_POS_INF vrndpq
#define OPD_NEON_ZERO vrndq
#endif

/* Adding this to a float under 2^22 rounds it to an integer, which is then in the low bits. */
#define OPD_ROUNDER 0x1.8p23F

/* x * 2^n, rounded once, for x near 1 and a whole n from -200 to 200. */
OPD_INLINE opd_vf32 opd_vf32_scale(opd_vf32 x, opd_vf32 n) {
#if OPD_VEC_BYTES == 64
  return _mm512_scalef_ps(x, n);
#else
  opd_vu32 biased = (opd_vu32)(n + (OPD_ROUNDER + 2 * 127)); /* the sum of two exponent fields */
  opd_vu32 half = biased >> 1;
  return x * (opd_vf32)(half << 23) * (opd_vf32)((biased - half) << 23);
#endif
}

#if OPD_VEC_BYTES == 64
#define OPD_VEC_HAS_LOOKUP
/* For each lane, the entry that the low 4 bits of `index` choose. */
OPD_INLINE opd_vf32 opd_vf32_lookup(const float table[16], opd_vi32 index) {
  return _mm512_permutexvar_ps((__m512i)index, _mm512_loadu_ps(table));
}
#endif

/* Stores the first `count` lanes of a comparison as bools. */
OPD_INLINE void opd_vi32_store_bools(uint8_t *to, opd_vi32 mask, int64_t count) {
#if OPD_VEC_BYTES == 64
  __m128i bytes = _mm512_cvtepi32_epi8((__m512i)(mask & 1));
#elif defined(OPD_X86)
  __m128i halves[2] = {0};
  memcpy(halves, &mask, sizeof mask);
  __m128i words = _mm_packs_epi32(halves[0], halves[1]);
  __m128i bytes = _mm_packs_epi16(words, words) & _mm_set1_epi8(1);
#elif defined(OPD_NEON)
  uint16x4_t words = vmovn_u32((uint32x4_t)mask);
  uint8x8_t bytes = vmovn_u16(vcombine_u16(words, words)) & 1;
#else
  uint8_t bytes[] = {mask[0] & 1, mask[1] & 1, mask[2] & 1, mask[3] & 1};
#endif
  memcpy(to, &bytes, (size_t)count);
}

/* Across lanes, in a fixed order. The maximum is of no use if a lane is NaN. */

#if OPD_VEC_BYTES == 64
#define OPD_EACH_LANE(F, d)                                                                 \
  F(0, d), F(1, d), F(2, d), F(3, d), F(4, d), F(5, d), F(6, d), F(7, d), F(8, d), F(9, d), \
      F(10, d), F(11, d), F(12, d), F(13, d), F(14, d), F(15, d)
#define OPD_EACH_DISTANCE(X) X(8) X(4) X(2) X(1)
#elif OPD_VEC_BYTES == 32
#define OPD_EACH_LANE(F, d) F(0, d), F(1, d), F(2, d), F(3, d), F(4, d), F(5, d), F(6, d), F(7, d)
#define OPD_EACH_DISTANCE(X) X(4) X(2) X(1)
#else
#define OPD_EACH_LANE(F, d) F(0, d), F(1, d), F(2, d), F(3, d)
#define OPD_EACH_DISTANCE(X) X(2) X(1)
#endif

/* Each lane changes places with the one whose index differs by the bit `d`. */
#define OPD_PARTNER(lane, d) ((lane) ^ (d))
#define OPD_VEC_SWAP(v, d) __builtin_shufflevector(v, v, OPD_EACH_LANE(OPD_PARTNER, d))

OPD_INLINE float opd_vf32_sum(opd_vf32 v) {
#define OPD_SUM_STEP(d) v += OPD_VEC_SWAP(v, d);
  OPD_EACH_DISTANCE(OPD_SUM_STEP)
  return v[0];
}

OPD_INLINE float opd_vf32_highest(opd_vf32 v) {
#define OPD_MAX_STEP(d) v = opd_vf32_max(v, OPD_VEC_SWAP(v, d));
  OPD_EACH_DISTANCE(OPD_MAX_STEP)
  return v[0];
}

/* Loads and stores of 32-bit lanes. */

/* A lane of memory whose elements may have any type. */
typedef float opd_any_f32 __attribute__((may_alias, aligned(1)));
typedef uint16_t opd_any_u16 __attribute__((may_alias, aligned(1)));

OPD_INLINE opd_vf32 opd_vf32_load(const void *from) {
  opd_vf32 v;
  memcpy(&v, from, sizeof v);
  return v;
}

OPD_INLINE void opd_vf32_store(void *to, opd_vf32 v) { memcpy(to, &v, sizeof v); }

OPD_INLINE opd_vf32 opd_vf32_load_part(const void *from, int64_t count) {
  if (__builtin_constant_p(count) && count == OPD_VF32_LANES) return opd_vf32_load(from);
#if OPD_VEC_BYTES == 64
  return _mm512_maskz_loadu_ps((__mmask16)((1ULL << count) - 1), from);
#elif OPD_VEC_BYTES == 32
  return _mm256_maskload_ps(from, (__m256i)opd_vi32_first(count));
#elif defined(OPD_NEON) /* by lanes, since a call of memcpy would spill every vector */
  if (count == OPD_VF32_LANES) return opd_vf32_load(from);
  opd_vf32 v = {0};
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES - 1; i++) {
    if (i < count) v[i] = ((const opd_any_f32 *)from)[i];
  }
  return v;
#else
  if (count == OPD_VF32_LANES) return opd_vf32_load(from);
  opd_vf32 v = {0};
  memcpy(&v, from, (size_t)count * sizeof(float));
  return v;
#endif
}

OPD_INLINE void opd_vf32_store_part(void *to, opd_vf32 v, int64_t count) {
  if (count == OPD_VF32_LANES) {
    opd_vf32_store(to, v);
    return;
  }
#if OPD_VEC_BYTES == 64
  _mm512_mask_storeu_ps(to, (__mmask16)((1ULL << count) - 1), v);
#elif OPD_VEC_BYTES == 32
  _mm256_maskstore_ps(to, (__m256i)opd_vi32_first(count), v);
#elif defined(OPD_NEON)
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES - 1; i++) {
    if (i < count) ((opd_any_f32 *)to)[i] = v[i];
  }
#else
  memcpy(to, &v, (size_t)count * sizeof(float));
#endif
}

/* Loads and stores of 16-bit lanes, and their conversions, which match those of opd/dtype.h but for
 * the bits of a NaN. */

OPD_INLINE opd_vu16 opd_vu16_load_part(const void *from, int64_t count) {
  opd_vu16 v = {0};
#if OPD_VEC_BYTES == 64
  if (!__builtin_constant_p(count) || count != OPD_VF32_LANES)
    return (opd_vu16)_mm256_maskz_loadu_epi16((__mmask16)((1ULL << count) - 1), from);
#endif
  if (count == OPD_VF32_LANES) {
    memcpy(&v, from, sizeof v);
    return v;
  }
#ifdef OPD_NEON
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES - 1; i++) {
    if (i < count) v[i] = ((const opd_any_u16 *)from)[i];
  }
#else
  uint16_t lanes[OPD_VF32_LANES] = {0};
  memcpy(lanes, from, (size_t)count * sizeof *lanes);
  memcpy(&v, lanes, sizeof v);
#endif
  return v;
}

OPD_INLINE void opd_vu16_store_part(void *to, opd_vu16 v, int64_t count) {
  if (count == OPD_VF32_LANES) {
    memcpy(to, &v, sizeof v);
    return;
  }
#if OPD_VEC_BYTES == 64
  _mm256_mask_storeu_epi16(to, (__mmask16)((1ULL << count) - 1), (__m256i)v);
#elif defined(OPD_NEON)
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES - 1; i++) {
    if (i < count) ((opd_any_u16 *)to)[i] = v[i];
  }
#else
  opd_vu16 copy = v; /* so that only this path puts the vector in memory */
  memcpy(to, &copy, (size_t)count * sizeof(uint16_t));
#endif
}

OPD_INLINE opd_vu32 opd_vu16_widen(opd_vu16 v) {
#if OPD_VEC_BYTES == 64
  return (opd_vu32)_mm512_cvtepu16_epi32((__m256i)v);
#elif OPD_VEC_BYTES == 32
  return (opd_vu32)_mm256_cvtepu16_epi32((__m128i)v);
#elif defined(OPD_X86)
  return (opd_vu32)_mm_unpacklo_epi16(_mm_cvtsi64_si128((long long)v), _mm_setzero_si128());
#elif defined(OPD_NEON)
  return vmovl_u16(v);
#else
  return __builtin_convertvector(v, opd_vu32);
#endif
}

OPD_INLINE opd_vf32 opd_vf32_from_bf16(opd_vu16 v) { return (opd_vf32)(opd_vu16_widen(v) << 16); }

/* Not the CPU's own instruction, which flushes subnormals. */
OPD_INLINE opd_vu16 opd_vf32_to_bf16(opd_vf32 v) {
  opd_vu32 bits = (opd_vu32)v;
  opd_vi32 rounded = (opd_vi32)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#if OPD_VEC_BYTES == 32
  __m256i wide = (__m256i)_mm256_blendv_ps((__m256)rounded, (__m256)opd_vi32_splat(0x7fc0),
                                           _mm256_cmp_ps(v, v, _CMP_UNORD_Q));
  return (opd_vu16)_mm_packus_epi32(_mm256_castsi256_si128(wide),
                                    _mm256_extracti128_si256(wide, 1));
#else
  opd_vi32 is_nan = ((opd_vi32)v & INT32_MAX) > 0x7f800000;
  return __builtin_convertvector(opd_vi32_select(is_nan, opd_vi32_splat(0x7fc0), rounded),
                                 opd_vu16);
#endif
}

OPD_INLINE opd_vf32 opd_vf32_from_f16(opd_vu16 v) {
#if OPD_VEC_BYTES == 64
  return _mm512_cvtph_ps((__m256i)v);
#elif OPD_VEC_BYTES == 32
  return _mm256_cvtph_ps((__m128i)v);
#elif defined(OPD_NEON)
  return vcvt_f32_f16((float16x4_t)v);
#else
  opd_vu32 bits = opd_vu16_widen(v);
  opd_vi32 magnitude = (opd_vi32)(bits & 0x7fff);
  opd_vi32 normal = ((magnitude << 13) + (112 << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
  opd_vf32 tiny = __builtin_convertvector(magnitude, opd_vf32) * 0x1p-24F;
  opd_vi32 wide = opd_vi32_select(magnitude < 0x400, (opd_vi32)tiny, normal);
  return (opd_vf32)((opd_vu32)wide | (bits & 0x8000) << 16);
#endif
}

OPD_INLINE opd_vu16 opd_vf32_to_f16(opd_vf32 v) {
#if OPD_VEC_BYTES > 16
  return (opd_vu16)OPD_X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(OPD_NEON)
  return (opd_vu16)vcvt_f16_f32(v);
#else
  opd_vf32 magnitude = opd_vf32_abs(v);
  opd_vu32 bits = (opd_vu32)magnitude;
  opd_vi32 narrow = (opd_vi32)((bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13);
  narrow = opd_vi32_select(magnitude < 0x1p-14F, (opd_vi32)(magnitude + 0.5F) & 0x7ff, narrow);
  narrow = opd_vi32_select(magnitude >= 65520.0F, opd_vi32_splat(0x7c00), narrow);
  narrow = opd_vi32_select((opd_vi32)bits > 0x7f800000, opd_vi32_splat(0x7e00), narrow);
  return __builtin_convertvector(narrow | ((opd_vi32)v >> 16 & 0x8000), opd_vu16);
#endif
}

/* Loads `count` elements of `dtype`, which is OPD_F32, OPD_F16 or OPD_BF16, from element `at` on.
 * With a constant dtype and OPD_VF32_LANES for a count, these two are plain moves. */
OPD_INLINE opd_vf32 opd_vf32_load_as(opd_dtype dtype, const void *from, int64_t at, int64_t count) {
  if (dtype == OPD_F32) return opd_vf32_load_part((const float *)from + at, count);
  opd_vu16 v = opd_vu16_load_part((const uint16_t *)from + at, count);
  return dtype == OPD_F16 ? opd_vf32_from_f16(v) : opd_vf32_from_bf16(v);
}

OPD_INLINE void opd_vf32_store_as(opd_dtype dtype, void *to, int64_t at, opd_vf32 v,
                                  int64_t count) {
  if (dtype == OPD_F32)
    opd_vf32_store_part((float *)to + at, v, count);
  else
    opd_vu16_store_part((uint16_t *)to + at,
                        dtype == OPD_F16 ? opd_vf32_to_f16(v) : opd_vf32_to_bf16(v), count);
}

/* Computes `v` here and now. GCC otherwise interleaves the unrolled steps of a loop that needs
 * nearly every register, and spills. */
OPD_INLINE opd_vf32 opd_vf32_settle(opd_vf32 v) {
#ifdef OPD_X86
  __asm__ volatile("" : "+v"(v));
#elif defined(OPD_NEON)
  __asm__ volatile("" : "+w"(v));
#endif
  return v;
}

/* a * b + sum, here and now, for a sum that lives in a register. With only 16 of them, GCC would
 * move the sums about and load the factors again for each use, which costs a quarter of the speed.
 */
#if OPD_VEC_BYTES == 32
OPD_INLINE opd_vf32 opd_vf32_accumulate(opd_vf32 a, opd_vf32 b, opd_vf32 sum) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
OPD_INLINE opd_vf64 opd_vf64_accumulate(opd_vf64 a, opd_vf64 b, opd_vf64 sum) {
  __asm__ volatile("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
#elif OPD_VEC_BYTES == 64 /* With 32, it would still spill two sums of the largest tile. */
OPD_INLINE opd_vf32 opd_vf32_accumulate(opd_vf32 a, opd_vf32 b, opd_vf32 sum) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
OPD_INLINE opd_vf64 opd_vf64_accumulate(opd_vf64 a, opd_vf64 b, opd_vf64 sum) {
  opd_vf32 bits = (opd_vf32)sum; /* the type that tiles keep it in, or GCC copies it about */
  __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(bits) : "v"(a), "v"(b));
  return (opd_vf64)bits;
}
#elif defined(OPD_NEON)   /* Here GCC would broadcast a factor in a register, not as it loads it. */
OPD_INLINE opd_vf32 opd_vf32_accumulate(opd_vf32 a, opd_vf32 b, opd_vf32 sum) {
  __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}
OPD_INLINE opd_vf64 opd_vf64_accumulate(opd_vf64 a, opd_vf64 b, opd_vf64 sum) {
  opd_vf32 bits = (opd_vf32)sum; /* the type that tiles keep it in, or GCC copies it about */
  __asm__ volatile("fmla %0.2d, %1.2d, %2.2d" : "+w"(bits) : "w"(a), "w"(b));
  return (opd_vf64)bits;
}
#else
OPD_INLINE opd_vf32 opd_vf32_accumulate(opd_vf32 a, opd_vf32 b, opd_vf32 sum) {
  return opd_vf32_settle(opd_vf32_fma(a, b, sum));
}
OPD_INLINE opd_vf64 opd_vf64_accumulate(opd_vf64 a, opd_vf64 b, opd_vf64 sum) {
  return (opd_vf64)opd_vf32_settle((opd_vf32)opd_vf64_fma(a, b, sum));
}
#endif

/* Pairs of bfloat16, two to a lane. */

/* `count` is of elements, up to twice the lanes. */
OPD_INLINE opd_vu32 opd_vu32_load_pairs(const void *from, int64_t count) {
  if (__builtin_constant_p(count) && count / 2 == OPD_VF32_LANES)
    return (opd_vu32)opd_vf32_load(from);
#if OPD_VEC_BYTES == 64
  return (opd_vu32)_mm512_maskz_loadu_epi16((__mmask32)((1ULL << count) - 1), from);
#else
  opd_vu32 v = (opd_vu32)opd_vf32_load_part(from, count / 2);
  if (count % 2 == 0) return v;
  opd_vi32 is_last = opd_vi32_iota() == (int32_t)(count / 2);
  return v | (opd_vu32)(is_last & (int32_t)((const uint16_t *)from)[count - 1]);
#endif
}

/* Adds both products of each lane to `sum`. The CPU's own instruction flushes subnormals. */
#ifdef __AVX512BF16__
enum { OPD_VEC_HAS_DOT_PAIRS = 1 };
OPD_INLINE opd_vf32 opd_vf32_dot_pairs(opd_vu32 a, opd_vu32 b, opd_vf32 sum) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#else
enum { OPD_VEC_HAS_DOT_PAIRS = 0 };
OPD_INLINE opd_vf32 opd_vf32_dot_pairs(opd_vu32 a, opd_vu32 b, opd_vf32 sum) {
  sum = opd_vf32_fma((opd_vf32)(a << 16), (opd_vf32)(b << 16), sum);
  return opd_vf32_fma((opd_vf32)(a & 0xffff0000U), (opd_vf32)(b & 0xffff0000U), sum);
}
#endif

/* Across vectors. In a step of a transposition, the lanes of `a` whose index has the bit `d` change
 * places with the lanes of `b` whose index lacks it. These give the new `a` and the new `b`. */
#define OPD_LOW_LANE(lane, d) ((lane) & (d) ? OPD_VF32_LANES + (lane) - (d) : (lane))
#define OPD_HIGH_LANE(lane, d) ((lane) & (d) ? OPD_VF32_LANES + (lane) : (lane) + (d))
#define OPD_VEC_LOWS(a, b, d) __builtin_shufflevector(a, b, OPD_EACH_LANE(OPD_LOW_LANE, d))
#define OPD_VEC_HIGHS(a, b, d) __builtin_shufflevector(a, b, OPD_EACH_LANE(OPD_HIGH_LANE, d))

/* Transposes a square of vectors, whose elements are `width` lanes wide. */
OPD_INLINE void opd_vf32_transpose(opd_vf32 *v, int width) {
#define OPD_TRANSPOSE_STEP(d)                                 \
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES / 2; i++) {   \
    int apart = (d) / width;                                  \
    if (apart == 0 || i >= OPD_VF32_LANES / 2 / width) break; \
    int at = i + (i & -apart);                                \
    opd_vf32 lows = OPD_VEC_LOWS(v[at], v[at + apart], d);    \
    v[at + apart] = OPD_VEC_HIGHS(v[at], v[at + apart], d);   \
    v[at] = lows;                                             \
  }
  OPD_EACH_DISTANCE(OPD_TRANSPOSE_STEP)
}

/* Loads the columns of a square of 32-bit elements, whose rows are `stride` bytes apart. */
OPD_INLINE void opd_vf32_load_transposed(opd_vf32 v[OPD_VF32_LANES], const char *from,
                                         int64_t stride) {
#if OPD_VEC_BYTES == 32 /* The loads move halves for less than a shuffle does. */
  OPD_UNROLL for (int64_t half = 0; half < 2; half++, v += 4, from += 16) {
    __m256 row[4];
    OPD_UNROLL for (int64_t i = 0; i < 4; i++) {
      row[i] = (__m256)_mm256_loadu2_m128i((const __m128i_u *)(from + (i + 4) * stride),
                                           (const __m128i_u *)(from + i * stride));
    }
    __m256 lows[] = {_mm256_unpacklo_ps(row[0], row[1]), _mm256_unpacklo_ps(row[2], row[3])};
    __m256 highs[] = {_mm256_unpackhi_ps(row[0], row[1]), _mm256_unpackhi_ps(row[2], row[3])};
    v[0] = _mm256_shuffle_ps(lows[0], lows[1], 0x44);
    v[1] = _mm256_shuffle_ps(lows[0], lows[1], 0xee);
    v[2] = _mm256_shuffle_ps(highs[0], highs[1], 0x44);
    v[3] = _mm256_shuffle_ps(highs[0], highs[1], 0xee);
  }
#else
  OPD_UNROLL for (int i = 0; i < OPD_VF32_LANES; i++) v[i] = opd_vf32_load(from + i * stride);
  opd_vf32_transpose(v, 1);
#endif
}

/* The sums of four vectors, in the first four lanes. */
OPD_INLINE opd_vf32 opd_vf32_sum4(const opd_vf32 v[4]) {
  opd_vf32 a = OPD_VEC_LOWS(v[0], v[1], 1) + OPD_VEC_HIGHS(v[0], v[1], 1);
  opd_vf32 b = OPD_VEC_LOWS(v[2], v[3], 1) + OPD_VEC_HIGHS(v[2], v[3], 1);
  opd_vf32 sums = OPD_VEC_LOWS(a, b, 2) + OPD_VEC_HIGHS(a, b, 2);
#define OPD_SUM4_STEP(d) \
  if ((d) >= 4) sums += OPD_VEC_SWAP(sums, d);
  OPD_EACH_DISTANCE(OPD_SUM4_STEP)
  return sums;
}

/* Starts to fetch the cache line `offset` bytes from `base`, which may lie outside any object. */
OPD_INLINE void opd_prefetch(const void *base, int64_t offset) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the object. */
  __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset));
}

#endif
