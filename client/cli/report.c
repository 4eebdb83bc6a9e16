#include "report.h"

#include <inttypes.h>

#include "escape.h"

static const opd_value *field_of(const opd_value *record, const char *field, opd_value_kind kind) {
  static const opd_value zero;
  const opd_value *value = record ? opd_value_get(record, field) : NULL;
  return value && value->kind == kind ? value : &zero;
}

const char *opctl_text_of(const opd_value *record, const char *field) {
  const opd_value *value = field_of(record, field, OPD_VALUE_STRING);
  return value->kind == OPD_VALUE_STRING ? value->string.at : "";
}

int64_t opctl_int_of(const opd_value *record, const char *field) {
  return field_of(record, field, OPD_VALUE_INT)->integer;
}

bool opctl_flag_of(const opd_value *record, const char *field) {
  return field_of(record, field, OPD_VALUE_BOOL)->boolean;
}

int64_t opctl_int_at(opd_list list, size_t i) {
  return i < list.len && list.at[i].kind == OPD_VALUE_INT ? list.at[i].integer : 0;
}

opd_list opctl_list_of(const opd_value *record, const char *field) {
  return field_of(record, field, OPD_VALUE_LIST)->list;
}

void opctl_print_name(const char *name, int width) {
  int used = (int)opd_escape_write(stdout, opd_value_string(name).string);
  if (width) printf("%*s", used < width ? width - used : 1, "");
}

void opctl_print_names(opd_list names, const char *separator) {
  for (size_t i = 0; i < names.len; i++) {
    if (i) printf("%s", separator);
    if (names.at[i].kind == OPD_VALUE_STRING) opctl_print_name(names.at[i].string.at, 0);
  }
}

void opctl_print_owner(const opd_value *owner) {
  int64_t client = opctl_int_of(owner, "client");
  opctl_print_name(opctl_text_of(owner, client ? "process" : "kind"), 0);
  if (client) printf(" (pid %" PRId64 ", client %" PRId64 ")", opctl_int_of(owner, "pid"), client);
}
