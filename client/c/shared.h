/* shared.h: segments that this process shares with the daemon. The caller has entered the client.
 *
 * A segment is held as a handle whose storage is the mapping. So a tensor in one is a local tensor
 * like any other, and the segment is detached when the last of them ends. */
#ifndef OPD_SHARED_H
#define OPD_SHARED_H

#include "handle.h"

/* Makes a segment of zeros, and waits until the daemon has it. */
opd_status opd_shared_attach(opd_client *client, size_t size, opd_handle **out, opd_error *err);

/* The segment that a tensor lies in, or NULL. */
static inline opd_handle *opd_shared_segment_of(const opd_tensor *tensor) {
  return tensor->storage->foreign && !tensor->handle ? opd_handle_of(tensor) : NULL;
}

#endif
