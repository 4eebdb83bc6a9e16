/* gemm_lanes.h: what the loops of cpu/gemm.h share within one build.
 *
 * Each loop is written once, for a dtype that is a constant where it is inlined. An opd_lanes holds
 * lanes of that dtype's sum type, whatever it is declared as. */
#ifndef OPD_CPU_GEMM_LANES_H
#define OPD_CPU_GEMM_LANES_H

#include "cpu/gemm.h"
#include "cpu/vec.h"

typedef opd_vf32 opd_lanes;
typedef uint64_t opd_lanes_u64 __attribute__((vector_size(OPD_VEC_BYTES)));

enum { OPD_CACHE_LINE = 64 };

OPD_INLINE int64_t opd_lanes_size(opd_dtype dtype) { return (int64_t)opd_dtype_size(dtype); }

OPD_INLINE int64_t opd_lanes_count(opd_dtype dtype) {
  return opd_gemm_sum_type(dtype) == OPD_F32 ? OPD_VF32_LANES : OPD_VF64_LANES;
}

/* The bytes of the whole vectors that hold `count` sums. */
OPD_INLINE int64_t opd_lanes_bytes(opd_dtype dtype, int64_t count) {
  return (count * opd_lanes_size(opd_gemm_sum_type(dtype)) + OPD_VEC_BYTES - 1) & -OPD_VEC_BYTES;
}

/* `dtype` is a float or int64. */
OPD_INLINE opd_lanes opd_lanes_load(opd_dtype dtype, const char *from, int64_t count) {
  if (opd_lanes_size(dtype) == 8) return opd_vf32_load_part(from, 2 * count);
  return opd_vf32_load_as(dtype, from, 0, count);
}

OPD_INLINE void opd_lanes_store(opd_dtype dtype, char *to, opd_lanes v, int64_t count) {
  if (opd_lanes_size(dtype) == 8)
    opd_vf32_store_part(to, v, 2 * count);
  else
    opd_vf32_store_as(dtype, to, 0, v, count);
}

/* Asks for a line in the second-level cache, which can wait on more of them than the first. */
OPD_INLINE void opd_lanes_fetch(const char *address) { __builtin_prefetch(address, 0, 2); }

/* Broadcasts one float of the sum type, or a pair of bfloat16. */
OPD_INLINE opd_lanes opd_lanes_splat(opd_dtype dtype, const char *from) {
  if (dtype == OPD_F64) {
    double wide;
    memcpy(&wide, from, sizeof wide);
    return (opd_lanes)opd_vf64_splat(wide);
  }
  if (dtype == OPD_F32) {
    float x;
    memcpy(&x, from, sizeof x);
    return opd_vf32_splat(x);
  }
  int32_t bits;
  memcpy(&bits, from, sizeof bits);
  return (opd_lanes)opd_vi32_splat(bits);
}

OPD_INLINE opd_lanes opd_lanes_add(opd_dtype dtype, opd_lanes a, opd_lanes b) {
  if (dtype == OPD_I64) return (opd_lanes)((opd_lanes_u64)a + (opd_lanes_u64)b);
  return dtype == OPD_F64 ? (opd_lanes)((opd_vf64)a + (opd_vf64)b) : a + b;
}

/* a * b + sum. For OPD_BF16, each lane of `a` and `b` is a pair. */
OPD_INLINE opd_lanes opd_lanes_madd(opd_dtype dtype, opd_lanes a, opd_lanes b, opd_lanes sum) {
  switch (dtype) {
    case OPD_I64: return (opd_lanes)((opd_lanes_u64)a * (opd_lanes_u64)b + (opd_lanes_u64)sum);
    case OPD_F64: return (opd_lanes)opd_vf64_fma((opd_vf64)a, (opd_vf64)b, (opd_vf64)sum);
    case OPD_BF16: return opd_vf32_dot_pairs((opd_vu32)a, (opd_vu32)b, sum);
    default: return opd_vf32_fma(a, b, sum);
  }
}

/* Widens the first or the second bfloat16 of each pair. */
OPD_INLINE opd_lanes opd_lanes_of_pairs(opd_lanes pairs, bool second) {
  return (opd_lanes)(second ? (opd_vu32)pairs & 0xffff0000U : (opd_vu32)pairs << 16);
}

/* Puts in order two vectors that hold the even columns and the odd ones. */
OPD_INLINE void opd_lanes_zip(opd_lanes v[2]) {
#define OPD_ZIP(lane, half) ((lane) % 2 * OPD_VF32_LANES + ((lane) + (half)*OPD_VF32_LANES) / 2)
  opd_lanes first = __builtin_shufflevector(v[0], v[1], OPD_EACH_LANE(OPD_ZIP, 0));
  v[1] = __builtin_shufflevector(v[0], v[1], OPD_EACH_LANE(OPD_ZIP, 1));
  v[0] = first;
}

