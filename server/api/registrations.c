/* The methods that change the registry: `define`, `register` and `unregister`. */
#include "coerce.h"
#include "cpu_fallback.h"
#include "method.h"
#include "mode.h"
#include "remote.h"
#include "shelf.h"

static opd_status define(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY_AT(opd_client_check_lasts(request->client, context->cx.err), context->cx.err, "define");
  opd_registration *added;
  OPD_TRY(opd_registry_define(&request->client->owner, request->field[0]->string, &added,
                              context->cx.err));
  *result = opd_value_int(added->id);
  return OPD_OK;
}

enum { OP, KEY, KIND, OVERRIDE, DATA, INLINE_LIMIT, MODE, NAME, PROGRAM };

static opd_status propose_program(opd_user user, opd_value *const *field, opd_proposal *out,
                                  opd_error *err) {
  if (!field[PROGRAM]) return opd_invalid(err, "register: field 'program' is missing");
  if (field[MODE]) return opd_invalid(err, "register: a program cannot be a mode's handler");
  opd_program *program;
  OPD_TRY(opd_shelf_find(user, field[PROGRAM]->string.at, &program, err));
  opd_program_propose(program, out);
  return opd_program_check_suits(program, out->op, out->key, err);
}

static opd_status propose(opd_user user, opd_value *const *field, opd_proposal *out,
                          opd_error *err) {
  *out = (opd_proposal){
      .override = opd_field_flag(field[OVERRIDE], false),
      .inline_limit = field[INLINE_LIMIT] ? field[INLINE_LIMIT]->integer : INT64_MAX};
  if (!opd_field_flag(field[DATA], true)) out->inline_limit = -1;
  if (field[OP]) OPD_TRY(opd_registry_find(field[OP]->string.at, &out->op, err));
  OPD_TRY(opd_field_key(field[KEY], &out->key, err));
  const char *kind = field[KIND] ? field[KIND]->string.at : "kernel";
  if (strcmp(kind, "program") == 0) return propose_program(user, field, out, err);
  if (field[PROGRAM]) return opd_invalid(err, "register: field 'program' needs the kind 'program'");
  if (strcmp(kind, "kernel") == 0)
    out->kernel = &opd_remote_kernel;
  else if (strcmp(kind, "cpu") == 0)
    out->kernel = &opd_cpu_fallback;
  else if (strcmp(kind, "fallthrough") != 0)
    return opd_coerce_refuse("'kernel', 'fallthrough', 'cpu' or 'program' as the field 'kind'",
                             field[KIND], err);
  return OPD_OK;
}

static opd_status add(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_value *const *field = request->field;
  OPD_TRY_AT(opd_client_check_lasts(request->client, err), err, "register");
  opd_owner *owner = &request->client->owner;
  opd_proposal proposal;
  opd_registration *added;
  OPD_TRY(propose(opd_owner_user(owner), field, &proposal, err));
  if (field[MODE])
    OPD_TRY(opd_mode_add_handler(owner, field[MODE]->string.at,
                                 field[NAME] ? field[NAME]->string.at : "unnamed", &proposal,
                                 &added, err));
  else if (proposal.kernel == &opd_cpu_fallback)
    OPD_TRY(opd_cpu_fallback_add(owner, &proposal, &added, err));
  else
    OPD_TRY(opd_registry_add(owner, &proposal, &added, err));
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
                                            [MODE] = {"mode", OPD_FIELD_NAME},
                                            [NAME] = {"name", OPD_FIELD_NAME},
                                            [PROGRAM] = {"program", OPD_FIELD_NAME},
                                        }};
const opd_method opd_method_unregister = {
    "unregister", unregister, {{"registration", OPD_FIELD_INT, .required = true}}};
