/* settings.h: what the command line asks of `opctl bench`. */
#ifndef OPCTL_SETTINGS_H
#define OPCTL_SETTINGS_H

#include "link.h"
#include "opctl.h"
#include "recipe.h"

enum { OPCTL_MAX_STEPS = 64, OPCTL_MAX_POINTS = 1024 };
enum { OPCTL_PATIENCE = 5 }; /* seconds of silence that a daemon is allowed, unless told more */

/* The values that a setting takes in turn. */
typedef struct {
  double at[OPCTL_MAX_STEPS];
  size_t len;
} opctl_sweep;

/* Times are in seconds. */
typedef struct {
  const opctl_transport *transport;
  const char *mix; /* or NULL */
  opctl_recipe *recipes;
  size_t nrecipes;
  opctl_sweep sizes, clients, depths;
  opctl_sweep rates; /* 0 is a closed loop */
  bool poisson;
  bool shapes_only; /* of answers, the elements are not checked */
  bool search;
  double duration, warmup, timeout;
  double seed;
  double max_p99, min_rate, max_errors; /* negative if not given */
  const char *csv, *html;               /* paths, or NULL */
} opctl_settings;

opd_status opctl_settings_read(opctl_session *session, opctl_settings *out);

static inline bool opctl_is_stdout(const char *path) { return path && strcmp(path, "-") == 0; }

#endif
