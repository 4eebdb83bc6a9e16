#include "cpu_fallback.h"

#include "call.h"
#include "tally.h"

static opd_status run_on_cpu(opd_ctx *cx, const opd_value *args, opd_value *results) {
  const opd_call *call = opd_call_of(cx);
  call->op->cpu_fallbacks[cx->device]++;
  opd_tally_of(call->op, call->chosen.key)->fallbacks++;
  return opd_dispatch_to(&call->scope, call->op, opd_choose_cpu(call->op, cx->device), args,
                         results, cx->err);
}

const opd_kernel opd_cpu_fallback = {run_on_cpu};

opd_status opd_cpu_fallback_add(opd_owner *owner, const opd_proposal *proposal,
                                opd_registration **out, opd_error *err) {
  if (!opd_key_is_private_backend(proposal->key))
    return opd_invalid(err, "the kind 'cpu' needs a PrivateUse key, got %s",
                       opd_key_name(proposal->key));
  OPD_TRY(opd_registry_add(owner, proposal, out, err));
  for (opd_operator *op = NULL; !proposal->op && (op = opd_registry_next_operator(op));)
    op->cpu_fallbacks[opd_key_device(proposal->key)] = 0;
  return OPD_OK;
}
