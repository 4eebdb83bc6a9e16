/* The methods for a client's random generator: `seed` and `reserve`. Inside a frame, both act on
 * the caller's generator. See Note [Series of counters]. */
#include "method.h"

static opd_status seed(opd_request *request, opd_context *context, opd_value *result) {
  (void)result;
  OPD_TRY(opd_client_check_lasts(request->client, context->cx.err));
  *context->scope.generator = (opd_generator){{(uint64_t)request->field[0]->integer}, true};
  return OPD_OK;
}

static opd_status reserve(opd_request *request, opd_context *context, opd_value *result) {
  opd_series series;
  OPD_TRY(opd_context_reserve(&context->cx, &series));
  opd_value pairs[] = {opd_value_string("key"), opd_value_int((int64_t)series.key),
                       opd_value_string("number"), opd_value_int((int64_t)series.number)};
  opd_value *kept = opd_arena_alloc(request->message.arena, 1, sizeof pairs);
  if (!kept) return opd_no_memory(context->cx.err);
  *result = opd_value_map(memcpy(kept, pairs, sizeof pairs), 2);
  return OPD_OK;
}

const opd_method opd_method_seed = {"seed", seed, {{"seed", OPD_FIELD_INT, .required = true}}};
const opd_method opd_method_reserve = {"reserve", reserve};
