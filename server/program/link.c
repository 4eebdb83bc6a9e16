/* Verifies code against the registry, and turns it into steps. See Note [Steps]. */
#include <stdio.h>
#include <stdlib.h>

#include "bind.h"
#include "steps.h"

typedef struct {
  opd_ctx *cx;
  opd_program *program;
  opd_weight_finder *find;
  void *arg;
  opd_arena *scratch;
  char *kinds;     /* of each register, as in an opcode's row */
  bool *is_known;  /* its first value is its only one */
  opd_map weights; /* by name */
  opd_map schemas; /* of the programs that it calls, by name */
} linker;

typedef struct {
  opd_map_node by_name;
  void *thing;
} memo;

static void *recall(const opd_map *map, const char *name) {
  opd_map_node *node = opd_map_find_name(map, name, strlen(name));
  return node ? ((memo *)node)->thing : NULL;
}

static opd_status remember(linker *l, opd_map *map, const char *name, void *thing) {
  memo *m = opd_arena_alloc(l->scratch, 1, sizeof *m);
  if (!m) return opd_no_memory(l->cx->err);
  m->thing = thing;
  opd_map_add_name(map, &m->by_name, name, strlen(name));
  return OPD_OK;
}

static void free_schema(void *schema) { opd_schema_free(schema); }
static void release_operator(void *op) { opd_operator_release(op); }

static opd_status parse_schema(linker *l, const char *text, opd_schema **out) {
  OPD_TRY(opd_schema_parse(text, strlen(text), out, l->cx->err));
  return opd_arena_defer(l->program->arena, free_schema, *out, l->cx->err);
}

/* Kinds */

static char kind_of_type(const opd_type *type) {
  switch (type->kind) {
    case OPD_TYPE_TENSOR: return 'T';
    case OPD_TYPE_INT: return 'I';
    case OPD_TYPE_LIST: return 'L';
    default: return 'A';
  }
}

static char kind_of_operand(const linker *l, const opd_operand *operand) {
  if (operand->kind == OPD_OPERAND_LIST) return 'L';
  return (char)(operand->kind == OPD_REGISTER ? l->kinds[operand->reg]
                                              : opd_kind_of(&operand->literal));
}

/* Only a tensor is told from the rest here, since so much else converts. */
static opd_status check_suits(const linker *l, const opd_operand *operand, const opd_type *type) {
  if (type->kind == OPD_TYPE_OPTIONAL) type = type->element;
  if (kind_of_operand(l, operand) != 'T' || type->kind == OPD_TYPE_TENSOR) return OPD_OK;
  return opd_invalid(l->cx->err, "expected %s, got a tensor", type->text);
}

/* Calls */

/* Every run shares a tensor that was made of a literal. */
static void protect_literals(const opd_value *given, const opd_value *bound) {
  if (bound->kind == OPD_VALUE_TENSOR && given->kind != OPD_VALUE_TENSOR)
    bound->tensor->storage->read_only = true;
  for (size_t i = 0;
       bound->kind == OPD_VALUE_LIST && given->kind == OPD_VALUE_LIST && i < bound->list.len; i++)
    protect_literals(&given->list.at[i], &bound->list.at[i]);
}

/* A constant list in a register is bound in each run, or many calls could each keep a copy. */
static bool binds_now(const linker *l, const opd_operand *operand) {
  for (size_t i = 0; operand->kind == OPD_OPERAND_LIST && i < operand->list.len; i++)
    if (!binds_now(l, &operand->list.at[i])) return false;
  if (operand->kind != OPD_REGISTER) return true;
  return l->find && l->is_known[operand->reg] && l->kinds[operand->reg] != 'L';
}

static opd_status bind_constant(linker *l, const opd_operand *operand, const opd_type *type,
                                opd_value *out) {
  opd_program *p = l->program;
  opd_value given;
  OPD_TRY(opd_operand_value(operand, p->first_values, &l->scratch, &given, l->cx->err));
  OPD_TRY(opd_bind_value(&(opd_binder){l->cx, p->arena}, type, &given, out));
  protect_literals(&given, out);
  return OPD_OK;
}

