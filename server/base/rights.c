#include "rights.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "log.h"

const char *const opd_right_names[] = {"override", "watch", "replace"};

static bool allowed[OPD_RIGHT_COUNT];

static opd_status allow(const char *name, size_t len, opd_error *err) {
  for (opd_right right = 0; right < OPD_RIGHT_COUNT; right++) {
    if (strlen(opd_right_names[right]) != len || memcmp(opd_right_names[right], name, len) != 0)
      continue;
    allowed[right] = true;
    return OPD_OK;
  }
  return opd_invalid(err, "expected override, watch or replace, got '%.*s'", (int)len, name);
}

opd_status opd_rights_allow(const char *list, opd_error *err) {
  for (const char *end;; list = end + 1) {
    end = strchrnul(list, ',');
    OPD_TRY(allow(list, (size_t)(end - list), err));
    if (!*end) return OPD_OK;
  }
}

bool opd_user_has(opd_user user, opd_right right) { return user == OPD_OWNERS || allowed[right]; }

void opd_rights_explain(opd_error *err, opd_right right, const char *format, ...) {
  char cause[512];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(cause, sizeof cause, format, args);
  va_end(args);
  opd_error_set(err, OPD_PERMISSION_DENIED, "%s; the daemon would need --allow %s", cause,
                opd_right_names[right]);
  opd_log(denied, opd_log_text("right", opd_right_names[right]), opd_log_text("reason", cause));
}
