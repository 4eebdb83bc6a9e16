/* Conversions, and the operators that copy or make tensors. */
#include <math.h>

#include "calls.h"

static opd_tensor *converted(opd_ctx *cx, opd_tensor *t, opd_dtype dtype) {
  return CALL("_to_copy", TENSOR(t), TEXT(opd_dtype_name(dtype)), NONE, NONE, NONE, NO, NONE);
}

static void every_pair_of_dtypes_converts_as_c_does(void **state) {
  enum { LENGTH = 600 };
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() FOR_EACH_DTYPE(from) FOR_EACH_DTYPE(to) {
    opd_tensor *x = test_random(cx, from, DIMS(LENGTH), NULL);
    opd_tensor *want = test_random(cx, to, DIMS(LENGTH), NULL);
    for (int i = 0; i < LENGTH; i++) {
      test_set(x, i, (i - 300) * 7.3);
      test_set(want, i, test_get(x, i));
    }
    assert_memory_equal(converted(cx, x, to)->data, want->data, opd_tensor_bytes(want));
    test_release_all(cx);
  }
}

static void floats_out_of_range_convert_alike_in_every_build(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_BF16; dtype <= OPD_F64; dtype++) {
    opd_tensor *x = test_vector(cx, dtype, VALUES(NAN, INFINITY, 0x1p31, 0x1p63));
    assert_elements(converted(cx, x, OPD_I64), OPD_I64, VALUES(-0x1p63, -0x1p63, 0x1p31, -0x1p63));
    assert_elements(converted(cx, x, OPD_I32), OPD_I32, VALUES(-0x1p31, -0x1p31, -0x1p31, -0x1p31));
    assert_elements(converted(cx, x, OPD_U8), OPD_U8, VALUES(0, 0, 0, 0));
    assert_elements(converted(cx, x, OPD_BOOL), OPD_BOOL, VALUES(1, 1, 1, 1));
  }
}

static void a_clone_is_dense_in_the_format_asked_for(void **state) {
  opd_ctx *cx = *state;
  opd_value gaps = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3), STRIDES(2, 10)));
  opd_value images = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3, 4, 5), NULL));
  assert_geometry(CALL("clone", gaps, NONE), "[2, 3] [1, 2] 0");
  assert_geometry(CALL("clone", gaps, TEXT("contiguous_format")), "[2, 3] [3, 1] 0");
  assert_geometry(CALL("clone", images, TEXT("channels_last")), "[2, 3, 4, 5] [60, 1, 15, 3] 0");
  assert_refused(CALL("clone", gaps, TEXT("channels_last")),
                 "argument 'memory_format': channels_last needs 4 dimensions, got shape [2, 3]");
}

static void data_goes_to_any_device_but_never_comes_from_meta(void **state) {
  opd_ctx *cx = *state;
  opd_value x = TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2)));
  opd_tensor *tagged = CALL("_to_copy", x, NONE, NONE, TEXT("privateuse1"), NONE, NO, NONE);
  assert_int_equal(tagged->device, OPD_PRIVATEUSE1);
  assert_elements(tagged, OPD_F32, VALUES(1, 2));
  opd_value meta = TENSOR(CALL("_to_copy", x, NONE, NONE, TEXT("meta"), NONE, NO, NONE));
  cx->device = OPD_META;
  assert_refused(CALL("_to_copy", meta, NONE, NONE, TEXT("cpu"), NONE, NO, NONE),
                 "argument 'self': a meta tensor has no data to copy");
  assert_refused(CALL("copy_", x, meta, NO), "argument 'src': a meta tensor has no data to copy");
  assert_non_null(CALL("copy_", meta, x, NO));
}

#define LIST(...) \
  opd_value_list((opd_value[]){__VA_ARGS__}, sizeof((opd_value[]){__VA_ARGS__}) / sizeof(opd_value))

