/* The methods for programs: `load`, `unload`, `programs`, `assemble` and `disassemble`. */
#include <stdlib.h>

#include "answer.h"
#include "batched.h"
#include "constant.h"
#include "kernels.h"
#include "meter.h"
#include "method.h"
#include "pace.h"
#include "privacy.h"
#include "shelf.h"
#include "source.h"
#include "turn.h"
#include "wire_tensor.h"

enum { WEIGHTS, TENSORS, TEXT, PROGRAM, NAME, PUBLISH, REPLACE };

static void release(void *program) { opd_program_release(program); }

/* The request holds the program, so a reply may borrow from it. */
static opd_status make(opd_request *request, opd_ctx *cx, const opd_source *source,
                       opd_program **out) {
  OPD_TRY(opd_source_load(cx, source, out));
  return opd_arena_defer(request->message.arena, release, *out, cx->err);
}

/* Weights */

/* A pinned or inline tensor, which the request holds. */
static opd_status take_tensor(opd_request *request, opd_ctx *cx, const opd_value *value,
                              opd_tensor **out) {
  *out = value->tensor;
  if (value->kind == OPD_VALUE_TENSOR) return opd_batched_refuse(*out, cx->err);
  OPD_TRY(opd_wire_read_tensor(cx, value, out));
  return opd_arena_own(request->message.arena, *out, cx->err);
}

static opd_status take_file(opd_request *request, opd_ctx *cx, opd_bytes *out) {
  opd_tensor *t;
  OPD_TRY(take_tensor(request, cx, request->field[WEIGHTS], &t));
  *out = (opd_bytes){t->data, (size_t)t->numel};
  if (t->dtype == OPD_U8 && t->device != OPD_META && opd_tensor_is_contiguous(t)) return OPD_OK;
  return opd_invalid(cx->err, "expected a file's bytes, as a contiguous uint8 tensor");
}

static opd_status make_weight(opd_request *request, opd_ctx *cx, const opd_value *value,
                              opd_tensor **out) {
  opd_tensor *t;
  OPD_TRY(take_tensor(request, cx, value, &t));
  bool publishes = opd_field_flag(request->field[PUBLISH], false);
  if (!publishes && opd_loan_of(t))
    return opd_invalid(cx->err, "a borrowed tensor ends with its frame; clone it");
  if (!publishes && !opd_window_is_fleeting(t))
    return opd_tensor_view(t, (size_t)t->ndim, t->size, t->stride, t->offset, out, cx->err);
  OPD_TRY(opd_clone(cx, t, t->device, out));
  opd_status status = publishes ? opd_constant_freeze(out, cx->err) : OPD_OK;
  if (status != OPD_OK) opd_tensor_release(*out);
  return status;
}

static int by_key(const void *a, const void *b) {
  opd_pace();
  return strcmp(((const opd_value *)a)->string.at, ((const opd_value *)b)->string.at);
}

static opd_status find_given(opd_ctx *cx, void *arg, const char *name, opd_tensor **out) {
  opd_request *request = arg;
  opd_list pairs = request->field[TENSORS]->list;
  opd_value key = opd_value_string(name);
  const opd_value *pair = bsearch(&key, pairs.at, pairs.len, 2 * sizeof key, by_key);
  return pair ? make_weight(request, cx, pair + 1, out) : OPD_OK;
}

/* The methods */

static opd_status gather(opd_request *request, opd_ctx *cx, opd_bytes *file, opd_source *out) {
  opd_value *const *field = request->field;
  const opd_value *culprit;
  OPD_TRY(opd_uses_pin(&request->uses, &culprit, cx->err));
  if (field[TEXT] && field[PROGRAM])
    return opd_invalid(cx->err, "expected 'text' or 'program', not both");
  *out = (opd_source){field[TEXT] ? &field[TEXT]->string : NULL,
                      field[PROGRAM] ? &field[PROGRAM]->string : NULL, field[WEIGHTS] ? file : NULL,
                      .arg = request};
  if (field[WEIGHTS]) OPD_TRY_AT(take_file(request, cx, file), cx->err, "field 'weights'");
  if (!field[TENSORS] || !field[TENSORS]->list.len) return OPD_OK;
  qsort(field[TENSORS]->list.at, field[TENSORS]->list.len, 2 * sizeof(opd_value), by_key);
  out->find = find_given;
  return OPD_OK;
}

static opd_status load_and_name(opd_request *request, opd_context *context,
                                opd_registration **out) {
  opd_error *err = context->cx.err;
  opd_value *const *field = request->field;
  const char *name = field[NAME] ? field[NAME]->string.at : NULL;
  bool publishes = opd_field_flag(field[PUBLISH], false);
  bool replaces = opd_field_flag(field[REPLACE], false);
  if (publishes && !name) return opd_invalid(err, "a published program needs a 'name'");
  if (replaces && !publishes) return opd_invalid(err, "'replace' needs 'publish'");
  if (!publishes) OPD_TRY(opd_client_check_lasts(request->client, err));
  opd_shelving how = publishes ? OPD_PUBLISHED : OPD_PRIVATE;
  if (replaces) how = OPD_REPLACING;
  if (name) OPD_TRY(opd_shelf_check_name(opd_request_user(request), name, how, err));
  opd_bytes file;
  opd_source source;
  opd_program *program;
  OPD_TRY(gather(request, &context->cx, &file, &source));
  OPD_TRY(make(request, &context->cx, &source, &program));
  OPD_TRY(opd_scope_check(&context->scope, err)); /* its client may have gone meanwhile */
  return opd_shelf_add(&request->client->owner, name, program, how, out, err);
}

