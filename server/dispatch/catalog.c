#include "catalog.h"

#include <stdlib.h>

#include "backend_select.h"
#include "coerce.h"
#include "limit.h"
#include "pace.h"

static const char ATEN[] = "aten::";

static opd_map families; /* by name, less "aten::" */
static size_t operator_count;

/* An operator stays here until it is freed, so that a walk can go on from one that was removed. */
static LIST_HEAD(, opd_operator) all;

size_t opd_registry_operator_count(void) { return operator_count; }

/* Names */

bool opd_catalog_is_aten(const char *name) { return strncmp(name, ATEN, sizeof ATEN - 1) == 0; }

static opd_bytes family_name(const char *name) {
  if (opd_catalog_is_aten(name) && !strchr(name + sizeof ATEN - 1, ':')) name += sizeof ATEN - 1;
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

opd_operator *opd_registry_next_operator(const opd_operator *op) {
  opd_operator *next = op ? LIST_NEXT(op, in_all) : LIST_FIRST(&all);
  while (next && !next->family) next = LIST_NEXT(next, in_all);
  return next;
}

opd_operator *opd_registry_walk(opd_operator *op) {
  opd_pace();
  opd_operator *next = opd_registry_next_operator(op);
  if (next) opd_operator_retain(next);
  if (op) opd_operator_release(op);
  return next;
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
  LIST_REMOVE(op, in_all);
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
  LIST_INSERT_HEAD(&all, op, in_all);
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

opd_status opd_catalog_enter(opd_schema *schema, opd_operator **out, opd_error *err) {
  opd_family *family = find_family(schema->name);
  bool is_program =
      strncmp(schema->name, OPD_PROGRAM_NAMESPACE, strlen(OPD_PROGRAM_NAMESPACE)) == 0;
  /* A program that replaces another is listed behind it, until that one is dropped. */
  *out = family && !is_program ? find_overload(family, schema->name) : NULL;
  return *out ? OPD_OK : list_operator(family, schema, out, err);
}

void opd_catalog_remove(opd_operator *op) {
  opd_family *family = op->family;
  TAILQ_REMOVE(&family->overloads, op, in_family);
  operator_count--;
  op->family = NULL;
  opd_operator_release(op);
  if (--family->count) return;
  opd_map_remove(&families, &family->by_name);
  if (!families.count) opd_map_clear(&families);
  free(family);
}
