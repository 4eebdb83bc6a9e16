/* outbox.h: bytes waiting to be sent. It owns them, or a reference to the tensor they are in. */
#ifndef OPD_OUTBOX_H
#define OPD_OUTBOX_H

#include <sys/uio.h>

#include "opd/tensor.h"

/* Some bytes of the queue: encoded ones, which follow this structure, or those of a tensor. */
struct opd_outbox_chunk {
  struct opd_outbox_chunk *next;
  opd_tensor *tensor;
  char *bytes;
  size_t sent;
  size_t len;
  size_t capacity;
};

/* All zeros is an empty one. */
typedef struct {
  size_t size;
  bool paced; /* it has one writer, who may give way while encoding into it */
  struct opd_outbox_chunk *head, *tail; /* private */
} opd_outbox;

/* Private: adds a chunk with room for `len` bytes. */
bool opd_outbox_grow(opd_outbox *outbox, size_t len);

/* An encoder adds a byte or two at a time, so it writes straight into the room at the end of the
 * queue, which may be none. It shrinks the room, and commits before any other call on the outbox.
 */
typedef struct {
  char *at;
  size_t left;
} opd_outbox_room;

static inline opd_outbox_room opd_outbox_get_room(const opd_outbox *outbox) {
  const struct opd_outbox_chunk *tail = outbox->tail;
  if (!tail || tail->tensor) return (opd_outbox_room){0};
  return (opd_outbox_room){tail->bytes + tail->len, tail->capacity - tail->len};
}

static inline void opd_outbox_commit(opd_outbox *outbox, opd_outbox_room room) {
  if (!room.at) return;
  size_t len = (size_t)(room.at - outbox->tail->bytes);
  outbox->size += len - outbox->tail->len;
  outbox->tail->len = len;
}

/* False if memory ran out. */
static inline bool opd_outbox_add(opd_outbox *outbox, const void *bytes, size_t len) {
  if (len == 0) return true;
  bool fits = outbox->tail && outbox->tail->len + len <= outbox->tail->capacity;
  if (!fits && !opd_outbox_grow(outbox, len)) return false;
  struct opd_outbox_chunk *tail = outbox->tail;
  char *end = tail->bytes + tail->len;
  tail->len += len;
  outbox->size += len;
  memcpy(end, bytes, len);
  return true;
}

/* Adds the bytes of a contiguous tensor. They are copied now if there are fewer than
 * OPD_OUTBOX_COPY_BELOW, and else it is retained and must not change until it is sent. */
enum { OPD_OUTBOX_COPY_BELOW = 32768 };
bool opd_outbox_add_tensor(opd_outbox *outbox, const opd_tensor *tensor);

/* Takes back all that was added since `before` was copied from it. None may have been sent. */
void opd_outbox_undo(opd_outbox *outbox, opd_outbox before);

/* Points up to `max` vectors at the oldest bytes, until the next call on `outbox`. */
size_t opd_outbox_peek(const opd_outbox *outbox, struct iovec *vectors, size_t max);
void opd_outbox_sent(opd_outbox *outbox, size_t size);
void opd_outbox_append(opd_outbox *outbox, opd_outbox *rest); /* which is left empty */
void opd_outbox_clear(opd_outbox *outbox);

#endif
