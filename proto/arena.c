#include "arena.h"

#include <stdlib.h>

#include "discard.h"
#include "spare.h"

/* The first block holds a small call whole. Later ones double, up to a bound on what is wasted. */
enum { FIRST_BLOCK = 3072, LARGEST_BLOCK = 1 << 20, ALIGNMENT = 8 };

typedef struct block {
  struct block *older;
} block;

typedef struct deferred {
  struct deferred *older;
  void (*end)(void *arg);
  void *arg;
} deferred;

struct opd_arena {
  char *next;
  size_t left;
  size_t block_size;
  size_t added; /* bytes in `blocks` */
  block *blocks;
  deferred *deferred;
};

opd_arena *opd_arena_new(void) {
  opd_arena *arena = opd_spare_take(sizeof *arena + FIRST_BLOCK);
  if (!arena) return NULL;
  *arena = (opd_arena){.next = (char *)(arena + 1), .left = FIRST_BLOCK, .block_size = FIRST_BLOCK};
  return arena;
}

static void free_blocks(void *newest, size_t size) {
  (void)size;
  for (block *at = newest, *older; at; at = older) {
    older = at->older;
    opd_dispose_of_block(at);
  }
}

void opd_arena_free(opd_arena *arena) {
  if (!arena) return;
  for (deferred *d = arena->deferred; d; d = d->older) d->end(d->arg);
  if (arena->blocks) opd_discard(free_blocks, arena->blocks, arena->added);
  opd_spare_give(arena, sizeof *arena + FIRST_BLOCK);
}

static char *add_block(opd_arena *arena, size_t size) {
  block *added = malloc(sizeof *added + size);
  if (!added) return NULL;
  added->older = arena->blocks;
  arena->blocks = added;
  arena->added += size;
  return (char *)(added + 1);
}

void *opd_arena_alloc(opd_arena *arena, size_t count, size_t size) {
  if (__builtin_mul_overflow(count, size, &size) || size > INT64_MAX) return NULL;
  size = (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  if (size > arena->left) {
    if (size > arena->block_size / 2) return add_block(arena, size);
    size_t grown = arena->block_size < LARGEST_BLOCK ? 2 * arena->block_size : LARGEST_BLOCK;
    char *room = add_block(arena, grown);
    if (!room) return NULL;
    arena->next = room;
    arena->left = arena->block_size = grown;
  }
  char *items = arena->next;
  arena->next += size;
  arena->left -= size;
  return items;
}

size_t opd_arena_size(const opd_arena *arena) { return FIRST_BLOCK + arena->added; }

char *opd_arena_string(opd_arena *arena, const char *text, size_t len) {
  char *copy = opd_arena_alloc(arena, len + 1, 1);
  if (!copy) return NULL;
  memcpy(copy, text, len);
  copy[len] = '\0';
  return copy;
}

opd_status opd_arena_defer(opd_arena *arena, void (*end)(void *arg), void *arg, opd_error *err) {
  deferred *added = opd_arena_alloc(arena, 1, sizeof *added);
  if (!added) {
    end(arg);
    return opd_no_memory(err);
  }
  *added = (deferred){arena->deferred, end, arg};
  arena->deferred = added;
  return OPD_OK;
}

static void release_tensor(void *tensor) { opd_tensor_release(tensor); }

opd_status opd_arena_own(opd_arena *arena, opd_tensor *tensor, opd_error *err) {
  return opd_arena_defer(arena, release_tensor, tensor, err);
}
