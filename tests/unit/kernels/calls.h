/* calls.h: shorthand for calling built-in operators in tests, and for what they should give. */
#ifndef OPD_TESTS_KERNELS_CALLS_H
#define OPD_TESTS_KERNELS_CALLS_H

#include "support.h"

/* CALL("add.Tensor", TENSOR(a), TENSOR(b), INT(1)), with the context in `cx`. */
#define CALL(op, ...) test_call(cx, "aten::" op, (opd_value[]){__VA_ARGS__})
#define TENSOR opd_value_tensor
#define INT opd_value_int
#define REAL opd_value_float
#define TEXT opd_value_string
#define NONE opd_value_none()
#define NO opd_value_bool(false)
#define INTS(...) \
  opd_value_ints((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define STRIDES(...) ((int64_t[]){__VA_ARGS__})
#define VALUES(...) sizeof((double[]){__VA_ARGS__}) / sizeof(double), ((double[]){__VA_ARGS__})

#define FOR_EACH_DTYPE(dtype) for (opd_dtype dtype = OPD_BOOL; (dtype) < OPD_DTYPE_END; (dtype)++)

#define assert_refused(result, why)               \
  do {                                            \
    assert_null(result);                          \
    assert_string_equal(cx->err->message, (why)); \
  } while (0)

/* A kept tensor of one dimension: test_vector(cx, OPD_F32, VALUES(1, 2)). */
opd_tensor *test_vector(opd_ctx *cx, opd_dtype dtype, size_t count, const double *values);

/* A kept tensor with no dimensions. */
opd_tensor *test_scalar(opd_ctx *cx, opd_dtype dtype, double value);

/* A kept view of the storage of `base`. */
opd_tensor *test_view(opd_ctx *cx, const opd_tensor *base, size_t ndim, const int64_t *size,
                      const int64_t *stride, int64_t offset);

/* `geometry` is the shape, strides and offset, as in "[2, 3] [3, 1] 0". */
void assert_geometry(const opd_tensor *tensor, const char *geometry);

/* The values are in row-major order. NaN equals NaN. */
void assert_elements(const opd_tensor *tensor, opd_dtype dtype, size_t count, const double *values);

#endif
