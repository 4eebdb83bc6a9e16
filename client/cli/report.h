/* report.h: reads and prints the daemon's records. A field that is absent reads as empty. */
#ifndef OPCTL_REPORT_H
#define OPCTL_REPORT_H

#include "opd/value.h"

const char *opctl_text_of(const opd_value *record, const char *field);
int64_t opctl_int_of(const opd_value *record, const char *field);
bool opctl_flag_of(const opd_value *record, const char *field);
opd_list opctl_list_of(const opd_value *record, const char *field);
int64_t opctl_int_at(opd_list list, size_t i);

/* Prints a name that a client may have chosen, on one line. With a `width`, spaces follow it. */
void opctl_print_name(const char *name, int width);
void opctl_print_names(opd_list names, const char *separator);

/* As in "built in", or "python3 (pid 812, client 4)". */
void opctl_print_owner(const opd_value *owner);

#endif
