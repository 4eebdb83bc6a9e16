#include "pages.h"

#include <stdint.h>
#include <sys/mman.h>

char *opd_pages_map(size_t size) {
  char *wide =
      mmap(NULL, size + OPD_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (wide == MAP_FAILED) return NULL;
  size_t skip = -(uintptr_t)wide & (OPD_HUGE_PAGE - 1);
  if (skip) munmap(wide, skip);
  munmap(wide + skip + size, OPD_HUGE_PAGE - skip);
  madvise(wide + skip, size, MADV_HUGEPAGE);
  return wide + skip;
}
