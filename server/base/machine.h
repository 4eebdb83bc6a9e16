/* machine.h: how much of the machine this process may use. */
#ifndef OPD_MACHINE_H
#define OPD_MACHINE_H

#include <stddef.h>

typedef struct {
  int cpus;
  size_t memory;
} opd_machine;

/* The CPUs in the affinity mask, and the physical memory. */
opd_machine opd_machine_probe(void);

/* Lowers `machine` to the tightest quotas of this process's cgroups and their ancestors, in
 * version 1 or 2. /proc and /sys are looked for under `root`, which is "" outside tests. */
void opd_machine_apply_cgroups(opd_machine *machine, const char *root);

#endif
