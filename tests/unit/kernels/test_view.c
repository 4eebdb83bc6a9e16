/* Views: they share storage, have PyTorch's strides, and survive any integers. */
#include "calls.h"

static opd_value cube(opd_ctx *cx) { return TENSOR(test_random(cx, OPD_F32, DIMS(2, 3, 4), NULL)); }

static void views_have_the_geometry_that_pytorch_gives(void **state) {
  opd_ctx *cx = *state;
  opd_value x = cube(cx);
  assert_geometry(CALL("view", x, INTS(-1, 1, 2)), "[12, 1, 2] [2, 2, 1] 0");
  assert_geometry(CALL("permute", x, INTS(-1, 0, 1)), "[4, 2, 3] [1, 12, 4] 0");
  assert_geometry(CALL("transpose.int", x, INT(0), INT(-1)), "[4, 3, 2] [1, 4, 12] 0");
  assert_geometry(CALL("unsqueeze", x, INT(1)), "[2, 1, 3, 4] [12, 12, 4, 1] 0");
  assert_geometry(CALL("unsqueeze", x, INT(-1)), "[2, 3, 4, 1] [12, 4, 1, 1] 0");
  assert_geometry(CALL("expand", x, INTS(5, 1, -1, 3, 4), NO),
                  "[5, 1, 2, 3, 4] [0, 24, 12, 4, 1] 0");
  assert_geometry(CALL("slice.Tensor", x, INT(2), INT(-3), NONE, INT(2)), "[2, 3, 2] [12, 4, 2] 1");
  assert_geometry(CALL("slice.Tensor", x, INT(1), INT(9), INT(1), INT(1)),
                  "[2, 0, 4] [12, 4, 1] 12");
  opd_tensor *plane = CALL("select.int", x, INT(1), INT(-1));
  assert_geometry(plane, "[2, 4] [12, 1] 8");
  assert_geometry(CALL("t", TENSOR(plane)), "[4, 2] [1, 12] 8");
  assert_geometry(CALL("view", TENSOR(plane), INTS(2, 2, 2)), "[2, 2, 2] [12, 2, 1] 8");
  assert_ptr_equal(plane->storage, x.tensor->storage);
}

static opd_status call_builtin(opd_ctx *cx, const char *op, const opd_value *args, size_t nargs,
                               opd_value *results, size_t nresults) {
  assert_string_equal(op, "aten::clone");
  assert_true(nargs == 2 && nresults == 1);
  results[0] = TENSOR(opd_tensor_retain(test_call(cx, op, args)));
  return OPD_OK;
}

static void reshape_and_contiguous_copy_only_when_they_must(void **state) {
  opd_ctx *cx = *state;
  opd_runtime runtime = *cx->runtime;
  runtime.call = call_builtin;
  cx->runtime = &runtime;
  opd_tensor *x = test_vector(cx, OPD_F32, VALUES(1, 2, 3, 4, 5, 6));
  opd_value turned = TENSOR(test_view(cx, x, DIMS(2, 3), STRIDES(1, 2), 0));
  assert_ptr_equal(CALL("reshape", TENSOR(x), INTS(2, 3))->data, x->data);
  assert_ptr_equal(CALL("contiguous", TENSOR(x), TEXT("contiguous_format"))->data, x->data);
  assert_elements(CALL("reshape", turned, INTS(-1)), OPD_F32, VALUES(1, 3, 5, 2, 4, 6));
  assert_geometry(CALL("contiguous", turned, TEXT("contiguous_format")), "[2, 3] [3, 1] 0");
  assert_refused(CALL("view", turned, INTS(6)),
                 "argument 'size': [6] cannot view shape [2, 3] with strides [1, 2]: use reshape");
}

