#include "quantity.h"

#include <math.h>
#include <stdlib.h>

const opctl_quantity opctl_count = {"a whole number from 0 to 1e15", 0, 1e15, true, {{"", 1}}};
const opctl_quantity opctl_latency = {
    "a time with its unit, as in 200us or 5ms", 1e-9, 1e6, false, {OPCTL_TIMES}};

bool opctl_read_quantity(const opctl_quantity *kind, const char *text, size_t len, double *out) {
  char *end;
  double number = strtod(text, &end);
  if (end == text || memchr(text, 'x', len)) return false;
  const char *suffix = end + strspn(end, " ");
  size_t suffix_len = (size_t)(text + len - suffix);
  for (const opctl_unit *u = kind->units; u->suffix; u++) {
    if (strlen(u->suffix) != suffix_len || strncmp(u->suffix, suffix, suffix_len) != 0) continue;
    *out = number * u->scale;
    return *out >= kind->least && *out <= kind->most && (!kind->whole || *out == floor(*out));
  }
  return false;
}

opd_status opctl_read_number(const opctl_quantity *kind, const char *text, double *out,
                             opd_error *err) {
  if (opctl_read_quantity(kind, text, strlen(text), out)) return OPD_OK;
  return opd_invalid(err, "expected %s, got '%s'", kind->what, text);
}
