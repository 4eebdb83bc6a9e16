/* The methods that change the registry: `define`, `register` and `unregister`. */
#include "coerce.h"
#include "method.h"
#include "remote.h"

static opd_status define(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY_AT(opd_client_check_lasts(request->client, context->cx.err), context->cx.err, "define");
  opd_registration *added;
  OPD_TRY(opd_registry_define(&request->client->owner, request->field[0]->string, &added,
                              context->cx.err));
  *result = opd_value_int(added->id);
  return OPD_OK;
}

enum { OP, KEY, KIND, OVERRIDE, DATA, INLINE_LIMIT };

static opd_status add(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_value *const *field = request->field;
  OPD_TRY_AT(opd_client_check_lasts(request->client, err), err, "register");
  opd_proposal proposal = {
      .override = opd_field_flag(field[OVERRIDE], false),
      .inline_limit = field[INLINE_LIMIT] ? field[INLINE_LIMIT]->integer : INT64_MAX};
  if (!opd_field_flag(field[DATA], true)) proposal.inline_limit = -1;
  const char *kind = field[KIND] ? field[KIND]->string.at : "kernel";
  if (strcmp(kind, "kernel") == 0)
    proposal.kernel = &opd_remote_kernel;
  else if (strcmp(kind, "fallthrough") != 0)
    return opd_coerce_refuse("'kernel' or 'fallthrough' as the field 'kind'", field[KIND], err);
  if (field[OP]) OPD_TRY(opd_registry_find(field[OP]->string.at, &proposal.op, err));
  OPD_TRY(opd_field_key(field[KEY], &proposal.key, err));
  opd_registration *added;
  OPD_TRY(opd_registry_add(&request->client->owner, &proposal, &added, err));
  *result = opd_value_int(added->id);
  return OPD_OK;
}

static opd_status unregister(opd_request *request, opd_context *context, opd_value *result) {
  (void)result;
  return opd_registry_remove(&request->client->owner, request->field[0]->integer, context->cx.err);
}

const opd_method opd_method_define = {
    "define", define, {{"schema", OPD_FIELD_NAME, .required = true}}};
const opd_method opd_method_register = {"register",
                                        add,
                                        {
                                            [OP] = {"op", OPD_FIELD_NAME},
                                            [KEY] = {"key", OPD_FIELD_NAME, .required = true},
                                            [KIND] = {"kind", OPD_FIELD_NAME},
                                            [OVERRIDE] = {"override", OPD_FIELD_BOOL},
                                            [DATA] = {"data", OPD_FIELD_BOOL},
                                            [INLINE_LIMIT] = {"inline_limit", OPD_FIELD_SIZE},
                                        }};
const opd_method opd_method_unregister = {
    "unregister", unregister, {{"registration", OPD_FIELD_INT, .required = true}}};
