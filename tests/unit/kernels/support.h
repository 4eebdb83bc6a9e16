/* support.h: what the kernels' tests share: a context on the real allocator and pool, random
 * tensors, and a way to run at every capability. A helper that cannot do its job fails the test. */
#ifndef OPD_TESTS_KERNELS_SUPPORT_H
#define OPD_TESTS_KERNELS_SUPPORT_H

#include "cpu.h"
#include "kernels.h"
#include "unit.h"

/* A context for the CPU. Set its `device` to run on Meta. It can't call or redispatch. */
opd_ctx *test_ctx_new(int threads);

/* What it gives each time that a kernel reserves a series. */
#define TEST_SERIES ((opd_series){0x0123456789abcdef, 0xfedcba9876543210})

/* Releases the tensors that it keeps, and fails if any other storage is still alive. */
void test_ctx_free(opd_ctx *cx);

/* For cmocka_unit_test_setup_teardown: `*state` is a context with 3 threads. */
int test_ctx_setup(void **state);
int test_ctx_teardown(void **state);
#define KERNEL_TEST(name) cmocka_unit_test_setup_teardown(name, test_ctx_setup, test_ctx_teardown)

/* Hands a reference to the context, which keeps it until test_release_all or its own end. */
opd_tensor *test_keep(opd_ctx *cx, opd_tensor *tensor);
void test_release_all(opd_ctx *cx);

/* Runs the statement that follows once with each supported capability selected. */
#define FOR_EACH_CAPABILITY() for (int capability = 0; test_select(capability); capability++)
bool test_select(int index);

/* Two arguments, a count and an array: test_random(cx, OPD_F32, DIMS(2, 3), NULL). */
#define DIMS(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((int64_t[]){__VA_ARGS__})

/* A kept tensor on cx->device, contiguous if there is no `stride`, from the context's seeded
 * sequence. Floats lie between -1 and 1, bools are 0 or 1, and integers take any value. */
opd_tensor *test_random(opd_ctx *cx, opd_dtype dtype, size_t ndim, const int64_t *size,
                        const int64_t *stride);

/* The element at a row-major `index`, whatever the strides. test_get_int is exact for integers. */
double test_get(const opd_tensor *tensor, int64_t index);
int64_t test_get_int(const opd_tensor *tensor, int64_t index);
void test_set(opd_tensor *tensor, int64_t index, double value);

/* Runs the built-in kernel of `op`, as in "aten::add.Tensor", on all of its boxed arguments. It has
 * one result, a tensor, which the context keeps. NULL if it failed: see cx->err. */
opd_tensor *test_call(opd_ctx *cx, const char *op, const opd_value *args);

/* The same for `count` tensors, which it puts in `results`. False if it failed. */
bool test_call_many(opd_ctx *cx, const char *op, const opd_value *args, size_t count,
                    opd_tensor **results);

#endif
