/* readable.h: results for people, who would rather not decode base64. */
#ifndef OPD_PB_READABLE_H
#define OPD_PB_READABLE_H

#include "arena.h"

/* Copies `value` with nested lists as `values` in place of each tensor's `data`. */
opd_status opd_pb_readable(opd_arena *arena, const opd_value *value, opd_value *out,
                           opd_error *err);

#endif
