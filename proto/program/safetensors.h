/* safetensors.h: finds the tensors in the bytes of a safetensors file. */
#ifndef OPD_SAFETENSORS_H
#define OPD_SAFETENSORS_H

#include "code.h"

#define OPD_PROGRAM_TENSOR "opd.program" /* what makes one a model file */

typedef struct {
  const char *name;
  opd_dtype dtype;
  size_t ndim;
  const int64_t *size;
  opd_bytes data; /* in the file, at any alignment; exactly as long as the shape needs */
} opd_stored;

typedef struct {
  const opd_stored *at; /* sorted by name */
  size_t len;
} opd_safetensors;

/* Checks the whole header, which it reads once, and none of the data. The result is in `arena`. */
opd_status opd_safetensors_read(opd_arena *arena, opd_bytes file, opd_pacer *pacer,
                                opd_safetensors *out, opd_error *err);

const opd_stored *opd_safetensors_find(const opd_safetensors *file, const char *name); /* or NULL */

#endif
