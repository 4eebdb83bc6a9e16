#include <math.h>

#include "calls.h"

#define YES opd_value_bool(true)
#define LIST(...) \
  opd_value_list((opd_value[]){__VA_ARGS__}, sizeof((opd_value[]){__VA_ARGS__}) / sizeof(opd_value))

static opd_tensor *random_indices(opd_ctx *cx, size_t ndim, const int64_t *size, int64_t length) {
  opd_tensor *t = test_random(cx, OPD_I64, ndim, size, NULL);
  int64_t *at = t->data;
  for (int64_t i = 0; i < t->numel; i++) at[i] = (int64_t)((uint64_t)at[i] % (uint64_t)length);
  return t;
}

static void embedding_copies_rows_of_any_width(void **state) {
  opd_ctx *cx = *state;
  static const int64_t widths[] = {1, 3, 7, 8, 9, 16, 31, 33, 64, 100, 384, 8193, 70001};
  static const opd_dtype dtypes[] = {OPD_U8, OPD_BF16, OPD_F32, OPD_I64};
  for (size_t i = 0; i < sizeof widths / sizeof *widths * 4; i++) {
    int64_t width = widths[i / 4];
    opd_tensor *weight = test_random(cx, dtypes[i % 4], DIMS(5, width), NULL);
    opd_tensor *indices = random_indices(cx, DIMS(2 + 20000 / width), 5);
    size_t bytes = (size_t)width * opd_dtype_size(weight->dtype);
    FOR_EACH_CAPABILITY() {
      opd_tensor *out = CALL("embedding", TENSOR(weight), TENSOR(indices), INT(-1), NO, NO);
      for (int64_t r = 0; r < indices->numel; r++)
        assert_memory_equal((char *)out->data + r * bytes,
                            (char *)weight->data + test_get_int(indices, r) * bytes, bytes);
    }
    test_release_all(cx);
  }
}

static void duplicates_apply_in_order_on_many_threads(void **state) {
  opd_ctx *cx = *state;
  enum { ROWS = 7, COUNT = 300, WIDTH = 1000 };
  opd_tensor *self = test_random(cx, OPD_F32, DIMS(ROWS, WIDTH), NULL);
  opd_tensor *values = test_random(cx, OPD_F32, DIMS(COUNT, WIDTH), NULL);
  opd_tensor *rows = random_indices(cx, DIMS(COUNT), ROWS);
  opd_tensor *each = random_indices(cx, DIMS(COUNT, WIDTH), ROWS);
  static float want[3][ROWS * WIDTH];
  for (int k = 0; k < 3; k++) memcpy(want[k], self->data, sizeof want[k]);
  for (int64_t i = 0; i < values->numel; i++) {
    float x = ((float *)values->data)[i];
    int64_t at = test_get_int(rows, i / WIDTH) * WIDTH + i % WIDTH;
    want[0][at] = x;
    want[1][at] += x;
    want[2][test_get_int(each, i) * WIDTH + i % WIDTH] += x;
  }
  FOR_EACH_CAPABILITY() {
    opd_tensor *got[] = {CALL("index_copy", TENSOR(self), INT(0), TENSOR(rows), TENSOR(values)),
                         CALL("index_put", TENSOR(self), LIST(TENSOR(rows)), TENSOR(values), YES),
                         CALL("scatter_add", TENSOR(self), INT(0), TENSOR(each), TENSOR(values))};
    for (int k = 0; k < 3; k++) assert_memory_equal(got[k]->data, want[k], sizeof want[k]);
  }
}

static void a_16_bit_sum_keeps_growing(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_vector(cx, OPD_BF16, VALUES(0, 5));
  opd_tensor *zeros = test_view(cx, test_scalar(cx, OPD_I64, 0), DIMS(1024), STRIDES(0), 0);
  opd_tensor *one = test_scalar(cx, OPD_BF16, 1);
  assert_elements(CALL("index_put_", TENSOR(self), LIST(TENSOR(zeros)), TENSOR(one), YES), OPD_BF16,
                  VALUES(1024, 5));
}

