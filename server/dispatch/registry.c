#include "registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend_select.h"
#include "coerce.h"
#include "limit.h"
#include "own_key.h"
#include "table.h"

static const char ATEN[] = "aten::";

static opd_map families;      /* by name, less "aten::" */
static opd_map registrations; /* of clients, by id */
static opd_stack fallbacks[OPD_KEY_COUNT];
static size_t operator_count;
static int64_t last_id;
static opd_owner daemon_owner = {TAILQ_HEAD_INITIALIZER(daemon_owner.registrations)};

opd_owner *opd_registry_daemon(void) { return &daemon_owner; }
size_t opd_registry_operator_count(void) { return operator_count; }
size_t opd_registry_client_count(void) { return registrations.count; }

/* Names */

static bool is_aten(const char *name) { return strncmp(name, ATEN, sizeof ATEN - 1) == 0; }

static opd_bytes family_name(const char *name) {
  if (is_aten(name) && !strchr(name + sizeof ATEN - 1, ':')) name += sizeof ATEN - 1;
  return (opd_bytes){name, (size_t)(strchrnul(name, '.') - name)};
}

static opd_family *as_family(opd_map_node *node) {
  return node ? OPD_CONTAINER(node, opd_family, by_name) : NULL;
}

static opd_family *find_family(const char *name) {
  opd_bytes key = family_name(name);
  return as_family(opd_map_find_name(&families, key.at, key.len));
}

const opd_family *opd_registry_family(const char *name) { return find_family(name); }

const opd_family *opd_registry_next_family(const opd_family *family) {
  return as_family(opd_map_next(&families, family ? &family->by_name : NULL));
}

opd_operator *opd_registry_next_operator(const opd_operator *op) {
  if (op && TAILQ_NEXT(op, in_family)) return TAILQ_NEXT(op, in_family);
  const opd_family *family = opd_registry_next_family(op ? op->family : NULL);
  return family ? TAILQ_FIRST(&family->overloads) : NULL;
}

static opd_operator *find_overload(const opd_family *family, const char *name) {
  opd_bytes overload = opd_value_string(strchrnul(name, '.')).string;
  if (opd_coerce_is(overload, ".default")) overload = (opd_bytes){"", 0};
  opd_operator *op;
  TAILQ_FOREACH (op, &family->overloads, in_family) {
    if (opd_coerce_is(overload, op->schema->name + op->schema->base_len)) return op;
  }
  return NULL;
}

opd_status opd_registry_find(const char *name, opd_operator **out, opd_error *err) {
  const opd_family *family = find_family(name);
  if (!family) return opd_fail(err, OPD_NOT_FOUND, "unknown operator '%.200s'", name);
  if ((*out = find_overload(family, name))) return OPD_OK;
  opd_error_set(err, OPD_NOT_FOUND, "unknown operator '%.200s'; its overloads are", name);
  const opd_operator *op;
  TAILQ_FOREACH (op, &family->overloads, in_family) {
    opd_error_set(err, OPD_NOT_FOUND, "%s %s%s", err->message, op->schema->name,
                  TAILQ_NEXT(op, in_family) ? "," : "");
  }
  return OPD_NOT_FOUND;
}

/* Operators */

opd_operator *opd_operator_retain(opd_operator *op) {
  op->refs++;
  return op;
}

void opd_operator_release(opd_operator *op) {
  if (--op->refs) return;
  opd_registration *selector = LIST_FIRST(&op->stacks[OPD_KEY_BackendSelect]);
  if (selector) opd_registration_release(selector);
  if (op->body) opd_registration_release(op->body);
  opd_schema_free(op->rule_schema);
  opd_schema_free(op->schema);
  free(op);
}

