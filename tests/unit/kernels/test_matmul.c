#include <math.h>

#include "constant.h"
#include "support.h"

static const opd_dtype dtypes[] = {OPD_F32, OPD_F16, OPD_BF16, OPD_F64, OPD_U8,
                                   OPD_I8,  OPD_I16, OPD_I32,  OPD_I64};
enum { FLOAT_DTYPES = 4, ALL_DTYPES = sizeof dtypes / sizeof *dtypes };

#define PICK(seed, ...) pick(seed, DIMS(__VA_ARGS__))
static int64_t pick(uint64_t *seed, size_t count, const int64_t *choices) {
  return choices[unit_random(seed) % count];
}

static opd_tensor *call2(opd_ctx *cx, const char *op, const opd_tensor *a, const opd_tensor *b) {
  return test_call(cx, op, (opd_value[]){opd_value_tensor(a), opd_value_tensor(b)});
}

static opd_tensor *linear(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                          const opd_tensor *bias) {
  opd_value args[] = {opd_value_tensor(input), opd_value_tensor(weight), opd_value_tensor(bias)};
  return test_call(cx, "aten::linear", args);
}

/* alpha * a b + beta * bias. The bias has the result's shape, or is NULL. */
typedef struct {
  const opd_tensor *a, *b, *bias;
  int64_t alpha, beta;
} formula;

static opd_tensor *addmm(opd_ctx *cx, formula f) {
  opd_value args[] = {opd_value_tensor(f.bias), opd_value_tensor(f.a), opd_value_tensor(f.b),
                      opd_value_int(f.beta), opd_value_int(f.alpha)};
  return test_call(cx, "aten::addmm", args);
}

static opd_tensor *view(opd_ctx *cx, const opd_tensor *base, size_t ndim, const int64_t *size,
                        const int64_t *stride) {
  opd_tensor *t = NULL;
  assert_int_equal(opd_tensor_view(base, ndim, size, stride, 0, &t, cx->err), OPD_OK);
  return test_keep(cx, t);
}

/* Compares one result with the definition. `a` and `b` have the same batch. */
static void check_element(formula f, const opd_tensor *got, int64_t at) {
  int64_t m = f.a->size[f.a->ndim - 2];
  int64_t k = f.a->size[f.a->ndim - 1];
  int64_t n = f.b->size[f.b->ndim - 1];
  int64_t a = at / n * k;
  int64_t b = at / n / m * k * n + at % n;
  if (!opd_dtype_is_float(got->dtype)) {
    uint64_t want = 0;
    for (int64_t p = 0; p < k; p++)
      want += (uint64_t)test_get_int(f.a, a + p) * (uint64_t)test_get_int(f.b, b + p * n);
    want *= (uint64_t)f.alpha;
    if (f.bias) want += (uint64_t)f.beta * (uint64_t)test_get_int(f.bias, at);
    size_t unused_bits = 64 - 8 * opd_dtype_size(got->dtype);
    assert_int_equal((uint64_t)test_get_int(got, at) << unused_bits, want << unused_bits);
    return;
  }
  double want = f.bias ? (double)f.beta * test_get(f.bias, at) : 0;
  for (int64_t p = 0; p < k; p++)
    want += (double)f.alpha * test_get(f.a, a + p) * test_get(f.b, b + p * n);
  static const double rounding[] = {[OPD_F16] = 0x1p-11, [OPD_BF16] = 0x1p-8, [OPD_F64] = 0};
  double noise = (got->dtype == OPD_F64 ? 1e-14 : 1e-6) * (double)(k + 4);
  if (!(fabs(test_get(got, at) - want) <= rounding[got->dtype] * fabs(want) + noise))
    fail_msg("%s %s: %s x %s at %d: got %g, want %g", opd_cpu_capability(),
             opd_dtype_name(got->dtype), opd_shape(f.a).text, opd_shape(f.b).text, (int)at,
             test_get(got, at), want);
}

