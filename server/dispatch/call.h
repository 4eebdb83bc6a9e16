/* call.h: the one path from boxed arguments to a kernel. Use it from inside a task.
 *
 * The caller holds a reference to the operator. `results` has room for the schema's returns; they
 * are owned on success, and None on failure. An error starts with the operator's name. */
#ifndef OPD_CALL_H
#define OPD_CALL_H

#include "choice.h"

/* A kernel that is running. It starts as an opd_context does, so that `cx` converts to either. */
typedef struct {
  union {
    opd_context context;
    struct {
      opd_ctx cx;
      opd_scope scope;
    };
  };
  opd_operator *op;
  const opd_schema *schema; /* of the kernel: the operator's, or that of its batching rules */
  opd_choice chosen;
} opd_call;

static inline opd_call *opd_call_of(opd_ctx *cx) { return (opd_call *)cx; }

/* Calls afresh: the key set comes from the arguments and the scope. */
opd_status opd_dispatch(const opd_scope *scope, opd_operator *op, const opd_value *args,
                        opd_value *results, opd_error *err);

/* The same, but it starts with a kernel of the caller's choice. */
opd_status opd_dispatch_chosen(const opd_scope *scope, opd_operator *op, opd_choice chosen,
                               const opd_value *args, opd_value *results, opd_error *err);

/* Goes on below the kernel of `from`; see opd_choose_below. */
opd_status opd_dispatch_below(const opd_scope *scope, const opd_call *from, const opd_value *args,
                              opd_value *results, opd_error *err);

/* Runs a kernel that has just been chosen. For a batching rule, the operator must have that schema
 * by now. */
opd_status opd_dispatch_to(const opd_scope *scope, opd_operator *op, opd_choice chosen,
                           const opd_value *args, opd_value *results, opd_error *err);

/* A backward operator gives None for a gradient that its `output_mask` does not ask for. */
bool opd_call_may_omit(const opd_call *call, const opd_value *args, size_t result);

#endif
