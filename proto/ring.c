#include "ring.h"

#include <stdalign.h>
#include <string.h>

/* Each word has a pair of cache lines, as processors fetch them, to itself. */
enum { APART = 128 };

/* A long write is published in parts, so that the reader copies one while the next is written. */
enum { LONGEST_WRITE = 64 << 10 };

/* Cursors count bytes from the start, modulo 2^32. */
struct opd_ring_control {
  alignas(APART) _Atomic uint32_t written;
  alignas(APART) _Atomic uint32_t read;
  alignas(APART) _Atomic uint32_t reader_sleeps;
  alignas(APART) _Atomic uint32_t writer_sleeps;
};

_Static_assert(sizeof(struct opd_ring_control) == 512, "the layout is part of the protocol");
_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "a lock would not be shared with the peer");

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

void opd_ring_init(opd_ring *ring, void *memory, int order, opd_ring_end end) {
  struct opd_ring_control *controls = memory;
  char *bytes = (char *)memory + OPD_RING_HEADER;
  size_t capacity = (size_t)1 << order;
  size_t out = end == OPD_RING_CLIENT ? 0 : 1;
  size_t in = 1 - out;
  *ring = (opd_ring){.in = &controls[in],
                     .out = &controls[out],
                     .in_bytes = bytes + in * capacity,
                     .out_bytes = bytes + out * capacity,
                     .capacity = (uint32_t)capacity};
}

/* Only a raised flag is written to, so its cache line stays shared while both ends are awake. */
static bool lower(_Atomic uint32_t *flag) { return atomic_load(flag) && atomic_exchange(flag, 0); }

static void copy_in(opd_ring *ring, const char *bytes, size_t len) {
  size_t at = ring->written & (ring->capacity - 1);
  size_t first = least(len, ring->capacity - at);
  memcpy(ring->out_bytes + at, bytes, first);
  if (first < len) memcpy(ring->out_bytes, bytes + first, len - first);
  ring->written += (uint32_t)len;
  ring->room -= (uint32_t)len;
}

ssize_t opd_ring_write(opd_ring *ring, const struct iovec *vectors, size_t count, bool *wake) {
  size_t offered = 0;
  for (size_t i = 0; i < count; i++) offered += vectors[i].iov_len;
  offered = least(offered, LONGEST_WRITE);
  if (ring->room < offered) { /* else the reader's cursor is not worth a cache miss */
    uint32_t unread = ring->written - atomic_load(&ring->out->read);
    if (unread > ring->capacity) return -1;
    ring->room = ring->capacity - unread;
  }
  size_t total = least(offered, ring->room);
  if (!total) return 0;
  for (size_t left = total; left; vectors++) {
    size_t len = least(left, vectors->iov_len);
    if (len) copy_in(ring, vectors->iov_base, len);
    left -= len;
  }
  atomic_store(&ring->out->written, ring->written);
  if (lower(&ring->out->reader_sleeps)) *wake = true;
  return (ssize_t)total;
}

static uint32_t own_read(const opd_ring *ring) {
  return atomic_load_explicit(&ring->read, memory_order_relaxed);
}

ssize_t opd_ring_read(opd_ring *ring, char *buffer, size_t size, bool *wake) {
  uint32_t read = own_read(ring);
  uint32_t unread = atomic_load(&ring->in->written) - read;
  if (unread > ring->capacity) return -1;
  size_t len = least(size, unread);
  if (!len) return 0;
  size_t at = read & (ring->capacity - 1);
  size_t first = least(len, ring->capacity - at);
  memcpy(buffer, ring->in_bytes + at, first);
  if (first < len) memcpy(buffer + first, ring->in_bytes, len - first);
  read += (uint32_t)len;
  atomic_store_explicit(&ring->read, read, memory_order_relaxed);
  atomic_store(&ring->in->read, read);
  if (lower(&ring->in->writer_sleeps)) *wake = true;
  return (ssize_t)len;
}

bool opd_ring_is_ready(const opd_ring *ring, int wanted) {
  if ((wanted & OPD_RING_INPUT) && atomic_load(&ring->in->written) != own_read(ring)) return true;
  return (wanted & OPD_RING_ROOM) &&
         ring->written - atomic_load(&ring->out->read) != ring->capacity;
}

bool opd_ring_doze(opd_ring *ring, int wanted) {
  if (wanted & OPD_RING_INPUT) atomic_store(&ring->in->reader_sleeps, 1);
  if (wanted & OPD_RING_ROOM) atomic_store(&ring->out->writer_sleeps, 1);
  return !opd_ring_is_ready(ring, wanted);
}

void opd_ring_rouse(opd_ring *ring) {
  lower(&ring->in->reader_sleeps);
  lower(&ring->out->writer_sleeps);
}