/* Checks all of a small result, and of a large one its end and a sample. */
static void check(formula f, const opd_tensor *got) {
  assert_non_null(got);
  int64_t samples = 8 + 10000 / (f.a->size[f.a->ndim - 1] + 4);
  uint64_t seed = (uint64_t)got->numel;
  for (int64_t i = 0; i < samples && i < got->numel; i++) {
    bool in_order = got->numel <= samples || i < samples / 4;
    check_element(f, got, in_order ? got->numel - 1 - i : unit_random(&seed) % got->numel);
  }
}

/* A matrix that is row-major, column-major, either with gaps, scattered, repeated or overlapping.
 */
static opd_tensor *random_matrix(opd_ctx *cx, uint64_t *seed, opd_dtype dtype, int64_t rows,
                                 int64_t cols) {
  const int64_t layouts[][2] = {{cols, 1},     {1, rows}, {cols + 3, 1}, {1, rows + 1},
                                {2 * cols, 2}, {0, 1},    {1, 0},        {1, 1}};
  return test_random(cx, dtype, DIMS(rows, cols),
                     layouts[PICK(seed, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 5, 6, 7)]);
}

static formula random_formula(opd_ctx *cx, uint64_t *seed, opd_dtype dtype, int64_t m, int64_t n,
                              int64_t k) {
  formula f = {.alpha = PICK(seed, 1, 1, 3), .beta = PICK(seed, 0, 1, 1, 2)};
  f.a = random_matrix(cx, seed, dtype, m, k);
  f.b = random_matrix(cx, seed, dtype, k, n);
  f.bias = random_matrix(cx, seed, dtype, m, n);
  return f;
}

/* Checks `f` at every capability, and that one thread gives the same bits as several. */
static void check_every_build(opd_ctx *cx, formula f) {
  FOR_EACH_CAPABILITY() {
    opd_tensor *shared = addmm(cx, f);
    check(f, shared);
    int threads = cx->threads;
    cx->threads = 1;
    assert_memory_equal(addmm(cx, f)->data, shared->data, opd_tensor_bytes(shared));
    cx->threads = threads;
  }
  test_release_all(cx);
}

static void products_match_their_definition_around_the_borders_of_tiles(void **state) {
  uint64_t seed = 1;
  for (int round = 0; round < 900; round++) {
    opd_dtype dtype = dtypes[round % (round < 700 ? FLOAT_DTYPES : ALL_DTYPES)];
    int64_t m = PICK(&seed, 0, 1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 18, 19, 20, 33, 34, 35, 50);
    int64_t n = PICK(&seed, 0, 1, 1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 32, 33, 48, 63, 64, 65, 130);
    int64_t k = PICK(&seed, 0, 1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 66, 129);
    check_every_build(*state, random_formula(*state, &seed, dtype, m, n, k));
  }
}

static void products_match_their_definition_across_blocks_rounds_and_slabs(void **state) {
  static const int64_t shapes[][3] = {
      {1, 1, 70001}, {1, 9, 9000},      {1, 5000, 20},   {5000, 1, 3},    {7, 700, 530},
      {3, 2, 20000}, {700, 3, 300},     {40, 70, 1100},  {600, 60, 1025}, {30, 1100, 515},
      {9000, 20, 2}, {110, 110, 22000}, {131, 270, 530}, {2, 2100, 130},
  };
  uint64_t seed = 2;
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    const int64_t *s = shapes[i];
    bool is_large = s[0] * s[1] * s[2] > 10000000;
    for (int d = 0; d < (s[2] == 22000 ? 1 : is_large ? FLOAT_DTYPES : ALL_DTYPES); d++)
      check_every_build(*state, random_formula(*state, &seed, dtypes[d], s[0], s[1], s[2]));
  }
}

/* A kept constant with the elements and the strides of `t`. */
static const opd_tensor *frozen(opd_ctx *cx, const opd_tensor *t) {
  opd_tensor *constant = NULL;
  assert_int_equal(opd_tensor_view(t, 2, t->size, t->stride, 0, &constant, cx->err), OPD_OK);
  assert_int_equal(opd_constant_freeze(&constant, cx->err), OPD_OK);
  return test_keep(cx, constant);
}

