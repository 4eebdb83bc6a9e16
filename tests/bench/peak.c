/* Prints one core's peak fp32 FLOP/s: multiply-adds of its widest vectors, all in registers. */
#include <stdio.h>

#include "cpu/vec.h"
#include "measure.h"

/* Enough independent chains to fill two units with a latency of up to six cycles. */
enum { CHAINS = 12, STEPS = 200000, ROUNDS = 24 };

static void multiply_add(void *arg) {
  volatile float *opaque = arg; /* so that nothing is worked out while compiling, or dropped */
  opd_vf32 factor = opd_vf32_splat(*opaque);
  opd_vf32 chain[CHAINS];
  OPD_UNROLL for (int i = 0; i < CHAINS; i++) chain[i] = opd_vf32_splat(*opaque);
  for (int step = 0; step < STEPS; step++) {
    OPD_UNROLL for (int i = 0; i < CHAINS; i++) chain[i] = opd_vf32_fma(chain[i], factor, factor);
  }
  /* Each chain converges on 1, which gives the next round the same factor. */
  OPD_UNROLL for (int i = 0; i < CHAINS; i++) *opaque = chain[i][0] / 2;
}

int main(void) {
  float factor = 0.5F;
  double seconds = bench_median(ROUNDS, multiply_add, &factor) / 1e9;
  printf("%.0f\n", 2.0 * OPD_VF32_LANES * CHAINS * STEPS / seconds);
  return 0;
}
