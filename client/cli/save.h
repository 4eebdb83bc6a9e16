/* save.h: writes the files that --out names, so that a failure spoils none of them. */
#ifndef OPCTL_SAVE_H
#define OPCTL_SAVE_H

#include "arena.h"

/* Writes each of `contents`, a contiguous local tensor or BYTES, to the path at the same place.
 * Files are replaced only once all are written. A pipe or a device is written as it is, and "-" is
 * the standard output. */
opd_status opctl_save(opd_list paths, const opd_value *contents, opd_arena *arena, opd_error *err);

#endif