/* Has the binder match operands with arguments, by giving it their positions as values. */
static opd_status arrange(linker *l, const opd_instruction *code, const opd_schema *schema,
                          const opd_value **found) {
  opd_value *values = opd_arena_alloc(l->scratch, code->noperands, 2 * sizeof *values);
  if (!values) return opd_no_memory(l->cx->err);
  opd_given given = {.args = {values}};
  opd_value *next = values;
  for (size_t i = 0; i < code->noperands; i++) {
    const char *keyword = code->operands[i].keyword;
    if (keyword) *next++ = opd_value_string(keyword);
    *next++ = opd_value_int((int64_t)i);
    ++*(keyword ? &given.kwargs.len : &given.args.len);
  }
  given.kwargs.at = values + given.args.len;
  return opd_bind_arrange(schema, &given, found, l->cx->err);
}

static opd_status link_arguments(linker *l, opd_step *step) {
  const opd_schema *schema = step->schema;
  opd_error *err = l->cx->err;
  const opd_value *found[OPD_MAX_ARGUMENTS];
  OPD_TRY(arrange(l, step->code, schema, found));
  opd_value *args = opd_arena_alloc(l->program->arena, schema->nargs, sizeof *args);
  opd_gap *gaps = opd_arena_alloc(l->program->arena, step->code->noperands, sizeof *gaps);
  if (!args || !gaps) return opd_no_memory(err);
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_argument *arg = &schema->args[i];
    const opd_operand *operand = found[i] ? &step->code->operands[found[i]->integer] : NULL;
    args[i] = operand ? opd_value_none() : *arg->default_value;
    step->may_write |= arg->written || arg->written_if >= 0;
    if (!operand) continue;
    OPD_TRY_AT(binds_now(l, operand) ? bind_constant(l, operand, arg->type, &args[i])
                                     : check_suits(l, operand, arg->type),
               err, "argument '%s'", arg->name);
    const opd_type *type = arg->type->kind == OPD_TYPE_OPTIONAL ? arg->type->element : arg->type;
    if (!binds_now(l, operand))
      gaps[step->ngaps++] = (opd_gap){operand, i, type->kind == OPD_TYPE_TENSOR};
  }
  step->args = args;
  step->gaps = gaps;
  if (schema->nargs > l->program->most_args) l->program->most_args = schema->nargs;
  return OPD_OK;
}

static opd_status link_operator(linker *l, opd_step *step) {
  const char *name = step->code->op;
  opd_operator *op;
  OPD_TRY(opd_registry_find(name, &op, l->cx->err));
  if (!op->body) {
    step->op = opd_operator_retain(op);
    step->schema = op->schema;
    return opd_arena_defer(l->program->arena, release_operator, op, l->cx->err);
  }
  if ((step->schema = recall(&l->schemas, name))) return OPD_OK;
  opd_schema *copy;
  OPD_TRY(parse_schema(l, op->schema->text, &copy));
  step->schema = copy;
  return remember(l, &l->schemas, name, copy);
}

static opd_status link_call(linker *l, opd_step *step) {
  const opd_instruction *code = step->code;
  step->schema = l->program->schema;
  if (code->opcode == OPD_OP_CALL) OPD_TRY(link_operator(l, step));
  if (code->noutputs != step->schema->nreturns)
    return opd_invalid(l->cx->err, "expected a register for each of %zu returns, got %zu",
                       step->schema->nreturns, code->noutputs);
  for (size_t i = 0; i < code->noutputs; i++)
    l->kinds[code->output + i] = kind_of_type(step->schema->returns[i].type);
  if (code->opcode == OPD_OP_SUPER && !code->noperands) return OPD_OK;
  l->program->rebinds_super |= code->opcode == OPD_OP_SUPER;
  return link_arguments(l, step);
}

/* The other instructions */

static opd_status link_weight(linker *l, const opd_instruction *code, opd_value *value) {
  opd_program *p = l->program;
  const char *name = code->operands->literal.string.at;
  opd_tensor *tensor = recall(&l->weights, name);
  if (!tensor) {
    OPD_TRY(l->find(l->cx, l->arg, name, &tensor));
    OPD_TRY(opd_arena_own(p->arena, tensor, l->cx->err));
    OPD_TRY(remember(l, &l->weights, name, tensor));
    p->weights[p->nweights++] = opd_value_tensor(tensor);
  }
  *value = opd_value_tensor(tensor);
  return OPD_OK;
}

