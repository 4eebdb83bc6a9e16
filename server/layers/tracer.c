/* A trace's life, and the values that it follows. */
#include <inttypes.h>

#include "batched.h"
#include "meter.h"
#include "tracer_state.h"

/* Its life */

static void release_notes(opd_trace *trace) {
  opd_map_clear(&trace->values);
  opd_map_clear(&trace->origins);
  opd_arena_free(trace->notes);
  opd_arena_free(trace->tape.arena);
  trace->notes = trace->tape.arena = NULL;
  opd_meter_clear(&trace->charge);
}

static void charge(opd_trace *trace) {
  opd_error err;
  size_t size = opd_arena_size(trace->notes) + opd_arena_size(trace->tape.arena);
  if (opd_meter_add(&trace->charge, trace->payer, size - trace->charge.bytes, &err) != OPD_OK)
    opd_tape_spoil(&trace->tape, "it is past --max-program-memory, or its client's share of that");
}

static void end(opd_registration *held) {
  opd_trace *trace = (opd_trace *)held;
  opd_tape_spoil(&trace->tape, "it has ended");
  if (!trace->busy) release_notes(trace);
}

opd_status opd_trace_create(opd_owner *owner, struct opd_account *payer, uint64_t newest,
                            opd_trace **out, opd_error *err) {
  opd_registration *held;
  OPD_TRY(opd_registry_hold(owner, OPD_A_TRACE, sizeof(opd_trace), end, &held, err));
  opd_trace *trace = *out = (opd_trace *)held;
  trace->payer = payer;
  held->key = OPD_KEY_Tracer;
  held->kernel = &opd_trace_kernel;
  trace->newest = newest;
  trace->notes = opd_arena_new();
  opd_status status = trace->notes ? opd_tape_begin(&trace->tape, err) : opd_no_memory(err);
  if (status == OPD_OK)
    OPD_TAPE_ADD(&trace->tape, OPD_OP_GUARD, 0, {.literal = opd_value_bool(true)});
  else
    opd_registry_drop(held);
  return status;
}

opd_status opd_trace_find(const opd_owner *owner, int64_t id, opd_trace **out, opd_error *err) {
  opd_registration *held = opd_registry_find_id(id);
  *out = (opd_trace *)held;
  if (held && held->end == end && held->owner == owner) return OPD_OK;
  return opd_fail(err, OPD_NOT_FOUND, "trace %" PRId64 " is unknown or has ended", id);
}

bool opd_trace_enter(opd_trace *trace) {
  if (trace->busy) opd_tape_spoil(&trace->tape, "two of its requests ran at once");
  if (trace->tape.fault) return false;
  opd_registration_retain(&trace->held);
  trace->busy = true;
  trace->waiting = NULL;
  trace->last_waiting = &trace->waiting;
  return true;
}

void opd_trace_leave(opd_trace *trace) {
  trace->busy = false;
  if (!trace->tape.fault) charge(trace);
  if (trace->tape.fault) release_notes(trace); /* none can enter again; an end is a fault too */
  opd_registration_release(&trace->held);
}

opd_tape *opd_trace_tape(opd_trace *trace) { return &trace->tape; }

void *opd_trace_note(opd_trace *trace, size_t size) {
  void *note = trace->tape.fault ? NULL : opd_arena_alloc(trace->notes, 1, size);
  if (!note) opd_tape_spoil(&trace->tape, "memory ran out");
  return note ? memset(note, 0, size) : NULL;
}

/* The first instruction is a guard that always holds, which keeps a place for this one. */
void opd_trace_save_generator(opd_trace *trace) {
  if (trace->tape.fault) return;
  trace->tape.instructions[0].opcode = OPD_OP_SAVE;
  trace->tape.instructions[0].noperands = 0;
}

/* Origins */

static opd_origin *find_origin(const opd_trace *trace, const opd_tensor *tensor) {
  opd_map_node *node = opd_map_find(&trace->origins, (intptr_t)tensor->storage);
  return node ? OPD_CONTAINER(node, opd_origin, by_storage) : NULL;
}

const opd_origin *opd_trace_origin(const opd_trace *trace, const opd_tensor *tensor) {
  return find_origin(trace, tensor);
}

