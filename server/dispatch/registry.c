#include "registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "catalog.h"
#include "limit.h"
#include "own_key.h"
#include "privacy.h"
#include "runtime.h"
#include "table.h"

uint64_t opd_registry_epoch = 1;

static opd_map registrations; /* of clients, by id */
static opd_stack fallbacks[OPD_KEY_COUNT];
static opd_stack at_key[OPD_KEY_COUNT]; /* what clients registered there, for any operator */
static int64_t last_id;
static opd_owner daemon_owner = {TAILQ_HEAD_INITIALIZER(daemon_owner.registrations)};

opd_owner *opd_registry_daemon(void) { return &daemon_owner; }
size_t opd_registry_client_count(void) { return registrations.count; }

/* Registrations */

opd_registration *opd_registration_retain(opd_registration *registration) {
  registration->refs++;
  return registration;
}

void opd_registration_release(opd_registration *registration) {
  if (--registration->refs) return;
  opd_shared_kernel_release(registration->shared);
  free(registration);
}

static opd_stack *stack_at(opd_operator *op, opd_key key) {
  return op ? &op->stacks[key] : &fallbacks[key];
}

/* See Note [Tables on demand]. */
static void outdate(opd_operator *op) {
  if (op)
    op->table_epoch = 0;
  else
    opd_registry_epoch++;
}

const opd_table *opd_operator_refresh(const opd_operator *op) {
  opd_operator *cached = (opd_operator *)op; /* the table says nothing that the stacks don't */
  opd_table_fill(&cached->table, op, fallbacks);
  cached->table_epoch = opd_registry_epoch;
  return &op->table;
}

/* True if a total has no room for one more of this owner's. See Note [Totals]. */
static bool is_crowded(const opd_owner *owner, size_t total, size_t limit) {
  return owner != &daemon_owner && opd_crowds(total + 1, limit, owner->count + 1, OPD_FEW_ITEMS);
}

static opd_status new_registration(opd_owner *owner, size_t size, opd_registration **out,
                                   opd_error *err) {
  bool built_in = owner == &daemon_owner;
  if (!built_in && owner->count >= opd_limit.max_registrations)
    return opd_past_limit(err, max_registrations);
  if (is_crowded(owner, registrations.count, opd_limit.max_all_registrations))
    return opd_past_limit(err, max_all_registrations);
  *out = calloc(1, size);
  if (!*out) return opd_no_memory(err);
  **out = (opd_registration){.refs = 1,
                             .id = ++last_id,
                             .built_in = built_in,
                             .user = opd_owner_user(owner),
                             .owner = owner};
  return OPD_OK;
}

static void give_to_owner(opd_registration *added) {
  TAILQ_INSERT_TAIL(&added->owner->registrations, added, in_owner);
  added->owner->count++;
  added->owner->of_kind[added->kind]++;
  if (!added->built_in) opd_map_add(&registrations, &added->by_id, added->id);
}

static void install(opd_registration *added) {
  give_to_owner(added);
  LIST_INSERT_HEAD(stack_at(added->op, added->key), added, in_stack);
  if (added->op) added->op->registration_count++;
  if (!added->built_in) LIST_INSERT_HEAD(&at_key[added->key], added, in_key);
  outdate(added->op);
}

static void uninstall(opd_registration *dropped) {
  opd_operator *op = dropped->op;
  LIST_REMOVE(dropped, in_stack);
  if (!dropped->built_in) LIST_REMOVE(dropped, in_key);
  outdate(op);
  if (op && --op->registration_count == 0) opd_catalog_remove(op);
}

void opd_registry_drop(opd_registration *registration) {
  TAILQ_REMOVE(&registration->owner->registrations, registration, in_owner);
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): see opd_registry_drop_at. */
  registration->owner->count--;
  registration->owner->of_kind[registration->kind]--;
  registration->owner = NULL;
  if (!registration->built_in) opd_map_remove(&registrations, &registration->by_id);
  if (!registrations.count) opd_map_clear(&registrations);
  if (registration->end)
    registration->end(registration);
  else
    uninstall(registration);
  opd_registration_release(registration);
}

