#include "quantity.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const opctl_quantity opctl_count = {"a whole number from 0 to 1e15", 0, 1e15, true, {{"", 1}}};
const opctl_quantity opctl_latency = {
    "a time with its unit, as in 200us or 5ms", 1e-9, 1e6, false, {OPCTL_TIMES}};
const opctl_quantity opctl_duration = {
    "a time from 1ms to 1e6s, as in 5, 500ms or 2m", 1e-3, 1e6, false, {{"", 1}, OPCTL_TIMES}};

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

/* `units` rise, and end with one that has no suffix. */
static opctl_shown show(double x, const opctl_unit *units) {
  opctl_shown shown = {"-"};
  if (isnan(x)) return shown;
  while (units[1].suffix && x >= 0.9995 * units[1].scale) units++;
  x /= units->scale;
  int decimals = x < 99.95 && fabs(x - round(x)) >= 0.05;
  (void)snprintf(shown.text, sizeof shown.text, "%.*f%s", decimals, x, x > 0 ? units->suffix : "");
  return shown;
}

opctl_shown opctl_show_count(double count) {
  return show(count, (opctl_unit[]){{"", 1}, {"k", 1e3}, {"M", 1e6}, {"G", 1e9}, {0}});
}

opctl_shown opctl_show_bytes(double bytes) {
  return show(
      bytes,
      (opctl_unit[]){{"B", 1}, {"K", 0x1p10}, {"M", 0x1p20}, {"G", 0x1p30}, {"T", 0x1p40}, {0}});
}

opctl_shown opctl_show_time(double seconds) {
  return show(seconds, (opctl_unit[]){{"ns", 1e-9}, OPCTL_TIMES, {"h", 3600}, {"d", 86400}, {0}});
}
