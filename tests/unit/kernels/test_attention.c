#include <math.h>
#include <stdlib.h>

#include "calls.h"

static const opd_dtype floats[] = {OPD_F32, OPD_BF16, OPD_F16, OPD_F64};
static const double tolerances[] = {2e-6, 8e-3, 1e-3, 1e-13};

#define PICK(seed, ...) pick(seed, DIMS(__VA_ARGS__))
static int64_t pick(uint64_t *seed, size_t count, const int64_t *choices) {
  return choices[unit_random(seed) % count];
}

/* Each tensor is heads by rows by columns. */
typedef struct {
  opd_tensor *query, *key, *value, *mask;
  bool is_causal;
  double dropout;
} call;

static const double scale = 0.5;

static opd_tensor *attend(opd_ctx *cx, call c) {
  return CALL("scaled_dot_product_attention", TENSOR(c.query), TENSOR(c.key), TENSOR(c.value),
              c.mask ? TENSOR(c.mask) : NONE, REAL(c.dropout), opd_value_bool(c.is_causal),
              REAL(scale), opd_value_bool(true));
}

/* An element as query head `head` of `heads` sees it. */
static double element(const opd_tensor *t, int64_t head, int64_t heads, int64_t row, int64_t col) {
  return test_get(t,
                  (head * t->size[0] / heads * t->size[1] + row % t->size[1]) * t->size[2] + col);
}

static void assert_row(call c, const opd_tensor *out, int64_t head, int64_t row, double tolerance) {
  int64_t heads = out->size[0];
  double *sums = calloc((size_t)out->size[2], sizeof *sums);
  if (!sums) abort();
  double total = 0;
  for (int64_t key = 0; key < c.key->size[1] && !(c.is_causal && key > row); key++) {
    double score = 0;
    for (int64_t i = 0; i < c.key->size[2]; i++)
      score += element(c.query, head, heads, row, i) * element(c.key, head, heads, key, i);
    double mask = c.mask ? element(c.mask, head, heads, row, key) : 0;
    double weight = exp(score * scale) * (c.mask && c.mask->dtype == OPD_BOOL ? mask : exp(mask));
    total += weight;
    for (int64_t i = 0; i < out->size[2]; i++)
      sums[i] += weight * element(c.value, head, heads, key, i);
  }
  for (int64_t i = 0; i < out->size[2]; i++) {
    double got = element(out, head, heads, row, i);
    double want = total ? sums[i] / total : 0;
    if (!(fabs(got - want) <= tolerance))
      fail_msg("%s on %s: got %g, expected %g", opd_shape(c.query).text, opd_shape(c.value).text,
               got, want);
  }
  free(sums);
}

static opd_tensor *operand(opd_ctx *cx, uint64_t *seed, opd_dtype dtype, int64_t heads,
                           int64_t rows, int64_t cols) {
  const int64_t *layouts[] = {NULL, STRIDES(cols, heads * cols, 1), STRIDES(cols, heads * cols, 1),
                              STRIDES(rows * cols, 1, rows),
                              STRIDES(2, 2 * heads * cols, 2 * heads)};
  return test_random(cx, dtype, DIMS(heads, rows, cols), layouts[unit_random(seed) % 5]);
}

/* Hides the keys after a border that may move with the query, and some queries see none. */
static opd_tensor *random_mask(opd_ctx *cx, uint64_t *seed, call c) {
  opd_dtype dtype = (opd_dtype)PICK(seed, OPD_BOOL, OPD_BOOL, OPD_F32, c.query->dtype);
  int64_t rows = PICK(seed, 1, c.query->size[1]);
  int64_t keys = c.key->size[1];
  opd_tensor *mask = operand(cx, seed, dtype, PICK(seed, 1, c.query->size[0]), rows, keys);
  int64_t border = PICK(seed, 0, 1, keys / 2, keys);
  int64_t slope = PICK(seed, 0, 1);
  bool is_plain = PICK(seed, 0, 1);
  for (int64_t i = 0; i < mask->numel; i++) {
    if (i % keys >= border + slope * (i / keys % rows))
      test_set(mask, i, dtype == OPD_BOOL ? 0 : -INFINITY);
    else if (is_plain)
      test_set(mask, i, 1);
  }
  return mask;
}

