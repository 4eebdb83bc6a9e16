#include "discard.h"
#include "pace.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* From MAPPED bytes, malloc gives a block a mapping, which it never keeps and can move uncopied. */
enum { STEP = 2 << 20, MAPPED = 32 << 20 };

const opd_discarder *opd_discard_hook;

void opd_discard_finish(void) {
  if (opd_discard_hook) opd_discard_hook->finish();
}

/* Unmapping all at once would hold a lock that other threads need to map anything. */
static void drop_pages(char *start, size_t size) {
  for (size_t at = -(uintptr_t)start % STEP; opd_discard_hook && at + STEP <= size; at += STEP)
    madvise(start + at, STEP, MADV_DONTNEED);
}

/* malloc may keep a smaller block for the next of its size, which would then lack its pages. */
static void free_block(void *block, size_t size) {
  if (size >= MAPPED) drop_pages(block, size);
  free(block);
}

static void unmap(void *pages, size_t size) {
  drop_pages(pages, size);
  munmap(pages, size);
}

void *opd_move_block(void *block, size_t used, size_t capacity) {
  enum { LONG_COPY = 4 << 20, PIECE = 128 << 10 };
  if (used < LONG_COPY || used >= MAPPED || !opd_pace_hook) return realloc(block, capacity);
  char *moved = malloc(capacity);
  if (!moved) return NULL;
  for (size_t at = 0; at < used; at += PIECE) {
    memcpy(moved + at, (char *)block + at, used - at < PIECE ? used - at : PIECE);
    opd_pace_hook();
  }
  opd_discard_block(block);
  return moved;
}

void opd_dispose_of_block(void *block) { free_block(block, malloc_usable_size(block)); }
void opd_discard_block(void *block) { opd_discard(free_block, block, malloc_usable_size(block)); }
void opd_discard_mapping(void *pages, size_t size) { opd_discard(unmap, pages, size); }
