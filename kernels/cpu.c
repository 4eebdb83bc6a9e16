#include "cpu.h"

#include <stdio.h>

#include "kernels.h"

/* Only the families whose files CMakeLists.txt calls products have a build `own` for a capability
 * that adds no more than a dot instruction. The rest share that of its `base`. */
/* clang-format off */
#define FAMILIES(X, own, base) \
  X(attention, own) \
  X(binary, base) \
  X(choose, base) \
  X(compare, base) \
  X(convolution, own) \
  X(distance, base) \
  X(division, base) \
  X(fold, base) \
  X(fold_twice, base) \
  X(functions, base) \
  X(gemm, own) \
  X(layer_norm, base) \
  X(move, base) \
  X(norm_gradients, base) \
  X(pooling_pass, base) \
  X(pooling_patch, base) \
  X(random, base) \
  X(ranking, base) \
  X(rescale, base) \
  X(sampling, base) \
  X(softmax, base) \
  X(transfer, base) \
  X(unary, base) \
  /* one row each */
/* clang-format on */

/* These builtins also check that the OS saves the registers. Every CPU with AVX2 has F16C. */
#define HAS(feature) __builtin_cpu_supports(feature)
#define RUNS_portable true
#define RUNS_avx2 (HAS("avx2") && HAS("fma"))
#define RUNS_avx512 \
  (RUNS_avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
#define RUNS_avx512_bf16 (RUNS_avx512 && HAS("avx512bf16"))
#define RUNS_neon true /* it is part of the 64-bit Arm ABI */

#define STUB(family, cap) const struct opd_cpu_##family *opd_cpu_##family;
FAMILIES(STUB, , )

#define DECLARE(family, cap) extern const struct opd_cpu_##family opd_cpu_##family##_##cap;
#define POINT(family, cap) opd_cpu_##family = &opd_cpu_##family##_##cap;
#define DEFINE_BUILD(own, base)                           \
  FAMILIES(DECLARE, own, base)                            \
  static bool supports_##own(void) { return RUNS_##own; } \
  static void select_##own(void) { FAMILIES(POINT, own, base) }
OPD_BUILDS(DEFINE_BUILD)

/* CMakeLists.txt lists them. Each needs all that the one before it needs. */
#define BUILD(own, base) {#own, supports_##own, select_##own},
static const struct {
  const char *name;
  bool (*is_supported)(void);
  void (*select)(void);
} builds[] = {OPD_BUILDS(BUILD)};
enum { BUILD_COUNT = sizeof builds / sizeof *builds };

static const char *selected;

const char *opd_cpu_supported(int index) {
  return index < BUILD_COUNT && builds[index].is_supported() ? builds[index].name : NULL;
}

opd_status opd_cpu_select(const char *name, opd_error *err) {
  char choices[BUILD_COUNT * 16] = "";
  int len = 0;
  int chosen = -1;
  for (int i = 0; opd_cpu_supported(i); i++) {
    const char *candidate = builds[i].name;
    if (!name || strcmp(name, candidate) == 0) chosen = i;
    len += snprintf(choices + len, sizeof choices - (size_t)len, "%s%s", i ? ", " : "", candidate);
  }
  if (chosen < 0)
    return opd_invalid(err, "CPU capability '%s' is not one that this machine supports: %s",
                       name ? name : builds[0].name, choices);
  builds[chosen].select();
  selected = builds[chosen].name;
  return OPD_OK;
}

const char *opd_cpu_capability(void) { return selected; }
