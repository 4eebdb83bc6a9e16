#include "overload.h"

#include "limit.h"

static bool is_unnamed(const opd_operator *op) { return !op->schema->name[op->schema->base_len]; }

/* References, since trying long arguments gives way. */
typedef struct {
  opd_operator *at[OPD_MAX_OVERLOADS];
  size_t count;
} candidates;

static opd_status explain_misfits(const candidates *all, const opd_given *given, opd_error *err) {
  const opd_schema *first = all->at[0]->schema;
  opd_error_set(err, OPD_INVALID_ARGUMENT, "%.*s: no overload fits", (int)first->base_len,
                first->name);
  for (size_t i = 0; i < all->count; i++) {
    const opd_schema *schema = all->at[i]->schema;
    opd_error why = {0};
    opd_bind_cost(schema, given, &why);
    opd_error_set(err, OPD_INVALID_ARGUMENT, "%s\n  %s: %s", err->message, schema->name,
                  why.message);
  }
  return OPD_INVALID_ARGUMENT;
}

static opd_status choose(const candidates *all, const char *name, const opd_given *given,
                         opd_operator **out, opd_error *err) {
  int least = -1;
  const opd_operator *tied = NULL;
  for (size_t i = 0; i < all->count; i++) {
    opd_operator *op = all->at[i];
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
  if (least < 0) return explain_misfits(all, given, err);
  if (!(*out)->family) return opd_fail(err, OPD_NOT_FOUND, "unknown operator '%.200s'", name);
  if (!tied) return OPD_OK;
  return opd_invalid(err, "%s: two overloads fit equally well; call %s or %s instead", name,
                     (*out)->schema->name, tied->schema->name);
}

opd_status opd_overload_choose(const char *name, const opd_given *given, opd_operator **out,
                               opd_error *err) {
  const opd_family *family = strchr(name, '.') ? NULL : opd_registry_family(name);
  if (!family) return opd_registry_find(name, out, err);
  *out = TAILQ_FIRST(&family->overloads);
  if (family->count == 1) return OPD_OK; /* binding will say what is wrong */

  candidates all; /* no initialiser, which would clear them all */
  all.at[0] = opd_operator_retain(*out);
  all.count = 1;
  for (opd_operator *op = *out; (op = TAILQ_NEXT(op, in_family));)
    all.at[all.count++] = opd_operator_retain(op);
  opd_status status = choose(&all, name, given, out, err);
  for (size_t i = 0; i < all.count; i++) opd_operator_release(all.at[i]);
  return status;
}
