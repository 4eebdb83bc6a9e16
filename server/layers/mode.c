#include "mode.h"

#include <stdio.h>

#include "call.h"
#include "cpu_fallback.h"
#include "own_key.h"
#include "privacy.h"

typedef struct {
  opd_registration held;
  opd_map_node by_name;
  opd_map handlers; /* by the operator's name, or "" for the one that serves the rest */
  char name[OPD_MAX_LAYER_NAME + 1];
} mode;

typedef struct {
  opd_registration held;
  mode *mode;
  opd_map_node by_op;
  char name[128];
  char op[];
} handler;

static opd_map modes;

size_t opd_mode_count(void) { return modes.count; }
const char *opd_mode_name(const opd_registration *held) { return ((const mode *)held)->name; }

static handler *as_handler(opd_map_node *node) {
  return node ? OPD_CONTAINER(node, handler, by_op) : NULL;
}

static handler *find_handler(const mode *m, const char *op) {
  return as_handler(opd_map_find_name(&m->handlers, op, strlen(op)));
}

/* Modes */

static void end_mode(opd_registration *held) {
  mode *m = (mode *)held;
  for (opd_map_node *node = opd_map_next(&m->handlers, NULL), *next; node; node = next) {
    next = opd_map_next(&m->handlers, node);
    opd_registry_drop(&as_handler(node)->held);
  }
  opd_map_clear(&m->handlers);
  opd_map_remove(&modes, &m->by_name);
  if (!modes.count) opd_map_clear(&modes);
}

opd_status opd_mode_create(opd_owner *owner, const char *name, opd_registration **out,
                           opd_error *err) {
  OPD_TRY(opd_check_layer_name(name, err));
  size_t len = strlen(name);
  opd_map_node *taken = opd_map_find_name(&modes, name, len);
  opd_registration *old = taken ? &OPD_CONTAINER(taken, mode, by_name)->held : NULL;
  if (old && !opd_privacy_displaces(opd_owner_user(owner), old))
    return opd_fail(err, OPD_ALREADY_EXISTS, "a mode is already called '%s'", name);
  if (old) opd_registry_drop(old);
  OPD_TRY(opd_registry_hold(owner, OPD_A_MODE, sizeof(mode), end_mode, out, err));
  mode *m = (mode *)*out;
  opd_map_add_name(&modes, &m->by_name, memcpy(m->name, name, len + 1), len);
  return OPD_OK;
}

opd_status opd_mode_find(const char *name, opd_registration **out, opd_error *err) {
  opd_map_node *node = opd_map_find_name(&modes, name, strlen(name));
  if (!node) return opd_fail(err, OPD_NOT_FOUND, "unknown mode '%.100s'", name);
  *out = &OPD_CONTAINER(node, mode, by_name)->held;
  return OPD_OK;
}

const opd_registration *opd_mode_next(const opd_registration *held) {
  opd_map_node *node = opd_map_next(&modes, held ? &((const mode *)held)->by_name : NULL);
  return node ? &OPD_CONTAINER(node, mode, by_name)->held : NULL;
}

/* Handlers */

static void end_handler(opd_registration *held) {
  handler *h = (handler *)held;
  opd_map_remove(&h->mode->handlers, &h->by_op);
}

const char *opd_mode_of_handler(const opd_registration *held, bool *for_any) {
  if (held->end != end_handler) return NULL;
  const handler *h = (const handler *)held;
  *for_any = !*h->op;
  return h->mode->name;
}

opd_status opd_mode_add_handler(opd_owner *owner, const char *mode_name, const char *name,
                                const opd_proposal *proposal, opd_registration **out,
                                opd_error *err) {
  opd_registration *held;
  OPD_TRY(opd_mode_find(mode_name, &held, err));
  mode *m = (mode *)held;
  if (held->owner != owner)
    return opd_fail(err, OPD_PERMISSION_DENIED, "the mode '%s' is another client's", m->name);
  if (proposal->key != OPD_KEY_Python || !proposal->kernel || proposal->kernel == &opd_cpu_fallback)
    return opd_invalid(err, "a handler of a mode has the key 'Python' and the kind 'kernel'");
  const char *op = proposal->op ? proposal->op->schema->name : "";
  const handler *first = find_handler(m, op);
  if (first)
    return opd_fail(err, OPD_ALREADY_EXISTS,
                    "the mode '%s' already handles %s with '%s', so it cannot take '%.127s'",
                    m->name, *op ? op : "every operator", first->name, name);
  size_t len = strlen(op);
  OPD_TRY(
      opd_registry_hold(owner, OPD_A_HANDLER, sizeof(handler) + len + 1, end_handler, out, err));
  handler *h = (handler *)*out;
  h->held.key = OPD_KEY_Python;
  h->held.kernel = proposal->kernel;
  h->held.inline_limit = proposal->inline_limit;
  h->mode = m;
  (void)snprintf(h->name, sizeof h->name, "%s", name);
  opd_map_add_name(&m->handlers, &h->by_op, memcpy(h->op, op, len + 1), len);
  return OPD_OK;
}

/* The fallback at Python */

opd_status opd_modes_choose(opd_scope *scope, const opd_operator *op, const opd_choice *from,
                            opd_choice *out, opd_error *err) {
  if (scope->modes)
    scope->exclude = opd_keyset_union(scope->exclude, opd_keyset_above(OPD_KEY_Python));
  while (scope->modes) {
    const mode *m = (const mode *)scope->modes->layer;
    scope->modes = scope->modes->next;
    if (!m->held.owner) return opd_fail(err, OPD_UNAVAILABLE, "the mode '%s' has ended", m->name);
    handler *h = find_handler(m, op->schema->name);
    if (!h) h = find_handler(m, "");
    if (h) {
      *out = (opd_choice){&h->held, from->key, from->keys};
      return OPD_OK;
    }
  }
  *out = opd_choose_below(scope, op, from);
  return OPD_OK;
}

static opd_status run_newest(opd_ctx *cx, const opd_value *args, opd_value *results) {
  const opd_call *call = opd_call_of(cx);
  opd_scope scope = call->scope;
  opd_choice next;
  OPD_TRY(opd_modes_choose(&scope, call->op, &call->chosen, &next, cx->err));
  return opd_dispatch_to(&scope, call->op, next, args, results, cx->err);
}

const opd_kernel opd_modes_fallback = {run_newest};

opd_status opd_modes_register(opd_error *err) {
  opd_registration *added;
  opd_proposal proposal = {.key = OPD_KEY_Python, .kernel = &opd_modes_fallback};
  return opd_registry_add(opd_registry_daemon(), &proposal, &added, err);
}