/* A trip through float32 would make a signalling NaN quiet. */
static void a_16_bit_sum_writes_only_what_it_selects(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_vector(cx, OPD_F16, VALUES(1, 0));
  opd_tensor *index = test_vector(cx, OPD_I64, VALUES(0, 0));
  opd_tensor *source = test_vector(cx, OPD_F16, VALUES(2, 3));
  uint16_t *bits = self->data;
  bits[1] = 0x7c01;
  assert_elements(CALL("index_add_", TENSOR(self), INT(0), TENSOR(index), TENSOR(source), INT(1)),
                  OPD_F16, VALUES(6, NAN));
  assert_int_equal(bits[1], 0x7c01);
}

static void a_bad_index_is_named_and_leaves_the_target_untouched(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_vector(cx, OPD_F32, VALUES(1, 2, 3));
  opd_tensor *values = test_vector(cx, OPD_F32, VALUES(7, 8, 9));
  opd_tensor *index = test_vector(cx, OPD_I64, VALUES(0, -1, 0));
  ((int64_t *)index->data)[2] = INT64_MIN;
  assert_refused(CALL("index_copy_", TENSOR(self), INT(0), TENSOR(index), TENSOR(values)),
                 "argument 'index': index -1 is out of range for dimension 0 of size 3");
  assert_refused(CALL("scatter_reduce_.two", TENSOR(self), INT(0), TENSOR(index), TENSOR(values),
                      TEXT("sum"), NO),
                 "argument 'index': index -1 is out of range for dimension 0 of size 3");
  assert_refused(
      CALL("index_put_", TENSOR(self), LIST(TENSOR(index)), TENSOR(values), NO),
      "argument 'indices': index -9223372036854775808 is out of range for dimension 0 of size 3");
  opd_tensor *mask = test_vector(cx, OPD_BOOL, VALUES(1, 0, 1));
  assert_refused(
      CALL("masked_scatter_", TENSOR(self), TENSOR(mask), TENSOR(test_scalar(cx, OPD_F32, 4))),
      "argument 'source': has 1 elements, too few for the 2 that the mask chooses");
  opd_tensor *one = test_scalar(cx, OPD_F32, 1);
  assert_refused(CALL("nll_loss_backward", TENSOR(one), TENSOR(self),
                      TENSOR(test_scalar(cx, OPD_I64, 3)), NONE, INT(0), INT(-100), TENSOR(one)),
                 "argument 'target': index 3 is out of range for 3 classes");
  assert_elements(self, OPD_F32, VALUES(1, 2, 3));
}

static void arguments_that_overlap_the_target_are_read_as_they_were(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *t = test_vector(cx, OPD_I64, VALUES(1, 2, 0));
  assert_elements(CALL("scatter_.src", TENSOR(t), INT(0), TENSOR(t), TENSOR(t)), OPD_I64,
                  VALUES(0, 1, 2));
  assert_elements(
      CALL("scatter_reduce_.two", TENSOR(t), INT(0), TENSOR(t), TENSOR(t), TEXT("prod"), NO),
      OPD_I64, VALUES(0, 1, 2));
}

static void shapes_past_the_limits_are_refused(void **state) {
  opd_ctx *cx = *state;
  const int64_t vast = (int64_t)1 << 40;
  opd_tensor *zero = test_scalar(cx, OPD_I64, 0);
  opd_tensor *many = test_view(cx, zero, DIMS(vast), STRIDES(0), 0);
  opd_tensor *wide = test_view(cx, zero, DIMS(1, vast), STRIDES(0, 0), 0);
  assert_refused(CALL("index_put_", TENSOR(wide), LIST(TENSOR(many)), TENSOR(zero), NO),
                 "the indexed shape [1099511627776, 1099511627776] has too many elements");
  opd_tensor *deep = random_indices(cx, DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1), 1);
  assert_refused(CALL("index.Tensor", TENSOR(wide), LIST(TENSOR(deep))),
                 "argument 'indices': 17 dimensions are past the limit of 16 (--max-rank)");
  assert_refused(CALL("embedding", TENSOR(wide), TENSOR(deep), INT(-1), NO, NO),
                 "argument 'indices': 17 dimensions are past the limit of 16 (--max-rank)");
}

