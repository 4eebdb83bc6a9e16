#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "machine.h"
#include "unit.h"

static int make_root(void **state) {
  *state = strdup("/tmp/opd-machine-XXXXXX");
  return mkdtemp(*state) == NULL;
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *at) {
  (void)about, (void)type, (void)at;
  return remove(path);
}

static int remove_root(void **state) {
  int failed = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return failed;
}

static void put(const char *root, const char *name, const char *text) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", root, name);
  for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

static void assert_leaves(const char *root, int cpus, size_t memory) {
  opd_machine machine = {8, 1000000};
  opd_machine_apply_cgroups(&machine, root);
  assert_int_equal(machine.cpus, cpus);
  assert_int_equal(machine.memory, memory);
}

static void the_tightest_ancestor_counts_in_version_2(void **state) {
  put(*state, "proc/self/cgroup", "0::/a/b\n");
  put(*state, "sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  put(*state, "sys/fs/cgroup/a/b/memory.max", "max\n");
  assert_leaves(*state, 8, 1000000);
  put(*state, "sys/fs/cgroup/a/cpu.max", "250000 100000\n");
  put(*state, "sys/fs/cgroup/a/memory.max", "9000\n");
  put(*state, "sys/fs/cgroup/a/b/memory.max", "5000\n");
  assert_leaves(*state, 2, 5000);
}

static void a_container_sees_its_own_cgroup_as_the_root_in_version_1(void **state) {
  put(*state, "proc/self/cgroup", "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n");
  put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  assert_leaves(*state, 8, 1000000);
  put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  assert_leaves(*state, 1, 4096);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(the_tightest_ancestor_counts_in_version_2, make_root,
                                      remove_root),
      cmocka_unit_test_setup_teardown(a_container_sees_its_own_cgroup_as_the_root_in_version_1,
                                      make_root, remove_root),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
