/* The iterator, seen through add and copy_: strides, casts, overlap, out= and Meta. */
#include "calls.h"

enum { MAX_RANK = 4 };

typedef struct {
  int ndim;
  int64_t size[MAX_RANK];
} shape;

static int64_t below(uint64_t *seed, int64_t limit) { return unit_random(seed) % limit; }

/* Sizes on both sides of the borders of chunks, short rows, tiles and pieces. */
static shape random_shape(uint64_t *seed) {
  static const int64_t sizes[] = {1, 2, 3, 4, 5, 8, 16, 17, 31, 32, 33, 64, 65, 130, 2049, 4100};
  shape s = {(int)below(seed, MAX_RANK + 1)};
  int64_t numel = 1;
  for (int d = 0; d < s.ndim; d++) {
    do s.size[d] = sizes[below(seed, sizeof sizes / sizeof *sizes)];
    while (numel * s.size[d] > 40000);
    numel *= s.size[d];
  }
  return s;
}

/* Small integers, which every dtype holds exactly, in a random order of dimensions and with random
 * gaps. If it `broadcasts`, some of its dimensions have size 1. */
static opd_tensor *random_operand(opd_ctx *cx, uint64_t *seed, opd_dtype dtype, shape s,
                                  bool broadcasts) {
  int64_t stride[MAX_RANK] = {0};
  int64_t next = below(seed, 5) ? 1 : 2;
  for (int placed = 0; placed < s.ndim; placed++) {
    int d = s.ndim - 1;
    while (stride[d]) d--;
    int other = (int)below(seed, s.ndim);
    if (!stride[other] && below(seed, 2)) d = other;
    if (broadcasts && below(seed, 4) == 0) s.size[d] = 1;
    stride[d] = next;
    next = next * s.size[d] + (below(seed, 4) == 0);
  }
  opd_tensor *t = test_random(cx, dtype, (size_t)s.ndim, s.size, stride);
  opd_tensor *all =
      test_view(cx, t, DIMS((int64_t)(t->storage->size / opd_dtype_size(dtype))), NULL, 0);
  for (int64_t i = 0; i < all->numel; i++) test_set(all, i, (double)below(seed, 60));
  return t;
}

static opd_tensor *expanded(opd_ctx *cx, opd_tensor *t, const shape *s) {
  return CALL("expand", TENSOR(t), opd_value_ints(s->size, (size_t)s->ndim), NO);
}

static opd_dtype random_number_dtype(uint64_t *seed) {
  return (opd_dtype)(OPD_U8 + below(seed, OPD_DTYPE_END - OPD_U8));
}

static void add_is_right_for_any_strides_and_dtypes(void **state) {
  opd_ctx *cx = *state;
  uint64_t seed = 1;
  FOR_EACH_CAPABILITY() for (int round = 0; round < 150; round++) {
    shape s = random_shape(&seed);
    opd_dtype dtype = random_number_dtype(&seed);
    opd_tensor *a = expanded(cx, random_operand(cx, &seed, dtype, s, true), &s);
    opd_tensor *b =
        random_operand(cx, &seed, below(&seed, 2) ? dtype : random_number_dtype(&seed), s, true);
    opd_tensor *fresh = CALL("add.Tensor", TENSOR(a), TENSOR(b), INT(1));
    opd_tensor *out = random_operand(cx, &seed, below(&seed, 2) ? fresh->dtype : OPD_F64, s, false);
    assert_ptr_equal(CALL("add.out", TENSOR(a), TENSOR(b), INT(1), TENSOR(out)), out);
    assert_int_equal(fresh->storage->size, opd_tensor_bytes(fresh));
    b = expanded(cx, b, &s);
    for (int64_t i = 0; i < a->numel; i++) {
      double want = test_get(a, i) + test_get(b, i);
      if (test_get(fresh, i) != want || test_get(out, i) != want) fail_msg("round %d", round);
    }
    test_release_all(cx);
  }
}

