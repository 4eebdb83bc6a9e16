/* mode.h: named tables of handlers, which callers stack under the Python key. A mode and each of
 * its handlers is a registration that is held apart. */
#ifndef OPD_MODE_H
#define OPD_MODE_H

#include "choice.h"

opd_status opd_modes_register(opd_error *err); /* opd_modes_fallback, at Python */
extern const opd_kernel opd_modes_fallback;

opd_status opd_mode_create(opd_owner *owner, const char *name, opd_registration **out,
                           opd_error *err);
opd_status opd_mode_find(const char *name, opd_registration **out, opd_error *err);
const char *opd_mode_name(const opd_registration *held);
size_t opd_mode_count(void);
const opd_registration *opd_mode_next(const opd_registration *held); /* with NULL, the first */

/* If `held` is a handler, gives its mode's name and says whether it is for any operator. Else NULL.
 */
const char *opd_mode_of_handler(const opd_registration *held, bool *for_any);

/* `name` is what messages call the handler. */
opd_status opd_mode_add_handler(opd_owner *owner, const char *mode_name, const char *name,
                                const opd_proposal *proposal, opd_registration **out,
                                opd_error *err);

/* Where the fallback goes on from `from`: to the newest mode that has a handler for `op`, or else
 * below. Makes `scope` what that kernel runs in. */
opd_status opd_modes_choose(opd_scope *scope, const opd_operator *op, const opd_choice *from,
                            opd_choice *out, opd_error *err);

#endif