static opd_status load(opd_request *request, opd_context *context, opd_value *result) {
  /* The answer is made first, since nothing may fail once the program has its name. */
  opd_answer a = {request->message.arena};
  *result = OPD_RECORD(&a, {"op"}, {"schema"}, {"registration"});
  OPD_TRY(opd_answer_check(&a, context->cx.err));
  opd_registration *definition;
  OPD_TRY_AT(load_and_name(request, context, &definition), context->cx.err, "load");
  const opd_operator *op = definition->op;
  result->list.at[1] = opd_value_string(op->schema->name);
  result->list.at[3] = opd_value_string(op->schema->text);
  result->list.at[5] =
      opd_shelf_is_published(op) ? opd_value_none() : opd_value_int(definition->id);
  return OPD_OK;
}

static opd_status unload(opd_request *request, opd_context *context, opd_value *result) {
  (void)result;
  return opd_shelf_unpublish(opd_request_user(request), request->field[0]->string.at,
                             context->cx.err);
}

static int by_name(const void *a, const void *b) {
  return by_key(((const opd_value *)a)->list.at + 1, ((const opd_value *)b)->list.at + 1);
}

static opd_status programs(opd_request *request, opd_context *context, opd_value *result) {
  OPD_TRY(opd_turn_take(request, context));
  opd_answer a = {request->message.arena};
  *result = OPD_EMPTY_LIST;
  for (opd_operator *op = NULL; (op = opd_registry_walk(op));) {
    const opd_program *program = opd_program_of(op->body);
    if (!program || !opd_privacy_may_use(opd_request_user(request), op->body)) continue;
    const char *name = op->schema->name;
    opd_answer_append(
        &a, result,
        OPD_RECORD(
            &a, {"name", opd_answer_text(&a, name + strlen(OPD_PROGRAM_NAMESPACE))},
            {"op", opd_answer_text(&a, name)}, {"schema", opd_answer_text(&a, op->schema->text)},
            {"instructions", opd_value_int((int64_t)opd_program_code(program)->ninstructions)},
            {"weight_bytes", opd_value_int((int64_t)opd_program_weight_bytes(program))},
            {"published", opd_value_bool(opd_shelf_is_published(op))}));
  }
  OPD_TRY(opd_answer_check(&a, context->cx.err));
  if (result->list.len) qsort(result->list.at, result->list.len, sizeof *result, by_name);
  return OPD_OK;
}

static opd_status assemble(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_source source = {&request->field[0]->string, .only_verify = true};
  opd_program *program;
  OPD_TRY_AT(make(request, &context->cx, &source, &program), err, "assemble");
  result->kind = OPD_VALUE_BYTES;
  opd_meter meter = opd_meter_make(&context->cx);
  opd_status status = opd_code_encode(request->message.arena, opd_program_code(program),
                                      &meter.pacer, &result->string, err);
  opd_meter_clear(&meter.charge);
  return status;
}

static opd_status disassemble(opd_request *request, opd_context *context, opd_value *result) {
  opd_error *err = context->cx.err;
  opd_program *program;
  OPD_TRY(opd_shelf_find(opd_request_user(request), request->field[0]->string.at, &program, err));
  result->kind = OPD_VALUE_STRING;
  opd_program_retain(program); /* it may be unloaded meanwhile */
  opd_meter meter = opd_meter_make(&context->cx);
  opd_status status = opd_code_disassemble(request->message.arena, opd_program_code(program),
                                           &meter.pacer, &result->string, err);
  opd_meter_clear(&meter.charge);
  opd_program_release(program);
  return status;
}

/* clang-format off */
const opd_method opd_method_load = {"load", load, {
    [WEIGHTS] = {"weights", OPD_FIELD_TENSOR},
    [TENSORS] = {"tensors", OPD_FIELD_KWARGS},
    [TEXT] = {"text", OPD_FIELD_NAME},
    [PROGRAM] = {"program", OPD_FIELD_BYTES},
    [NAME] = {"name", OPD_FIELD_NAME},
    [PUBLISH] = {"publish", OPD_FIELD_BOOL},
    [REPLACE] = {"replace", OPD_FIELD_BOOL},
}};
const opd_method opd_method_unload = {"unload", unload, {{"name", OPD_FIELD_NAME, .required = true}}};
const opd_method opd_method_programs = {"programs", programs};
const opd_method opd_method_assemble = {"assemble", assemble, {{"text", OPD_FIELD_NAME, .required = true}}};
const opd_method opd_method_disassemble = {"disassemble", disassemble, {{"name", OPD_FIELD_NAME, .required = true}}};
/* clang-format on */
