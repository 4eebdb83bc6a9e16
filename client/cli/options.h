/* options.h: the options of the command line. A new one is a row in the table of options.c. */
#ifndef OPCTL_OPTIONS_H
#define OPCTL_OPTIONS_H

#include "opctl.h"
#include "quantity.h"

/* An option as it was typed. Which row it means depends on the subcommand, which may follow it. */
typedef struct {
  int flag; /* the first row with its name */
  char *value;
} opctl_typed_option;

typedef struct {
  opctl_typed_option *at;
  size_t len;
  bool help, version;
} opctl_typed_options;

/* Takes options from anywhere before a "--", and leaves the rest in session->words. */
opd_status opctl_options_parse(opctl_session *session, int argc, char **argv,
                               opctl_typed_options *out);

/* Puts them in the session. Refuses any that `command` doesn't take. */
opd_status opctl_options_apply(opctl_session *session, const char *command,
                               const opctl_typed_options *typed);

/* Lists those that `command` takes, or if that is NULL, those that all take. */
void opctl_options_print(const char *command);

/* These read one of session->options, whose last value counts. If it is absent, the first gives
 * NULL and the second leaves `out` alone. */
const char *opctl_text_option(const opctl_session *session, const char *name);
opd_status opctl_number_option(opctl_session *session, const char *name, const opctl_quantity *kind,
                               double *out);

#endif