static void the_weight_of_a_lone_class_must_be_a_vector(void **state) {
  opd_ctx *cx = *state;
  opd_value args[] = {TENSOR(test_vector(cx, OPD_F32, VALUES(1))),
                      TENSOR(test_scalar(cx, OPD_I64, 0)), TENSOR(test_scalar(cx, OPD_F32, 1)),
                      INT(1), INT(-100)};
  opd_tensor *results[2];
  assert_false(test_call_many(cx, "aten::nll_loss_forward", args, 2, results));
  assert_non_null(strstr(cx->err->message, "argument 'weight'"));
}

static void nonzero_lists_positions_across_blocks_whatever_byte_is_true(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *mask = test_random(cx, OPD_BOOL, DIMS(37, 3, 499), NULL);
  uint8_t *bytes = mask->data;
  for (int64_t i = 0; i < mask->numel; i++) bytes[i] = i / 5000 % 2 ? 0 : (uint8_t)(bytes[i] * i);
  opd_tensor *out = CALL("nonzero", TENSOR(mask));
  int64_t at = 0;
  for (int64_t i = 0; i < mask->numel; i++) {
    if (!bytes[i]) continue;
    assert_int_equal(test_get_int(out, at++), i / 499 / 3);
    assert_int_equal(test_get_int(out, at++), i / 499 % 3);
    assert_int_equal(test_get_int(out, at++), i % 499);
  }
  assert_int_equal(at, out->numel);
}

static opd_tensor *bag_sums(opd_ctx *cx, const opd_tensor *indices, const opd_tensor *offsets) {
  opd_tensor *weight = test_view(cx, test_vector(cx, OPD_F32, VALUES(1, 10)), DIMS(2, 1), NULL, 0);
  opd_value args[] = {TENSOR(weight), TENSOR(indices), TENSOR(offsets), NO, INT(0), NO, NONE, NO,
                      INT(-1)};
  opd_tensor *results[4];
  return test_call_many(cx, "aten::_embedding_bag", args, 4, results) ? results[0] : NULL;
}

static void bags_may_be_empty_but_their_offsets_must_rise(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *indices = test_vector(cx, OPD_I64, VALUES(0, 1, 1));
  assert_elements(bag_sums(cx, indices, test_vector(cx, OPD_I64, VALUES(0, 0, 0, 0, 2, 3))),
                  OPD_F32, VALUES(0, 0, 0, 11, 10, 0));
  assert_refused(bag_sums(cx, indices, test_vector(cx, OPD_I64, VALUES(0, 2, 1))),
                 "argument 'offsets': must rise from 0 to at most 3, but item 2 is 1");
  assert_refused(bag_sums(cx, indices, test_vector(cx, OPD_I64, VALUES(0, 4))),
                 "argument 'offsets': must rise from 0 to at most 3, but item 1 is 4");
  assert_refused(bag_sums(cx, test_vector(cx, OPD_I64, VALUES(2)), indices),
                 "argument 'indices': index 2 is out of range for dimension 0 of size 2");
}

static void bags_longer_than_a_piece_count_each_row_once(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *ones = test_view(cx, test_scalar(cx, OPD_I64, 1), DIMS(30000), STRIDES(0), 0);
  opd_tensor *offsets = test_vector(cx, OPD_I64, VALUES(0, 1985, 5955, 5956, 9000, 29999));
  FOR_EACH_CAPABILITY() {
    assert_elements(bag_sums(cx, ones, offsets), OPD_F32,
                    VALUES(19850, 39700, 10, 30440, 209990, 10));
  }
}

