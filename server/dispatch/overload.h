/* overload.h: chooses the overload that a call means. */
#ifndef OPD_OVERLOAD_H
#define OPD_OVERLOAD_H

#include "bind.h"
#include "registry.h"

/* If `name` has no overload, takes the one that fits with the fewest conversions. The unnamed one
 * wins a tie, and any other tie is an error. */
opd_status opd_overload_choose(const char *name, const opd_given *given, opd_operator **out,
                               opd_error *err);

#endif
