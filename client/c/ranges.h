/* ranges.h: moves a large tensor's elements piece by piece, with a few pieces under way at a time.
 * The caller has entered the client, and knows that both sides have the same dtype and count. */
#ifndef OPD_RANGES_H
#define OPD_RANGES_H

#include "handle.h"

/* `local` may have any strides. */
opd_status opd_ranges_write(const opd_tensor *remote, const opd_tensor *local, opd_error *err);

/* `elements` get them in row-major order. */
opd_status opd_ranges_read(const opd_tensor *remote, void *elements, opd_error *err);

/* Fills a uint8 tensor from the start of an open file. */
opd_status opd_ranges_write_file(const opd_tensor *remote, int file, opd_error *err);

#endif