opd_status opd_operator_schema_at(opd_operator *op, opd_key key, const opd_schema **out,
                                  opd_error *err) {
  if (key == OPD_KEY_BatchRule && !op->rule_schema)
    OPD_TRY_AT(opd_schema_of_rule(op->schema, &op->rule_schema, err), err, "%s", op->schema->name);
  *out = key == OPD_KEY_BatchRule ? op->rule_schema : op->schema;
  return OPD_OK;
}

static opd_family *new_family(const char *name) {
  opd_bytes key = family_name(name);
  opd_family *family = calloc(1, sizeof *family + key.len);
  if (!family) return NULL;
  TAILQ_INIT(&family->overloads);
  memcpy(family->name, key.at, key.len);
  opd_map_add_name(&families, &family->by_name, family->name, key.len);
  return family;
}

/* A factory's BackendSelect kernel is part of the operator: it has no owner, and ends with it. */
static bool add_selector(opd_operator *op) {
  if (!opd_backend_select_suits(op->schema)) return true;
  opd_registration *selector = malloc(sizeof *selector);
  if (!selector) return false;
  *selector = (opd_registration){.refs = 1,
                                 .built_in = true,
                                 .op = op,
                                 .key = OPD_KEY_BackendSelect,
                                 .kernel = &opd_backend_select};
  LIST_INSERT_HEAD(&op->stacks[OPD_KEY_BackendSelect], selector, in_stack);
  return true;
}

/* Lists a new operator, which takes over `schema` if this succeeds. */
static opd_status list_operator(opd_family *family, opd_schema *schema, opd_operator **out,
                                opd_error *err) {
  if (family && family->count == OPD_MAX_OVERLOADS)
    return opd_refuse(err, max_overloads, OPD_RESOURCE_EXHAUSTED,
                      "%s: past the limit of %d overloads of one name", schema->name,
                      OPD_MAX_OVERLOADS);
  opd_operator *op = malloc(sizeof *op);
  if (!op) return opd_no_memory(err);
  *op = (opd_operator){.refs = 1, .schema = schema};
  if (!add_selector(op) || (!family && !(family = new_family(schema->name)))) {
    op->schema = NULL;
    opd_operator_release(op);
    return opd_no_memory(err);
  }
  op->family = family;
  TAILQ_INSERT_TAIL(&family->overloads, op, in_family);
  family->count++;
  operator_count++;
  *out = op;
  return OPD_OK;
}

static void unlist_operator(opd_operator *op) {
  opd_family *family = op->family;
  TAILQ_REMOVE(&family->overloads, op, in_family);
  operator_count--;
  op->family = NULL;
  /* Fallbacks that come and go won't update it now, and a running call may still look. */
  memset(op->slots, 0, sizeof op->slots);
  opd_operator_release(op);
  if (--family->count) return;
  opd_map_remove(&families, &family->by_name);
  if (!families.count) opd_map_clear(&families);
  free(family);
}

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

/* A fallback reaches every table, but only its own slot unless it is at an alias key. */
static void refresh(const opd_registration *changed) {
  if (changed->op) {
    opd_table_refresh(changed->op, fallbacks);
    return;
  }
  for (opd_operator *op = NULL; (op = opd_registry_next_operator(op));) {
    if (changed->key < OPD_SLOT_COUNT)
      opd_table_refresh_slot(op, fallbacks, changed->key);
    else
      opd_table_refresh(op, fallbacks);
  }
}

static opd_status new_registration(opd_owner *owner, size_t size, opd_registration **out,
                                   opd_error *err) {
  bool built_in = owner == &daemon_owner;
  if (!built_in && owner->count >= opd_limit.max_registrations)
    return opd_past_limit(err, max_registrations);
  *out = calloc(1, size);
  if (!*out) return opd_no_memory(err);
  **out = (opd_registration){.refs = 1, .id = ++last_id, .built_in = built_in, .owner = owner};
  return OPD_OK;
}

static void give_to_owner(opd_registration *added) {
  TAILQ_INSERT_TAIL(&added->owner->registrations, added, in_owner);
  added->owner->count++;
  if (!added->built_in) opd_map_add(&registrations, &added->by_id, added->id);
}

