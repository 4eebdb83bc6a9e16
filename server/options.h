/* options.h: the daemon's command line, and the variables that stand for it. */
#ifndef OPD_OPTIONS_H
#define OPD_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#include "listener.h"

enum { OPD_MAX_LIBRARIES = 256, OPD_MAX_MODELS = 256 };

typedef struct {
  opd_entrances entrances;
  const char *token_file;
  const char *cpu_capability; /* NULL for the default */
  const char *libraries[OPD_MAX_LIBRARIES];
  int library_count;
  const char *models[OPD_MAX_MODELS]; /* each NAME=PATH */
  int model_count;
  char *lists[2]; /* copies of the variables that those two may point into */
  int list_count;
  size_t threads;
  size_t poll_us;
  size_t slow_ms; /* 0 for never */
  bool answered;  /* --help or --version has been printed, and there is nothing more to do */
} opd_options;

/* Also sets opd_limit and guests' rights. What is not given comes from the table of limits, or from
 * the machine. */
opd_status opd_options_read(int argc, char **argv, opd_options *out, opd_error *err);
void opd_options_clear(opd_options *options); /* even if that failed */

/* If the message begins with a flag whose value came from its variable, names that instead. */
void opd_options_name_variable(opd_error *err);

#endif
