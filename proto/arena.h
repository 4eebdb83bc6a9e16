/* arena.h: memory and references that all end at once, such as those of one message. */
#ifndef OPD_ARENA_H
#define OPD_ARENA_H

#include "opd/value.h"

typedef struct opd_arena opd_arena;

opd_arena *opd_arena_new(void);        /* NULL if memory ran out */
void opd_arena_free(opd_arena *arena); /* NULL is fine */

/* Room for `count` uninitialised items, aligned to 8 bytes. NULL if memory ran out. */
void *opd_arena_alloc(opd_arena *arena, size_t count, size_t size);

size_t opd_arena_size(const opd_arena *arena); /* the bytes that it has taken */

/* A copy of `len` bytes with a NUL after them. NULL if memory ran out. */
char *opd_arena_string(opd_arena *arena, const char *text, size_t len);

/* Has the arena call `end(arg)` when it ends, newest first. On failure that is called at once. */
opd_status opd_arena_defer(opd_arena *arena, void (*end)(void *arg), void *arg, opd_error *err);

/* Gives the arena one reference to `tensor`, even on failure. */
opd_status opd_arena_own(opd_arena *arena, opd_tensor *tensor, opd_error *err);

#endif
