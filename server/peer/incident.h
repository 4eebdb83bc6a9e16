/* incident.h: logs the limits that are hit and the calls that are slow. */
#ifndef OPD_INCIDENT_H
#define OPD_INCIDENT_H

#include <stddef.h>

/* At start-up. With `slow_ms` 0, no call is slow. */
void opd_incidents_log(size_t slow_ms);

#endif
