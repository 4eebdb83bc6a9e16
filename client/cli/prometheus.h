/* prometheus.h: writes what the method `metrics` gives in Prometheus's text format. */
#ifndef OPCTL_PROMETHEUS_H
#define OPCTL_PROMETHEUS_H

#include <stdio.h>

#include "opd/value.h"

#define OPCTL_PROMETHEUS_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* `metrics` is NULL if the daemon gave none. A failure to write is left in the error flag. */
void opctl_prometheus_write(FILE *to, const opd_value *metrics);

#endif
