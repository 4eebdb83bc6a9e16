/* The kernel at Tracer, which records one call. */
#include "element.h"
#include "tracer_state.h"

/* Layers */

/* A program has no layers of its own, so one set of them must serve for all its calls. */
static void check_layers(opd_trace *trace, const opd_scope *scope) {
  enum { FIXED = 3 };
  size_t count = FIXED;
  for (const opd_layer_stack *link = scope->modes; link; link = link->next) count++;
  uint64_t *key = opd_trace_note(trace, count * sizeof *key);
  if (!key) return;
  key[0] = scope->include.bits;
  key[1] = scope->exclude.bits;
  key[2] = scope->autocast;
  count = FIXED;
  for (const opd_layer_stack *link = scope->modes; link; link = link->next)
    key[count++] = (uint64_t)link->layer->id;
  opd_bytes now = {(const char *)key, count * sizeof *key};
  if (!trace->layers.at) trace->layers = now;
  if (now.len != trace->layers.len || memcmp(now.at, trace->layers.at, now.len) != 0)
    opd_tape_spoil(&trace->tape, "its calls had different layers");
}

/* A generator that is put back also forgets what the client's other streams drew meanwhile, so it
 * is saved only if a call drew, or if one ran code that may draw another time. */
static bool may_draw(const opd_call *call, const opd_series *before) {
  return call->scope.generator->next.number != before->number || call->scope.modes ||
         strncmp(call->schema->name, "aten::", 6) != 0;
}

/* Arguments */

static opd_operand tensor_operand(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor,
                                  bool written) {
  opd_tape *tape = &trace->tape;
  if (tensor->is_number) return opd_tape_literal(tape, opd_element_exact(tensor, 0));
  opd_operand operand = opd_operand_register(opd_trace_source(trace, cx, tensor));
  const opd_origin *origin = written ? opd_trace_origin(trace, tensor) : NULL;
  if (!origin) return operand;
  opd_trace_copy_constant(trace, origin->copy);
  trace->writes_outside |= origin->outside;
  if (origin->outside && tensor->device != OPD_META) OPD_TAPE_ADD(tape, OPD_OP_SAVE, 0, operand);
  return operand;
}

static opd_operand operand_of(opd_trace *trace, opd_ctx *cx, const opd_value *value, bool written) {
  if (value->kind == OPD_VALUE_TENSOR) return tensor_operand(trace, cx, value->tensor, written);
  if (value->kind != OPD_VALUE_LIST) return opd_tape_literal(&trace->tape, *value);
  opd_operand *items = opd_tape_operands(&trace->tape, value->list.len);
  for (size_t i = 0; items && i < value->list.len; i++)
    items[i] = operand_of(trace, cx, &value->list.at[i], written);
  return opd_operand_list(items, value->list.len);
}

/* Gives the register of the first return. */
static size_t add_call(opd_trace *trace, opd_call *call, const opd_value *args) {
  opd_tape *tape = &trace->tape;
  const opd_schema *schema = call->schema;
  opd_operand *operands = opd_trace_note(trace, schema->nargs * sizeof *operands);
  for (size_t i = 0; operands && i < schema->nargs; i++) {
    const opd_argument *arg = &schema->args[i];
    operands[i] = operand_of(trace, &call->cx, &args[i], opd_schema_writes(schema, i, args));
    if (arg->keyword_only)
      operands[i].keyword = opd_tape_literal(tape, opd_value_string(arg->name)).literal.string.at;
  }
  return opd_tape_add(tape, OPD_OP_CALL, schema->name, operands, schema->nargs, schema->nreturns);
}

/* Results */

/* The client learns all of a result but its tensors' elements, and may branch on any of it. Even a
 * shape that no data decides is guarded, since a kernel that is registered later may change it. */
