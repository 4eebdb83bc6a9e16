/* The elementwise operators where their loops are delicate: 16-bit floats, NaN and division. */
#include <math.h>

#include "calls.h"

static opd_tensor *converted(opd_ctx *cx, const opd_tensor *t, opd_dtype dtype) {
  opd_tensor *to = test_random(cx, dtype, (size_t)t->ndim, t->size, NULL);
  assert_int_equal(opd_copy(cx, to, t), OPD_OK);
  return to;
}

static void assert_rounded_once(opd_ctx *cx, const char *op, opd_tensor *a, opd_tensor *b) {
  opd_value narrow[] = {TENSOR(a), TENSOR(b)};
  opd_value wide[] = {TENSOR(converted(cx, a, OPD_F32)), TENSOR(converted(cx, b, OPD_F32))};
  opd_tensor *got = test_call(cx, op, narrow);
  opd_tensor *want = test_call(cx, op, wide);
  for (int64_t i = 0; i < got->numel; i++) {
    float x = (float)test_get(want, i);
    uint16_t bits = a->dtype == OPD_F16 ? opd_f16_from_float(x) : opd_bf16_from_float(x);
    if (isnan(x) ? !isnan(test_get(got, i)) : ((uint16_t *)got->data)[i] != bits)
      fail_msg("%s, %s, element %d: expected %a", op, opd_cpu_capability(), (int)i, x);
  }
}

/* mul has loops of its own for them, and maximum borrows that of float32. */
static void sixteen_bit_floats_are_rounded_once(void **state) {
  enum { ROWS = 111, COLUMNS = 593 }; /* every pattern of bits, in rows with tails */
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_F16; dtype <= OPD_BF16; dtype++) {
    opd_tensor *all = test_random(cx, dtype, DIMS(ROWS, COLUMNS), NULL);
    for (int i = 0; i < ROWS * COLUMNS; i++) ((uint16_t *)all->data)[i] = (uint16_t)i;
    opd_tensor *column = test_random(cx, dtype, DIMS(ROWS, 1), NULL);
    assert_rounded_once(cx, "aten::mul.Tensor", all, column);
    assert_rounded_once(cx, "aten::maximum", all, column);
    assert_rounded_once(cx, "aten::maximum", column, all);
    test_release_all(cx);
  }
}

static void nan_wins_in_every_extreme(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    opd_value a = TENSOR(test_vector(cx, dtype, VALUES(NAN, 1, 1, 1, 5)));
    opd_value b = TENSOR(test_vector(cx, dtype, VALUES(2, NAN, 2, 2, 4)));
    opd_value c = TENSOR(test_vector(cx, dtype, VALUES(3, 3, NAN, 3, 3)));
    assert_elements(CALL("maximum", a, b), dtype, VALUES(NAN, NAN, 2, 2, 5));
    assert_elements(CALL("minimum", a, b), dtype, VALUES(NAN, NAN, 1, 1, 4));
    assert_elements(CALL("clamp.Tensor", a, b, c), dtype, VALUES(NAN, NAN, NAN, 2, 3));
    assert_elements(CALL("clamp", a, NONE, INT(2)), dtype, VALUES(NAN, 1, 1, 1, 2));
  }
}

static void divisions_round_each_their_way(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() for (opd_dtype dtype = OPD_I8; dtype <= OPD_F64; dtype++) {
    opd_value a = TENSOR(test_vector(cx, dtype, VALUES(7, -7, 7, -7, 6)));
    opd_value b = TENSOR(test_vector(cx, dtype, VALUES(2, 2, -2, -2, -2)));
    assert_elements(CALL("div.Tensor_mode", a, b, TEXT("floor")), dtype, VALUES(3, -4, -4, 3, -3));
    assert_elements(CALL("div.Tensor_mode", a, b, TEXT("trunc")), dtype, VALUES(3, -3, -3, 3, -3));
    assert_elements(CALL("remainder.Tensor", a, b), dtype, VALUES(1, 1, -1, -1, 0));
    assert_elements(CALL("fmod.Tensor", a, b), dtype, VALUES(1, -1, 1, -1, 0));
  }
}

static void an_integer_division_never_traps(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_vector(cx, OPD_I64, VALUES(-0x1p63, 4));
  opd_value lowest = TENSOR(x);
  opd_value minus_one = TENSOR(test_scalar(cx, OPD_I64, -1));
  FOR_EACH_CAPABILITY() {
    assert_elements(CALL("div.Tensor_mode", lowest, minus_one, TEXT("trunc")), OPD_I64,
                    VALUES(-0x1p63, -4));
    assert_elements(CALL("floor_divide", lowest, minus_one), OPD_I64, VALUES(-0x1p63, -4));
    assert_elements(CALL("fmod.Tensor", lowest, minus_one), OPD_I64, VALUES(0, 0));
  }
  const char *why = "argument 'other': integer division by zero";
  assert_refused(CALL("fmod_.Tensor", lowest, TENSOR(test_vector(cx, OPD_I8, VALUES(3, 0)))), why);
  assert_elements(x, OPD_I64, VALUES(-0x1p63, 4));
  opd_value bytes = TENSOR(test_vector(cx, OPD_U8, VALUES(1)));
  opd_value wraps_to_zero = TENSOR(test_scalar(cx, OPD_I64, 256));
  assert_refused(CALL("remainder.Tensor", bytes, wraps_to_zero), why);
}

static void a_refusal_names_the_argument_and_the_cause(void **state) {
  opd_ctx *cx = *state;
  opd_value bytes = TENSOR(test_vector(cx, OPD_U8, VALUES(1, 2)));
  opd_value floats = TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2)));
  assert_refused(CALL("clamp", bytes, NONE, NONE),
                 "argument 'min': at least one of 'min' and 'max' must not be None");
  assert_refused(CALL("clamp_max", bytes, INT(256)),
                 "argument 'max': 256 cannot be converted to uint8 without overflow");
  assert_refused(CALL("div.Tensor_mode", bytes, bytes, TEXT("up")),
                 "argument 'rounding_mode': expected None, 'trunc' or 'floor', got 'up'");
  assert_refused(CALL("neg.out", bytes, floats),
                 "argument 'out': a result of dtype uint8 cannot be stored as float32");
  assert_refused(CALL("threshold_backward.grad_input", floats, floats, INT(0), bytes),
                 "argument 'grad_input': a result of dtype float32 cannot be stored as uint8");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(sixteen_bit_floats_are_rounded_once),
      KERNEL_TEST(nan_wins_in_every_extreme),
      KERNEL_TEST(divisions_round_each_their_way),
      KERNEL_TEST(an_integer_division_never_traps),
      KERNEL_TEST(a_refusal_names_the_argument_and_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
