/* staging.h: room in a client's own segment, for elements on their way to or from the daemon.
 * The caller has entered the client.
 *
 * Note [Staging]: a client has one such segment, made when it is first needed. The lowest gap that
 * fits is used, so only as many pages are ever touched as were needed at once. A place is held
 * until the request that names it is answered, and never reaches the program. When there is no
 * room, or no segment, as over TCP, the elements take the socket: that is slower, and never fails.
 */
#ifndef OPD_STAGING_H
#define OPD_STAGING_H

#include "handle.h"

struct opd_place {
  opd_tensor *tensor; /* contiguous, in the segment */
  opd_place *next;    /* for its holder */
  /* The rest is private. */
  LIST_ENTRY(opd_place) by_address;
  size_t start, end;
};

/* Whether so many bytes cross sooner this way than in a message. */
static inline bool opd_staging_pays(const opd_client *client, size_t bytes) {
  return bytes > client->allowance.small;
}

/* These give a place, or NULL if there is none or it wouldn't pay. They may wait for the daemon.
 * The first holds a copy of a local tensor, and leaves some room for the second. */
opd_place *opd_staging_copy(opd_client *client, const opd_tensor *local);
opd_place *opd_staging_for_range(opd_client *client, opd_dtype dtype, int64_t count);

/* Ends a place and those that follow it by `next`. NULL is fine. */
void opd_staging_give(opd_place *place);

/* Lets go of the segment, which lasts until its places have ended. */
void opd_staging_end(opd_client *client);

#endif
