#include "builtin.h"

#include "registry.h"

static opd_status register_impl(const opd_impl *impl, opd_error *err) {
  opd_registration *added;
  opd_bytes schema = {impl->schema, strlen(impl->schema)};
  OPD_TRY(opd_registry_define(opd_registry_daemon(), schema, &added, err));
  opd_proposal proposal = {
      .op = added->op, .kernel = impl->kernel, .mixes_devices = impl->mixes_devices};
  for (const char *at = impl->keys; *at; at += strspn(at, " ")) {
    size_t len = strcspn(at, " ");
    if (!opd_key_parse(at, len, &proposal.key))
      return opd_fail(err, OPD_NOT_FOUND, "%s: unknown key '%.*s'", proposal.op->schema->name,
                      (int)len, at);
    OPD_TRY(opd_registry_add(opd_registry_daemon(), &proposal, &added, err));
    at += len;
  }
  return OPD_OK;
}

opd_status opd_builtins_register(const opd_impl *const *families, opd_error *err) {
  /* A key above the backends does nothing until someone registers at it. */
  for (opd_key key = 0; key < OPD_KEY_COUNT; key++) {
    opd_registration *added;
    if (opd_key_is_runtime(key) && !opd_key_is_backend(key))
      OPD_TRY(opd_registry_add(opd_registry_daemon(), &(opd_proposal){.key = key}, &added, err));
  }
  for (; *families; families++)
    for (const opd_impl *impl = *families; impl->schema; impl++) OPD_TRY(register_impl(impl, err));
  return OPD_OK;
}

void opd_builtins_drop(void) { opd_owner_drop_all(opd_registry_daemon()); }
