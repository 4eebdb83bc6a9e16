/* traces.h: how `call`, `put` and `get` tell a trace what they do. See tracer.h. */
#ifndef OPD_TRACES_H
#define OPD_TRACES_H

#include "method.h"
#include "tracer.h"

/* A handler that is given the trace to record in, or NULL. */
typedef opd_status opd_traced_handler(opd_request *request, opd_context *context, opd_trace *trace,
                                      opd_value *result);

/* Runs the handler in the trace that `field` names. The trace learns of the handles that the
 * request uses and binds. */
opd_status opd_run_in_trace(opd_traced_handler *handler, const opd_value *field,
                            opd_request *request, opd_context *context, opd_value *result);

/* Defines the opd_handler `name`, for a method whose field at `at` may name a trace. */
#define OPD_TRACEABLE(name, handler, at)                                                  \
  static opd_status name(opd_request *request, opd_context *context, opd_value *result) { \
    if (!request->field[at]) return handler(request, context, NULL, result);              \
    return opd_run_in_trace(handler, request->field[at], request, context, result);       \
  }

#endif
