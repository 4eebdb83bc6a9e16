/* Compares a typed kernel's parameters with a schema. */
#include <stdio.h>

#include "schema.h"

/* The longest name below, a `!`, a suffix for each further level and a NUL. */
enum { SPELLING_SIZE = sizeof "MemoryFormat!" + (size_t)2 * OPD_MAX_TYPE_DEPTH };

/* Spells a type as opd_param does, and returns the end of that text. */
static char *spell(const opd_type *type, bool written, char *out) {
  switch (type->kind) {
    case OPD_TYPE_TENSOR: return stpcpy(out, written ? "Tensor!" : "Tensor");
    case OPD_TYPE_INT: return stpcpy(out, "int");
    case OPD_TYPE_FLOAT: return stpcpy(out, "float");
    case OPD_TYPE_BOOL: return stpcpy(out, "bool");
    case OPD_TYPE_OPAQUE: return stpcpy(out, "opaque");
    case OPD_TYPE_LIST: return stpcpy(spell(type->element, written, out), "[]");
    case OPD_TYPE_OPTIONAL: return stpcpy(spell(type->element, written, out), "?");
    default: return stpcpy(out, type->text);
  }
}

/* `param` is NULL if the kernel has run out of them. */
static opd_status check_param(const opd_argument *arg, bool is_result, const opd_param *param,
                              opd_error *err) {
  char spelling[SPELLING_SIZE];
  spell(arg->type, arg->written && !is_result, spelling);
  const char *says = strstr(spelling, "opaque") ? arg->type->text : spelling;
  const char *verb = is_result ? "returns" : "takes";
  if (!param || param->is_result != is_result)
    return opd_invalid(err, "schema says %s, kernel %s nothing there", says, verb);
  if (strcmp(says, param->type) != 0)
    return opd_invalid(err, "schema says %s, kernel %s %s", says, verb, param->type);
  return OPD_OK;
}

static opd_status check_params(const opd_schema *schema, const opd_kernel *kernel, opd_error *err) {
  size_t nargs = 0;
  while (nargs < kernel->nparams && !kernel->params[nargs].is_result) nargs++;
  for (size_t i = 0; i < schema->nargs; i++)
    OPD_TRY_AT(check_param(&schema->args[i], false, i < nargs ? &kernel->params[i] : NULL, err),
               err, "argument '%s'", schema->args[i].name);
  if (nargs > schema->nargs)
    return opd_invalid(err, "argument %zu: schema has none, kernel takes %s", schema->nargs + 1,
                       kernel->params[schema->nargs].type);

  const opd_param *results = kernel->params + nargs;
  size_t nresults = kernel->nparams - nargs;
  for (size_t i = 0; i < schema->nreturns; i++)
    OPD_TRY_AT(check_param(&schema->returns[i], true, i < nresults ? &results[i] : NULL, err), err,
               "return %zu", i + 1);
  if (nresults > schema->nreturns)
    return opd_invalid(err, "return %zu: schema has none, kernel returns %s", schema->nreturns + 1,
                       results[schema->nreturns].type);
  return OPD_OK;
}

opd_status opd_schema_check_kernel(const opd_schema *schema, const opd_kernel *kernel,
                                   opd_error *err) {
  if (kernel->params) OPD_TRY_AT(check_params(schema, kernel, err), err, "%s", schema->name);
  return OPD_OK;
}
