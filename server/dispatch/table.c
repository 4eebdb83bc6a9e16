#include "table.h"

#define EXPLICIT OPD_KEY_CompositeExplicitAutograd
#define IMPLICIT OPD_KEY_CompositeImplicitAutograd

/* Whether a registration at `source` can serve the slot of `key`. */
static bool reaches(opd_key source, opd_key key) {
  bool below_autograd = key == OPD_KEY_Undefined || opd_key_is_backend(key);
  if (source == EXPLICIT) return below_autograd;
  if (source == IMPLICIT) return below_autograd || opd_key_is_autograd(key);
  if (source == OPD_KEY_Autograd) return opd_key_is_autograd(key);
  return source != OPD_KEY_Undefined;
}

/* The first from `at` down whose owner is there for it. See Note [Absent owners]. */
static opd_registration *first_present(opd_registration *at) {
  while (at && at->owner &&
         (at->owner->presence == OPD_GONE || (at->owner->presence == OPD_SILENT && at->is_imposed)))
    at = LIST_NEXT(at, in_stack);
  return at;
}

/* An implicit composite runs at an Autograd key only if it would also run at that key's backend. */
static bool hides_composite(const opd_operator *op, opd_key key) {
  if (!opd_key_is_autograd(key)) return false;
  return first_present(LIST_FIRST(&op->stacks[EXPLICIT])) ||
         first_present(LIST_FIRST(&op->stacks[opd_key_of_device(opd_key_device(key))]));
}

static int rank(const opd_registration *registration) {
  if (!registration->op) return 0;
  if (registration->key == OPD_KEY_Autograd) return 1;
  if (registration->key == IMPLICIT) return 2;
  return registration->key == EXPLICIT ? 3 : 4;
}

static bool beats(const opd_registration *a, const opd_registration *b) {
  return rank(a) != rank(b) ? rank(a) > rank(b) : a->id > b->id;
}

static void consider(const opd_stack *stack, const opd_registration *after,
                     opd_registration **best) {
  opd_registration *top = first_present(LIST_FIRST(stack));
  while (top && after && !(top->kernel && beats(after, top)))
    top = first_present(LIST_NEXT(top, in_stack));
  if (top && (!*best || beats(top, *best))) *best = top;
}

opd_registration *opd_table_choose(const opd_operator *op, const opd_stack *fallbacks, opd_key key,
                                   const opd_registration *after) {
  const opd_key sources[] = {key, EXPLICIT, IMPLICIT, OPD_KEY_Autograd};
  opd_registration *best = NULL;
  for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
    opd_key source = sources[i];
    if (!reaches(source, key)) continue;
    if (source != IMPLICIT || !hides_composite(op, key))
      consider(&op->stacks[source], after, &best);
    if (key != OPD_KEY_Undefined) consider(&fallbacks[source], after, &best);
  }
  return best;
}

static void mask(opd_table *table, opd_key key, bool falls_through) {
  opd_device only = opd_key_device(key);
  for (opd_device device = 0; device < OPD_DEVICE_END; device++) {
    if (only && only != device) continue;
    opd_keyset *keys = &table->masks[device];
    *keys = falls_through ? opd_keyset_remove(*keys, key) : opd_keyset_add(*keys, key);
  }
}

void opd_table_fill(opd_table *table, const opd_operator *op, const opd_stack *fallbacks) {
  for (opd_device device = 0; device < OPD_DEVICE_END; device++)
    table->masks[device] = opd_keyset_full();
  for (opd_key key = 0; key < OPD_SLOT_COUNT; key++) {
    opd_registration *winner = opd_table_choose(op, fallbacks, key, NULL);
    table->slots[key] = op->family ? winner : NULL;
    mask(table, key, winner && !winner->kernel);
  }
}
