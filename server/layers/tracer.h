/* tracer.h: records a client's requests as a program. A trace is a registration that is held apart,
 * and whose kernel runs at Tracer for the calls that name it.
 *
 * Note [A trace sees calls as they were made]: its kernel runs before those of all other keys, and
 * nothing under it is recorded. So the program has the client's own calls, and the layers of a
 * replay do to them what they would have done to the client's.
 *
 * Note [Values are handles]: a trace follows handles, not memory, so it has the client's own flow
 * of data however the tensors overlap. A handle that is older than the trace becomes an item of the
 * program's one argument. A serial number tells apart the handles that have had one id.
 *
 * Note [Recording changes nothing]: a request does the same with a trace as without. What can't be
 * recorded spoils the trace, which says why when it ends. */
#ifndef OPD_TRACER_H
#define OPD_TRACER_H

#include "call.h"
#include "tracer_tape.h"

typedef struct opd_trace opd_trace;

/* `newest` is the serial number of the newest handle. */
opd_status opd_trace_create(opd_owner *owner, struct opd_account *payer, uint64_t newest,
                            opd_trace **out, opd_error *err);
opd_status opd_trace_find(const opd_owner *owner, int64_t id, opd_trace **out, opd_error *err);
static inline opd_registration *opd_trace_held(opd_trace *trace) {
  return (opd_registration *)trace;
}

/* Begins one request's turn, which keeps the trace until it leaves. False if it has nothing to
 * record; the functions below are only for a request that has entered. */
bool opd_trace_enter(opd_trace *trace);
void opd_trace_leave(opd_trace *trace);

opd_tape *opd_trace_tape(opd_trace *trace);

/* Tells of each handle that the request uses, before anything else. */
void opd_trace_meet(opd_trace *trace, const opd_tensor *tensor, uint64_t serial);

/* Each of these leaves its result tensors waiting, in order, for opd_trace_bind. */
opd_status opd_trace_dispatch(opd_trace *trace, const opd_scope *scope, opd_operator *op,
                              const opd_value *args, opd_value *results, opd_error *err);
void opd_trace_put(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor);

/* The next result is kept as the handle that has `tensor`. */
void opd_trace_bind(opd_trace *trace, const opd_tensor *tensor, uint64_t serial);

/* Guards the elements of the next result, or of a handle. Gives a reference to the tensor to show
 * the client, so that what it reads is what is guarded, whoever writes meanwhile. */
opd_tensor *opd_trace_show(opd_trace *trace, opd_ctx *cx, const opd_tensor *result);
opd_tensor *opd_trace_read(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor);
void opd_trace_skip(opd_trace *trace); /* a result whose elements the client does not get */

/* Ends the code with a return of `results`, which are handles. `*ids` are those of the handles that
 * the program takes. They last for the turn. */
opd_status opd_trace_finish(opd_trace *trace, opd_list results, opd_code **code, opd_ints *ids,
                            opd_error *err);

#endif