static void cat_promotes_and_skips_flat_empty_tensors(void **state) {
  opd_ctx *cx = *state;
  opd_value left =
      TENSOR(test_view(cx, test_vector(cx, OPD_I8, VALUES(1, 4)), DIMS(2, 1), NULL, 0));
  opd_value right = TENSOR(
      test_view(cx, test_vector(cx, OPD_U8, VALUES(2, 5, 3, 6)), DIMS(2, 2), STRIDES(1, 2), 0));
  opd_value nothing = TENSOR(test_random(cx, OPD_F16, DIMS(0), NULL));
  assert_elements(CALL("cat", LIST(left, right), INT(-1)), OPD_I16, VALUES(1, 2, 3, 4, 5, 6));
  assert_elements(CALL("cat", LIST(nothing, left, left), INT(0)), OPD_F16, VALUES(1, 4, 1, 4));
  assert_refused(
      CALL("cat", LIST(left, right), INT(0)),
      "argument 'tensors': item 1 has shape [2, 2], which must match [2, 1] except in dimension 0");
  assert_refused(CALL("cat", opd_value_list(NULL, 0), INT(0)),
                 "argument 'tensors': expected at least one tensor");
}

static void cat_keeps_a_format_that_all_its_parts_have(void **state) {
  opd_ctx *cx = *state;
  opd_value last = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3, 4, 5), STRIDES(60, 1, 15, 3)));
  opd_value plain = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3, 4, 5), NULL));
  assert_geometry(CALL("cat", LIST(last, last), INT(1)), "[2, 6, 4, 5] [120, 1, 30, 6] 0");
  assert_geometry(CALL("cat", LIST(last, plain), INT(1)), "[2, 6, 4, 5] [120, 20, 5, 1] 0");
}

static void cat_joins_very_many_tensors(void **state) {
  enum { COUNT = 100000 };
  opd_ctx *cx = *state;
  opd_tensor *parts[] = {test_vector(cx, OPD_I32, VALUES(0, 1)),
                         test_vector(cx, OPD_I32, VALUES(2))};
  opd_value *items = test_calloc(COUNT, sizeof *items);
  for (int i = 0; i < COUNT; i++) items[i] = TENSOR(parts[i % 2]);
  opd_tensor *joined = CALL("cat", opd_value_list(items, COUNT), INT(0));
  test_free(items);
  assert_geometry(joined, "[150000] [1] 0");
  for (int i = 0; i < joined->numel; i++) assert_int_equal(test_get_int(joined, i), i % 3);
}

static void sizes_that_overflow_are_refused(void **state) {
  opd_ctx *cx = *state;
  opd_value vast = TENSOR(test_random(cx, OPD_U8, DIMS(INT64_MAX), STRIDES(0)));
  assert_refused(CALL("cat", LIST(vast, vast), INT(0)),
                 "argument 'tensors': the joined size overflows");
  assert_refused(CALL("zeros", INTS(4, INT64_MAX, 4), NONE, NONE, NONE, NONE),
                 "argument 'size': the size of shape [4, 9223372036854775807, 4] overflows");
  assert_refused(CALL("ones", INTS(2, -1), NONE, NONE, NONE, NONE),
                 "argument 'size': negative size in shape [2, -1]");
  assert_refused(CALL("ones", opd_value_ints((int64_t[17]){0}, 17), NONE, NONE, NONE, NONE),
                 "argument 'size': 17 dimensions are past the limit of 16 (--max-rank)");
}

static void empty_gives_zeros_in_reused_memory(void **state) {
  opd_ctx *cx = *state;
  assert_non_null(CALL("ones", INTS(40000), NONE, NONE, NONE, NONE));
  test_release_all(cx);
  opd_tensor *t = CALL("empty.memory_format", INTS(40000), NONE, NONE, NONE, NONE, NONE);
  for (int64_t i = 0; i < t->numel; i++) assert_true(test_get(t, i) == 0);
}

