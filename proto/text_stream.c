#include "text_stream.h"

#include <stdlib.h>
#include <string.h>

static ssize_t append(void *cookie, const char *bytes, size_t len) {
  opd_text_stream *stream = cookie;
  if (len > stream->capacity - stream->len) {
    size_t capacity = 2 * stream->capacity + len;
    char *grown = realloc(stream->bytes, capacity);
    if (!grown) return 0;
    stream->bytes = grown;
    stream->capacity = capacity;
  }
  if (len) memcpy(stream->bytes + stream->len, bytes, len);
  stream->len += len;
  return (ssize_t)len;
}

static int tell(void *cookie, off64_t *offset, int whence) {
  if (whence == SEEK_SET || *offset) return -1;
  *offset = (off64_t)((opd_text_stream *)cookie)->len;
  return 0;
}

bool opd_text_stream_open(opd_text_stream *stream) {
  cookie_io_functions_t functions = {.write = append, .seek = tell};
  *stream = (opd_text_stream){fopencookie(stream, "w", functions)};
  return stream->file != NULL;
}

char *opd_text_stream_close(opd_text_stream *stream, opd_arena *arena) {
  bool whole = !ferror(stream->file);
  whole &= fclose(stream->file) == 0;
  const char *bytes = stream->bytes ? stream->bytes : "";
  char *text = whole && arena ? opd_arena_string(arena, bytes, stream->len) : NULL;
  free(stream->bytes);
  return text;
}
