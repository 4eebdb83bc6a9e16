/* Runs a program's steps. */
#include <stdlib.h>

#include "privacy.h"
#include "steps.h"

enum { STEPS_PER_PAUSE = 8, MOST_OPERANDS = 5 };

/* The operator that the step was linked with, or else the one that has taken its place. */
static opd_status find_operator(const opd_step *step, opd_operator **out, opd_error *err) {
  *out = step->op;
  if (step->op && step->op->family) return OPD_OK;
  OPD_TRY(opd_registry_find(step->schema->name, out, err));
  if (strcmp((*out)->schema->text, step->schema->text) == 0) return OPD_OK;
  return opd_invalid(err, "it has been defined again, as %s", (*out)->schema->text);
}

static opd_status fill_and_check(opd_run *run, const opd_step *step, opd_value *args) {
  const opd_schema *schema = step->schema;
  OPD_TRY(opd_run_fill(run, step, false, args));
  for (size_t i = 0; step->may_write && i < schema->nargs; i++)
    if (opd_schema_writes(schema, i, args)) OPD_TRY(opd_run_check_write(run, &args[i]));
  return OPD_OK;
}

static opd_status run_call(opd_run *run, const opd_step *step, opd_value *args) {
  opd_error *err = run->cx->err;
  opd_operator *op;
  OPD_TRY(fill_and_check(run, step, args));
  OPD_TRY(find_operator(step, &op, err));
  opd_status status = opd_dispatch(&run->scope, opd_operator_retain(op), args,
                                   run->registers + step->code->output, err);
  opd_operator_release(op);
  return status;
}

static opd_status run_super(opd_run *run, const opd_step *step, opd_value *args) {
  const opd_call *call = opd_call_of(run->cx);
  if (call->chosen.key == OPD_KEY_Program)
    return opd_invalid(run->cx->err, "a program that is called by name has nothing below it");
  if (step->args) OPD_TRY(opd_run_fill(run, step, false, args));
  /* The operator's own schema may know of writes that the program's doesn't. */
  for (size_t i = 0; step->args && i < call->schema->nargs; i++)
    if (opd_schema_writes(call->schema, i, args)) OPD_TRY(opd_run_check_write(run, &args[i]));
  return opd_ctx_redispatch(run->cx, step->args ? args : run->args,
                            run->registers + step->code->output);
}

static opd_status run_list(opd_run *run, const opd_instruction *code) {
  opd_operand all = {OPD_OPERAND_LIST, .list = {code->operands, code->noperands}};
  opd_value list;
  OPD_TRY(opd_operand_value(&all, run->registers, &run->scratch, &list, run->cx->err));
  return opd_run_set(run, code->output, &list);
}

/* For the instructions that have a few operands, of the kinds that their rows give. */
static opd_status run_simple(opd_run *run, const opd_instruction *code) {
  opd_error *err = run->cx->err;
  opd_value x[MOST_OPERANDS] = {0};
  for (size_t i = 0; i < code->noperands; i++) {
    OPD_TRY(opd_operand_value(&code->operands[i], run->registers, &run->scratch, &x[i], err));
    OPD_TRY(opd_check_kind(code->opcode, i, opd_kind_of(&x[i]), err));
  }
  if (code->opcode >= OPD_OP_ADD)
    return opd_run_arithmetic(code->opcode, x, run->registers + code->output, err);
  switch (code->opcode) {
    case OPD_OP_GUARD: return opd_run_guard(run, code, x);
    case OPD_OP_EXPECT: return opd_run_expect(run, code, x);
    case OPD_OP_SAVE: return opd_run_save(run, x);
    default: return opd_run_inspect(run, code, x);
  }
}

/* Sets `*done` to the number of steps that it has run. */
static opd_status run_step(opd_run *run, const opd_step *step, opd_value *args, opd_value *results,
                           size_t *done) {
  if (step->fuser) {
    OPD_TRY(opd_run_chain(run, step, done));
    if (*done) return OPD_OK;
  }
  *done = 1;
  switch (step->code->opcode) {
    case OPD_OP_CALL: return run_call(run, step, args);
    case OPD_OP_SUPER: return run_super(run, step, args);
    case OPD_OP_RETURN: return opd_run_return(run, step, results);
    case OPD_OP_LIST: return run_list(run, step->code);
    default: return run_simple(run, step->code);
  }
}

static void end_steps(opd_run *run, const opd_step *step, const opd_step *end) {
  for (; step < end; step++)
    for (size_t i = 0; i < step->nending; i++) opd_value_clear(run->registers + step->ending[i], 1);
  if (!run->scratch) return;
  opd_arena_free(run->scratch);
  opd_meter_clear(&run->step_charge);
  run->scratch = NULL;
}

static opd_status run_steps(opd_run *run, opd_value *args, opd_value *results) {
  const opd_program *p = run->program;
  const opd_step *end = p->steps + p->nsteps;
  static size_t turn; /* of all runs, since short programs may call one another for ever */
  for (const opd_step *step = p->steps; step < end;) {
    size_t done = 0;
    opd_status status = run_step(run, step, args, results, &done);
    /* A step with a scratch had lists, which may have been long. */
    if (status == OPD_OK && (run->scratch || ++turn % STEPS_PER_PAUSE == 0))
      status = opd_context_pause(run->cx);
    if (status != OPD_OK) {
      opd_blame(p, step->code, run->cx->err);
      end_steps(run, step, end);
      return status;
    }
    end_steps(run, step, step + done);
    step += done;
  }
  return OPD_OK;
}

opd_status opd_program_run(opd_ctx *cx, const opd_value *args, opd_value *results) {
  const opd_registration *chosen = opd_call_of(cx)->chosen.registration;
  const opd_program *p = opd_program_of(chosen);
  size_t count = p->code.nregisters;
  size_t size = (count + p->most_args + 1) * sizeof(opd_value);
  opd_run run = {p, cx, args, opd_call_of(cx)->scope};
  if (!chosen->is_published) opd_privacy_hand_over(&run.scope, chosen->user);
  OPD_TRY(opd_meter_charge(cx, &run.charge, size));
  opd_value *registers = run.registers = malloc(size);
  opd_status status = registers ? OPD_OK : opd_no_memory(cx->err);
  if (registers) {
    memcpy(registers, p->first_values, count * sizeof(opd_value));
    for (size_t i = 0; i < cx->nargs; i++) registers[i] = args[i];
    status = run_steps(&run, registers + count, results);
  }
  free(registers);
  free(run.claims.at);
  opd_meter_clear(&run.charge);
  return opd_run_settle(&run, status);
}
