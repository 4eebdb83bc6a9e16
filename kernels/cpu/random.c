/* random.c: random bits, and the float32 distributions that are made from them. */
#include "draws.h"

#include "cpu/vec_math.h"

/* Counters don't depend on each other, so the compiler gives one to each lane. */
static void words(opd_series series, uint64_t first, int64_t n, uint32_t *restrict out) {
  for (int64_t i = 0; i < n / 4; i++) opd_series_at(series, first / 4 + (uint64_t)i, out + 4 * i);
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
