/* pages.h: memory straight from the system, for large buffers. */
#ifndef OPD_PAGES_H
#define OPD_PAGES_H

#include <stddef.h>

enum { OPD_HUGE_PAGE = 2 << 20 };

/* Maps `size` bytes, a multiple of 64 KB, that cost nothing until touched and are then backed by
 * huge pages where the system allows. NULL if memory ran out. Give them back with munmap. */
char *opd_pages_map(size_t size);

#endif
