/* rights.h: who a client is, and what that lets it do. SECURITY.md has the trust model.
 *
 * The daemon's own user and root are owners, count as one user, and have every right. Anyone else
 * is a guest, and has the rights that --allow gave. These never change once the daemon runs. */
#ifndef OPD_RIGHTS_H
#define OPD_RIGHTS_H

#include <stdbool.h>
#include <stdint.h>

#include "opd/status.h"

/* One of these, or the uid of a guest on the Unix socket. */
typedef uint32_t opd_user;
#define OPD_OWNERS ((opd_user)0)
#define OPD_TCP_USER ((opd_user)UINT32_MAX)

typedef enum { OPD_RIGHT_OVERRIDE, OPD_RIGHT_WATCH, OPD_RIGHT_REPLACE, OPD_RIGHT_COUNT } opd_right;
extern const char *const opd_right_names[OPD_RIGHT_COUNT];

/* Gives guests the rights in a list such as "watch,replace". */
opd_status opd_rights_allow(const char *list, opd_error *err);

bool opd_user_has(opd_user user, opd_right right);

/* A user needs no right over what is its own. */
static inline bool opd_user_reaches(opd_user user, opd_user other, opd_right right) {
  return user == other || opd_user_has(user, right);
}

/* Fails with the formatted cause, followed by the flag that would allow it. */
#define opd_deny(err, right, ...) \
  (opd_rights_explain(err, right, __VA_ARGS__), OPD_PERMISSION_DENIED)
void opd_rights_explain(opd_error *err, opd_right right, const char *format, ...) OPD_PRINTF(3);

#endif
