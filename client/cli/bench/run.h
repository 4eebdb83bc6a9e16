/* run.h: puts one load on the daemon, and measures it. One thread drives all the clients. */
#ifndef OPCTL_RUN_H
#define OPCTL_RUN_H

#include <signal.h>

#include "result.h"
#include "workload.h"

/* A signal handler sets it to end the run. */
extern volatile sig_atomic_t opctl_run_interrupted;

/* Connects, warms up and measures. A failure means that nothing was measured: trouble after the
 * start gives a result that is `cut_short`. `number` is for the progress line. */
opd_status opctl_run(opctl_session *session, const opctl_settings *settings,
                     const opctl_workload *workload, opctl_point point, size_t number,
                     opctl_result *out);

/* For opctl_session's `ask`: a proxy in front of the daemon may speak nothing but gRPC. */
opd_status opctl_ask_over_grpc(opctl_session *session, const char *method, const opd_kwarg *fields,
                               size_t nfields, const opd_value **result);

#endif
