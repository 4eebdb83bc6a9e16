/* [fp32|bf16]: prints one core's peak FLOP/s: multiply-adds of its widest vectors, all in
 * registers. With no dot instruction, the peak in bf16 is that in fp32. */
#include <stdio.h>

#include "cpu/vec.h"
#include "measure.h"

/* Enough independent chains to fill two units with a latency of up to six cycles. */
enum { CHAINS = 12, STEPS = 200000, ROUNDS = 24 };

OPD_INLINE void run_chains(void *arg, bool pairs) {
  volatile float *opaque = arg; /* so that nothing is worked out while compiling, or dropped */
  opd_vf32 factor = opd_vf32_splat(*opaque);
  opd_vf32 chain[CHAINS];
  OPD_UNROLL for (int i = 0; i < CHAINS; i++) chain[i] = opd_vf32_splat(*opaque);
  for (int step = 0; step < STEPS; step++) {
    OPD_UNROLL for (int i = 0; i < CHAINS; i++) chain[i] =
        pairs ? opd_vf32_dot_pairs((opd_vu32)factor, (opd_vu32)factor, chain[i])
              : opd_vf32_fma(chain[i], factor, factor);
  }
  /* Each chain ends at 1 or more, which gives the next round the same factor. */
  OPD_UNROLL for (int i = 0; i < CHAINS; i++) *opaque = fminf(chain[i][0], 1) / 2;
}

static void multiply_add(void *arg) { run_chains(arg, false); }
static void add_pairs(void *arg) { run_chains(arg, true); }

int main(int argc, char **argv) {
  bool pairs = OPD_VEC_HAS_DOT_PAIRS && argc > 1 && strcmp(argv[1], "bf16") == 0;
  float factor = 0.5F;
  double seconds = bench_median(ROUNDS, pairs ? add_pairs : multiply_add, &factor) / 1e9;
  printf("%.0f\n", (pairs ? 4.0 : 2.0) * OPD_VF32_LANES * CHAINS * STEPS / seconds);
  return 0;
}