void opd_registry_drop_at(opd_key key) {
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it can't tell that the head has moved on. */
  while (!LIST_EMPTY(&at_key[key])) opd_registry_drop(LIST_FIRST(&at_key[key]));
}

opd_status opd_registry_hold(opd_owner *owner, opd_registration_kind kind, size_t size,
                             void (*end)(opd_registration *held), opd_registration **out,
                             opd_error *err) {
  OPD_TRY(new_registration(owner, size, out, err));
  (*out)->kind = kind;
  (*out)->end = end;
  give_to_owner(*out);
  return OPD_OK;
}

void opd_owner_init(opd_owner *owner) {
  TAILQ_INIT(&owner->registrations);
  owner->count = 0;
  memset(owner->of_kind, 0, sizeof owner->of_kind);
  owner->presence = OPD_PRESENT;
}

/* Newest first, so that a key or mode has few of its owner's kernels left to take with it. */
bool opd_owner_drop_one(opd_owner *owner) {
  if (TAILQ_EMPTY(&owner->registrations)) return false;
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): see opd_registry_drop_at. */
  opd_registry_drop(TAILQ_LAST(&owner->registrations, opd_owned));
  return true;
}

void opd_owner_drop_all(opd_owner *owner) {
  while (opd_owner_drop_one(owner)) continue;
}

void opd_owner_set_presence(opd_owner *owner, opd_presence presence) {
  if (owner->presence == presence || owner->presence == OPD_GONE) return;
  owner->presence = presence;
  if (owner->count) outdate(NULL);
}

/* Finds or lists the operator that `schema` defines. A new one takes over the schema. */
static opd_status operator_for(const opd_owner *owner, opd_schema *schema, bool is_program,
                               opd_operator **out, opd_error *err) {
  if (!is_program &&
      strncmp(schema->name, OPD_PROGRAM_NAMESPACE, strlen(OPD_PROGRAM_NAMESPACE)) == 0)
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s: the namespace 'program' is for `load`",
                    schema->name);
  if (opd_catalog_is_aten(schema->name) && owner != &daemon_owner)
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s: the namespace 'aten' is the daemon's",
                    schema->name);
  if (is_crowded(owner, opd_registry_operator_count(), opd_limit.max_operators) &&
      opd_registry_find(schema->name, out, err) != OPD_OK)
    return opd_past_limit(err, max_operators);
  OPD_TRY(opd_privacy_claim_operator(opd_owner_user(owner), schema->name, err));
  OPD_TRY(opd_catalog_enter(schema, out, err));
  if (strcmp((*out)->schema->text, schema->text) == 0) return OPD_OK;
  return opd_fail(err, OPD_ALREADY_EXISTS, "%s: already defined as %s", schema->name,
                  (*out)->schema->text);
}

static opd_status define(opd_owner *owner, opd_bytes text, bool is_program, opd_registration **out,
                         opd_error *err) {
  opd_schema *schema;
  opd_registration *added = NULL;
  OPD_TRY(opd_schema_parse(text.at, text.len, &schema, err));
  opd_status status = new_registration(owner, sizeof *added, &added, err);
  if (status == OPD_OK) status = operator_for(owner, schema, is_program, &added->op, err);
  if (status != OPD_OK || added->op->schema != schema) opd_schema_free(schema);
  if (status != OPD_OK) {
    free(added);
    return status;
  }
  added->kind = is_program ? OPD_A_PROGRAM : OPD_A_DEFINITION;
  added->op->family->user = added->user;
  install(added);
  *out = added;
  return OPD_OK;
}

opd_status opd_registry_define(opd_owner *owner, opd_bytes text, opd_registration **out,
                               opd_error *err) {
  return define(owner, text, false, out, err);
}

static void take_kernel(opd_registration *registration, const opd_proposal *proposal) {
  registration->kernel = proposal->kernel;
  registration->shared = proposal->shared;
  if (proposal->shared) proposal->shared->refs++;
}

