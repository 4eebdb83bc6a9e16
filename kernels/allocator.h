/* allocator.h: storage for tensors, counted against a limit. Freed blocks are kept for reuse,
 * because fresh pages cost several times as much. Use it, and release its storages, on one thread.
 */
#ifndef OPD_ALLOCATOR_H
#define OPD_ALLOCATOR_H

#include "opd/tensor.h"

typedef struct opd_allocator opd_allocator;

/* Live and cached bytes together stay within `limit`. A refusal names `flag`, a limit's.
 * NULL if memory ran out. */
opd_allocator *opd_allocator_new(size_t limit, const char *flag);
void opd_allocator_free(opd_allocator *allocator); /* after all its storages; NULL is fine */

/* Uninitialised storage of exactly `size` bytes, aligned to 64. `data` is never NULL. */
opd_status opd_allocator_take(opd_allocator *allocator, size_t size, opd_storage **out,
                              opd_error *err);

/* Who pays for some storages, within --max-client-memory. It lasts until its holder has closed it
 * and the last of them has gone. */
typedef struct opd_account {
  size_t refs; /* its holder's, and one for each thing that it pays for */
  size_t used;
  size_t for_programs; /* which the allocator leaves to the daemon */
} opd_account;
opd_account *opd_account_open(void); /* NULL if memory ran out */
void opd_account_close(opd_account *account);
size_t opd_account_used(const opd_account *account);

/* Like opd_allocator_take, and charges `account`, unless that is NULL. The allocator's limit is
 * then a total: see Note [Totals]. */
opd_status opd_allocator_charge(opd_allocator *allocator, opd_account *account, size_t size,
                                opd_storage **out, opd_error *err);

/* Keeps `bytes` of the limit for memory that lies elsewhere, in place of what it kept before. Only
 * asking for more can fail. */
opd_status opd_allocator_set_aside(opd_allocator *allocator, size_t bytes, opd_error *err);

/* The sum of the sizes of its live storages. */
size_t opd_allocator_used(const opd_allocator *allocator);

/* The bytes that it keeps for reuse. */
size_t opd_allocator_cached(const opd_allocator *allocator);

/* Gives cached blocks back to the system, a millisecond's worth at most. True if some are left.
 * Releasing a storage gives nothing back, so call this when there is time to spare. */
bool opd_allocator_trim(opd_allocator *allocator);

/* Marks the end of a period. A block that has lain in the cache for several is stale. */
void opd_allocator_age(opd_allocator *allocator);

/* Like opd_allocator_trim, for the stale blocks alone, which steady work would not have reused. */
bool opd_allocator_trim_stale(opd_allocator *allocator);

#endif