static void install(opd_registration *added) {
  give_to_owner(added);
  LIST_INSERT_HEAD(stack_at(added->op, added->key), added, in_stack);
  if (added->op) added->op->registration_count++;
  refresh(added);
}

static void uninstall(opd_registration *dropped) {
  opd_operator *op = dropped->op;
  bool was_on_top = LIST_FIRST(stack_at(op, dropped->key)) == dropped;
  LIST_REMOVE(dropped, in_stack);
  if (was_on_top) refresh(dropped);
  if (op && --op->registration_count == 0) unlist_operator(op);
}

void opd_registry_drop(opd_registration *registration) {
  TAILQ_REMOVE(&registration->owner->registrations, registration, in_owner);
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): see opd_owner_drop_all. */
  registration->owner->count--;
  registration->owner = NULL;
  if (!registration->built_in) opd_map_remove(&registrations, &registration->by_id);
  if (!registrations.count) opd_map_clear(&registrations);
  if (registration->end)
    registration->end(registration);
  else
    uninstall(registration);
  opd_registration_release(registration);
}

/* The top goes last, so that the tables change once. */
static void drop_from(opd_stack *stack) {
  opd_registration *top = LIST_FIRST(stack);
  if (!top || top->built_in) return;
  for (opd_registration *at = LIST_NEXT(top, in_stack), *next; at && !at->built_in; at = next) {
    next = LIST_NEXT(at, in_stack);
    opd_registry_drop(at);
  }
  opd_registry_drop(top);
}

void opd_registry_drop_at(opd_key key) {
  for (opd_operator *op = opd_registry_next_operator(NULL), *next; op; op = next) {
    next = opd_registry_next_operator(op);
    drop_from(&op->stacks[key]);
  }
  drop_from(&fallbacks[key]);
}

opd_status opd_registry_hold(opd_owner *owner, size_t size, void (*end)(opd_registration *held),
                             opd_registration **out, opd_error *err) {
  OPD_TRY(new_registration(owner, size, out, err));
  (*out)->end = end;
  give_to_owner(*out);
  return OPD_OK;
}

void opd_owner_init(opd_owner *owner) {
  TAILQ_INIT(&owner->registrations);
  owner->count = 0;
}

/* Oldest first, so that the top of each stack changes once. One may take others with it. */
void opd_owner_drop_all(opd_owner *owner) {
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it can't tell that the head has moved on. */
  while (!TAILQ_EMPTY(&owner->registrations)) opd_registry_drop(TAILQ_FIRST(&owner->registrations));
}

/* Finds or lists the operator that `schema` defines. A new one takes over the schema. */
static opd_status operator_for(const opd_owner *owner, opd_schema *schema, bool is_program,
                               opd_operator **out, opd_error *err) {
  if (!is_program &&
      strncmp(schema->name, OPD_PROGRAM_NAMESPACE, strlen(OPD_PROGRAM_NAMESPACE)) == 0)
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s: the namespace 'program' is for `load`",
                    schema->name);
  if (is_aten(schema->name) && owner != &daemon_owner)
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s: the namespace 'aten' is the daemon's",
                    schema->name);
  opd_family *family = find_family(schema->name);
  *out = family ? find_overload(family, schema->name) : NULL;
  if (!*out) return list_operator(family, schema, out, err);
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
  *made = (opd_registration){.refs = 1, .built_in = true, .op = (*out)->op, .key = OPD_KEY_Program};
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
  const char *why =
      proposal->override || owner == &daemon_owner ? NULL : why_override(owner, proposal);
  if (why)
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s: registering at %s needs 'override': %s", name,
                    opd_key_name(proposal->key), why);
  opd_registration *added;
  OPD_TRY(new_registration(owner, sizeof *added, &added, err));
  added->op = op;
  added->key = proposal->key;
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
