#include "shelf.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "limit.h"
#include "log.h"
#include "privacy.h"

static opd_owner published = {TAILQ_HEAD_INITIALIZER(published.registrations)};

size_t opd_shelf_published_count(void) { return published.count; }
void opd_shelf_clear(void) { opd_owner_drop_all(&published); }

static opd_registration *definition_of(const opd_operator *op) {
  return LIST_FIRST(&op->stacks[OPD_KEY_Undefined]);
}

bool opd_shelf_is_published(const opd_operator *op) {
  return definition_of(op)->owner == &published;
}

static opd_status find(const char *name, opd_operator **out, opd_error *err) {
  size_t skipped = strlen(OPD_PROGRAM_NAMESPACE);
  if (strncmp(name, OPD_PROGRAM_NAMESPACE, skipped) == 0) name += skipped;
  char full[sizeof OPD_PROGRAM_NAMESPACE + OPD_MAX_PROGRAM_NAME + 1];
  (void)snprintf(full, sizeof full, OPD_PROGRAM_NAMESPACE "%s", name);
  if (opd_registry_find(full, out, err) == OPD_OK) return OPD_OK;
  return opd_fail(err, OPD_NOT_FOUND, "unknown program '%.200s'", name);
}

opd_status opd_shelf_find(opd_user user, const char *name, opd_program **out, opd_error *err) {
  opd_operator *op;
  OPD_TRY(find(name, &op, err));
  OPD_TRY(opd_privacy_check_use(user, op->body, "program", op->schema->name, err));
  *out = opd_program_of(op->body);
  return OPD_OK;
}

static opd_status check_may_unpublish(opd_user user, const opd_operator *op, opd_error *err) {
  if (opd_user_reaches(user, definition_of(op)->user, OPD_RIGHT_REPLACE)) return OPD_OK;
  return opd_deny(err, OPD_RIGHT_REPLACE, "another user published %s", op->schema->name);
}

opd_status opd_shelf_check_name(opd_user user, const char *name, opd_shelving how, opd_error *err) {
  size_t len = 0;
  while (isalnum((unsigned char)name[len]) || name[len] == '_') len++;
  if (len > OPD_MAX_PROGRAM_NAME)
    return opd_refuse(err, max_program_name, OPD_INVALID_ARGUMENT,
                      "expected a name of up to %d bytes, got '%.200s'", OPD_MAX_PROGRAM_NAME,
                      name);
  if (!isalpha((unsigned char)*name) || name[len])
    return opd_invalid(err,
                       "expected a name of up to %d letters, digits and '_' that starts with a "
                       "letter, got '%.200s'",
                       OPD_MAX_PROGRAM_NAME, name);
  opd_operator *op;
  if (find(name, &op, err) != OPD_OK) return OPD_OK;
  if (opd_shelf_is_published(op) && how == OPD_REPLACING) return check_may_unpublish(user, op, err);
  if (opd_privacy_displaces(user, definition_of(op))) return OPD_OK;
  return opd_fail(
      err, OPD_ALREADY_EXISTS, "a program is already called '%s'; %s", name,
      opd_shelf_is_published(op) ? "'replace' takes its place" : "it is a client's own");
}

opd_status opd_shelf_unpublish(opd_user user, const char *name, opd_error *err) {
  opd_operator *op;
  OPD_TRY(find(name, &op, err));
  if (!opd_shelf_is_published(op))
    return opd_fail(err, OPD_PERMISSION_DENIED, "%s is not published; it ends by `unregister`",
                    op->schema->name);
  OPD_TRY(check_may_unpublish(user, op, err));
  opd_log(unpublished, opd_log_text("name", name), OPD_LOG_USER(user));
  opd_registry_drop(definition_of(op));
  return OPD_OK;
}

/* The old program goes only once the new one stands. */
static opd_status define(opd_owner *owner, const char *name, const char *text, opd_program *program,
                         opd_registration **definition, opd_error *err) {
  opd_proposal body = {0};
  opd_program_propose(program, &body);
  OPD_TRY(
      opd_registry_define_program(owner, opd_value_string(text).string, &body, definition, err));
  opd_operator *oldest;
  if (find(name, &oldest, err) == OPD_OK && oldest != (*definition)->op)
    opd_registry_drop(definition_of(oldest));
  return OPD_OK;
}

opd_status opd_shelf_add(opd_owner *owner, const char *name, opd_program *program, opd_shelving how,
                         opd_registration **definition, opd_error *err) {
  static int64_t unnamed;
  char picked[24];
  if (name) {
    OPD_TRY(opd_shelf_check_name(opd_owner_user(owner), name, how, err));
  } else {
    (void)snprintf(picked, sizeof picked, "_%" PRId64, ++unnamed);
    name = picked;
  }
  char *text;
  if (asprintf(&text, OPD_PROGRAM_NAMESPACE "%s%s", name, opd_program_code(program)->signature) < 0)
    return opd_no_memory(err);
  opd_status status =
      define(how == OPD_PRIVATE ? owner : &published, name, text, program, definition, err);
  free(text);
  if (status != OPD_OK || how == OPD_PRIVATE) return status;
  (*definition)->user = opd_owner_user(owner);
  (*definition)->op->body->is_published = true;
  opd_log(published, opd_log_text("name", name), OPD_LOG_USER(opd_owner_user(owner)));
  return OPD_OK;
}
