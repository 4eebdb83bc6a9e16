/* cpu.h: the stubs through which operators reach the inner loops of the chosen capability.
 *
 * Note [One source, many builds]: every file in cpu/ is compiled once for each capability. A family
 * of loops declares `struct opd_cpu_NAME`, of function pointers, in a header of its own, has a row
 * below, and ends its source with
 *
 *   OPD_CPU_EXPORT(NAME) = {.add = add, ...};
 *
 * An operator then calls `opd_cpu.NAME->add(...)`. Within a build, loops call each other directly:
 * they are static, or named with OPD_CAP_NAME. */
#ifndef OPD_CPU_H
#define OPD_CPU_H

/* clang-format off */
#define OPD_CPU_FAMILIES(X, cap) \
  X(binary, cap) \
  X(compare, cap) \
  X(fold, cap) \
  X(gemm, cap) \
  X(layer_norm, cap) \
  X(move, cap) \
  X(softmax, cap) \
  X(unary, cap) \
  /* one row each: X(NAME, cap) */
/* clang-format on */

#define OPD_CPU_STUB(family, cap) const struct opd_cpu_##family *family;
typedef struct {
  const char *name; /* of the capability */
  OPD_CPU_FAMILIES(OPD_CPU_STUB, )
} opd_cpu_stubs;

/* The portable build, until opd_cpu_select chooses. */
extern opd_cpu_stubs opd_cpu;

/* The name of the `index`th capability that this CPU supports, the best last; NULL past the end. */
const char *opd_cpu_supported(int index);

/* For cpu/, where OPD_CAP is the name of the capability being built. */
#define OPD_CAP_NAME(name) OPD_CAP_JOIN(name, OPD_CAP)
#define OPD_CAP_JOIN(name, cap) OPD_CAP_PASTE(name, cap)
#define OPD_CAP_PASTE(name, cap) name##_##cap
#define OPD_CPU_EXPORT(family) const struct opd_cpu_##family OPD_CAP_NAME(opd_cpu_##family)

#endif