static void a_view_of_any_strides_keeps_the_order_of_the_elements(void **state) {
  static const int64_t shapes[][3] = {{2, 3, 4},  {4, 3, 2},  {6, 1, 4},
                                      {2, 12, 1}, {1, 1, 24}, {2, 2, 6}};
  enum { SHAPES = sizeof shapes / sizeof *shapes };
  opd_ctx *cx = *state;
  uint64_t seed = 3;
  int accepted = 0;
  for (int round = 0; round < 2000; round++) {
    const int64_t *size = shapes[unit_random(&seed) % SHAPES];
    int64_t stride[3] = {0, 0, unit_random(&seed) % 3};
    for (int d = 1; d >= 0; d--)
      stride[d] = unit_random(&seed) % 3 ? size[d + 1] * stride[d + 1] : unit_random(&seed) % 30;
    opd_tensor *x = test_random(cx, OPD_I64, 3, size, stride);
    opd_tensor *v = CALL("view", TENSOR(x), opd_value_ints(shapes[unit_random(&seed) % SHAPES], 3));
    for (int64_t i = 0; v && i < x->numel; i++)
      assert_int_equal(test_get_int(v, i), test_get_int(x, i));
    accepted += v != NULL;
    test_release_all(cx);
  }
  assert_in_range(accepted, 1000, 1900);
}

static void extreme_integers_give_a_view_or_an_error(void **state) {
  opd_ctx *cx = *state;
  opd_value x = cube(cx);
  opd_tensor *first =
      CALL("slice.Tensor", x, INT(0), INT(INT64_MIN), INT(INT64_MAX), INT(INT64_MAX));
  assert_geometry(first, "[1, 3, 4] [9223372036854775807, 4, 1] 0");
  assert_geometry(CALL("unsqueeze", TENSOR(first), INT(3)),
                  "[1, 3, 4, 1] [9223372036854775807, 4, 1, 1] 0");
  assert_true(test_get(CALL("neg", TENSOR(first)), 11) == -test_get(x.tensor, 11));
  assert_null(CALL("slice.Tensor", TENSOR(first), INT(0), INT(1), NONE, INT(1)));
  assert_null(CALL("select.int", x, INT(0), INT(INT64_MIN)));
  assert_null(CALL("transpose.int", x, INT(INT64_MIN), INT(INT64_MAX)));
  assert_null(CALL("view", x, INTS(INT64_MIN, -1)));
  assert_null(CALL("view", x, INTS((1LL << 62) + 6, 4))); /* the product wraps to 24 */
  assert_null(CALL("expand", x, INTS(1, INT64_MAX, 2, 3, 4), NO));
  opd_value deepest =
      TENSOR(CALL("view", x, INTS(24, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)));
  assert_refused(CALL("unsqueeze", deepest, INT(0)),
                 "argument 'self': 17 dimensions are past the limit of 16 (--max-rank)");
}

static void a_refusal_names_the_argument_and_the_cause(void **state) {
  opd_ctx *cx = *state;
  opd_value x = cube(cx);
  opd_value nothing = TENSOR(test_random(cx, OPD_F32, DIMS(0), NULL));
  assert_refused(CALL("view", x, INTS(5, -1)),
                 "argument 'size': [5, -1] does not fit the 24 elements of shape [2, 3, 4]");
  assert_refused(
      CALL("reshape", x, INTS(-1, -1)),
      "argument 'shape': only one size may be negative, and it must be -1, got [-1, -1]");
  assert_refused(CALL("view", nothing, INTS(0, -1)),
                 "argument 'size': the -1 in [0, -1] could be any size, as there are no elements");
  assert_refused(CALL("expand", x, INTS(-1, 2, 3, 4), NO),
                 "argument 'size': shape [2, 3, 4] does not expand to [-1, 2, 3, 4]");
  assert_refused(CALL("permute", x, INTS(0, 2, -1)), "argument 'dims': dimension 2 appears twice");
  assert_refused(CALL("select.int", x, INT(1), INT(3)),
                 "argument 'index': 3 is out of range for dimension 1 of shape [2, 3, 4]");
  assert_refused(CALL("slice.Tensor", x, INT(0), NONE, NONE, INT(0)),
                 "argument 'step': must be positive, got 0");
  assert_refused(CALL("unsqueeze", x, INT(4)),
                 "argument 'dim': dimension 4 is out of range: expected -4 to 3");
  assert_refused(CALL("t", x),
                 "argument 'self': expected at most 2 dimensions, got shape [2, 3, 4]");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(views_have_the_geometry_that_pytorch_gives),
      KERNEL_TEST(reshape_and_contiguous_copy_only_when_they_must),
      KERNEL_TEST(a_view_of_any_strides_keeps_the_order_of_the_elements),
      KERNEL_TEST(extreme_integers_give_a_view_or_an_error),
      KERNEL_TEST(a_refusal_names_the_argument_and_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