/* Whether element `i` goes before element `j`. */
static bool precedes(const opd_tensor *t, int64_t i, int64_t j, bool descending) {
  double a = test_get(t, i);
  double b = test_get(t, j);
  int order = isnan(a) || isnan(b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
  return order ? (order > 0) == descending : i < j;
}

/* A strict order among the results shows that none repeats, so a count shows that none is missed.
 */
static void assert_topk_is_right(opd_ctx *cx, const opd_tensor *t, int64_t k, bool largest) {
  opd_value args[] = {TENSOR(t), INT(k), INT(0), opd_value_bool(largest), YES};
  opd_tensor *got[2];
  assert_true(test_call_many(cx, "aten::topk", args, 2, got));
  const int64_t *indices = got[1]->data;
  size_t size = opd_dtype_size(t->dtype);
  for (int64_t i = 0; i < k; i++) {
    assert_in_range(indices[i], 0, t->numel - 1);
    assert_memory_equal((char *)got[0]->data + i * size, (char *)t->data + indices[i] * size, size);
    assert_true(i == 0 || precedes(t, indices[i - 1], indices[i], largest));
  }
  int64_t before_last = 0;
  for (int64_t i = 0; i < t->numel; i++) before_last += precedes(t, i, indices[k - 1], largest);
  assert_int_equal(before_last, k - 1);
}

static void topk_is_the_start_of_a_stable_sort_with_nan_greatest(void **state) {
  opd_ctx *cx = *state;
  static const int64_t cases[][2] = {{1, 1},        {17, 17},       {32, 1},       {33, 8},
                                     {97, 97},      {193, 193},     {400, 400},    {2049, 50},
                                     {9000, 1025},  {25000, 25000}, {40000, 9000}, {65537, 5},
                                     {131073, 1024}};
  static const opd_dtype dtypes[] = {OPD_I8, OPD_BF16, OPD_F32, OPD_F64};
  static const double odd[] = {NAN, -0.0, INFINITY, 0.0, -NAN, -INFINITY};
  for (size_t i = 0; i < sizeof cases / sizeof *cases * 4; i++) {
    opd_tensor *t = test_random(cx, dtypes[i % 4], DIMS(cases[i / 4][0]), NULL);
    for (int64_t at = 0; t->dtype != OPD_I8 && at < 12; at++)
      test_set(t, at * 7919 % t->numel, odd[at % 6]);
    FOR_EACH_CAPABILITY() assert_topk_is_right(cx, t, cases[i / 4][1], (i + i / 4) % 2);
    test_release_all(cx);
  }
}

static void topk_is_right_for_rising_periodic_and_extreme_rows(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *t = test_random(cx, OPD_I32, DIMS(5000), NULL);
  for (int pattern = 0; pattern < 4; pattern++) {
    for (int32_t i = 0; i < t->numel; i++)
      ((int32_t *)t->data)[i] = (int32_t[]){i, i % 64, INT32_MIN, INT32_MAX}[pattern];
    FOR_EACH_CAPABILITY() {
      assert_topk_is_right(cx, t, 20, true);
      assert_topk_is_right(cx, t, 20, false);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(embedding_copies_rows_of_any_width),
      KERNEL_TEST(duplicates_apply_in_order_on_many_threads),
      KERNEL_TEST(a_16_bit_sum_keeps_growing),
      KERNEL_TEST(a_16_bit_sum_writes_only_what_it_selects),
      KERNEL_TEST(a_bad_index_is_named_and_leaves_the_target_untouched),
      KERNEL_TEST(arguments_that_overlap_the_target_are_read_as_they_were),
      KERNEL_TEST(shapes_past_the_limits_are_refused),
      KERNEL_TEST(the_weight_of_a_lone_class_must_be_a_vector),
      KERNEL_TEST(nonzero_lists_positions_across_blocks_whatever_byte_is_true),
      KERNEL_TEST(bags_may_be_empty_but_their_offsets_must_rise),
      KERNEL_TEST(bags_longer_than_a_piece_count_each_row_once),
      KERNEL_TEST(topk_is_the_start_of_a_stable_sort_with_nan_greatest),
      KERNEL_TEST(topk_is_right_for_rising_periodic_and_extreme_rows),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