static void guard_result(opd_trace *trace, size_t reg, const opd_value *value) {
  opd_tape *tape = &trace->tape;
  opd_operand result = opd_operand_register(reg);
  opd_operand why = {.literal = opd_value_string("the client got this result")};
  if (value->kind == OPD_VALUE_TENSOR) {
    if (value->tensor->is_number) opd_tape_spoil(tape, "a call gave back a bare number");
    opd_trace_expect(trace, reg, value->tensor);
    opd_trace_add_result(trace, reg, value->tensor);
  } else if (value->kind == OPD_VALUE_LIST) {
    size_t len = value->list.len;
    size_t length = OPD_TAPE_ADD(tape, OPD_OP_LENGTH, 1, result);
    OPD_TAPE_ADD(tape, OPD_OP_GUARD, 0, opd_operand_register(length),
                 {.literal = opd_value_int((int64_t)len)}, why);
    size_t first = len ? OPD_TAPE_ADD(tape, OPD_OP_UNPACK, len, result) : 0;
    for (size_t i = 0; i < len && !tape->fault; i++)
      guard_result(trace, first + i, &value->list.at[i]);
  } else {
    opd_operand seen = opd_tape_literal(tape, *value);
    OPD_TAPE_ADD(tape, OPD_OP_GUARD, 0, result, seen, why);
  }
}

static bool is_same_view(const opd_tensor *a, const opd_tensor *b) {
  size_t bytes = (size_t)a->ndim * sizeof(int64_t);
  return a->storage == b->storage && a->offset == b->offset && a->ndim == b->ndim &&
         memcmp(a->size, b->size, bytes) == 0 && memcmp(a->stride, b->stride, bytes) == 0;
}

/* A resize points a handle elsewhere, which no program does. */
static bool was_resized(const opd_argument *slot, const opd_value *args, const opd_value *result) {
  if (!slot->written || slot->aliases < 0 || result->kind != OPD_VALUE_TENSOR) return false;
  const opd_value *argument = &args[slot->aliases];
  return argument->kind == OPD_VALUE_TENSOR && !is_same_view(argument->tensor, result->tensor);
}

/* The kernel */

static opd_status record(opd_ctx *cx, const opd_value *args, opd_value *results) {
  opd_call *call = opd_call_of(cx);
  opd_trace *trace = (opd_trace *)call->chosen.registration;
  const opd_schema *schema = call->schema;
  opd_scope scope = call->scope;
  scope.depth--; /* see Note [Recording changes nothing] */
  size_t first = add_call(trace, call, args);
  opd_series before = scope.generator->next;
  opd_choice next = opd_choose(&scope, call->op, opd_keys_of_arguments(schema, args));
  OPD_TRY(opd_dispatch_to(&scope, call->op, next, args, results, cx->err));
  if (may_draw(call, &before)) opd_trace_save_generator(trace);
  for (size_t i = 0; i < schema->nreturns; i++) {
    if (was_resized(&schema->returns[i], args, &results[i]))
      opd_tape_spoil(&trace->tape, "it resized a tensor");
    guard_result(trace, first + i, &results[i]);
  }
  return OPD_OK;
}

const opd_kernel opd_trace_kernel = {record};

opd_status opd_trace_dispatch(opd_trace *trace, const opd_scope *scope, opd_operator *op,
                              const opd_value *args, opd_value *results, opd_error *err) {
  if (scope->levels) opd_tape_spoil(&trace->tape, "it used vmap");
  if (strncmp(op->schema->name, OPD_PROGRAM_NAMESPACE, strlen(OPD_PROGRAM_NAMESPACE)) == 0)
    opd_tape_spoil(&trace->tape,
                   "it called a program, whose writes to its weights can't be undone");
  check_layers(trace, scope);
  if (trace->tape.fault) return opd_dispatch(scope, op, args, results, err);
  opd_choice tracer = {&trace->held, OPD_KEY_Tracer, opd_keyset_of(OPD_KEY_Tracer)};
  return opd_dispatch_chosen(scope, op, tracer, args, results, err);
}