static call random_call(opd_ctx *cx, uint64_t *seed, opd_dtype dtype) {
  int64_t heads = PICK(seed, 1, 2, 6);
  int64_t queries = PICK(seed, 1, 1, 2, 5, 17, 64, 150);
  int64_t keys = PICK(seed, 1, 3, 16, 67, 131, queries < 64 ? 1100 : 200);
  int64_t depth = PICK(seed, 1, 7, 16, 35, keys < 100 ? 600 : 64);
  int64_t width = PICK(seed, depth, 3, 77);
  call c = {operand(cx, seed, dtype, heads, queries, depth),
            operand(cx, seed, dtype, heads == 6 ? PICK(seed, 1, 2, 2, 6) : heads, keys, depth),
            operand(cx, seed, dtype, heads == 6 ? PICK(seed, 1, 2, 2, 3) : heads, keys, width)};
  c.is_causal = PICK(seed, 0, 0, 1);
  if (!c.is_causal && PICK(seed, 0, 1, 1)) c.mask = random_mask(cx, seed, c);
  return c;
}

static void attention_matches_its_definition_at_every_capability(void **state) {
  opd_ctx *cx = *state;
  uint64_t seed = 1;
  for (int i = 0; i < 160; i++) {
    call c = random_call(cx, &seed, floats[i % 4]);
    double tolerance = tolerances[i % 4] * (c.key->size[2] > 100 && i % 4 == 0 ? 8 : 1);
    FOR_EACH_CAPABILITY() {
      opd_tensor *out = attend(cx, c);
      assert_non_null(out);
      assert_row(c, out, out->size[0] - 1, out->size[1] - 1, tolerance);
      for (int k = 0; k < 3; k++)
        assert_row(c, out, (int64_t)(unit_random(&seed) % (uint64_t)out->size[0]),
                   (int64_t)(unit_random(&seed) % (uint64_t)out->size[1]), tolerance);
    }
    test_release_all(cx);
  }
}

static call plain_call(opd_ctx *cx, opd_dtype dtype, int64_t heads, int64_t queries, int64_t keys,
                       int64_t depth) {
  return (call){test_random(cx, dtype, DIMS(heads, queries, depth), NULL),
                test_random(cx, dtype, DIMS(1, keys, depth), NULL),
                test_random(cx, dtype, DIMS(1, keys, depth), NULL)};
}

static void the_result_does_not_depend_on_the_threads(void **state) {
  opd_ctx *cx = *state;
  opd_ctx *alone = test_ctx_new(1);
  for (int64_t queries = 1; queries < 100; queries += 70) {
    call c = plain_call(cx, OPD_F32, 3, queries, 5000, 16);
    opd_tensor *shared = attend(cx, c);
    assert_memory_equal(shared->data, attend(alone, c)->data, opd_tensor_bytes(shared));
    assert_row(c, shared, 2, queries - 1, tolerances[0]);
  }
  test_ctx_free(alone);
}

static void heads_that_interleave_in_a_cache_each_get_their_own(void **state) {
  opd_ctx *cx = *state;
  uint64_t seed = 2;
  for (int i = 0; i < 24; i++) {
    int64_t heads = PICK(&seed, 2, 5, 12, 37);
    int64_t keys = PICK(&seed, 3, 21, 530);
    call c = plain_call(cx, floats[i % 4], heads * PICK(&seed, 1, 3), PICK(&seed, 1, 2), 0, 40);
    c.key = test_random(cx, floats[i % 4], DIMS(heads, keys, 40), STRIDES(40, heads * 40, 1));
    c.value = test_random(cx, floats[i % 4], DIMS(heads, keys, 9), STRIDES(9, heads * 9, 1));
    if (i % 3 == 0) c.mask = random_mask(cx, &seed, c);
    c.is_causal = i % 6 == 1;
    FOR_EACH_CAPABILITY() {
      opd_tensor *out = attend(cx, c);
      for (int64_t head = out->size[0] - 1; head >= 0; head -= 1 + heads / 3)
        assert_row(c, out, head, head % out->size[1], tolerances[i % 4]);
    }
    test_release_all(cx);
  }
}

static const opd_runtime *real_runtime;
static size_t allocated;

static opd_status count_and_allocate(opd_ctx *cx, size_t size, opd_storage **out) {
  allocated += size;
  return real_runtime->allocate(cx, size, out);
}

static opd_status reserve(opd_ctx *cx, opd_series *out) {
  (void)cx;
  static uint64_t number;
  *out = (opd_series){1, number++};
  return OPD_OK;
}

/* Gives the context a generator, and counts what it allocates from here on. */
static void instrument(opd_ctx *cx) {
  static opd_runtime runtime;
  real_runtime = cx->runtime;
  runtime = *real_runtime;
  runtime.allocate = count_and_allocate;
  runtime.reserve = reserve;
  cx->runtime = &runtime;
  allocated = 0;
}

