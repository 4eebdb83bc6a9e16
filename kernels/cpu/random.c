/* random.c: random bits, and the float32 distributions that are made from them. */
#include "draws.h"

#include "cpu/vec_math.h"

/* opd_series_at, with a counter in each 64-bit lane. Only the low half of a lane counts, so the
 * rounds need neither masks nor shuffles. */
static void words(opd_series series, uint64_t first, int64_t n, uint32_t *restrict out) {
  enum { LANES = OPD_VEC_BYTES / 8, ROUNDS = 10 };
  _Static_assert(OPD_RANDOM_GROUP % (4 * LANES) == 0, "a group must be whole vectors of counters");
  opd_vu64 index;
  for (int lane = 0; lane < LANES; lane++) index[lane] = first / 4 + lane;
  opd_vu64 keys[ROUNDS][2];
  for (uint64_t round = 0; round < ROUNDS; round++) {
    keys[round][0] = (opd_vu64){0} + (series.key + round * 0x9E3779B9U);
    keys[round][1] = (opd_vu64){0} + ((series.key >> 32) + round * 0xBB67AE85U);
  }
  for (int64_t i = 0; i < n; i += (int64_t)4 * LANES, index += LANES) {
    opd_vu64 a = index;
    opd_vu64 b = index >> 32;
    opd_vu64 c = (opd_vu64){0} + series.number;
    opd_vu64 d = c >> 32;
    OPD_UNROLL
    for (int round = 0; round < ROUNDS; round++) {
      opd_vu64 left = opd_vu64_mul_low(a, 0xD2511F53U);
      opd_vu64 right = opd_vu64_mul_low(c, 0xCD9E8D57U);
      a = right >> 32 ^ (b ^ keys[round][0]);
      b = right;
      c = left >> 32 ^ (d ^ keys[round][1]);
      d = left;
    }
    a = (a & UINT32_MAX) | b << 32;
    c = (c & UINT32_MAX) | d << 32;
    OPD_UNROLL
    for (int64_t lane = 0; lane < LANES; lane++)
      memcpy(out + i + 4 * lane, (uint64_t[]){a[lane], c[lane]}, 4 * sizeof *out);
  }
}

static void uniform(int64_t n, const uint32_t *restrict words, int digits, float from, float span,
                    float top, float *restrict out) {
  float unit = 1.0F / (float)(1 << digits);
  for (int64_t i = 0; i < n; i++) {
    float x = from + span * ((float)(int32_t)(words[i] >> (32 - digits)) * unit);
    out[i] = x < top ? x : top;
  }
}

/* A point on the unit circle. The high 24 bits give an angle in the first eighth, where Taylor's
 * series are short, and the low three reflect it into any other. */
OPD_INLINE void direction(opd_vu32 bits, opd_vf32 *x, opd_vf32 *y) {
  static const float sine[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1};
  static const float cosine[] = {1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1};
  opd_vf32 steps = __builtin_convertvector((opd_vi32)(bits >> 8), opd_vf32) + 0.5F;
  opd_vf32 angle = steps * (0.785398163F * 0x1p-24F);
  opd_vf32 s = angle * OPD_POLYNOMIAL(angle * angle, sine);
  opd_vf32 c = OPD_POLYNOMIAL(angle * angle, cosine);
  opd_vi32 swaps = (bits & 4) != 0;
  *x = opd_vf32_with_sign(opd_vf32_select(swaps, s, c), (opd_vf32)(bits << 31));
  *y = opd_vf32_with_sign(opd_vf32_select(swaps, c, s), (opd_vf32)(bits << 30));
}

static void normal(int64_t n, const uint32_t *words, float mean, float deviation, float *out) {
  enum { HALF = OPD_RANDOM_GROUP / 2 };
  _Static_assert(HALF % OPD_VF32_LANES == 0, "half a group must be whole vectors");
  for (int64_t group = 0; group < n; group += OPD_RANDOM_GROUP) {
    for (int64_t i = group; i < group + HALF; i += OPD_VF32_LANES) {
      opd_vi32 whole = (opd_vi32)((opd_vu32)opd_vf32_load(words + i) >> 1);
      opd_vf32 u = (__builtin_convertvector(whole, opd_vf32) + 0.5F) * 0x1p-31F;
      opd_vf32 radius = opd_vf32_sqrt(-2.0F * opd_vf32_log(u)) * deviation;
      opd_vf32 x;
      opd_vf32 y;
      direction((opd_vu32)opd_vf32_load(words + i + HALF), &x, &y);
      opd_vf32_store(out + i, radius * x + mean);
      opd_vf32_store(out + i + HALF, radius * y + mean);
    }
  }
}

static void chance(int64_t n, const uint32_t *restrict words, uint32_t highest,
                   uint8_t *restrict out) {
  for (int64_t i = 0; i < n; i++) out[i] = words[i] <= highest;
}

OPD_CPU_EXPORT(random) = {.words = words, .uniform = uniform, .normal = normal, .chance = chance};
