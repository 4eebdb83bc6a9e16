#include "grpc_text.h"

#include <stdio.h>
#include <stdlib.h>

bool opd_grpc_read_timeout(opd_bytes text, uint64_t *ms) {
  enum { MAX_DIGITS = 8 };
  if (text.len < 2 || text.len > MAX_DIGITS + 1) return false;
  uint64_t count = 0;
  for (size_t i = 0; i < text.len - 1; i++) {
    if (text.at[i] < '0' || text.at[i] > '9') return false;
    count = 10 * count + (uint64_t)(text.at[i] - '0');
  }
  switch (text.at[text.len - 1]) {
    case 'H': *ms = count * 3600000; return true;
    case 'M': *ms = count * 60000; return true;
    case 'S': *ms = count * 1000; return true;
    case 'm': *ms = count; return true;
    case 'u': *ms = (count + 999) / 1000; return true;
    case 'n': *ms = (count + 999999) / 1000000; return true;
    default: return false;
  }
}

enum { END_SIZE = 2560, ESCAPE_SIZE = 3 }; /* of each end that is kept, once encoded */
static const char gap[] = " ... ";

/* HTTP/2 allows no space at either end of a value. */
static size_t width(const char *text, size_t i) {
  bool inside = i && text[i + 1];
  uint8_t byte = (uint8_t)text[i];
  return (byte > ' ' && byte <= '~' && byte != '%') || (byte == ' ' && inside) ? 1 : ESCAPE_SIZE;
}

static bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

static char *escape(char *out, const char *text, size_t begin, size_t end) {
  for (size_t i = begin; i < end; i++) {
    if (width(text, i) == 1)
      *out++ = text[i];
    else
      out += snprintf(out, ESCAPE_SIZE + 1, "%%%02X", (uint8_t)text[i]);
  }
  return out;
}

char *opd_grpc_write_message(const char *text) {
  size_t len = strlen(text);
  size_t head = 0;
  size_t tail = len;
  size_t size = 0;
  while (head < tail && size < END_SIZE) size += width(text, head++);
  while (head < tail && size < 2 * (size_t)END_SIZE) size += width(text, --tail);
  bool cut = head < tail;
  while (cut && continues_character(text[head])) head--;
  while (cut && continues_character(text[tail])) tail++;
  char *message = malloc(size + sizeof gap);
  if (!message) return NULL;
  char *end = escape(message, text, 0, head);
  if (cut) end = stpcpy(end, gap);
  *escape(end, text, tail, len) = '\0';
  return message;
}
