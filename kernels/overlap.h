/* overlap.h: whether writing one tensor changes another, or itself. It is judged by address, since
 * two storages may cover the same bytes. */
#ifndef OPD_OVERLAP_H
#define OPD_OVERLAP_H

#include "opd/kernel.h"

typedef enum {
  OPD_APART,
  OPD_SAME_ELEMENTS, /* index for index, once `in` is broadcast, and of one dtype */
  OPD_ENTANGLED,     /* their ranges of addresses cross in some other way */
} opd_overlap;

opd_overlap opd_overlap_between(const opd_tensor *out, const opd_tensor *in);

/* Refuses the written argument `name` if two of its elements have one address. */
opd_status opd_overlap_refuse_internal(opd_ctx *cx, const char *name, const opd_tensor *t);

#endif