static void a_constant_gives_the_same_bits_as_a_plain_matrix(void **state) {
  opd_ctx *cx = *state;
  uint64_t seed = 4;
  for (int round = 0; round < 240; round++) {
    int64_t m = PICK(&seed, 1, 1, 2, 3, 5, 7, 8, 9, 13, 25, 32, 50, 200);
    int64_t n = PICK(&seed, 17, 32, 33, 49, 64, 65, 128, 130, 200, 300);
    int64_t k = PICK(&seed, 1, 3, 4, 7, 33, 64, 130, 513, 1100);
    if (round % 40 == 0)
      m = PICK(&seed, 1, 2, 7), n = 130, k = PICK(&seed, 2500, 4100, 16384, 17000);
    formula plain = random_formula(cx, &seed, dtypes[round % 7 % FLOAT_DTYPES], m, n, k);
    formula packed = plain;
    packed.b = frozen(cx, plain.b);
    FOR_EACH_CAPABILITY() {
      opd_tensor *want = addmm(cx, plain);
      assert_memory_equal(addmm(cx, packed)->data, want->data, opd_tensor_bytes(want));
      int threads = cx->threads;
      cx->threads = 1;
      assert_memory_equal(addmm(cx, packed)->data, want->data, opd_tensor_bytes(want));
      cx->threads = threads;
    }
    test_release_all(cx);
  }
}

static void a_constant_takes_an_input_too_large_to_widen_at_once(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *input = test_random(cx, OPD_BF16, DIMS(70, 16384), NULL);
  opd_tensor *weight = test_random(cx, OPD_BF16, DIMS(16384, 130), NULL);
  opd_tensor *want = call2(cx, "aten::mm", input, weight);
  opd_tensor *got = call2(cx, "aten::mm", input, frozen(cx, weight));
  assert_memory_equal(got->data, want->data, opd_tensor_bytes(want));
}

/* A write behind the constant's back shows whether a call reads it or a copy. */
static void a_constant_is_packed_once_and_only_where_that_pays(void **state) {
  opd_ctx *cx = *state;
  for (int64_t rows = 1; rows <= 40; rows += 39) {
    opd_tensor *input = test_random(cx, OPD_F32, DIMS(rows, 130), NULL);
    opd_tensor *weight = test_random(cx, OPD_F32, DIMS(130, 130), NULL);
    const opd_tensor *constant = frozen(cx, weight);
    double by_mm = test_get(call2(cx, "aten::mm", input, constant), 0);
    double by_linear = test_get(linear(cx, input, constant, input), 0);
    test_set(weight, 0, 100);
    assert_true(test_get(call2(cx, "aten::mm", input, constant), 0) == by_mm);
    assert_int_equal(test_get(linear(cx, input, constant, input), 0) == by_linear, rows > 1);
  }
}

static void matmul_broadcasts_batches_of_any_layout(void **state) {
  opd_ctx *cx = *state;
  uint64_t seed = 3;
  for (int round = 0; round < 300; round++) {
    int64_t m = PICK(&seed, 1, 3, 20);
    int64_t n = PICK(&seed, 1, 5, 70);
    int64_t k = PICK(&seed, 1, 6, 6, 600);
    int64_t sizes[2][4] = {{2, 3, m, k}, {2, 3, k, n}};
    opd_tensor *given[2];
    opd_tensor *expanded[2];
    for (int side = 0; side < 2; side++) {
      int64_t *full = sizes[side];
      int64_t size[] = {PICK(&seed, 1, 2), side && round % 2 ? 1 : 3, full[2], full[3]};
      if (!side) size[0] = 2;
      if (!side && round % 4 == 0) size[1] = 1;
      int64_t area = full[2] * full[3];
      int64_t stride[] = {size[0] > 1 ? 3 * area : 0, size[1] > 1 ? area + round % 3 / 2 : 0,
                          full[3], 1};
      if (PICK(&seed, 0, 1)) stride[2] = 1, stride[3] = full[2];
      given[side] = test_random(cx, dtypes[round % 5], 4, size, stride);
      expanded[side] = view(cx, given[side], 4, full, stride);
    }
    opd_tensor *got = call2(cx, "aten::matmul", given[0], given[1]);
    assert_string_equal(opd_shape(got).text, opd_sizes(DIMS(2, 3, m, n)).text);
    check((formula){expanded[0], expanded[1], NULL, 1, 0}, got);
    test_release_all(cx);
  }
}

