/* text_stream.h: stdio's printing into memory. glibc's open_memstream drops what it has no room
 * for and reports no error, so a text could come out with a piece missing. */
#ifndef OPD_TEXT_STREAM_H
#define OPD_TEXT_STREAM_H

#include <stdbool.h>
#include <stdio.h>

#include "arena.h"

typedef struct {
  FILE *file; /* to print to; ftell gives the length so far */
  char *bytes;
  size_t len, capacity;
} opd_text_stream;

/* False if memory ran out. The stream must not move until it is closed. */
bool opd_text_stream_open(opd_text_stream *stream);

/* Gives the whole text as a string of `len` bytes in the arena, or NULL if memory ran out at any
 * time. With no arena, the text is thrown away. */
char *opd_text_stream_close(opd_text_stream *stream, opd_arena *arena);

#endif
