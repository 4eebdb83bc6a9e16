/* quantity.h: reads and shows a number with a unit, such as 20k or 5ms. */
#ifndef OPCTL_QUANTITY_H
#define OPCTL_QUANTITY_H

#include "opd/value.h"

typedef struct {
  const char *suffix;
  double scale;
} opctl_unit;

typedef struct {
  const char *what;
  double least, most;
  bool whole;
  opctl_unit units[6];
} opctl_quantity;

#define OPCTL_TIMES \
  {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, { "m", 60 }

extern const opctl_quantity opctl_count;
extern const opctl_quantity opctl_latency, opctl_duration; /* in seconds */

bool opctl_read_quantity(const opctl_quantity *kind, const char *text, size_t len, double *out);
opd_status opctl_read_number(const opctl_quantity *kind, const char *text, double *out,
                             opd_error *err);

/* These have about three digits, and at most six characters. NaN is a dash. */
typedef struct {
  char text[16];
} opctl_shown;

opctl_shown opctl_show_count(double count);
opctl_shown opctl_show_bytes(double bytes); /* K is 1,024, as in the daemon's flags */
opctl_shown opctl_show_time(double seconds);

#endif
