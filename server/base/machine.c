/* Debian 12's libuv knows neither CPU quotas nor version 2 cgroups, so this reads the files. */
#include "machine.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

opd_machine opd_machine_probe(void) {
  return (opd_machine){(int)uv_available_parallelism(), uv_get_total_memory()};
}

/* The number at `position` in a file of one line. Anything else, such as "max" or -1, gives 0. */
static long long read_number(const char *folder, const char *name, int position) {
  char path[PATH_MAX + 32];
  char line[64];
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  char *at = fgets(line, sizeof line, file);
  (void)fclose(file);
  long long number = 0;
  for (int i = 0; at && i <= position; i++) number = strtoll(at, &at, 10);
  return number > 0 ? number : 0;
}

static void apply_quota(opd_machine *machine, long long quota, long long period) {
  /* Rounds down: a thread that is throttled in the middle of a job holds up all the others. */
  if (quota && period && quota / period < machine->cpus)
    machine->cpus = quota < period ? 1 : (int)(quota / period);
}

static void apply_memory(opd_machine *machine, long long bytes) {
  if (bytes && (size_t)bytes < machine->memory) machine->memory = (size_t)bytes;
}

static void apply_folder(opd_machine *machine, const char *at) {
  apply_quota(machine, read_number(at, "cpu.max", 0), read_number(at, "cpu.max", 1));
  apply_quota(machine, read_number(at, "cpu.cfs_quota_us", 0),
              read_number(at, "cpu.cfs_period_us", 0));
  apply_memory(machine, read_number(at, "memory.max", 0));
  apply_memory(machine, read_number(at, "memory.limit_in_bytes", 0));
}

void opd_machine_apply_cgroups(opd_machine *machine, const char *root) {
  char folder[PATH_MAX];
  char line[PATH_MAX];
  (void)snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
  FILE *file = fopen(folder, "re");
  if (!file) return;
  /* Each line is "number:controllers:path", with no controllers in version 2. */
  while (fgets(line, sizeof line, file)) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    char *path = strsep(&rest, "\n");
    for (bool more = path != NULL; more;) {
      (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, path);
      apply_folder(machine, folder);
      char *slash = strrchr(path, '/');
      more = slash != NULL;
      if (more) *slash = '\0';
    }
  }
  (void)fclose(file);
}
