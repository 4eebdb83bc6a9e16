/* attention_lanes.h: what the loops of cpu/attention.h share within one build. `sum` is OPD_F32 or
 * OPD_F64, and a constant where these are inlined. */
#ifndef OPD_CPU_ATTENTION_LANES_H
#define OPD_CPU_ATTENTION_LANES_H

#include <float.h>

#include "cpu/attention.h"
#include "cpu/gemm_lanes.h"
#include "cpu/vec_math.h"
#include "cpu/vec_sleef.h"

OPD_INLINE double opd_lowest_score(opd_dtype sum) { return sum == OPD_F64 ? -DBL_MAX : -FLT_MAX; }

OPD_INLINE opd_lanes opd_scores_of(opd_dtype sum, double x) {
  return sum == OPD_F64 ? (opd_lanes)opd_vf64_splat(x) : opd_vf32_splat((float)x);
}

OPD_INLINE double opd_score_at(opd_dtype sum, const void *scores, int64_t at) {
  return sum == OPD_F64 ? ((const double *)scores)[at] : ((const float *)scores)[at];
}

OPD_INLINE opd_lanes opd_scores_mul(opd_dtype sum, opd_lanes a, opd_lanes b) {
  return sum == OPD_F64 ? (opd_lanes)((opd_vf64)a * (opd_vf64)b) : a * b;
}

/* Gives `b` if either is NaN. */
OPD_INLINE opd_lanes opd_scores_max(opd_dtype sum, opd_lanes a, opd_lanes b) {
  if (sum == OPD_F32) return opd_vf32_max(a, b);
  return opd_vf32_select((opd_vi32)((opd_vf64)a > (opd_vf64)b), a, b);
}

/* e^x for x up to 0. A weight is about to be added to one that is 1, so it needs less care than
 * opd_vf32_exp takes: its relative error may grow as it shrinks, and a subnormal may be 0. */
OPD_INLINE opd_vf32 opd_weight_of(opd_vf32 x) {
  static const float exp2_series[] = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                                      0.240222424F,   0.693147004F,   1};
  const opd_vf32 log2_e = opd_vf32_splat(OPD_LOG2_E);
  const opd_vf32 biased = opd_vf32_splat(OPD_ROUNDER + 127);
  x = opd_vf32_max(opd_vf32_splat(-88), x);
  opd_vf32 n = opd_vf32_fma(x, log2_e, biased); /* ends in an exponent field: 0 at the limit */
  opd_vf32 fraction = opd_vf32_fma(x, log2_e, biased - n);
  return OPD_POLYNOMIAL(fraction, exp2_series) * (opd_vf32)((opd_vu32)n << 23);
}

/* e^(score - top), where no score is above `top`. */
OPD_INLINE opd_lanes opd_scores_weigh(opd_dtype sum, opd_lanes scores, opd_lanes top) {
  if (sum == OPD_F32) return opd_weight_of(scores - top);
  return (opd_lanes)OPD_SLEEF(exp, u10, (opd_vf64)scores - (opd_vf64)top);
}

/* Takes `bytes` from the front of the scratch. */
OPD_INLINE char *opd_scratch_take(char **scratch, int64_t bytes) {
  char *taken = *scratch;
  *scratch += (bytes + OPD_CACHE_LINE - 1) & -OPD_CACHE_LINE;
  return taken;
}

/* Writes what a row's mask adds to the scores of `count` keys from `key` on, in the sum type. */
#define opd_attention_bias OPD_CAP_NAME(opd_attention_bias)
void opd_attention_bias(const opd_attention_form *form, const opd_attention_row *row, int64_t key,
                        int64_t count, char *to);

/* How many of `count` keys are left without the last ones whose bias is minus infinity. */
OPD_INLINE int64_t opd_attention_trim(opd_dtype sum, const char *bias, int64_t count) {
  while (count > 0 && opd_score_at(sum, bias, count - 1) == -INFINITY) count--;
  return count;
}

#define opd_attention_tiles OPD_CAP_NAME(opd_attention_tiles)
#define opd_attention_rows OPD_CAP_NAME(opd_attention_rows)
opd_attention_loop opd_attention_tiles, opd_attention_rows;

#endif