/* The mask hides most keys, which keeps this quick. All the parts would take 14 MB. */
static void length_4096_takes_a_few_megabytes(void **state) {
  opd_ctx *cx = *state;
  call c = plain_call(cx, OPD_F32, 12, 4096, 4096, 64);
  c.mask = test_random(cx, OPD_BOOL, DIMS(1, 1, 4096), NULL);
  for (int64_t key = 0; key < 4096; key++) test_set(c.mask, key, key % 1024 < 3);
  instrument(cx);
  opd_tensor *out = attend(cx, c);
  assert_in_range(allocated - opd_tensor_bytes(out), 0, 4 << 20);
  for (int64_t row = 0; row < 4096; row += 819) assert_row(c, out, row % 12, row, tolerances[0]);
}

static void the_widest_heads_fit_in_the_scratch(void **state) {
  opd_ctx *cx = *state;
  for (int64_t depth = 512; depth <= 8192; depth *= 16) {
    call c = plain_call(cx, OPD_F64, 1, depth == 512 ? 130 : 13, 1, depth);
    int64_t keys = depth == 512 ? 130 : 17;
    c.key = c.value = test_random(cx, OPD_F64, DIMS(1, keys, depth), STRIDES(0, 1, keys));
    FOR_EACH_CAPABILITY() assert_row(c, attend(cx, c), 0, 12, 1e-11);
  }
  assert_refused(attend(cx, plain_call(cx, OPD_F32, 1, 1, 1, 8193)),
                 "argument 'query': a head may have at most 8192 elements, got shape [1, 1, 8193]");
}

static void a_nan_spoils_just_the_queries_that_see_its_key(void **state) {
  opd_ctx *cx = *state;
  for (int i = 0; i < 8; i++) {
    call c = plain_call(cx, floats[i % 4], 1, i < 4 ? 2 : 40, 40, 4);
    c.is_causal = true;
    test_set(c.key, 5, NAN);
    FOR_EACH_CAPABILITY() {
      opd_tensor *out = attend(cx, c);
      for (int64_t at = 0; at < out->numel; at++)
        assert_int_equal(isnan(test_get(out, at)) != 0, at >= 4);
    }
  }
}

static void no_keys_give_zeros(void **state) {
  opd_ctx *cx = *state;
  for (int64_t queries = 1; queries < 30; queries += 20) {
    opd_tensor *out = attend(cx, plain_call(cx, OPD_F32, 2, queries, 0, 3));
    for (int64_t at = 0; at < out->numel; at++) assert_true(test_get(out, at) == 0);
  }
}

/* With equal scores and the identity for values, the result is the weights. */
static void dropout_zeroes_a_share_of_the_weights_and_scales_the_rest(void **state) {
  enum { QUERIES = 30, KEYS = 601 };
  opd_ctx *cx = *state;
  call c = plain_call(cx, OPD_F32, 2, QUERIES, KEYS, 0);
  c.value = test_random(cx, OPD_F32, DIMS(1, KEYS, KEYS), NULL);
  for (int64_t i = 0; i < c.value->numel; i++) test_set(c.value, i, i % (KEYS + 1) == 0);
  c.dropout = 0.25;
  instrument(cx);
  opd_tensor *out = attend(cx, c);
  int64_t dropped = 0;
  int64_t dropped_in_next_row_too = 0;
  for (int64_t i = 0; i < out->numel; i++) {
    double weight = test_get(out, i);
    assert_true(weight == 0 || fabs(weight * KEYS * 0.75 - 1) < 1e-6);
    dropped += weight == 0;
    dropped_in_next_row_too += weight == 0 && test_get(out, (i + KEYS) % out->numel) == 0;
  }
  assert_in_range(1000 * dropped / out->numel, 240, 260);
  assert_in_range(1000 * dropped_in_next_row_too / out->numel, 57, 68);
  assert_memory_not_equal(out->data, attend(cx, c)->data, opd_tensor_bytes(out));
  c.dropout = 1;
  out = attend(cx, c);
  for (int64_t i = 0; i < out->numel; i++) assert_true(test_get(out, i) == 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(attention_matches_its_definition_at_every_capability),
      KERNEL_TEST(the_result_does_not_depend_on_the_threads),
      KERNEL_TEST(heads_that_interleave_in_a_cache_each_get_their_own),
      KERNEL_TEST(length_4096_takes_a_few_megabytes),
      KERNEL_TEST(the_widest_heads_fit_in_the_scratch),
      KERNEL_TEST(a_nan_spoils_just_the_queries_that_see_its_key),
      KERNEL_TEST(no_keys_give_zeros),
      KERNEL_TEST(dropout_zeroes_a_share_of_the_weights_and_scales_the_rest),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
