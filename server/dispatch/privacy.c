#include "privacy.h"

#include "limit.h"
#include "own_key.h"

static bool is_confined(opd_user user) { return !opd_user_has(user, OPD_RIGHT_OVERRIDE); }

#define deny(err, ...) opd_deny(err, OPD_RIGHT_OVERRIDE, __VA_ARGS__)

/* Using */

bool opd_privacy_may_use(opd_user user, const opd_registration *thing) {
  return thing->is_published || opd_user_reaches(user, thing->user, OPD_RIGHT_OVERRIDE);
}

opd_status opd_privacy_check_use(opd_user user, const opd_registration *thing, const char *kind,
                                 const char *name, opd_error *err) {
  if (opd_privacy_may_use(user, thing)) return OPD_OK;
  return deny(err, "the %s '%s' is another user's", kind, name);
}

opd_status opd_privacy_check_keys(opd_user user, opd_keyset named, opd_keyset had, opd_error *err) {
  opd_keyset added = opd_keyset_difference(named, had);
  if (!added.bits || !is_confined(user)) return OPD_OK;
  for (opd_key key = OPD_FIRST_OWN_KEY; opd_key_is_own(key); key++) {
    const opd_registration *holder = opd_own_key_holder(key);
    if (holder && opd_keyset_has(added, key))
      OPD_TRY(opd_privacy_check_use(user, holder, "key", opd_key_name(key), err));
  }
  return OPD_OK;
}

void opd_privacy_hand_over(opd_scope *scope, opd_user user) {
  opd_user outer = scope->user;
  scope->user = user;
  if (outer == user || !is_confined(outer)) return;
  scope->modes = NULL;
  for (opd_key key = OPD_FIRST_OWN_KEY; opd_key_is_own(key); key++) {
    const opd_registration *holder = opd_own_key_holder(key);
    if (holder && holder->user == outer) scope->include = opd_keyset_remove(scope->include, key);
  }
}

opd_status opd_privacy_check_kernel(opd_user user, const opd_registration *kernel, opd_error *err) {
  if (kernel->is_published) return OPD_OK;
  if (is_confined(kernel->user))
    return deny(err, "this is a guest's, and runs only for that guest's user");
  if (kernel->key == OPD_KEY_Program && !opd_privacy_may_use(user, kernel))
    return deny(err, "the program is another user's, and is not published");
  return OPD_OK;
}

/* Registering */

opd_status opd_privacy_check_shared(opd_user user, const char *what, opd_error *err) {
  return is_confined(user) ? deny(err, "%s affects other users", what) : OPD_OK;
}

opd_status opd_privacy_check_proposal(opd_user user, const opd_proposal *proposal, opd_error *err) {
  const opd_registration *holder =
      opd_key_is_own(proposal->key) ? opd_own_key_holder(proposal->key) : NULL;
  if (holder) return opd_privacy_check_use(user, holder, "key", opd_key_name(proposal->key), err);
  if (proposal->op && proposal->op->family->user == user) return OPD_OK;
  return opd_privacy_check_shared(
      user, proposal->op ? "a kernel for another user's operator" : "a fallback at a shared key",
      err);
}

bool opd_privacy_displaces(opd_user user, const opd_registration *held) {
  return !is_confined(user) && is_confined(held->user);
}

static void displace_from(opd_user user, opd_operator *op) {
  for (opd_key key = 0; key < OPD_KEY_COUNT; key++) {
    for (opd_registration *at = LIST_FIRST(&op->stacks[key]), *next; at; at = next) {
      next = LIST_NEXT(at, in_stack);
      if (at->owner && opd_privacy_displaces(user, at)) opd_registry_drop(at);
    }
  }
}

opd_status opd_privacy_claim_operator(opd_user user, const char *name, opd_error *err) {
  const opd_family *family = opd_registry_family(name);
  if (!family) return OPD_OK;
  if (is_confined(user))
    return family->user == user ? OPD_OK : deny(err, "%s: the name is another user's", name);
  /* Listed first, since the family may end with the last of them. An operator with no definition
   * left may be kept alive, with its old schema, by a kernel at a guest's key. */
  opd_operator *taken[OPD_MAX_OVERLOADS];
  size_t count = 0;
  opd_operator *op;
  TAILQ_FOREACH (op, &family->overloads, in_family) {
    if (is_confined(family->user) || LIST_EMPTY(&op->stacks[OPD_KEY_Undefined]))
      taken[count++] = opd_operator_retain(op);
  }
  for (size_t i = 0; i < count; i++) {
    displace_from(user, taken[i]);
    opd_operator_release(taken[i]);
  }
  return OPD_OK;
}