static void linear_adds_its_bias_to_every_row_of_a_scattered_batch(void **state) {
  opd_ctx *cx = *state;
  for (int64_t n = 1; n < 200; n *= 9) {
    opd_tensor *input = test_random(cx, OPD_F32, DIMS(4, 3, 10), (int64_t[]){10, 40, 1});
    opd_tensor *weight = test_random(cx, OPD_F32, DIMS(n, 10), NULL);
    opd_tensor *bias = test_random(cx, OPD_F32, DIMS(3, n), NULL);
    formula f = {input, view(cx, weight, DIMS(4, 10, n), (int64_t[]){0, 1, 10}),
                 view(cx, bias, DIMS(4, 3, n), (int64_t[]){0, n, 1}), 1, 1};
    check(f, linear(cx, input, weight, bias));
  }
}

static void long_sums_do_not_drift(void **state) {
  enum { LENGTH = 20000000 };
  opd_ctx *cx = *state;
  opd_tensor *tenth = test_random(cx, OPD_F32, DIMS(1), NULL);
  opd_tensor *one = test_random(cx, OPD_F32, DIMS(1), NULL);
  test_set(tenth, 0, 0.1);
  test_set(one, 0, 1);
  opd_tensor *tenths = view(cx, tenth, DIMS(LENGTH), (int64_t[]){0});
  opd_tensor *ones = view(cx, one, DIMS(LENGTH), (int64_t[]){0});
  FOR_EACH_CAPABILITY() {
    assert_true(test_get(call2(cx, "aten::dot", ones, ones), 0) == LENGTH);
    assert_float_equal(test_get(call2(cx, "aten::dot", tenths, ones), 0) / LENGTH, 0.1, 1e-6);
  }
}

static void a_term_whose_factor_is_zero_spreads_no_nan(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *nan = test_random(cx, OPD_F32, DIMS(1, 1), NULL);
  opd_tensor *two = test_random(cx, OPD_F32, DIMS(1, 1), NULL);
  test_set(nan, 0, NAN);
  test_set(two, 0, 2);
  assert_true(test_get(addmm(cx, (formula){two, two, nan, .alpha = 1, .beta = 0}), 0) == 4);
  assert_true(test_get(addmm(cx, (formula){nan, two, two, .alpha = 0, .beta = 3}), 0) == 6);
  assert_true(isnan(test_get(addmm(cx, (formula){two, two, nan, .alpha = 1, .beta = 1}), 0)));
}

#define F32(...) test_random(cx, OPD_F32, DIMS(__VA_ARGS__), NULL)

static void vectors_lose_their_dimension_on_meta_as_on_the_cpu(void **state) {
  opd_ctx *cx = *state;
  for (int pass = 0; pass < 2; pass++, cx->device = OPD_META) {
    assert_string_equal(opd_shape(call2(cx, "aten::matmul", F32(3), F32(3))).text, "[]");
    assert_string_equal(opd_shape(call2(cx, "aten::matmul", F32(3), F32(2, 3, 4))).text, "[2, 4]");
    assert_string_equal(opd_shape(call2(cx, "aten::matmul", F32(2, 4, 3), F32(3))).text, "[2, 4]");
    assert_string_equal(opd_shape(call2(cx, "aten::mv", F32(4, 3), F32(3))).text, "[4]");
    assert_string_equal(opd_shape(linear(cx, F32(3), F32(5, 3), F32(1, 5))).text, "[5]");
  }
}

