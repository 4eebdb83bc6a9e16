#include "utf8.h"

size_t opd_utf8_read(const char *text, size_t left, uint32_t *out) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t *at = (const uint8_t *)text;
  *out = at[0];
  if (at[0] < 0x80) return 1;
  size_t len = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
  if (at[0] < 0xc0 || at[0] >= 0xf8 || len > left) return 0;
  uint32_t point = at[0] & (0x7fU >> len);
  for (size_t i = 1; i < len; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (at[i] & 0x3f);
  }
  *out = point;
  return point < least[len] || point > 0x10ffff || point >> 11 == 0xd800 >> 11 ? 0 : len;
}

size_t opd_utf8_valid(const char *text, size_t len) {
  size_t done = 0;
  while (done < len) {
    uint32_t point;
    size_t step = (uint8_t)text[done] < 0x80 ? 1 : opd_utf8_read(text + done, len - done, &point);
    if (step == 0) break;
    done += step;
  }
  return done;
}
