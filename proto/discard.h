/* discard.h: gives back memory that may be large. The system takes about a millisecond for each
 * 10 MB, so the daemon has another thread do that. */
#ifndef OPD_DISCARD_H
#define OPD_DISCARD_H

#include <stddef.h>

typedef void opd_disposal(void *what, size_t size);

typedef struct {
  void (*take)(opd_disposal *dispose, void *what, size_t size); /* calls it, now or on any thread */
  void (*finish)(void);                                         /* waits for all that it took */
} opd_discarder;

extern const opd_discarder *opd_discard_hook; /* only the daemon sets it */

/* `what` holds about `size` bytes, and nothing refers to it any more. */
static inline void opd_discard(opd_disposal *dispose, void *what, size_t size) {
  enum { LARGE = 4 << 20 };
  if (size >= LARGE && opd_discard_hook)
    opd_discard_hook->take(dispose, what, size);
  else
    dispose(what, size);
}

void opd_discard_block(void *block);                /* as free does */
void opd_discard_mapping(void *pages, size_t size); /* as munmap does */

/* As realloc does, for a block with `used` bytes. It gives way while it copies a large one. */
void *opd_move_block(void *block, size_t used, size_t capacity);

/* For when the system refuses more memory. */
void opd_discard_finish(void);

/* Frees at once, for use in a disposal. */
void opd_dispose_of_block(void *block);

#endif
