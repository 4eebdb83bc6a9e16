#include <stdlib.h>

#include "steps.h"

static void destroy(opd_shared_kernel *shared) {
  opd_program *program = (opd_program *)shared;
  opd_meter_clear(&program->charge);
  opd_arena_free(program->arena);
}

opd_program *opd_program_retain(opd_program *program) {
  program->shared.refs++;
  return program;
}

void opd_program_release(opd_program *program) {
  if (program) opd_shared_kernel_release(&program->shared);
}

opd_status opd_program_charge(opd_ctx *cx, opd_program *program) {
  return opd_meter_charge(cx, &program->charge,
                          opd_arena_size(program->arena) - program->charge.bytes);
}

static opd_status prepare(opd_ctx *cx, opd_program *program, opd_weight_finder *find, void *arg) {
  OPD_TRY(opd_program_link(cx, program, find, arg));
  OPD_TRY(opd_program_find_claims(program, cx->err));
  size_t *reads = calloc(program->code.nregisters + 1, sizeof *reads);
  opd_status status =
      reads ? opd_program_find_lifetimes(program, reads, cx->err) : opd_no_memory(cx->err);
  if (status == OPD_OK) opd_program_find_chains(program, reads);
  free(reads);
  return status == OPD_OK ? opd_program_charge(cx, program) : status;
}

opd_status opd_program_new(opd_ctx *cx, opd_arena *arena, const opd_code *code,
                           opd_weight_finder *find, void *arg, opd_program **out) {
  opd_program *program = opd_arena_alloc(arena, 1, sizeof *program);
  if (!program) {
    opd_arena_free(arena);
    return opd_no_memory(cx->err);
  }
  *program = (opd_program){{{opd_program_run}, 1, destroy}, arena, *code};
  opd_status status = prepare(cx, program, find, arg);
  if (status == OPD_OK)
    *out = program;
  else
    opd_program_release(program);
  return status;
}

const opd_code *opd_program_code(const opd_program *program) { return &program->code; }

size_t opd_program_weight_bytes(const opd_program *program) {
  size_t bytes = 0;
  for (size_t i = 0; i < program->nweights; i++)
    bytes += opd_tensor_span(program->weights[i].tensor);
  return bytes;
}

void opd_program_propose(opd_program *program, opd_proposal *proposal) {
  proposal->kernel = &program->shared.kernel;
  proposal->shared = &program->shared;
}

opd_program *opd_program_of(const opd_registration *registration) {
  bool is_one = registration && registration->shared && registration->shared->destroy == destroy;
  return is_one ? (opd_program *)registration->shared : NULL;
}

static bool same_type(const opd_type *a, const opd_type *b) {
  return a->kind == b->kind && (!a->element || same_type(a->element, b->element));
}

static bool same_items(const opd_argument *a, size_t na, const opd_argument *b, size_t nb) {
  for (size_t i = 0; na == nb && i < na; i++) {
    if (!same_type(a[i].type, b[i].type) || a[i].written != b[i].written ||
        a[i].aliased != b[i].aliased || a[i].aliases != b[i].aliases)
      return false;
  }
  return na == nb;
}

opd_status opd_program_check_suits(const opd_program *program, opd_operator *op, opd_key key,
                                   opd_error *err) {
  if (!op) return opd_invalid(err, "a program has one schema, so it cannot be a fallback");
  const opd_schema *ours = program->schema;
  const opd_schema *theirs;
  OPD_TRY(opd_operator_schema_at(op, key, &theirs, err));
  if (!same_items(ours->args, ours->nargs, theirs->args, theirs->nargs) ||
      !same_items(ours->returns, ours->nreturns, theirs->returns, theirs->nreturns))
    return opd_invalid(err, "%s: expected a program with the types of %s, got %s", theirs->name,
                       theirs->text + strlen(theirs->name), program->code.signature);
  /* The rules below trust their batch dimensions. */
  if (key == OPD_KEY_BatchRule && program->rebinds_super)
    return opd_invalid(err, "%s: in a batching rule, super takes no operands", theirs->name);
  return OPD_OK;
}
