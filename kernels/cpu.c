#include "cpu.h"

#include <stdio.h>

#include "kernels.h"

static bool has_portable(void) { return true; }

#ifdef __x86_64__
/* These builtins also check that the OS saves the registers. Every CPU with AVX2 has F16C. */
static bool has_avx2(void) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_bf16(void) { return has_avx512() && __builtin_cpu_supports("avx512bf16"); }

#define CAPABILITIES(X) X(portable) X(avx2) X(avx512) X(avx512_bf16)
#else
#define CAPABILITIES(X) X(portable)
#endif

#define DECLARE_FAMILY(family, cap) extern const struct opd_cpu_##family opd_cpu_##family##_##cap;
#define DECLARE_BUILD(cap) OPD_CPU_FAMILIES(DECLARE_FAMILY, cap)
CAPABILITIES(DECLARE_BUILD)

#define STUB(family, cap) .family = &opd_cpu_##family##_##cap,
#define STUBS(cap) \
  { .name = #cap, OPD_CPU_FAMILIES(STUB, cap) }
#define BUILD(cap) {has_##cap, STUBS(cap)},

/* Each needs all that the one before it needs. */
static const struct {
  bool (*is_supported)(void);
  opd_cpu_stubs stubs;
} builds[] = {CAPABILITIES(BUILD)};
enum { BUILD_COUNT = sizeof builds / sizeof *builds };

opd_cpu_stubs opd_cpu = STUBS(portable);

const char *opd_cpu_supported(int index) {
  return index < BUILD_COUNT && builds[index].is_supported() ? builds[index].stubs.name : NULL;
}

opd_status opd_cpu_select(const char *name, opd_error *err) {
  char choices[BUILD_COUNT * 16] = "";
  int len = 0;
  int chosen = -1;
  for (int i = 0; opd_cpu_supported(i); i++) {
    const char *candidate = builds[i].stubs.name;
    if (!name || strcmp(name, candidate) == 0) chosen = i;
    len += snprintf(choices + len, sizeof choices - (size_t)len, "%s%s", i ? ", " : "", candidate);
  }
  if (chosen < 0)
    return opd_invalid(err, "CPU capability '%s' is not one that this machine supports: %s", name,
                       choices);
  opd_cpu = builds[chosen].stubs;
  return OPD_OK;
}

const char *opd_cpu_capability(void) { return opd_cpu.name; }
