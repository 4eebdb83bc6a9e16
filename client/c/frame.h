/* frame.h: runs a hosted kernel for an `invoke`, and answers it. The caller has entered the client.
 *
 * Note [Which invoke to serve]: a kernel that waits serves other invokes on top of its own stack,
 * and the daemon doesn't say which of them it is waiting for. But that can't be one that came
 * before the kernel started, so those stay queued, and a backlog doesn't pile up on the stack. Each
 * running kernel then depends only on newer ones, here or in other hosts, so the newest of all can
 * always finish. */
#ifndef OPD_FRAME_H
#define OPD_FRAME_H

#include "host.h"

struct opd_frame {
  opd_ctx cx;
  opd_client *client;
  int64_t id;
  int depth;              /* how many kernels are under it on the stack */
  uint64_t first_arrival; /* of the invokes that it may serve */
  size_t load_outside;    /* the client's load when it started */
  opd_hosted *hosted;
  const opd_schema *schema;
  opd_map mirrors;
  uint64_t epoch;     /* goes up with each request that may write to them in the daemon */
  opd_value given;    /* owned: the arguments before binding */
  opd_value *results; /* owned, cx.nresults of them */
  bool passes;        /* the daemon is to go on below */
  bool under_vmap;    /* it runs above vmap's plumbing, or is a rule: its calls may be batched */
  bool has_batched;   /* among its arguments */
  opd_error err;
};

static inline opd_frame *opd_frame_of(const opd_ctx *cx) {
  return OPD_CONTAINER(cx, opd_frame, cx);
}

/* Serves one queued invoke, and says whether there was one that it could. */
bool opd_frame_serve_next(opd_client *client);

/* Calls `visit` for each tensor in a boxed value. */
typedef opd_status opd_tensor_visitor(opd_frame *frame, opd_value *tensor);
opd_status opd_frame_each_tensor(opd_frame *frame, const opd_value *value,
                                 opd_tensor_visitor *visit);

/* A visitor that replaces a handle by a local tensor, which is its mirror. */
opd_tensor_visitor opd_frame_fetch_mirror;

/* What a hosted kernel's context offers. */
extern const opd_runtime opd_frame_runtime;

#endif