/* opd_lanes_madd for a sum that lives in a register. */
OPD_INLINE opd_lanes opd_lanes_accumulate(opd_dtype dtype, opd_lanes a, opd_lanes b,
                                          opd_lanes sum) {
  if (dtype == OPD_I64 || (dtype == OPD_BF16 && OPD_VEC_HAS_DOT_PAIRS))
    return opd_vf32_settle(opd_lanes_madd(dtype, a, b, sum));
  if (dtype == OPD_F64) {
    sum = (opd_lanes)opd_vf64_accumulate((opd_vf64)a, (opd_vf64)b, (opd_vf64)sum);
    /* With 16 registers, GCC would keep the sum under both types, and spill half of a tile. */
    return OPD_VEC_BYTES == 32 ? opd_vf32_settle(sum) : sum;
  }
  if (dtype != OPD_BF16) return opd_vf32_accumulate(a, b, sum);
  sum = opd_vf32_accumulate(opd_lanes_of_pairs(a, false), opd_lanes_of_pairs(b, false), sum);
  return opd_vf32_accumulate(opd_lanes_of_pairs(a, true), opd_lanes_of_pairs(b, true), sum);
}

/* opd_vf32_accumulate for sum `index`, a constant under 12, of a tile that fills 16 registers. It
 * names the register, or GCC would move the sums from one to another in an unrolled loop. */
OPD_INLINE opd_lanes opd_lanes_accumulate_at(int index, opd_lanes a, opd_lanes b, opd_lanes sum) {
#if OPD_VEC_BYTES == 32
#define OPD_IN_REGISTER(number)                                               \
  if (index == 15 - (number)) {                                               \
    register opd_lanes held __asm__("ymm" #number) = sum;                     \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(held) : "x"(a), "x"(b)); \
    return held;                                                              \
  }
#define OPD_IN_REGISTERS(w, x, y, z) \
  OPD_IN_REGISTER(w) OPD_IN_REGISTER(x) OPD_IN_REGISTER(y) OPD_IN_REGISTER(z)
  OPD_IN_REGISTERS(4, 5, 6, 7);
  OPD_IN_REGISTERS(8, 9, 10, 11);
  OPD_IN_REGISTERS(12, 13, 14, 15);
#endif
  (void)index;
  return opd_vf32_accumulate(a, b, sum);
}

/* Which neighbours of a bfloat16 matrix share a lane, in place of being widened. */
typedef enum { OPD_UNPAIRED, OPD_PAIR_ROWS, OPD_PAIR_COLS } opd_pairing;

/* Copies `from` to rows of the sum type that are `pitch` bytes apart, each padded with zeros to
 * whole vectors. It may scribble on further rows, up to a multiple of OPD_VF32_LANES. For pairs,
 * `from` is contiguous one way or the other. */
#define opd_gemm_pack OPD_CAP_NAME(opd_gemm_pack)
void opd_gemm_pack(opd_dtype dtype, opd_pairing pairing, opd_matrix from, int64_t rows,
                   int64_t cols, char *to, int64_t pitch);

/* Writes `rows` by `cols` results from (i, j) on, given their `sums` of products, whose rows are
 * contiguous and padded to whole vectors. */
#define opd_gemm_finish OPD_CAP_NAME(opd_gemm_finish)
void opd_gemm_finish(const opd_gemm_block *block, int64_t i, int64_t j, int64_t rows, int64_t cols,
                     opd_matrix sums);

#define opd_gemm_panels OPD_CAP_NAME(opd_gemm_panels)
#define opd_gemm_rows OPD_CAP_NAME(opd_gemm_rows)
#define opd_gemm_dots OPD_CAP_NAME(opd_gemm_dots)
#define opd_gemm_dot OPD_CAP_NAME(opd_gemm_dot)
opd_gemm_loop opd_gemm_panels, opd_gemm_rows, opd_gemm_dots, opd_gemm_dot;

/* How the scratch is divided: a packed a, with its padding; a packed part of b; and the rest. */
enum { OPD_SCRATCH_B = 2 << 20, OPD_SCRATCH_SUMS = 3 << 20 };

/* The pitch for packed rows of `count` sums: odd in vectors, so that rows spread over cache sets.
 */
OPD_INLINE int64_t opd_lanes_pitch(opd_dtype dtype, int64_t count) {
  return opd_lanes_bytes(dtype, count) | OPD_VEC_BYTES;
}

#endif
