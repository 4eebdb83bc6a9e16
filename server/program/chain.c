/* Finds chains of calls, and offers them to their fusers. See Note [Chains]. */
#include "journal.h"
#include "pace.h"
#include "steps.h"
#include "tally.h"

/* A call of which only the first result, a tensor, is read. */
static bool can_be_stage(const opd_step *step, const size_t *reads) {
  const opd_instruction *code = step->code;
  if (!step->op || !code->noutputs || step->schema->returns->type->kind != OPD_TYPE_TENSOR ||
      step->schema->nargs > OPD_MAX_STAGE_ARGUMENTS)
    return false;
  for (size_t i = 1; i < code->noutputs; i++)
    if (reads[code->output + i]) return false;
  return true;
}

static bool continues(opd_step *step, size_t reg, const size_t *reads) {
  if (reads[reg] != 1 || !can_be_stage(step, reads)) return false;
  for (const opd_gap *gap = step->gaps; gap < step->gaps + step->ngaps; gap++) {
    if (gap->takes_tensor && gap->operand->kind == OPD_REGISTER && gap->operand->reg == reg) {
      step->chained = gap->position;
      return true;
    }
  }
  return false;
}

/* The last step is a return, which ends any chain. */
void opd_program_find_chains(opd_program *program, const size_t *reads) {
  for (opd_step *first = program->steps; first < program->steps + program->nsteps; first++) {
    opd_pace();
    opd_fuser *fuser = can_be_stage(first, reads) ? opd_fuser_for(first->schema->name) : NULL;
    size_t len = 1;
    while (fuser && len < OPD_MAX_STAGES &&
           continues(first + len, first[len - 1].code->output, reads))
      len++;
    first->fuser = len > 1 ? fuser : NULL;
    first->chain = len;
  }
}

static bool runs_built_in(const opd_scope *scope, const opd_operator *op, opd_key key) {
  const opd_registration *chosen =
      opd_choose(scope, op, opd_keyset_of_device(OPD_CPU)).registration;
  return chosen && chosen->built_in && chosen->key == key;
}

static bool reaches_cpu(const opd_scope *scope, const opd_operator *op) {
  if (runs_built_in(scope, op, OPD_KEY_CPU)) return true;
  const char *name = opd_fuser_callee(op->schema->name);
  opd_operator *callee;
  opd_error ignored;
  return name && runs_built_in(scope, op, OPD_KEY_CompositeImplicitAutograd) &&
         opd_registry_find(name, &callee, &ignored) == OPD_OK &&
         runs_built_in(scope, callee, OPD_KEY_CPU);
}

/* Whether the call would go straight to the built-in CPU kernel, and write at most `chained`. */
static bool is_plain(const opd_scope *scope, const opd_step *step, const opd_stage *stage) {
  const opd_schema *schema = step->schema;
  opd_keyset cpu = opd_keyset_of_device(OPD_CPU);
  opd_keyset keys = opd_keyset_union(cpu, opd_keys_of_arguments(schema, stage->args));
  if (keys.bits != cpu.bits || !reaches_cpu(scope, step->op)) return false;
  for (size_t i = 0; step->may_write && i < schema->nargs; i++)
    if (i != stage->chained && opd_schema_writes(schema, i, stage->args)) return false;
  return true;
}

opd_status opd_run_chain(opd_run *run, const opd_step *first, size_t *taken) {
  opd_value args[OPD_MAX_STAGES][OPD_MAX_STAGE_ARGUMENTS];
  opd_stage stages[OPD_MAX_STAGES];
  size_t count = 0;
  /* Filling may give way, so all the choices come after it. A misfit is for the call to report. */
  while (count < first->chain && opd_run_fill(run, first + count, count > 0, args[count]) == OPD_OK)
    count++;
  for (size_t i = 0; i < count; i++) {
    stages[i] = (opd_stage){first[i].schema->name, args[i], i ? first[i].chained : SIZE_MAX};
    if (!is_plain(&run->scope, first + i, &stages[i])) count = i;
  }
  *taken = 0;
  if (count < 2 || opd_journal_readers) return OPD_OK;
  opd_context context = opd_context_make(&run->scope, run->cx->err);
  opd_tensor *result = NULL;
  opd_status status = first->fuser(&context.cx, stages, count, taken, &result);
  for (size_t i = 0; i < *taken; i++) opd_tally_run(NULL, first[i].op, OPD_KEY_CPU);
  if (status == OPD_OK && *taken)
    run->registers[first[*taken - 1].code->output] = opd_value_tensor(result);
  else
    opd_tensor_release(result);
  return status;
}
