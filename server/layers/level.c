#include "level.h"

#include <inttypes.h>

typedef struct {
  opd_registration held;
  opd_level_terms terms;
} level;

static size_t count;

size_t opd_level_count(void) { return count; }

static void end(opd_registration *held) {
  (void)held;
  count--;
}

opd_status opd_level_create(opd_owner *owner, opd_level_terms terms, opd_registration **out,
                            opd_error *err) {
  OPD_TRY(opd_registry_hold(owner, OPD_A_LEVEL, sizeof(level), end, out, err));
  ((level *)*out)->terms = terms;
  count++;
  return OPD_OK;
}

opd_status opd_level_find(const opd_owner *owner, int64_t id, opd_registration **out,
                          opd_error *err) {
  *out = opd_registry_find_id(id);
  if (*out && (*out)->end == end && (*out)->owner == owner) return OPD_OK;
  return opd_fail(err, OPD_NOT_FOUND, "vmap level %" PRId64 " is unknown or has ended", id);
}

const opd_level_terms *opd_level_terms_of(const opd_layer_stack *link) {
  return &((const level *)link->layer)->terms;
}

opd_status opd_level_descend(opd_scope *scope, opd_error *err) {
  const opd_layer_stack *top = scope->ruled = scope->levels;
  if (!top->layer->owner)
    return opd_fail(err, OPD_NOT_FOUND, "vmap level %" PRId64 " has ended", top->layer->id);
  scope->levels = top->next;
  /* The layers above have seen the call, and don't need it again for each level and sample. */
  scope->exclude = opd_keyset_union(scope->exclude, opd_keyset_above(OPD_KEY_FuncTorchBatched));
  scope->may_not_draw |= opd_level_terms_of(top)->randomness == OPD_RANDOM_ERROR;
  return OPD_OK;
}
