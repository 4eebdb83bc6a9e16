/* arguments.h: from the fields `args` and `kwargs` of a request to an operator's boxed arguments.
 */
#ifndef OPD_ARGUMENTS_H
#define OPD_ARGUMENTS_H

#include "bind.h"
#include "method.h"

/* Their rows come first in a method's table. */
enum { OPD_ARGS, OPD_KWARGS, OPD_AFTER_ARGUMENTS };
#define OPD_ARGUMENT_FIELDS \
  [OPD_ARGS] = {"args", OPD_FIELD_ARGS}, [OPD_KWARGS] = {"kwargs", OPD_FIELD_KWARGS}

opd_given opd_arguments_given(const opd_request *request);

/* Pins the handles among them, and binds them to `schema`. The request holds the result. */
opd_status opd_arguments_bind(opd_request *request, opd_ctx *cx, const opd_schema *schema,
                              const opd_value **out);

#endif
