#include "own_key.h"

#include <ctype.h>

#include "limit.h"
#include "privacy.h"
#include "runtime.h"

typedef struct {
  opd_registration held; /* its `key` is the one created or named */
  char name[OPD_MAX_LAYER_NAME + 1];
} holder;

static opd_registration *holders[OPD_KEY_COUNT];
static size_t count;

const opd_owner *opd_own_key_owner(opd_key key) {
  return holders[key] ? holders[key]->owner : NULL;
}
const opd_registration *opd_own_key_holder(opd_key key) { return holders[key]; }
size_t opd_own_key_count(void) { return count; }

opd_status opd_check_layer_name(const char *name, opd_error *err) {
  size_t len = 0;
  while (isalnum((unsigned char)name[len]) || (name[len] && strchr("_.-", name[len]))) len++;
  if (len > OPD_MAX_LAYER_NAME)
    return opd_refuse(err, max_layer_name, OPD_INVALID_ARGUMENT,
                      "expected a name of up to %d bytes, got '%.100s'", OPD_MAX_LAYER_NAME, name);
  if (isalpha((unsigned char)*name) && !name[len]) return OPD_OK;
  return opd_invalid(err,
                     "expected a name of up to %d letters, digits, '_', '.' and '-' that starts "
                     "with a letter, got '%.100s'",
                     OPD_MAX_LAYER_NAME, name);
}

/* Ends a key if `owner` may take its place, and says whether it did. */
static bool displace(const opd_owner *owner, opd_key key) {
  if (!holders[key] || !opd_privacy_displaces(opd_owner_user(owner), holders[key])) return false;
  opd_registry_drop(holders[key]);
  return true;
}

static opd_status claim_name(const opd_owner *owner, const char *name, opd_error *err) {
  OPD_TRY(opd_check_layer_name(name, err));
  opd_key key;
  if (opd_key_parse(name, strlen(name), &key) ? displace(owner, key) : !opd_device_parse(name))
    return OPD_OK;
  return opd_fail(err, OPD_ALREADY_EXISTS, "a key or device is already called '%s'", name);
}

static void end(opd_registration *held) {
  holders[held->key] = NULL;
  count--;
  if (!opd_key_is_own(held->key)) {
    opd_device_set_nickname(opd_key_device(held->key), NULL);
    return;
  }
  opd_scope_include_by_default(held->key, false);
  opd_registry_drop_at(held->key);
  opd_key_end(held->key);
}

static opd_status hold(opd_owner *owner, opd_key key, opd_registration **out, opd_error *err) {
  OPD_TRY(opd_registry_hold(owner, OPD_A_KEY, sizeof(holder), end, out, err));
  (*out)->key = key;
  holders[key] = *out;
  count++;
  return OPD_OK;
}

static size_t keys_of(const opd_owner *owner) {
  size_t keys = 0;
  for (opd_key key = OPD_FIRST_OWN_KEY; key < OPD_FIRST_OWN_KEY + OPD_MAX_OWN_KEYS; key++)
    keys += opd_own_key_owner(key) == owner;
  return keys;
}

opd_status opd_own_key_create(opd_owner *owner, const char *name, opd_key above, bool for_everyone,
                              opd_registration **out, opd_error *err) {
  if (for_everyone)
    OPD_TRY(opd_privacy_check_shared(opd_owner_user(owner), "a key for everyone", err));
  if (!opd_key_is_runtime(above))
    return opd_invalid(err, "%s has no priority; name a runtime key, such as Python",
                       opd_key_name(above));
  if (keys_of(owner) >= opd_limit.max_keys) return opd_past_limit(err, max_keys);
  OPD_TRY(claim_name(owner, name, err));
  if (opd_key_is_own(above) && !holders[above])
    return opd_invalid(err, "a key cannot be above the one whose name it takes");
  opd_key key;
  for (opd_key other = OPD_FIRST_OWN_KEY; !opd_key_create(name, above, &key); other++) {
    if (!opd_key_is_own(other)) return opd_past_limit(err, max_all_keys);
    if (other != above) displace(owner, other);
  }
  opd_status status = hold(owner, key, out, err);
  if (status == OPD_OK)
    opd_scope_include_by_default(key, for_everyone);
  else
    opd_key_end(key);
  return status;
}

opd_status opd_own_key_name_backend(opd_owner *owner, const char *name, opd_key key,
                                    opd_registration **out, opd_error *err) {
  OPD_TRY(opd_privacy_check_shared(opd_owner_user(owner), "naming a backend", err));
  OPD_TRY(claim_name(owner, name, err));
  if (!opd_key_is_private_backend(key))
    return opd_invalid(err, "expected a PrivateUse key, got %s", opd_key_name(key));
  if (holders[key])
    return opd_fail(err, OPD_ALREADY_EXISTS, "%s is already called '%s'", opd_key_name(key),
                    opd_device_nickname(opd_key_device(key)));
  OPD_TRY(hold(owner, key, out, err));
  opd_device_set_nickname(opd_key_device(key),
                          memcpy(((holder *)*out)->name, name, strlen(name) + 1));
  return OPD_OK;
}
