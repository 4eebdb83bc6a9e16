/* Errors, 16-bit floats, tensor geometry and the hash table. */
#include <math.h>

#include "map.h"
#include "opd/tensor.h"
#include "unit.h"
#include "utf8.h"

static opd_error err;

static void a_long_message_keeps_its_start_and_its_end(void **state) {
  (void)state;
  opd_error_set(&err, OPD_UNKNOWN, "start%*send", 3 * OPD_MESSAGE_SIZE, "");
  opd_error_prefix(&err, "demo::op");
  opd_error_prefix(&err, "demo::op");
  assert_memory_equal(err.message, "demo::op: start ", 16);
  assert_string_equal(err.message + strlen(err.message) - 4, " end");
}

static void a_message_is_always_utf8(void **state) {
  (void)state;
  opd_error_set(&err, OPD_UNKNOWN, "%s",
                "\xc3\xa9 \xff \xc0\x80 \xed\xa0\x80 \xf0\x9f\x98\x80 \xe2\x82");
  assert_string_equal(err.message, "\xc3\xa9 ? ?? ??? \xf0\x9f\x98\x80 ??");
  assert_int_equal(opd_utf8_valid("\xf4\x90\x80\x80", 4), 0);
}

static void every_half_survives_widening_and_ties_go_to_even(void **state) {
  (void)state;
  for (opd_f16 bits = 0; bits < 0x7c00; bits++) {
    float value = opd_f16_to_float(bits);
    assert_int_equal(opd_f16_from_float(-value), bits | 0x8000);
    float tie = (value + (bits == 0x7bff ? 65536.0F : opd_f16_to_float(bits + 1))) / 2;
    assert_int_equal(opd_f16_from_float(tie), bits + (bits & 1));
    assert_int_equal(opd_f16_from_float(nextafterf(tie, 0)), bits);
    assert_int_equal(opd_f16_from_float(nextafterf(tie, INFINITY)), bits + 1);
  }
  assert_true(opd_f16_to_float(0x3c00) == 1 && opd_f16_to_float(1) == 0x1p-24F);
  assert_true(isinf(opd_f16_to_float(0x7c00)) && isnan(opd_f16_to_float(opd_f16_from_float(NAN))));
}

static const char *refusal(opd_storage *storage, int64_t rows, int64_t columns, int64_t step,
                           int64_t offset) {
  opd_tensor *tensor;
  int64_t size[] = {rows, columns};
  int64_t stride[] = {step, 1};
  if (opd_tensor_wrap(storage, OPD_F32, OPD_CPU, 2, size, stride, offset, &tensor, &err))
    return err.message;
  opd_tensor_release(tensor);
  return "";
}

static void a_tensor_stays_inside_its_storage(void **state) {
  (void)state;
  opd_storage *storage;
  assert_int_equal(opd_storage_new(24, &storage, &err), OPD_OK);
  assert_string_equal(refusal(storage, 2, 3, 3, 0), "");
  assert_string_equal(refusal(storage, 0, 3, 3, 100), "");
  assert_string_equal(refusal(storage, 2, 3, 3, 1),
                      "shape [2, 3], strides [3, 1] and offset 1 need 28 bytes, got 24");
  assert_string_equal(refusal(storage, 2, 3, -3, 3), "negative stride in [-3, 1]");
  assert_string_equal(refusal(storage, 3, 1, INT64_MAX, 0),
                      "the strides or offset of shape [3, 1] overflow");
  assert_string_equal(refusal(storage, INT64_MAX, 0, 0, 0),
                      "the size of shape [9223372036854775807, 0] overflows");
  opd_storage_release(storage);
}

static void a_map_agrees_with_an_array(void **state) {
  (void)state;
  enum { COUNT = 500 };
  static opd_map_node nodes[COUNT];
  bool present[COUNT] = {false};
  opd_map map = {0};
  uint64_t seed = 1;
  for (int round = 0; round < 20000; round++) {
    int64_t i = unit_random(&seed) % COUNT;
    assert_ptr_equal(opd_map_find(&map, i << 40), present[i] ? &nodes[i] : NULL);
    if (present[i])
      opd_map_remove(&map, &nodes[i]);
    else
      opd_map_add(&map, &nodes[i], i << 40);
    present[i] = !present[i];
  }
  size_t visited = 0;
  for (opd_map_node *node = NULL; (node = opd_map_next(&map, node)); visited++)
    assert_true(present[node - nodes]);
  assert_int_equal(visited, map.count);
  opd_map_clear(&map);
}

static void an_emptied_map_gives_a_large_table_back(void **state) {
  (void)state;
  enum { COUNT = 2100 };
  static opd_map_node nodes[COUNT];
  opd_map map = {0};
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < COUNT; i++) opd_map_add(&map, &nodes[i], i);
    for (opd_map_node *node = opd_map_next(&map, NULL), *next; node; node = next) {
      next = opd_map_next(&map, node);
      opd_map_remove(&map, node);
    }
    assert_int_equal(map.count, 0);
    assert_null(map.buckets);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_long_message_keeps_its_start_and_its_end),
      cmocka_unit_test(a_message_is_always_utf8),
      cmocka_unit_test(every_half_survives_widening_and_ties_go_to_even),
      cmocka_unit_test(a_tensor_stays_inside_its_storage),
      cmocka_unit_test(a_map_agrees_with_an_array),
      cmocka_unit_test(an_emptied_map_gives_a_large_table_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
