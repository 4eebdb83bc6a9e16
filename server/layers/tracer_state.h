/* tracer_state.h: what tracer.c and tracer_call.c share. */
#ifndef OPD_TRACER_STATE_H
#define OPD_TRACER_STATE_H

#include "meter.h"
#include "tracer.h"

/* Where the bytes of a storage came from, unless a call made them. A later storage may get the
 * address of one from outside, which costs no more than a needless `save`. */
typedef struct {
  opd_map_node by_storage;
  bool outside; /* they were there before the trace */
  size_t copy;  /* of a constant: the instruction that can give each run its own; else 0 */
} opd_origin;

typedef struct opd_traced {
  opd_map_node by_id;
  uint64_t serial;
  size_t reg;
  size_t copy;             /* its origin's */
  struct opd_traced *next; /* while it waits for a handle, or among those from outside */
} opd_traced;

struct opd_trace {
  opd_registration held;
  opd_tape tape;
  opd_arena *notes;          /* holds what the rest points to */
  opd_charge charge;         /* for that and the tape */
  struct opd_account *payer; /* its owner's */
  uint64_t newest;
  opd_map values, origins;
  opd_traced *outside; /* newest first */
  size_t noutside;
  opd_traced *waiting, **last_waiting;
  opd_bytes layers; /* those of the first call, as a key */
  bool busy;
  bool writes_outside;
};

extern const opd_kernel opd_trace_kernel;

void *opd_trace_note(opd_trace *trace, size_t size); /* zeros, or NULL */
const opd_origin *opd_trace_origin(const opd_trace *trace, const opd_tensor *tensor); /* or NULL */

/* The register of a tensor that a request gave: a handle's, or that of a new constant. */
size_t opd_trace_source(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor);

void opd_trace_save_generator(opd_trace *trace);
void opd_trace_copy_constant(opd_trace *trace, size_t copy); /* 0 is fine */

/* Guards all that a handle's description tells of a tensor, but for its offset. */
void opd_trace_expect(opd_trace *trace, size_t reg, const opd_tensor *tensor);
void opd_trace_add_result(opd_trace *trace, size_t reg, const opd_tensor *tensor);

#endif
