/* Parts of tensors, and putting tensors together from parts. */
#include "calls.h"
#include "geometry.h"

static uint64_t places_of(const opd_tensor *t) {
  uint64_t places = 0;
  for (int64_t i = 0; i < t->numel; i++) {
    int64_t place = t->offset;
    for (int64_t d = t->ndim - 1, rest = i; d >= 0; rest /= t->size[d--])
      place += rest % t->size[d] * t->stride[d];
    places |= (uint64_t)1 << place;
  }
  return places;
}

/* Each `code` under CODES spells a geometry of two dimensions. */
enum { CODES = 3 * 3 * 5 * 5 * 3 };
static opd_tensor *geometry_number(opd_ctx *cx, const opd_tensor *base, int code) {
  return test_view(cx, base, DIMS(code % 3 + 1, code / 3 % 3 + 1),
                   STRIDES(code / 9 % 5, code / 45 % 5), code / 225);
}

static void a_view_is_within_another_only_if_all_its_elements_are(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *base = test_random(cx, OPD_U8, DIMS(64), NULL);
  opd_tensor *views[CODES];
  for (int code = 0; code < CODES; code++) views[code] = geometry_number(cx, base, code);
  for (int w = 0; w < CODES; w++) {
    uint64_t outside = ~places_of(views[w]);
    for (int v = 0; v < CODES; v++) {
      bool truly = !(places_of(views[v]) & outside);
      bool said = opd_geometry_is_within(views[v], views[w]);
      assert_true(opd_tensor_is_contiguous(views[w]) ? said == truly : truly || !said);
    }
  }
}

static void sizes_that_overflow_are_refused(void **state) {
  opd_ctx *cx = *state;
  opd_value x = TENSOR(test_random(cx, OPD_F32, DIMS(2, 3), NULL));
  assert_null(CALL("as_strided", x, INTS(2), INTS(INT64_MAX), NONE));
  assert_null(CALL("as_strided", x, INTS(2), INTS(-1), INT(1)));
  assert_null(CALL("as_strided", x, INTS(1), INTS(1), INT(INT64_MAX)));
  assert_null(CALL("empty_strided", INTS(3), INTS(INT64_MAX / 2), NONE, NONE, NONE, NONE));
  assert_null(CALL("repeat", x, INTS(INT64_MAX, 1)));
  assert_null(CALL("repeat", x, INTS(1LL << 31, 1LL << 31)));
  assert_null(CALL("resize_", x, INTS(1LL << 31, 1LL << 31), NONE));
  assert_null(CALL("narrow", x, INT(0), INT(1), INT(INT64_MAX)));
  assert_int_equal(CALL("diagonal", x, INT(INT64_MIN), INT(0), INT(1))->numel, 0);
  assert_true(test_get(CALL("tril", x, INT(INT64_MIN)), 3) == 0);
  assert_true(test_get(CALL("triu", x, INT(INT64_MAX)), 2) == 0);
  opd_value endless = TENSOR(test_view(cx, x.tensor, DIMS(1LL << 40), STRIDES(0), 0));
  assert_refused(
      CALL("unbind.int", endless, INT(0)),
      "argument 'self': 1099511627776 parts are past the limit of 65536 (max_parts, fixed)");
  assert_non_null(CALL("zero_", endless));
}

static void repeat_takes_more_axes_than_a_tensor_has(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *x = test_random(cx, OPD_U8, DIMS(2, 2, 2, 2, 2, 2, 2, 2, 2), NULL);
  opd_tensor *tiled = CALL("repeat", TENSOR(x), INTS(2, 2, 2, 2, 2, 2, 2, 2, 2));
  for (int64_t i = 0; i < tiled->numel; i += 7) {
    int64_t from = 0;
    for (int d = 0; d < x->ndim; d++) from |= (i >> 2 * d & 1) << d;
    assert_int_equal(test_get_int(tiled, i), test_get_int(x, from));
  }
}

static void cat_crosses_tiles_with_narrow_and_wide_parts(void **state) {
  opd_ctx *cx = *state;
  enum { MOST = 300 };
  static const struct {
    int64_t rows, width;
    size_t count;
  } shapes[] = {{70, 1, MOST}, {1, 40, MOST}, {3, 5000, 4}, {9000, 1, 2}};
  for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++) {
    opd_value parts[MOST];
    int64_t rows = shapes[s].rows;
    for (size_t i = 0; i < shapes[s].count; i++) {
      int64_t width = shapes[s].width + (int64_t)i % 3;
      const int64_t *strides[] = {NULL, STRIDES(2 * width + 1, 2), NULL, STRIDES(1, rows)};
      parts[i] = TENSOR(test_random(cx, OPD_I64, DIMS(rows, width), strides[i % 4]));
    }
    opd_tensor *all = CALL("cat", opd_value_list(parts, shapes[s].count), INT(1));
    for (int64_t at = 0, row = 0; row < rows; row++) {
      for (size_t i = 0; i < shapes[s].count; i++) {
        const opd_tensor *part = parts[i].tensor;
        for (int64_t c = 0; c < part->size[1]; c++)
          assert_int_equal(test_get_int(all, at++), test_get_int(part, row * part->size[1] + c));
      }
    }
  }
}

static void cat_crosses_tiles_within_a_plane_of_a_transposed_part(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *part = test_random(cx, OPD_I64, DIMS(5, 301, 7), STRIDES(14, 70, 1));
  opd_tensor *both =
      CALL("cat", opd_value_list((opd_value[]){TENSOR(part), TENSOR(part)}, 2), INT(2));
  for (int64_t i = 0; i < both->numel; i++)
    assert_int_equal(test_get_int(both, i), test_get_int(part, i / 14 * 7 + i % 7));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(a_view_is_within_another_only_if_all_its_elements_are),
      KERNEL_TEST(sizes_that_overflow_are_refused),
      KERNEL_TEST(repeat_takes_more_axes_than_a_tensor_has),
      KERNEL_TEST(cat_crosses_tiles_with_narrow_and_wide_parts),
      KERNEL_TEST(cat_crosses_tiles_within_a_plane_of_a_transposed_part),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
