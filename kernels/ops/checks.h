/* checks.h: the argument checks that all families of operators share. `name` is the argument's name
 * in the schema, and a failure's message starts with it. */
#ifndef OPD_OPS_CHECKS_H
#define OPD_OPS_CHECKS_H

#include "opd/value.h"

/* Refuses an argument: `return opd_bad_argument(err, "step", "must not be 0")`. */
#define opd_bad_argument(err, name, ...)                  \
  (opd_error_set(err, OPD_INVALID_ARGUMENT, __VA_ARGS__), \
   opd_error_prefix(err, "argument '%s'", name), OPD_INVALID_ARGUMENT)

/* Turns a dimension that may count from the end into one from 0. As in PyTorch, a tensor with no
 * dimensions takes 0 and -1, and both give 0. */
opd_status opd_wrap_dim(const char *name, int64_t dim, int ndim, int *out, opd_error *err);

/* Refuses a result of more than OPD_MAX_DIMS dimensions. */
opd_status opd_expect_rank_fits(const char *name, size_t ndim, opd_error *err);

opd_status opd_expect_ndim(const char *name, const opd_tensor *t, int ndim, opd_error *err);
opd_status opd_expect_sizes(const char *name, const opd_tensor *t, size_t ndim, const int64_t *size,
                            opd_error *err);
opd_status opd_expect_dtype(const char *name, const opd_tensor *t, opd_dtype dtype, opd_error *err);
opd_status opd_expect_float(const char *name, const opd_tensor *t, opd_error *err);
opd_status opd_expect_not_bool(const char *name, const opd_tensor *t, opd_error *err);

/* A Scalar, ready for a loop: a float dtype's loop reads `real`, any other's `integer`. */
typedef struct {
  int64_t integer;
  double real;
} opd_scalar;

/* Converts a Scalar to the nearest value of `dtype`, and refuses one that overflows it. As in
 * PyTorch, a fraction is cut off for an integer dtype, and the integers -255 to -1 wrap in uint8.
 */
opd_status opd_scalar_cast(const char *name, const opd_value *scalar, opd_dtype dtype,
                           opd_scalar *out, opd_error *err);

#endif