static void set_origin(opd_trace *trace, const opd_tensor *tensor, size_t copy) {
  if (tensor->storage->foreign) opd_tape_spoil(&trace->tape, "it used shared or borrowed memory");
  if (opd_batched_of(tensor)) opd_tape_spoil(&trace->tape, "it used vmap");
  opd_origin *origin = find_origin(trace, tensor);
  if (!origin && (origin = opd_trace_note(trace, sizeof *origin)))
    opd_map_add(&trace->origins, &origin->by_storage, (intptr_t)tensor->storage);
  if (!origin) return;
  origin->outside = !copy;
  origin->copy = copy;
}

/* A constant goes through an instruction that only passes it on, until it turns out to be written
 * or returned. That instruction then becomes a copy. */
static size_t add_constant(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor) {
  opd_tape *tape = &trace->tape;
  size_t reg;
  const opd_tensor *copy = opd_tape_weight(tape, cx, tensor, &reg);
  opd_operand *only = opd_tape_operands(tape, 1);
  if (!copy || !only) return 0;
  if (tensor->offset || opd_tensor_bytes(tensor) != tensor->storage->size ||
      memcmp(copy->stride, tensor->stride, (size_t)tensor->ndim * sizeof(int64_t)) != 0)
    opd_tape_spoil(tape, "it sent a tensor that is not dense");
  opd_error err;
  if (opd_arena_own(trace->notes, opd_tensor_retain(tensor), &err) != OPD_OK) /* for its address */
    opd_tape_spoil(tape, "memory ran out");
  *only = opd_operand_register(reg);
  set_origin(trace, tensor, tape->ninstructions);
  return OPD_TAPE_ADD(tape, OPD_OP_ITEM, 1, opd_operand_list(only, 1),
                      {.literal = opd_value_int(0)});
}

void opd_trace_copy_constant(opd_trace *trace, size_t copy) {
  if (!copy || trace->tape.fault) return;
  opd_instruction *pass = &trace->tape.instructions[copy];
  if (pass->opcode == OPD_OP_CALL) return;
  pass->opcode = OPD_OP_CALL;
  pass->op = "aten::clone";
  pass->operands = pass->operands[0].list.at;
  pass->noperands = 1;
}

/* Values */

static opd_traced *find_value(const opd_trace *trace, const opd_tensor *tensor) {
  opd_map_node *node = opd_map_find(&trace->values, tensor->handle);
  return node ? OPD_CONTAINER(node, opd_traced, by_id) : NULL;
}

static void name_value(opd_trace *trace, opd_traced *value, const opd_tensor *tensor,
                       uint64_t serial) {
  opd_traced *former = find_value(trace, tensor);
  if (former) opd_map_remove(&trace->values, &former->by_id);
  value->serial = serial;
  opd_map_add(&trace->values, &value->by_id, tensor->handle);
}

static size_t register_of(opd_trace *trace, const opd_tensor *tensor) {
  const opd_traced *value = find_value(trace, tensor);
  if (!value) opd_tape_spoil(&trace->tape, "it used a handle that was made outside it");
  return value ? value->reg : 0;
}

size_t opd_trace_source(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor) {
  return tensor->handle ? register_of(trace, tensor) : add_constant(trace, cx, tensor);
}

void opd_trace_expect(opd_trace *trace, size_t reg, const opd_tensor *tensor) {
  opd_tape *tape = &trace->tape;
  size_t ndim = (size_t)tensor->ndim;
  opd_operand shape = opd_tape_literal(tape, opd_value_ints(tensor->size, ndim));
  opd_operand strides = opd_tape_literal(tape, opd_value_ints(tensor->stride, ndim));
  OPD_TAPE_ADD(tape, OPD_OP_EXPECT, 0, opd_operand_register(reg),
               {.literal = opd_value_string(opd_dtype_name(tensor->dtype))}, shape,
               {.literal = opd_value_string(opd_device_name(tensor->device))}, strides);
}

