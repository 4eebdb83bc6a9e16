/* segment.h: memory that two processes share, as a sealed memfd.
 *
 * Note [Sealed segments]: touching a mapping past the end of its file raises SIGBUS, so a peer's
 * file is mapped only if it can never shrink. Its bytes can still change at any moment: read an
 * index once, and check and use that copy. */
#ifndef OPD_SEGMENT_H
#define OPD_SEGMENT_H

#include <stdbool.h>
#include <stddef.h>

#include "opd/status.h"

/* All zeros is an unmapped one. */
typedef struct {
  void *data;
  size_t size;
} opd_segment;

/* Makes and maps `size` zero bytes. The caller closes `*fd`, which the mapping doesn't need. */
opd_status opd_segment_create(size_t size, opd_segment *out, int *fd, opd_error *err);

/* Maps the first `size` bytes of a peer's file, if that is safe. It borrows `fd`. */
opd_status opd_segment_map(int fd, size_t size, bool read_only, opd_segment *out, opd_error *err);

void opd_segment_unmap(opd_segment *segment);

/* Takes the whole pages past `offset` out of this process's resident set. Their bytes stay in the
 * file, so the peer may be using them, and the next touch brings them back. */
void opd_segment_shed(const opd_segment *segment, size_t offset);

#endif
