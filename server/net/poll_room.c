#include "poll_room.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static void *reserve;
static size_t reserve_size;
static int highest_fd = -1; /* that has a place */

static void *grow(void *block, size_t size) {
  void *grown = realloc(block, size);
  if (grown || !reserve || size > reserve_size) return grown;
  grown = reserve;
  reserve = NULL;
  size_t old_size = malloc_usable_size(block);
  if (block) memcpy(grown, block, old_size < size ? old_size : size);
  free(block);
  return grown;
}

void opd_poll_room_init(void) { uv_replace_allocator(malloc, grow, calloc, free); }

static void ignore(uv_poll_t *poll, int status, int events) {
  (void)poll, (void)status, (void)events;
}

int opd_poll_init(uv_poll_t *poll, int fd) {
  if (fd <= highest_fd) return uv_poll_init(uv_default_loop(), poll, fd);
  /* The table has two more places than descriptors, rounded up to a power of two. */
  reserve_size = 2 * ((size_t)fd + 3) * sizeof(void *);
  reserve = malloc(reserve_size);
  int failure = reserve ? uv_poll_init(uv_default_loop(), poll, fd) : UV_ENOMEM;
  if (!failure) {
    uv_poll_start(poll, UV_READABLE, ignore);
    uv_poll_stop(poll);
    highest_fd = fd;
  }
  free(reserve);
  reserve = NULL;
  return failure;
}
