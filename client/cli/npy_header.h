/* npy_header.h: the header of a .npy file, which is a Python dictionary as text. */
#ifndef OPCTL_NPY_HEADER_H
#define OPCTL_NPY_HEADER_H

#include "opd/tensor.h"

typedef struct {
  opd_dtype dtype; /* bfloat16 for any opaque elements of two bytes, as ml_dtypes saves it */
  bool big_endian;
  bool fortran_order;
  size_t ndim;
  int64_t size[OPD_MAX_DIMS];
} opctl_npy_header;

opd_status opctl_npy_header_parse(const char *text, opctl_npy_header *out, opd_error *err);

/* NumPy's code for a dtype, with no byte order, as in "f4". */
const char *opctl_npy_code(opd_dtype dtype);

#endif
