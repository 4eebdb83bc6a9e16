/* npy.h: tensors in NumPy's .npy files. The path "-" is the standard input or output. */
#ifndef OPCTL_NPY_H
#define OPCTL_NPY_H

#include <stdio.h>

#include "arena.h"

/* Reads a file or a pipe to its end. The tensor lives in the arena, and has the strides of the
 * file's order. Opaque elements of two bytes are refused unless they are known to be `bfloat16`. */
opd_status opctl_npy_load(const char *path, bool bfloat16, opd_arena *arena, opd_tensor **out,
                          opd_error *err);

/* Writes a contiguous local tensor, and leaves a failure in the stream's error flag. NumPy has no
 * bfloat16, so that goes as float32, which holds each of its values exactly. */
void opctl_npy_write(FILE *to, const opd_tensor *tensor);

#endif
