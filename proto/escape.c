#include "escape.h"

#include "utf8.h"

bool opd_is_active(uint32_t point) {
  return point < ' ' || (point >= 0x7f && point <= 0x9f) || point == 0x61c ||
         (point >= 0x200b && point <= 0x200f) || (point >= 0x2028 && point <= 0x202e) ||
         (point >= 0x2060 && point <= 0x206f) || point == 0xfeff;
}

/* The length of the first character, or 0 if its first byte must be escaped. The rest of an active
 * character is then no UTF-8, and so is escaped too. */
static size_t plain_length(const char *at, size_t left) {
  if (*at >= ' ' && *at <= '~') return 1;
  uint32_t point;
  size_t len = opd_utf8_read(at, left, &point);
  return len && !opd_is_active(point) ? len : 0;
}

size_t opd_escape_span(opd_bytes text) {
  size_t done = 0;
  for (size_t step; done < text.len && (step = plain_length(text.at + done, text.len - done));)
    done += step;
  return done;
}

size_t opd_escape(char *out, size_t size, opd_bytes *text, const char *spared) {
  size_t len = 0;
  while (text->len) {
    size_t step = plain_length(text->at, text->len);
    if (!step && *text->at && strchr(spared, *text->at)) step = 1;
    size_t needed = step ? step : OPD_ESCAPE_GROWTH;
    if (len + needed >= size) break;
    if (step)
      memcpy(out + len, text->at, step);
    else
      (void)snprintf(out + len, needed + 1, "\\x%02x", (unsigned char)*text->at);
    len += needed;
    step += !step;
    *text = (opd_bytes){text->at + step, text->len - step};
  }
  out[len] = '\0';
  return len;
}

size_t opd_escape_write(FILE *to, opd_bytes text) {
  size_t written = 0;
  for (char piece[256]; text.len;)
    written += fwrite(piece, 1, opd_escape(piece, sizeof piece, &text, ""), to);
  return written;
}
