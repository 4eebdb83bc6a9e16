/* The random bits, and the loops that shape them, at every capability. */
#include <math.h>

#include "calls.h"
#include "draws.h"

/* The known answers that Philox's authors publish with Random123. */
static void philox_gives_its_published_answers(void **state) {
  (void)state;
  static const struct {
    opd_series series;
    uint64_t index;
    uint32_t bits[4];
  } answers[] = {
      {{0, 0}, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
      {{UINT64_MAX, UINT64_MAX}, UINT64_MAX, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
      {{0x299f31d0a4093822, 0x0370734413198a2e},
       0x85a308d3243f6a88,
       {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
  };
  for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) {
    uint32_t bits[4];
    opd_series_at(answers[i].series, answers[i].index, bits);
    assert_memory_equal(bits, answers[i].bits, sizeof bits);
  }
}

static uint32_t word_at(uint64_t index) {
  uint32_t bits[4];
  opd_series_at(TEST_SERIES, index / 4, bits);
  return bits[index % 4];
}

static void vectors_of_counters_carry_past_32_bits(void **state) {
  (void)state;
  uint32_t words[4 * OPD_RANDOM_GROUP];
  uint64_t first = ((uint64_t)4 << 32) - OPD_RANDOM_GROUP;
  FOR_EACH_CAPABILITY() {
    opd_cpu_random->words(TEST_SERIES, first, sizeof words / sizeof *words, words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
      assert_int_equal(words[i], word_at(first + i));
  }
}

enum { COUNT = 3 * 4096 + 37 };

static void an_element_depends_only_on_its_place(void **state) {
  opd_ctx *cx = *state;
  FOR_EACH_CAPABILITY() {
    opd_tensor *uniform = CALL("rand", INTS(COUNT), NONE, NONE, NONE, NONE);
    opd_tensor *normal = CALL("randn", INTS(COUNT), NONE, NONE, NONE, NONE);
    for (int64_t i = 0; i < COUNT; i++) {
      assert_true(test_get(uniform, i) == (word_at(i) >> 8) * 0x1p-24);
      bool second = i % OPD_RANDOM_GROUP >= OPD_RANDOM_GROUP / 2;
      int64_t pair = i - (second ? OPD_RANDOM_GROUP / 2 : 0);
      uint32_t turn = word_at(pair + OPD_RANDOM_GROUP / 2);
      float u = ((float)(word_at(pair) >> 1) + 0.5F) * 0x1p-31F;
      double angle = ((turn >> 8) + 0.5) * 0x1p-24 * M_PI_4;
      double along = (turn >> 2 & 1) == second ? cos(angle) : sin(angle);
      double expected = sqrt(-2 * log((double)u)) * (turn >> second & 1 ? -along : along);
      assert_true(fabs(test_get(normal, i) - expected) < 3e-6);
    }
  }
}

static void a_uniform_number_never_rounds_up_to_its_bound(void **state) {
  opd_ctx *cx = *state;
  static const double ranges[][2] = {{0, 1}, {-2, -1}, {-1, 0}, {100, 101}, {127, 128}};
  for (opd_dtype dtype = OPD_BOOL; dtype < OPD_DTYPE_END; dtype++) {
    for (size_t r = 0; opd_dtype_is_float(dtype) && r < sizeof ranges / sizeof *ranges; r++) {
      opd_tensor *x = test_random(cx, dtype, DIMS(COUNT), STRIDES(2));
      assert_non_null(CALL("uniform_", TENSOR(x), REAL(ranges[r][0]), REAL(ranges[r][1]), NONE));
      for (int64_t i = 0; i < COUNT; i++)
        assert_true(test_get(x, i) >= ranges[r][0] && test_get(x, i) < ranges[r][1]);
    }
  }
}

static void whole_numbers_must_fit_their_dtype(void **state) {
  opd_ctx *cx = *state;
  assert_non_null(CALL("randperm", INT(256), TEXT("uint8"), NONE, NONE, NONE));
  assert_refused(CALL("randperm", INT(258), TEXT("bfloat16"), NONE, NONE, NONE),
                 "argument 'n': bfloat16 cannot hold every whole number as far as 257");
  assert_refused(CALL("randint.low", INT(-129), INT(0), INTS(1), TEXT("int8"), NONE, NONE, NONE),
                 "argument 'low': int8 cannot hold every whole number as far as -129");
  assert_non_null(CALL("randint.low", INT(INT64_MIN), INT(INT64_MAX), INTS(9), TEXT("int64"), NONE,
                       NONE, NONE));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(philox_gives_its_published_answers),
      KERNEL_TEST(vectors_of_counters_carry_past_32_bits),
      KERNEL_TEST(an_element_depends_only_on_its_place),
      KERNEL_TEST(a_uniform_number_never_rounds_up_to_its_bound),
      KERNEL_TEST(whole_numbers_must_fit_their_dtype),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
