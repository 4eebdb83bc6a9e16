/* privacy.h: the rules that keep users apart.
 *
 * Note [Confined users]: a user without the right `override` is confined. Then:
 *
 * 1. Its kernels and private programs run only for its own calls. This is checked as each kernel is
 *    about to run, so it holds however a call got there, and a name that it took first gains it
 *    nothing.
 * 2. It registers only on its own operators and keys, so it can't make others' calls fail either.
 * 3. It uses no other user's keys, modes or private programs, and the layers that it put on a call
 *    don't follow that call into the work of another user's kernel.
 * 4. Its names give way to a user who is not confined.
 *
 * A published program runs for anyone, as that caller's: rule 1 leaves it no way to its publisher.
 */
#ifndef OPD_PRIVACY_H
#define OPD_PRIVACY_H

#include "registry.h"
#include "runtime.h"

/* Rule 1, for a kernel that is not `user`'s. */
opd_status opd_privacy_check_kernel(opd_user user, const opd_registration *kernel, opd_error *err);

/* Rule 2. To define in a name, and to register. The first applies rule 4 as well. */
opd_status opd_privacy_claim_operator(opd_user user, const char *name, opd_error *err);
opd_status opd_privacy_check_proposal(opd_user user, const opd_proposal *proposal, opd_error *err);
/* For what always touches everyone, which `what` describes. */
opd_status opd_privacy_check_shared(opd_user user, const char *what, opd_error *err);

/* Rule 3. `kind` and `name` say what `thing` is. */
bool opd_privacy_may_use(opd_user user, const opd_registration *thing);
opd_status opd_privacy_check_use(opd_user user, const opd_registration *thing, const char *kind,
                                 const char *name, opd_error *err);
/* Keys that the call `had` already are not checked. */
opd_status opd_privacy_check_keys(opd_user user, opd_keyset named, opd_keyset had, opd_error *err);
/* For the new calls that a kernel of `user`'s makes. A redispatch is still its caller's call. */
void opd_privacy_hand_over(opd_scope *scope, opd_user user);

/* Rule 4. Whether `user` may end `held` to take its name or place. */
bool opd_privacy_displaces(opd_user user, const opd_registration *held);

#endif
