/* Whose memory a tensor is. Lists can be long on both sides, so the answers come from a search. */
#include <stdlib.h>

#include "batched.h"
#include "steps.h"

static int by_storage(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const opd_claim *)left)->storage;
  uintptr_t b = (uintptr_t)((const opd_claim *)right)->storage;
  return (a > b) - (a < b);
}

/* With no `to` it only counts. */
static size_t gather(const opd_value *value, opd_claim claim, opd_claim *to, size_t count) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    count = gather(&value->list.at[i], claim, to, count);
  if (value->kind != OPD_VALUE_TENSOR) return count;
  claim.storage = opd_batched_core(value->tensor)->storage;
  if (to) to[count] = claim;
  return count + 1;
}

/* Leaves one claim for each storage, with the rights of all that had it. */
static void sort(opd_claims *claims) {
  qsort(claims->at, claims->len, sizeof *claims->at, by_storage);
  size_t kept = 0;
  for (const opd_claim *claim = claims->at; claim < claims->at + claims->len; claim++) {
    if (!kept || claims->at[kept - 1].storage != claim->storage) claims->at[kept++] = *claim;
    claims->at[kept - 1].written |= claim->written;
    claims->at[kept - 1].aliased |= claim->aliased;
  }
  claims->len = kept;
}

opd_status opd_program_find_claims(opd_program *program, opd_error *err) {
  opd_claims *claims = &program->claims;
  claims->at = opd_arena_alloc(program->arena, program->nweights, sizeof *claims->at);
  if (!claims->at) return opd_no_memory(err);
  opd_value all = opd_value_list(program->weights, program->nweights);
  claims->len = gather(&all, (opd_claim){0}, claims->at, 0);
  sort(claims);
  return OPD_OK;
}

opd_status opd_run_find_claims(opd_run *run) {
  opd_claims *claims = &run->claims;
  if (claims->at) return OPD_OK;
  const opd_schema *schema = opd_call_of(run->cx)->schema;
  opd_value all = opd_value_list((opd_value *)run->args, schema->nargs);
  size_t size = (gather(&all, (opd_claim){0}, NULL, 0) + 1) * sizeof *claims->at;
  OPD_TRY(opd_meter_charge(run->cx, &run->charge, size));
  claims->at = malloc(size);
  if (!claims->at) return opd_no_memory(run->cx->err);
  for (size_t i = 0; i < schema->nargs; i++) {
    opd_claim claim = {.argument = (int)i,
                       .written = opd_schema_writes(schema, i, run->args),
                       .aliased = schema->args[i].aliased};
    claims->len = gather(&run->args[i], claim, claims->at, claims->len);
  }
  sort(claims);
  return OPD_OK;
}

const opd_claim *opd_claim_on(const opd_claims *claims, const opd_tensor *tensor) {
  opd_claim key = {opd_batched_core(tensor)->storage};
  return bsearch(&key, claims->at, claims->len, sizeof key, by_storage);
}