/* Like a selector, the body is part of the operator, so a call that holds that can still run it. */
opd_status opd_registry_define_program(opd_owner *owner, opd_bytes text, const opd_proposal *body,
                                       opd_registration **out, opd_error *err) {
  opd_registration *made = malloc(sizeof *made);
  opd_status status = made ? define(owner, text, true, out, err) : opd_no_memory(err);
  if (status != OPD_OK) {
    free(made);
    return status;
  }
  *made = (opd_registration){
      .refs = 1, .built_in = true, .user = (*out)->user, .op = (*out)->op, .key = OPD_KEY_Program};
  take_kernel(made, body);
  made->op->body = made;
  return OPD_OK;
}

static const opd_owner *oldest_definer(const opd_operator *op) {
  const opd_owner *oldest = NULL;
  const opd_registration *definition;
  LIST_FOREACH (definition, &op->stacks[OPD_KEY_Undefined], in_stack) oldest = definition->owner;
  return oldest;
}

/* Why a client's proposal could reroute other clients' tensors, or NULL if it could not. */
static const char *why_override(const opd_owner *owner, const opd_proposal *proposal) {
  const opd_registration *top = LIST_FIRST(stack_at(proposal->op, proposal->key));
  if (top && !top->built_in) return "it would cover another registration";
  if (opd_key_is_private_backend(proposal->key) || opd_own_key_owner(proposal->key) == owner)
    return NULL;
  if (!proposal->op) return "a fallback affects every client's calls";
  return oldest_definer(proposal->op) == owner ? NULL : "the operator is not this client's";
}

/* See Note [Absent owners]. */
static bool is_imposed(const opd_proposal *proposal) {
  if (!proposal->kernel || proposal->in_daemon || proposal->shared) return false;
  if (opd_key_is_own(proposal->key))
    return opd_keyset_has(opd_scope_default(NULL, NULL).include, proposal->key);
  return !proposal->op && !opd_key_is_private_backend(proposal->key);
}

opd_status opd_registry_add(opd_owner *owner, const opd_proposal *proposal, opd_registration **out,
                            opd_error *err) {
  opd_operator *op = proposal->op;
  const char *name = op ? op->schema->name : "fallback";
  if (proposal->key == OPD_KEY_Undefined || proposal->key == OPD_KEY_Program)
    return opd_invalid(err, "%s: nothing can be registered at %s", name,
                       opd_key_name(proposal->key));
  if (op && op->body)
    return opd_invalid(err, "%s: a program takes no kernel; layers see the calls inside it", name);
  if (op && proposal->kernel && proposal->kernel->params) {
    const opd_schema *schema;
    OPD_TRY(opd_operator_schema_at(op, proposal->key, &schema, err));
    OPD_TRY(opd_schema_check_kernel(schema, proposal->kernel, err));
  }
  OPD_TRY_AT(opd_privacy_check_proposal(opd_owner_user(owner), proposal, err), err, "%s", name);
  const char *why =
      proposal->override || owner == &daemon_owner ? NULL : why_override(owner, proposal);
  if (why)
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s: registering at %s needs 'override': %s", name,
                    opd_key_name(proposal->key), why);
  opd_registration *added;
  OPD_TRY(new_registration(owner, sizeof *added, &added, err));
  added->op = op;
  added->key = proposal->key;
  added->is_imposed = is_imposed(proposal);
  take_kernel(added, proposal);
  added->in_daemon = proposal->in_daemon;
  added->mixes_devices = proposal->mixes_devices;
  added->inline_limit = proposal->inline_limit;
  install(added);
  *out = added;
  return OPD_OK;
}

opd_registration *opd_registry_find_id(int64_t id) {
  opd_map_node *node = opd_map_find(&registrations, id);
  return node ? OPD_CONTAINER(node, opd_registration, by_id) : NULL;
}

opd_status opd_registry_remove(opd_owner *owner, int64_t id, opd_error *err) {
  opd_registration *found = opd_registry_find_id(id);
  if (!found) return opd_fail(err, OPD_NOT_FOUND, "unknown registration %" PRId64, id);
  if (found->owner != owner)
    return opd_fail(err, OPD_PERMISSION_DENIED, "registration %" PRId64 " is another client's", id);
  opd_registry_drop(found);
  return OPD_OK;
}

opd_registration *opd_registry_covered(const opd_operator *op, opd_key key,
                                       const opd_registration *covering) {
  return opd_table_choose(op, fallbacks, key, covering);
}