static void a_written_argument_may_overlap_an_operand_and_have_any_strides(void **state) {
  enum { SIDE = 520 }; /* more than one chunk of k */
  opd_ctx *cx = *state;
  for (int written = 0; written < 4; written++) {
    formula f = {F32(9, SIDE), F32(SIDE, SIDE), F32(9, SIDE), .alpha = 1, .beta = 2};
    const opd_tensor *outs[] = {f.a, view(cx, f.b, DIMS(9, SIDE), (int64_t[]){1, SIDE}), f.bias,
                                F32(9, SIDE)};
    opd_tensor *want = addmm(cx, f);
    opd_value args[] = {opd_value_tensor(f.bias), opd_value_tensor(f.a),
                        opd_value_tensor(f.b),    opd_value_int(f.beta),
                        opd_value_int(f.alpha),   opd_value_tensor(outs[written])};
    opd_tensor *got =
        test_call(cx, outs[written] == f.bias ? "aten::addmm_" : "aten::addmm.out", args);
    assert_ptr_equal(got, outs[written]);
    for (int64_t i = 0; i < want->numel; i++) assert_true(test_get(got, i) == test_get(want, i));
  }
}

static void assert_refused(opd_ctx *cx, const opd_tensor *result, const char *message) {
  assert_null(result);
  assert_string_equal(cx->err->message, message);
}

static void a_mismatch_names_its_argument(void **state) {
  opd_ctx *cx = *state;
  assert_refused(cx, call2(cx, "aten::mv", F32(2, 3), F32(2)),
                 "argument 'vec': expected length 3, got 2");
  assert_refused(
      cx, call2(cx, "aten::mm", F32(2, 3), F32(4, 2)),
      "argument 'mat2': expected 3 rows to match 'self' of shape [2, 3], got shape [4, 2]");
  assert_refused(cx, call2(cx, "aten::bmm", F32(2, 1, 1), F32(1, 1, 1)),
                 "argument 'mat2': expected a batch of 2, got shape [1, 1, 1]");
  assert_refused(cx, call2(cx, "aten::matmul", F32(2, 1, 1), F32(3, 1, 1)),
                 "argument 'other': the batch of shape [3, 1, 1] does not broadcast with 'self' of "
                 "shape [2, 1, 1]");
  assert_refused(cx, linear(cx, F32(2, 3), F32(5, 3), F32(3)),
                 "argument 'bias': shape [3] does not broadcast to the result's [2, 5]");
  opd_value args[] = {opd_value_tensor(F32(2)), opd_value_tensor(F32(2, 3)),
                      opd_value_tensor(F32(3, 2)), opd_value_int(1), opd_value_int(1)};
  assert_refused(cx, test_call(cx, "aten::addmm_", args),
                 "argument 'self': expected the result's shape [2, 2], got [2]");
  opd_tensor *bools = test_random(cx, OPD_BOOL, DIMS(2), NULL);
  assert_refused(cx, call2(cx, "aten::dot", bools, bools),
                 "argument 'self': expected a numeric dtype, got bool");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(products_match_their_definition_around_the_borders_of_tiles),
      KERNEL_TEST(products_match_their_definition_across_blocks_rounds_and_slabs),
      KERNEL_TEST(a_constant_gives_the_same_bits_as_a_plain_matrix),
      KERNEL_TEST(a_constant_takes_an_input_too_large_to_widen_at_once),
      KERNEL_TEST(a_constant_is_packed_once_and_only_where_that_pays),
      KERNEL_TEST(matmul_broadcasts_batches_of_any_layout),
      KERNEL_TEST(linear_adds_its_bias_to_every_row_of_a_scattered_batch),
      KERNEL_TEST(long_sums_do_not_drift),
      KERNEL_TEST(a_term_whose_factor_is_zero_spreads_no_nan),
      KERNEL_TEST(vectors_lose_their_dimension_on_meta_as_on_the_cpu),
      KERNEL_TEST(a_written_argument_may_overlap_an_operand_and_have_any_strides),
      KERNEL_TEST(a_mismatch_names_its_argument),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