static opd_status link_constant(linker *l, const opd_instruction *code) {
  opd_program *p = l->program;
  opd_value *value = &p->first_values[code->output];
  l->is_known[code->output] = true;
  if (code->opcode == OPD_OP_WEIGHT) return l->find ? link_weight(l, code, value) : OPD_OK;
  l->kinds[code->output] = kind_of_operand(l, code->operands);
  return opd_operand_value(code->operands, NULL, &p->arena, value, l->cx->err);
}

static opd_status link_return(linker *l, const opd_instruction *code) {
  const opd_schema *schema = l->program->schema;
  if (code->noperands != schema->nreturns)
    return opd_invalid(l->cx->err, "expected a value for each of %zu returns, got %zu",
                       schema->nreturns, code->noperands);
  for (size_t i = 0; i < code->noperands; i++)
    OPD_TRY_AT(check_suits(l, &code->operands[i], schema->returns[i].type), l->cx->err,
               "return %zu", i + 1);
  return OPD_OK;
}

static opd_status link_instruction(linker *l, const opd_instruction *code) {
  for (size_t i = 0; i < code->noperands; i++)
    OPD_TRY(opd_check_kind(code->opcode, i, kind_of_operand(l, &code->operands[i]), l->cx->err));
  /* Whether arithmetic gives an integer shows only in a run. */
  char kind = *opd_opcodes[code->opcode].outputs;
  memset(l->kinds + code->output, kind == '*' || kind == 'N' ? 'A' : kind, code->noutputs);
  if (code->opcode == OPD_OP_WEIGHT || code->opcode == OPD_OP_CONST) return link_constant(l, code);
  opd_step *step = &l->program->steps[l->program->nsteps++];
  *step = (opd_step){code};
  if (code->opcode == OPD_OP_CALL || code->opcode == OPD_OP_SUPER) return link_call(l, step);
  return code->opcode == OPD_OP_RETURN ? link_return(l, code) : OPD_OK;
}

/* The whole */

static opd_status link_signature(linker *l) {
  char *text;
  opd_schema *schema;
  if (asprintf(&text, "program::self%s", l->program->code.signature) < 0)
    return opd_no_memory(l->cx->err);
  opd_status status = parse_schema(l, text, &schema);
  free(text);
  OPD_TRY(status);
  l->program->schema = schema;
  for (size_t i = 0; i < schema->nargs; i++) l->kinds[i] = kind_of_type(schema->args[i].type);
  return OPD_OK;
}

static opd_status link_all(linker *l) {
  opd_program *p = l->program;
  const opd_code *code = &p->code;
  size_t weights = 0;
  for (size_t i = 0; i < code->ninstructions; i++)
    weights += code->instructions[i].opcode == OPD_OP_WEIGHT;
  p->first_values = opd_arena_alloc(p->arena, code->nregisters, sizeof *p->first_values);
  p->steps = opd_arena_alloc(p->arena, code->ninstructions - weights, sizeof *p->steps);
  p->weights = opd_arena_alloc(p->arena, weights, sizeof *p->weights);
  l->kinds = opd_arena_alloc(l->scratch, code->nregisters, sizeof *l->kinds);
  l->is_known = opd_arena_alloc(l->scratch, code->nregisters, sizeof *l->is_known);
  if (!p->first_values || !p->steps || !p->weights || !l->kinds || !l->is_known)
    return opd_no_memory(l->cx->err);
  OPD_TRY(opd_program_charge(l->cx, p));
  memset(p->first_values, 0, code->nregisters * sizeof *p->first_values);
  memset(l->is_known, 0, code->nregisters * sizeof *l->is_known);
  OPD_TRY(link_signature(l));
  for (size_t i = 0; i < code->ninstructions; i++) {
    OPD_TRY(opd_context_pause(l->cx));
    opd_status status = link_instruction(l, &code->instructions[i]);
    if (status != OPD_OK) opd_blame(p, &code->instructions[i], l->cx->err);
    OPD_TRY(status);
    OPD_TRY(opd_program_charge(l->cx, p));
  }
  return OPD_OK;
}

opd_status opd_program_link(opd_ctx *cx, opd_program *program, opd_weight_finder *find, void *arg) {
  linker l = {cx, program, find, arg, opd_arena_new()};
  opd_status status = l.scratch ? link_all(&l) : opd_no_memory(cx->err);
  opd_map_clear(&l.weights);
  opd_map_clear(&l.schemas);
  opd_arena_free(l.scratch);
  return status;
}
