/* overlap.h: whether writing one tensor changes another, or itself. It is judged by address, since
 * two storages may cover the same bytes. */
#ifndef OPD_OVERLAP_H
#define OPD_OVERLAP_H

#include "opd/tensor.h"

typedef enum {
  OPD_APART,
  OPD_SAME_ELEMENTS, /* index for index, once `in` is broadcast, and of one dtype */
  OPD_ENTANGLED,     /* their ranges of addresses cross in some other way */
} opd_overlap;

opd_overlap opd_overlap_between(const opd_tensor *out, const opd_tensor *in);

/* Refuses the written argument `name` if a stride of 0 repeats its elements, as PyTorch does. */
opd_status opd_overlap_refuse_repeats(const char *name, const opd_tensor *t, opd_error *err);

/* False if each stride steps past all that the lesser ones reach, which slicing and permuting keep.
 * Other strides have no quick test: for shape [3, 2], [2, 3] are apart and [2, 4] are not. */
bool opd_overlap_may_be_internal(const opd_tensor *t);

#endif
