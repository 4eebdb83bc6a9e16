/* The method `layers`, which says what keys, names of backends and modes exist, and whose. */
#include "answer.h"
#include "method.h"
#include "mode.h"
#include "own_key.h"

static void add(opd_answer *a, opd_value *list, const char *kind, const char *name, opd_key key,
                const opd_owner *owner, bool everyone) {
  opd_answer_append(
      a, list,
      OPD_RECORD(a, {"kind", opd_value_string(kind)}, {"name", opd_value_string(name)},
                 {"key", opd_value_string(opd_key_name(key))},
                 {"everyone", opd_value_bool(everyone)},
                 {"owner", opd_answer_identity(a, &owner->identity)}));
}

static opd_status layers(opd_request *request, opd_context *context, opd_value *result) {
  opd_answer a = {request->message.arena, .reader = &request->client->owner};
  opd_keyset included = opd_scope_default(NULL, NULL).include;
  opd_key keys[OPD_SLOT_COUNT];
  *result = OPD_EMPTY_LIST;
  for (size_t i = opd_keyset_members(opd_keyset_full(), keys); i-- > 0;) {
    opd_key key = keys[i];
    const opd_owner *holder = opd_own_key_owner(key);
    add(&a, result, "key", opd_key_name(key), key,
        opd_key_is_own(key) ? holder : opd_registry_daemon(), opd_keyset_has(included, key));
    if (holder && !opd_key_is_own(key))
      add(&a, result, "backend", opd_device_nickname(opd_key_device(key)), key, holder, false);
    for (const opd_registration *mode = NULL;
         key == OPD_KEY_Python && (mode = opd_mode_next(mode));)
      add(&a, result, "mode", opd_mode_name(mode), key, mode->owner, false);
  }
  return opd_answer_check(&a, context->cx.err);
}

const opd_method opd_method_layers = {"layers", layers};
