#include "opd/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "escape.h"
#include "utf8.h"

const char *opd_status_name(opd_status code) {
#define NAME(name, number) [number] = #name,
  static const char *const names[] = {[OPD_OK] = "OK", OPD_STATUSES(NAME)};
  return (unsigned)code < OPD_STATUS_END ? names[code] : names[OPD_UNKNOWN];
}

/* Gives the length of what it kept, which is UTF-8. */
static size_t fit_message(opd_error *err, const char *text, size_t len) {
  enum { HEAD = OPD_MESSAGE_SIZE / 4, GAP = 5, TAIL = OPD_MESSAGE_SIZE - HEAD - GAP - 1 };
  if (len < OPD_MESSAGE_SIZE) {
    memcpy(err->message, text, len + 1);
  } else {
    len = (size_t)snprintf(err->message, OPD_MESSAGE_SIZE, "%.*s ... %.*s", HEAD, text, TAIL,
                           text + len - TAIL);
  }
  for (size_t at = 0; (at += opd_utf8_valid(err->message + at, len - at)) < len;)
    err->message[at] = '?';
  return len;
}

/* Apart, so that only a message which needs it pays for the stack. */
static __attribute__((noinline)) void escape_message(opd_error *err, opd_bytes message) {
  char escaped[OPD_ESCAPE_GROWTH * OPD_MESSAGE_SIZE];
  fit_message(err, escaped, opd_escape(escaped, sizeof escaped, &message, "\n\t"));
}

/* Messages quote what others wrote, and programs in every language print them as they are. So they
 * are made harmless here, but keep the lines of a kernel's traceback. */
static void set_message(opd_error *err, const char *text, size_t len) {
  opd_bytes message = {err->message, fit_message(err, text, len)};
  if (opd_escape_span(message) < message.len) escape_message(err, message);
}

void opd_error_set(opd_error *err, opd_status code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *text;
  int len = vasprintf(&text, format, args);
  va_end(args);
  err->code = code;
  if (len < 0) {
    set_message(err, "out of memory", strlen("out of memory"));
    return;
  }
  set_message(err, text, strlen(text));
  free(text);
}

void opd_error_prefix(opd_error *err, const char *format, ...) {
  char prefix[OPD_MESSAGE_SIZE / 8];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(prefix, sizeof prefix, format, args);
  va_end(args);
  size_t len = strlen(prefix);
  if (strncmp(err->message, prefix, len) == 0 && strncmp(err->message + len, ": ", 2) == 0) return;
  opd_error_set(err, err->code, "%s: %s", prefix, err->message);
}
