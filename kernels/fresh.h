/* fresh.h: how factories and copies make their results. As with opd_tensor_new, `*out` is the
 * caller's to release even after a failure. */
#ifndef OPD_FRESH_H
#define OPD_FRESH_H

#include "geometry.h"

/* The arguments that every factory has: as parameters, passed on, as kinds and in a schema. */
#define OPD_OPTIONS opd_dtype dtype, opd_layout layout, opd_device device, const bool *pin_memory
#define OPD_SAME_OPTIONS dtype, layout, device, pin_memory
#define OPD_OPTION_KINDS OptScalarType, OptLayout, OptDevice, OptBool
#define OPD_OPTIONS_WITH(default_dtype)          \
  "ScalarType? dtype=" default_dtype             \
  ", Layout? layout=None, Device? device=None, " \
  "bool? pin_memory=None"
#define OPD_OPTION_SCHEMA OPD_OPTIONS_WITH("None")
#define OPD_LIKE_SCHEMA OPD_OPTION_SCHEMA ", MemoryFormat? memory_format=None"

/* Checks the options, and fills in a missing dtype. Then `*device` is where the result belongs. */
opd_status opd_settle_options(opd_ctx *cx, opd_dtype default_dtype, opd_dtype *dtype,
                              opd_layout layout, opd_device *device, const bool *pin_memory);

/* An uninitialised tensor of the argument `size`, by default of float32. */
opd_status opd_fresh_sized(opd_ctx *cx, opd_ints size, OPD_OPTIONS, opd_format format,
                           opd_tensor **out);

/* An uninitialised, dense tensor that is like `self` in all that the other arguments leave open. */
opd_status opd_fresh_like(opd_ctx *cx, const opd_tensor *self, OPD_OPTIONS, opd_format format,
                          opd_tensor **out);
static inline opd_status opd_fresh_twin(opd_ctx *cx, const opd_tensor *self, opd_format format,
                                        opd_tensor **out) {
  return opd_fresh_like(cx, self, OPD_NO_DTYPE, OPD_NO_LAYOUT, OPD_NO_DEVICE, NULL, format, out);
}

/* A tensor of any geometry. Its elements are uninitialised, and the rest of its storage is zeros.
 */
opd_status opd_fresh_padded(opd_ctx *cx, opd_dtype dtype, const opd_geometry *g, opd_tensor **out);

/* Sets every element to a Scalar, with no checks. On Meta it does nothing. */
opd_status opd_fill(opd_ctx *cx, const opd_tensor *t, opd_value value);

#endif
