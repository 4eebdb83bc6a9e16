/* cpu.h: the stubs through which operators reach the inner loops of the chosen capability.
 *
 * Note [One source, many builds]: the files in cpu/ are compiled once for each capability. A family
 * of loops has a row in cpu.c, lists its function pointers in a header of its own,
 *
 *   OPD_CPU_FAMILY(NAME) { opd_loop *add; ... };
 *
 * and ends its source with
 *
 *   OPD_CPU_EXPORT(NAME) = {.add = add, ...};
 *
 * An operator then calls `opd_cpu_NAME->add(...)`. Within a family, loops call each other directly:
 * they are static, or named with OPD_CAP_NAME. */
#ifndef OPD_CPU_H
#define OPD_CPU_H

/* Declares the stub, which opd_cpu_select sets, and opens the structure that it points to. */
#define OPD_CPU_FAMILY(family)                            \
  extern const struct opd_cpu_##family *opd_cpu_##family; \
  struct opd_cpu_##family

/* The name of the `index`th capability that this CPU supports, the best last; NULL past the end. */
const char *opd_cpu_supported(int index);

/* For cpu/, where OPD_CAP is the name of the capability being built. */
#define OPD_CAP_NAME(name) OPD_CAP_JOIN(name, OPD_CAP)
#define OPD_CAP_JOIN(name, cap) OPD_CAP_PASTE(name, cap)
#define OPD_CAP_PASTE(name, cap) name##_##cap
#define OPD_CPU_EXPORT(family) const struct opd_cpu_##family OPD_CAP_NAME(opd_cpu_##family)

#endif