static opd_tensor *full(opd_ctx *cx, opd_value value, opd_value dtype) {
  return CALL("full", INTS(2), value, dtype, NONE, NONE, NONE);
}

static void full_takes_its_dtype_from_the_value_and_refuses_overflow(void **state) {
  opd_ctx *cx = *state;
  assert_elements(full(cx, NO, NONE), OPD_BOOL, VALUES(0, 0));
  assert_elements(full(cx, REAL(2.5), NONE), OPD_F32, VALUES(2.5, 2.5));
  assert_int_equal(test_get_int(full(cx, INT(INT64_MAX), NONE), 1), INT64_MAX);
  assert_elements(full(cx, INT(-1), TEXT("uint8")), OPD_U8, VALUES(255, 255));
  assert_elements(full(cx, REAL(127.9), TEXT("int8")), OPD_I8, VALUES(127, 127));
  assert_refused(full(cx, REAL(NAN), TEXT("int32")),
                 "argument 'fill_value': nan cannot be converted to int32 without overflow");
  assert_null(full(cx, REAL(0x1p63), TEXT("int64")));
  assert_null(full(cx, INT(65505), TEXT("float16")));
}

static opd_tensor *arange(opd_ctx *cx, opd_value start, opd_value end, opd_value step) {
  return CALL("arange.start_step", start, end, step, NONE, NONE, NONE, NONE);
}

static void arange_is_exact_for_integers_and_does_not_drift(void **state) {
  opd_ctx *cx = *state;
  assert_elements(arange(cx, INT(5), INT(0), INT(-2)), OPD_I64, VALUES(5, 3, 1));
  assert_elements(arange(cx, INT(INT64_MIN), INT(INT64_MAX), INT(1LL << 62)), OPD_I64,
                  VALUES(-0x1p63, -0x1p62, 0, 0x1p62));
  assert_elements(arange(cx, INT(0), INT(INT64_MIN), INT(INT64_MIN)), OPD_I64, VALUES(0));
  opd_tensor *tenths = arange(cx, INT(0), INT(10000), REAL(0.1));
  assert_int_equal(tenths->numel, 100000);
  for (int i = 0; i < tenths->numel; i++) assert_true(test_get(tenths, i) == (float)(i * 0.1));
}

static void arange_refuses_ranges_that_never_end(void **state) {
  opd_ctx *cx = *state;
  assert_refused(arange(cx, INT(0), INT(1), INT(0)), "argument 'step': must not be 0");
  assert_refused(arange(cx, INT(0), REAL(NAN), INT(1)), "argument 'end': must be finite, got nan");
  assert_refused(arange(cx, INT(1), INT(0), INT(1)),
                 "argument 'step': 1 does not lead from 1 to 0");
  assert_refused(arange(cx, INT(0), REAL(1e300), INT(1)),
                 "argument 'step': too many steps of 1 from 0 to 1e+300");
  assert_null(arange(cx, INT(INT64_MIN), INT(INT64_MAX), INT(1)));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(every_pair_of_dtypes_converts_as_c_does),
      KERNEL_TEST(floats_out_of_range_convert_alike_in_every_build),
      KERNEL_TEST(a_clone_is_dense_in_the_format_asked_for),
      KERNEL_TEST(data_goes_to_any_device_but_never_comes_from_meta),
      KERNEL_TEST(cat_promotes_and_skips_flat_empty_tensors),
      KERNEL_TEST(cat_keeps_a_format_that_all_its_parts_have),
      KERNEL_TEST(cat_joins_very_many_tensors),
      KERNEL_TEST(sizes_that_overflow_are_refused),
      KERNEL_TEST(empty_gives_zeros_in_reused_memory),
      KERNEL_TEST(full_takes_its_dtype_from_the_value_and_refuses_overflow),
      KERNEL_TEST(arange_is_exact_for_integers_and_does_not_drift),
      KERNEL_TEST(arange_refuses_ranges_that_never_end),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
