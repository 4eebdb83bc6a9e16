/* own_key.h: the keys that clients create, and the names that they give to backends. Each is held
 * by a registration, and ends with it. See Note [Own keys]. */
#ifndef OPD_OWN_KEY_H
#define OPD_OWN_KEY_H

#include "registry.h"

opd_status opd_own_key_create(opd_owner *owner, const char *name, opd_key above, bool for_everyone,
                              opd_registration **out, opd_error *err);
opd_status opd_own_key_name_backend(opd_owner *owner, const char *name, opd_key key,
                                    opd_registration **out, opd_error *err);

const opd_owner *opd_own_key_owner(opd_key key);         /* who created or named it, or NULL */
const opd_registration *opd_own_key_holder(opd_key key); /* what does, or NULL */
size_t opd_own_key_count(void);

/* Refuses what can't be the name of a key, a backend or a mode. */
opd_status opd_check_layer_name(const char *name, opd_error *err);

#endif