static void copy_writes_its_elements_and_no_others(void **state) {
  opd_ctx *cx = *state;
  uint64_t seed = 2;
  FOR_EACH_CAPABILITY() for (int round = 0; round < 150; round++) {
    shape s = random_shape(&seed);
    opd_tensor *from = random_operand(cx, &seed, random_number_dtype(&seed), s, true);
    opd_tensor *to = random_operand(
        cx, &seed, below(&seed, 2) ? from->dtype : random_number_dtype(&seed), s, false);
    opd_tensor *want = test_random(cx, to->dtype, (size_t)s.ndim, s.size, to->stride);
    memcpy(want->data, to->data, to->storage->size);
    assert_int_equal(opd_copy(cx, to, from), OPD_OK);
    from = expanded(cx, from, &s);
    for (int64_t i = 0; i < want->numel; i++) test_set(want, i, test_get(from, i));
    assert_memory_equal(to->data, want->data, to->storage->size);
    test_release_all(cx);
  }
}

static void a_result_keeps_the_stride_order_of_its_inputs(void **state) {
  opd_ctx *cx = *state;
  opd_value rows = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3), NULL));
  opd_value columns = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3), STRIDES(2, 8)));
  opd_value row = TENSOR(test_random(cx, OPD_F32, DIMS(3), NULL));
  opd_value images = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3, 4, 5), STRIDES(60, 1, 15, 3)));
  assert_geometry(CALL("mul.Tensor", rows, columns), "[2, 3] [3, 1] 0");
  assert_geometry(CALL("mul.Tensor", columns, rows), "[2, 3] [1, 2] 0");
  assert_geometry(CALL("mul.Tensor", row, columns), "[2, 3] [1, 2] 0");
  assert_geometry(CALL("exp", images), "[2, 3, 4, 5] [60, 1, 15, 3] 0");
}

static void an_expanded_output_is_refused(void **state) {
  opd_ctx *cx = *state;
  opd_value one = TENSOR(test_scalar(cx, OPD_F32, 1));
  opd_tensor *repeated = test_random(cx, OPD_F32, DIMS(3), STRIDES(0));
  assert_refused(CALL("add_.Tensor", TENSOR(repeated), one, INT(1)),
                 "argument 'self': cannot be written, as some of its elements share memory "
                 "(shape [3], strides [0]): clone it first");
}

static void other_self_overlap_is_written_only_if_the_values_agree(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_vector(cx, OPD_F32, VALUES(1, 2, 3));
  opd_value windows = TENSOR(test_view(cx, x, DIMS(2, 2), STRIDES(1, 1), 0));
  assert_refused(
      CALL("add_.Tensor", windows, TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2))), INT(1)),
      "argument 'self': elements that share memory (shape [2, 2], strides [1, 1]) would get "
      "different values: clone it first");
  assert_elements(x, OPD_F32, VALUES(1, 2, 3));
  assert_non_null(CALL("add_.Tensor", windows, TENSOR(test_scalar(cx, OPD_F32, 1)), INT(1)));
  assert_elements(x, OPD_F32, VALUES(2, 3, 4));
}

static void an_output_with_interleaved_strides_is_accepted(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *woven = test_random(cx, OPD_F32, DIMS(3, 2), STRIDES(2, 3));
  assert_elements(CALL("copy_", TENSOR(woven), TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2))), NO),
                  OPD_F32, VALUES(1, 2, 1, 2, 1, 2));
}

static void dense_tensors_that_partly_overlap_are_refused_across_storages(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_vector(cx, OPD_F32, VALUES(1, 2, 3, 4));
  opd_storage alias = {.refs = 1, .data = (float *)x->data + 1, .size = 3 * sizeof(float)};
  opd_tensor *shifted = NULL;
  assert_int_equal(opd_tensor_wrap(&alias, OPD_F32, OPD_CPU, DIMS(3), NULL, 0, &shifted, cx->err),
                   OPD_OK);
  assert_refused(
      CALL("add_.Tensor", TENSOR(test_view(cx, x, DIMS(3), NULL, 0)), TENSOR(shifted), INT(1)),
      "argument 'other': partly overlaps 'self', which is written: clone it first");
  opd_tensor_release(shifted);
  assert_elements(CALL("add_.Tensor", TENSOR(x), TENSOR(x), INT(1)), OPD_F32, VALUES(2, 4, 6, 8));
}

