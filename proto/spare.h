/* spare.h: malloc and free for the small blocks that every call makes and ends.
 *
 * Each thread keeps a bounded number of the blocks that it has ended, until it ends itself. Any
 * thread may end any block. Under AddressSanitizer none is kept, so that it sees every misuse. */
#ifndef OPD_SPARE_H
#define OPD_SPARE_H

#include <stddef.h>

enum { OPD_SPARE_LARGEST = 4096 }; /* larger blocks go straight to malloc and free */

/* These give NULL if memory ran out. */
void *opd_spare_take(size_t size);
void *opd_spare_take_zeroed(size_t size);

/* Ends a block that was taken with this `size`. NULL is fine. */
void opd_spare_give(void *block, size_t size);

/* Frees the blocks that this thread keeps. */
void opd_spare_trim(void);

#endif
