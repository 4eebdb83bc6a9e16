/* call.h: the one path from boxed arguments to a kernel. Use it from inside a task.
 *
 * The caller holds a reference to the operator. `results` has room for the schema's returns; they
 * are owned on success, and None on failure. An error starts with the operator's name. */
#ifndef OPD_CALL_H
#define OPD_CALL_H

#include "registry.h"
#include "runtime.h"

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
  opd_registration *registration;
  opd_key key;     /* the slot that was selected */
  opd_keyset keys; /* the masked set that selected it */
} opd_call;

static inline opd_call *opd_call_of(opd_ctx *cx) { return (opd_call *)cx; }

/* Calls afresh: the key set comes from the arguments and the scope. */
opd_status opd_dispatch(const opd_scope *scope, opd_operator *op, const opd_value *args,
                        opd_value *results, opd_error *err);

/* Calls at exactly `keys`, less those that fall through. */
opd_status opd_dispatch_at(const opd_scope *scope, opd_operator *op, opd_keyset keys,
                           const opd_value *args, opd_value *results, opd_error *err);

/* Goes on below the kernel of `from`. At a backend key that is the registration which it covers,
 * or else, from a PrivateUse backend, the CPU kernel. */
opd_status opd_dispatch_below(const opd_scope *scope, const opd_call *from, const opd_value *args,
                              opd_value *results, opd_error *err);

/* Whether an argument of this type adds to a call's key set. `Tensor[]?` does not, as in PyTorch.
 */
bool opd_type_has_keys(const opd_type *type);

#endif