static void other_overlapping_inputs_are_read_as_they_were(void **state) {
  enum { COUNT = 50000 };
  opd_ctx *cx = *state;
  opd_tensor *x = test_random(cx, OPD_I32, DIMS(2 * COUNT + 2), NULL);
  for (int64_t i = 0; i < x->numel; i++) test_set(x, i, (double)i);
  opd_tensor *behind = test_view(cx, x, DIMS(COUNT), STRIDES(2), 0);
  opd_tensor *ahead = test_view(cx, x, DIMS(COUNT), STRIDES(2), 2);
  assert_non_null(CALL("copy_", TENSOR(ahead), TENSOR(behind), NO));
  for (int64_t i = 0; i < COUNT; i++) assert_int_equal(test_get_int(ahead, i), 2 * i);
  assert_non_null(CALL("add_.Tensor", TENSOR(ahead), TENSOR(behind), INT(1)));
  for (int64_t i = 1; i < COUNT; i++) assert_int_equal(test_get_int(ahead, i), 4 * i - 2);
}

static void out_is_resized_on_its_own_storage_if_that_is_big_enough(void **state) {
  opd_ctx *cx = *state;
  opd_value x = TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2, 3)));
  opd_tensor *room = test_vector(cx, OPD_F32, VALUES(9, 9, 9, 9));
  opd_tensor *out = test_view(cx, room, DIMS(1), NULL, 1);
  assert_geometry(CALL("add.out", x, x, INT(1), TENSOR(out)), "[3] [1] 1");
  assert_geometry(out, "[1] [1] 1");
  assert_elements(room, OPD_F32, VALUES(9, 2, 4, 6));
  opd_tensor *moved = CALL("add.out", x, x, INT(2), TENSOR(test_view(cx, room, DIMS(1), NULL, 2)));
  assert_elements(moved, OPD_F32, VALUES(3, 6, 9));
  assert_elements(test_view(cx, moved, DIMS(5), NULL, 0), OPD_F32, VALUES(0, 0, 3, 6, 9));
  assert_elements(room, OPD_F32, VALUES(9, 2, 4, 6));
}

static void a_written_argument_must_hold_the_result(void **state) {
  opd_ctx *cx = *state;
  opd_value one = TENSOR(test_vector(cx, OPD_F32, VALUES(1)));
  opd_value two = TENSOR(test_vector(cx, OPD_F32, VALUES(1, 2)));
  opd_value integers = TENSOR(test_vector(cx, OPD_I64, VALUES(1, 2)));
  assert_refused(CALL("add.out", two, two, INT(1), integers),
                 "argument 'out': a result of dtype float32 cannot be stored as int64");
  assert_refused(CALL("add_.Tensor", one, two, INT(1)),
                 "argument 'self': expected the result's shape [2], got [1]");
  assert_refused(CALL("add.out", one, two, INT(1), one),
                 "argument 'out': expected the result's shape [2], got [1]");
  assert_refused(CALL("copy_", one, two, NO),
                 "argument 'src': shape [2] does not broadcast to [1]");
}

static void meta_gives_geometry_and_writes_nothing(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_vector(cx, OPD_F32, VALUES(1, 2));
  opd_tensor *y = test_vector(cx, OPD_F32, VALUES(3, 4));
  cx->device = OPD_META;
  opd_tensor *huge = test_random(cx, OPD_I8, DIMS(1000000000000, 1), NULL);
  opd_tensor *product = CALL("mul.Tensor", TENSOR(huge), TENSOR(x));
  assert_geometry(product, "[1000000000000, 2] [2, 1] 0");
  assert_int_equal(product->dtype, OPD_F32);
  assert_null(product->data);
  assert_elements(CALL("add_.Tensor", TENSOR(x), TENSOR(y), INT(1)), OPD_F32, VALUES(1, 2));
  assert_elements(CALL("copy_", TENSOR(x), TENSOR(y), NO), OPD_F32, VALUES(1, 2));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(add_is_right_for_any_strides_and_dtypes),
      KERNEL_TEST(copy_writes_its_elements_and_no_others),
      KERNEL_TEST(a_result_keeps_the_stride_order_of_its_inputs),
      KERNEL_TEST(an_expanded_output_is_refused),
      KERNEL_TEST(other_self_overlap_is_written_only_if_the_values_agree),
      KERNEL_TEST(an_output_with_interleaved_strides_is_accepted),
      KERNEL_TEST(dense_tensors_that_partly_overlap_are_refused_across_storages),
      KERNEL_TEST(other_overlapping_inputs_are_read_as_they_were),
      KERNEL_TEST(out_is_resized_on_its_own_storage_if_that_is_big_enough),
      KERNEL_TEST(a_written_argument_must_hold_the_result),
      KERNEL_TEST(meta_gives_geometry_and_writes_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
