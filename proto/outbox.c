#include "outbox.h"

#include "spare.h"

typedef struct opd_outbox_chunk chunk;

/* A quiet connection keeps one small chunk. A long queue grows by large ones. */
enum { SMALL_CHUNK = OPD_SPARE_LARGEST - sizeof(chunk), LARGE_CHUNK = 65536 };

static chunk *add_chunk(opd_outbox *outbox, size_t capacity) {
  chunk *added = opd_spare_take(sizeof *added + capacity);
  if (!added) return NULL;
  *added = (chunk){.bytes = (char *)(added + 1), .capacity = capacity};
  *(outbox->tail ? &outbox->tail->next : &outbox->head) = added;
  outbox->tail = added;
  return added;
}

static chunk *free_chunk(chunk *spent) {
  chunk *next = spent->next;
  opd_tensor_release(spent->tensor);
  opd_spare_give(spent, sizeof *spent + spent->capacity);
  return next;
}

bool opd_outbox_grow(opd_outbox *outbox, size_t len) {
  bool small = outbox->size < LARGE_CHUNK / 2 || (outbox->tail && outbox->tail->tensor);
  size_t usual = small ? SMALL_CHUNK : LARGE_CHUNK;
  return add_chunk(outbox, len > usual ? len : usual) != NULL;
}

bool opd_outbox_add_tensor(opd_outbox *outbox, const opd_tensor *tensor) {
  size_t len = opd_tensor_bytes(tensor);
  if (len < OPD_OUTBOX_COPY_BELOW) return opd_outbox_add(outbox, tensor->data, len);
  chunk *added = add_chunk(outbox, 0);
  if (!added) return false;
  *added = (chunk){.tensor = opd_tensor_retain(tensor), .bytes = tensor->data, .len = len};
  outbox->size += len;
  return true;
}

void opd_outbox_undo(opd_outbox *outbox, opd_outbox before) {
  size_t excess = outbox->size - before.size;
  for (chunk *added = before.tail ? before.tail->next : outbox->head; added;) {
    excess -= added->len;
    added = free_chunk(added);
  }
  if (before.tail) {
    before.tail->next = NULL;
    before.tail->len -= excess;
  }
  *outbox = before;
}

size_t opd_outbox_peek(const opd_outbox *outbox, struct iovec *vectors, size_t max) {
  size_t count = 0;
  for (const chunk *at = outbox->head; at && count < max; at = at->next)
    if (at->sent < at->len)
      vectors[count++] = (struct iovec){at->bytes + at->sent, at->len - at->sent};
  return count;
}

void opd_outbox_sent(opd_outbox *outbox, size_t size) {
  outbox->size -= size;
  while (outbox->head) {
    chunk *head = outbox->head;
    if (size < head->len - head->sent) {
      head->sent += size;
      return;
    }
    size -= head->len - head->sent;
    if (!head->next && head->capacity == SMALL_CHUNK) {
      head->sent = head->len = 0;
      return;
    }
    outbox->head = free_chunk(head);
  }
  outbox->tail = NULL;
}

void opd_outbox_append(opd_outbox *outbox, opd_outbox *rest) {
  if (!rest->head) return;
  *(outbox->tail ? &outbox->tail->next : &outbox->head) = rest->head;
  outbox->tail = rest->tail;
  outbox->size += rest->size;
  *rest = (opd_outbox){0};
}

void opd_outbox_clear(opd_outbox *outbox) {
  while (outbox->head) outbox->head = free_chunk(outbox->head);
  *outbox = (opd_outbox){0};
}
