/* print.h: shows values to people and, as JSON, to programs. Failures to write are left in the
 * stream's error flag. */
#ifndef OPCTL_PRINT_H
#define OPCTL_PRINT_H

#include <stdio.h>

#include "opd/value.h"

/* These write to the standard output. Only the JSON ends its line. */
void opctl_print_value(const opd_value *value);
opd_status opctl_print_json(const opd_value *value, opd_error *err);

/* Writes printable ASCII, with more of Jansson's `flags`. False if that fails. */
struct json_t;
bool opctl_write_json(FILE *to, const struct json_t *json, size_t flags);

#endif
