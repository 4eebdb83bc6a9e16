#include "overload.h"

static bool is_unnamed(const opd_operator *op) { return !op->schema->name[op->schema->base_len]; }

static opd_status explain_misfits(const opd_family *family, const opd_given *given,
                                  opd_error *err) {
  const opd_operator *op = TAILQ_FIRST(&family->overloads);
  opd_error_set(err, OPD_INVALID_ARGUMENT, "%.*s: no overload fits", (int)op->schema->base_len,
                op->schema->name);
  TAILQ_FOREACH (op, &family->overloads, in_family) {
    opd_error why;
    opd_bind_cost(op->schema, given, &why);
    opd_error_set(err, OPD_INVALID_ARGUMENT, "%s\n  %s: %s", err->message, op->schema->name,
                  why.message);
  }
  return OPD_INVALID_ARGUMENT;
}

opd_status opd_overload_choose(const char *name, const opd_given *given, opd_operator **out,
                               opd_error *err) {
  const opd_family *family = strchr(name, '.') ? NULL : opd_registry_family(name);
  if (!family) return opd_registry_find(name, out, err);
  *out = TAILQ_FIRST(&family->overloads);
  if (family->count == 1) return OPD_OK; /* binding will say what is wrong */

  int least = -1;
  const opd_operator *tied = NULL;
  opd_operator *op;
  TAILQ_FOREACH (op, &family->overloads, in_family) {
    int cost = opd_bind_cost(op->schema, given, NULL);
    if (cost < 0 || (least >= 0 && cost > least)) continue;
    if (cost != least || is_unnamed(op)) {
      *out = op;
      least = cost;
      tied = NULL;
    } else if (!is_unnamed(*out)) {
      tied = op;
    }
  }
  if (least < 0) return explain_misfits(family, given, err);
  if (!tied) return OPD_OK;
  return opd_invalid(err, "%s: two overloads fit equally well; call %s or %s instead", name,
                     (*out)->schema->name, tied->schema->name);
}
