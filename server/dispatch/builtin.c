#include "builtin.h"

#include "impls.h"
#include "registry.h"
#include "tally.h"

/* Libraries are held to a client's rules, so that a table means the same in a host. */
static opd_owner libraries = {TAILQ_HEAD_INITIALIZER(libraries.registrations),
                              .identity.kind = OPD_A_LIBRARY};

static opd_status define(void *owner, const char *schema, opd_error *err) {
  opd_registration *added;
  return opd_registry_define(owner, opd_value_string(schema).string, &added, err);
}

static opd_status add(void *owner, const opd_impl *row, const char *op, const char *key,
                      opd_error *err) {
  opd_registration *added;
  opd_proposal proposal = {.kernel = row->kernel,
                           .override = row->override,
                           .in_daemon = true,
                           .mixes_devices = row->mixes_devices};
  OPD_TRY(opd_registry_find(op, &proposal.op, err));
  if (!opd_key_parse(key, strlen(key), &proposal.key))
    return opd_fail(err, OPD_NOT_FOUND, "unknown key '%s'", key);
  return opd_registry_add(owner, &proposal, &added, err);
}

static opd_status register_table(opd_owner *owner, const opd_impl *table, opd_error *err) {
  return opd_impls_visit(table, &(opd_impls_visitor){define, add, owner}, err);
}

opd_status opd_builtins_register(const opd_impl *const *families, opd_error *err) {
  /* A key above the backends does nothing until someone registers at it. */
  for (opd_key key = 0; key < OPD_KEY_COUNT; key++) {
    opd_registration *added;
    if (opd_key_is_runtime(key) && !opd_key_is_backend(key))
      OPD_TRY(opd_registry_add(opd_registry_daemon(), &(opd_proposal){.key = key}, &added, err));
  }
  for (; *families; families++) OPD_TRY(opd_builtins_add(*families, err));
  return OPD_OK;
}

opd_status opd_builtins_add(const opd_impl *table, opd_error *err) {
  return register_table(opd_registry_daemon(), table, err);
}

opd_status opd_builtins_load(const char *path, opd_error *err) {
  const opd_impl *table;
  OPD_TRY(opd_impls_load(path, &table, err));
  return register_table(&libraries, table, err);
}

size_t opd_builtins_loaded_count(void) { return libraries.count; }

void opd_builtins_drop(void) {
  opd_owner_drop_all(&libraries);
  opd_owner_drop_all(opd_registry_daemon());
  opd_tallies_drop();
}