void opd_trace_meet(opd_trace *trace, const opd_tensor *tensor, uint64_t serial) {
  opd_tape *tape = &trace->tape;
  opd_traced *value = find_value(trace, tensor);
  if (value && value->serial == serial) return;
  if (serial > trace->newest) opd_tape_spoil(tape, "it used a handle that was made outside it");
  value = opd_trace_note(trace, sizeof *value);
  if (!value) return;
  opd_operand position = {.literal = opd_value_int((int64_t)trace->noutside++)};
  value->reg = OPD_TAPE_ADD(tape, OPD_OP_ITEM, 1, opd_operand_register(0), position);
  value->next = trace->outside;
  trace->outside = value;
  name_value(trace, value, tensor, serial);
  set_origin(trace, tensor, 0);
  opd_trace_expect(trace, value->reg, tensor);
}

/* Results */

void opd_trace_add_result(opd_trace *trace, size_t reg, const opd_tensor *tensor) {
  opd_traced *value = opd_trace_note(trace, sizeof *value);
  if (!value) return;
  const opd_origin *origin = find_origin(trace, tensor);
  *value = (opd_traced){.reg = reg, .copy = origin ? origin->copy : 0};
  *trace->last_waiting = value;
  trace->last_waiting = &value->next;
}

static opd_traced *next_result(opd_trace *trace) {
  opd_traced *value = trace->tape.fault ? NULL : trace->waiting;
  if (value) trace->waiting = value->next;
  return value;
}

void opd_trace_put(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor) {
  if (tensor->is_number) opd_tape_spoil(&trace->tape, "it put a bare number");
  size_t reg = opd_trace_source(trace, cx, tensor);
  if (tensor->handle) opd_trace_expect(trace, reg, tensor); /* so the tape's limit bounds notes */
  opd_trace_add_result(trace, reg, tensor);
}

void opd_trace_bind(opd_trace *trace, const opd_tensor *tensor, uint64_t serial) {
  opd_traced *value = next_result(trace);
  if (value) name_value(trace, value, tensor, serial);
}

void opd_trace_skip(opd_trace *trace) { next_result(trace); }

static opd_tensor *guard_elements(opd_trace *trace, opd_ctx *cx, size_t reg,
                                  const opd_tensor *tensor) {
  if (tensor->device == OPD_META) return opd_tensor_retain(tensor);
  size_t seen;
  const opd_tensor *copy = opd_tape_weight(&trace->tape, cx, tensor, &seen);
  OPD_TAPE_ADD(&trace->tape, OPD_OP_GUARD, 0, opd_operand_register(reg), opd_operand_register(seen),
               {.literal = opd_value_string("the client read these elements")});
  return opd_tensor_retain(copy ? copy : tensor);
}

opd_tensor *opd_trace_show(opd_trace *trace, opd_ctx *cx, const opd_tensor *result) {
  const opd_traced *value = next_result(trace);
  return value ? guard_elements(trace, cx, value->reg, result) : opd_tensor_retain(result);
}

opd_tensor *opd_trace_read(opd_trace *trace, opd_ctx *cx, const opd_tensor *tensor) {
  return guard_elements(trace, cx, register_of(trace, tensor), tensor);
}

opd_status opd_trace_finish(opd_trace *trace, opd_list results, opd_code **code, opd_ints *ids,
                            opd_error *err) {
  opd_tape *tape = &trace->tape;
  opd_operand *items = opd_tape_operands(tape, results.len);
  for (size_t i = 0; items && i < results.len; i++) {
    const opd_tensor *tensor = results.at[i].tensor;
    items[i] = opd_operand_register(register_of(trace, tensor));
    const opd_traced *value = find_value(trace, tensor);
    if (value) opd_trace_copy_constant(trace, value->copy);
  }
  OPD_TAPE_ADD(tape, OPD_OP_RETURN, 0, opd_operand_list(items, results.len));
  int64_t *at = opd_trace_note(trace, trace->noutside * sizeof *at);
  size_t left = trace->noutside;
  for (const opd_traced *value = trace->outside; at && value; value = value->next)
    at[--left] = value->by_id.id;
  *ids = (opd_ints){at, trace->noutside};
  /* A call that may write can't be cancelled, so only a program that does says so. */
  return opd_tape_end(tape,
                      trace->writes_outside ? "(Tensor(a!)[] tensors) -> Tensor(a)[]"
                                            : "(Tensor(a)[] tensors) -> Tensor(a)[]",
                      code, err);
}
