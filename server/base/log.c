#include "log.h"

#include <stdarg.h>

#include "escape.h"

enum { LINE_SIZE = OPD_MESSAGE_SIZE + 512 };

void opd_log(const char *format, ...) {
  char raw[LINE_SIZE];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(raw, sizeof raw, format, args);
  va_end(args);
  char line[OPD_ESCAPE_GROWTH * LINE_SIZE];
  size_t len = opd_escape(line, sizeof line, &(opd_bytes){raw, strlen(raw)}, "");
  line[len] = '\n';
  (void)fwrite(line, 1, len + 1, stderr); /* in one write, so that no other's comes between */
}
