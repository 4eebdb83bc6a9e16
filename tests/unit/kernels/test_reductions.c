#include <math.h>

#include "support.h"

typedef enum { SUM, MEAN, AMAX, ARGMAX } reduction;

/* `dims` has at most one entry for ARGMAX. */
static opd_tensor *reduce(opd_ctx *cx, reduction op, const opd_tensor *self, size_t ndims,
                          const int64_t *dims) {
  static const char *const names[] = {"aten::sum.dim_IntList", "aten::mean.dim", "aten::amax",
                                      "aten::argmax"};
  opd_value args[] = {opd_value_tensor(self), opd_value_ints(dims, ndims), opd_value_bool(false),
                      opd_value_none()};
  if (op == ARGMAX) args[1] = ndims ? opd_value_int(dims[0]) : opd_value_none();
  return test_call(cx, names[op], args);
}

static opd_tensor *sum_as(opd_ctx *cx, const opd_tensor *self, const char *dtype) {
  return test_call(cx, "aten::sum", (opd_value[]){opd_value_tensor(self), opd_value_string(dtype)});
}

static opd_tensor *filled(opd_ctx *cx, opd_dtype dtype, double value, size_t ndim,
                          const int64_t *size) {
  opd_tensor *t = test_random(cx, dtype, ndim, size, NULL);
  for (int64_t i = 0; i < t->numel; i++) test_set(t, i, value);
  return t;
}

/* The plain reference. */

typedef struct {
  long double value; /* the sum or the maximum; wide enough for any int64 */
  uint64_t wrapped;  /* the sum of integers */
  int64_t count, index;
} tally;

static void tally_element(tally *t, reduction op, const opd_tensor *self, int64_t i) {
  bool is_float = opd_dtype_is_float(self->dtype);
  long double x = is_float ? (long double)test_get(self, i) : (long double)test_get_int(self, i);
  if (op == SUM || op == MEAN) {
    t->value += x;
    t->wrapped += is_float ? 0 : (uint64_t)test_get_int(self, i);
  } else if (t->count == 0 || x > t->value) {
    t->value = x;
    t->index = t->count;
  }
  t->count++;
}

/* The result that element `i` goes to, when the dimensions in `mask` are reduced. */
static int64_t result_index(const opd_tensor *self, unsigned mask, int64_t i) {
  int64_t index = 0;
  int64_t step = 1;
  for (int d = self->ndim - 1; d >= 0; i /= self->size[d--]) {
    if (mask >> d % OPD_MAX_DIMS & 1) continue;
    index += i % self->size[d] * step;
    step *= self->size[d];
  }
  return index;
}

static void assert_answer(reduction op, const opd_tensor *out, int64_t i, tally t) {
  static const double precision[] = {
      [OPD_F16] = 1e-3, [OPD_BF16] = 8e-3, [OPD_F32] = 1e-7, [OPD_F64] = 1e-15};
  if (op == ARGMAX) {
    assert_int_equal(test_get_int(out, i), t.index);
  } else if (!opd_dtype_is_float(out->dtype)) {
    assert_int_equal(test_get_int(out, i), op == SUM ? (int64_t)t.wrapped : (int64_t)t.value);
  } else {
    double divisor = op == MEAN ? (double)t.count : 1;
    double want = (double)t.value / divisor;
    double noise = (out->dtype == OPD_F64 ? 1e-14 : 3e-7) * (double)t.count / divisor;
    double allowed = op == AMAX ? 0 : fabs(want) * precision[out->dtype] + noise;
    if (!(fabs(test_get(out, i) - want) <= allowed))
      fail_msg("%s: got %g, expected %g", opd_cpu_capability(), test_get(out, i), want);
  }
}

static void assert_matches_reference(opd_ctx *cx, reduction op, const opd_tensor *self,
                                     unsigned mask) {
  int64_t dims[OPD_MAX_DIMS];
  size_t ndims = 0;
  for (int d = 0; d < self->ndim; d++)
    if (mask >> d & 1) dims[ndims++] = d;
  if (ndims == 0) mask = ~0U;
  int64_t results = result_index(self, mask, self->numel - 1) + 1;
  tally *tallies = test_calloc((size_t)results, sizeof *tallies);
  for (int64_t i = 0; i < self->numel; i++)
    tally_element(&tallies[result_index(self, mask, i)], op, self, i);
  FOR_EACH_CAPABILITY() {
    opd_tensor *out = reduce(cx, op, self, ndims, dims);
    assert_non_null(out);
    assert_int_equal(out->numel, results);
    for (int64_t i = 0; i < results; i++) assert_answer(op, out, i, tallies[i]);
  }
  test_free(tallies);
}

/* Up to four dimensions in any order, some of them with gaps and some expanded. */
static opd_tensor *random_view(opd_ctx *cx, opd_dtype dtype, int64_t room, uint64_t *seed) {
  static const int64_t lengths[] = {1, 2, 3, 7, 12, 16, 17, 63, 65, 129, 300, 1025, 9000, 140000};
  size_t ndim = 1 + unit_random(seed) % 4;
  size_t densest = unit_random(seed) % ndim;
  int64_t size[4];
  int64_t stride[4];
  int64_t extent = 1;
  for (size_t k = 0; k < ndim; k++) {
    size_t d = (densest + ndim - k) % ndim;
    do size[d] = lengths[unit_random(seed) % (sizeof lengths / sizeof *lengths)];
    while (size[d] > room);
    room /= size[d];
    uint32_t kind = unit_random(seed) % 8;
    stride[d] = kind == 0 ? 0 : extent + (kind == 1);
    if (stride[d]) extent = stride[d] * size[d];
  }
  return test_random(cx, dtype, ndim, size, stride);
}

static void any_dims_of_any_view_match_the_reference(void **state) {
  uint64_t seed = 1;
  for (int round = 0; round < 600; round++) {
    reduction op = unit_random(&seed) % 4;
    opd_dtype least = op == MEAN ? OPD_F16 : op == ARGMAX ? OPD_U8 : OPD_BOOL;
    opd_dtype dtype = least + unit_random(&seed) % (OPD_DTYPE_END - least);
    opd_tensor *self = random_view(*state, dtype, round % 8 ? 5000 : 300000, &seed);
    unsigned mask = unit_random(&seed) % (1U << self->ndim);
    assert_matches_reference(*state, op, self, op == ARGMAX ? mask & -mask : mask);
    test_release_all(*state);
  }
}

static void an_input_of_several_waves_matches_the_reference(void **state) {
  opd_tensor *self = test_random(*state, OPD_F32, DIMS(1501, 3, 230), (int64_t[]){3, 5000, 2});
  for (reduction op = SUM; op <= ARGMAX; op++) assert_matches_reference(*state, op, self, 0);
  assert_matches_reference(*state, SUM, self, 5);
}

static void long_sums_do_not_drift_along_either_axis(void **state) {
  enum { LONG = 1 << 18, SHORT = 16 };
  opd_tensor *tall = filled(*state, OPD_F32, 0.1, DIMS(LONG, SHORT));
  opd_tensor *halves = filled(*state, OPD_BF16, 1, DIMS(LONG));
  FOR_EACH_CAPABILITY() {
    assert_true(fabs(test_get(reduce(*state, MEAN, tall, DIMS(0)), 5) / 0.1 - 1) < 1e-6);
    assert_true(fabs(test_get(reduce(*state, MEAN, tall, 0, NULL), 0) / 0.1 - 1) < 1e-5);
    assert_true(test_get(reduce(*state, SUM, halves, 0, NULL), 0) == LONG);
  }
}

static void results_do_not_depend_on_the_thread_count(void **state) {
  opd_ctx *alone = test_ctx_new(1);
  opd_tensor *self = test_random(*state, OPD_F32, DIMS(700, 1100), NULL);
  for (int64_t dim = 0; dim < 3; dim++) {
    opd_tensor *a = reduce(*state, SUM, self, dim < 2, &dim);
    assert_memory_equal(a->data, reduce(alone, SUM, self, dim < 2, &dim)->data,
                        opd_tensor_bytes(a));
  }
  test_ctx_free(alone);
}

static void the_first_nan_is_the_maximum_wherever_it_is(void **state) {
  enum { SIDE = 70 };
  for (opd_dtype dtype = OPD_F16; dtype <= OPD_F64; dtype++) {
    opd_tensor *self = filled(*state, dtype, INFINITY, DIMS(SIDE, SIDE));
    for (int64_t i = 0; i < SIDE; i++) {
      test_set(self, i * SIDE + i, NAN);
      test_set(self, i * SIDE + SIDE - 1, NAN);
    }
    FOR_EACH_CAPABILITY() for (int64_t dim = 0; dim < 2; dim++) {
      opd_tensor *values = reduce(*state, AMAX, self, 1, &dim);
      opd_tensor *places = reduce(*state, ARGMAX, self, 1, &dim);
      for (int64_t i = 0; i < SIDE - 1; i++) {
        assert_true(isnan(test_get(values, i)));
        assert_int_equal(test_get_int(places, i), i);
      }
    }
  }
}

static void a_tie_gives_the_first_index_even_across_pieces(void **state) {
  opd_tensor *self = filled(*state, OPD_F32, -INFINITY, DIMS(400001));
  FOR_EACH_CAPABILITY() assert_int_equal(test_get_int(reduce(*state, ARGMAX, self, 0, NULL), 0), 0);
  test_set(self, 70001, -0.0);
  test_set(self, 400000, 0.0);
  FOR_EACH_CAPABILITY()
  assert_int_equal(test_get_int(reduce(*state, ARGMAX, self, 0, NULL), 0), 70001);
}

static void any_byte_but_zero_is_true(void **state) {
  opd_tensor *self = test_random(*state, OPD_BOOL, DIMS(4), NULL);
  memcpy(self->data, (uint8_t[]){0, 2, 255, 0}, 4);
  assert_int_equal(test_get_int(reduce(*state, SUM, self, 0, NULL), 0), 2);
  assert_int_equal(*(uint8_t *)reduce(*state, AMAX, self, 0, NULL)->data, 1);
}

static void a_sum_casts_its_elements_first(void **state) {
  opd_tensor *self = filled(*state, OPD_F32, 100.75, DIMS(3));
  assert_int_equal(test_get_int(sum_as(*state, self, "int32"), 0), 300);
  assert_int_equal(test_get_int(sum_as(*state, self, "uint8"), 0), 300 % 256);
  test_set(self, 0, -201.5);
  assert_int_equal(test_get_int(sum_as(*state, self, "bool"), 0), 1);
}

static void no_elements_sum_to_zero_and_have_no_mean(void **state) {
  opd_tensor *self = test_random(*state, OPD_F32, DIMS(0, 20), NULL);
  assert_true(test_get(reduce(*state, SUM, self, DIMS(0)), 19) == 0);
  assert_true(isnan(test_get(reduce(*state, MEAN, self, 0, NULL), 0)));
  assert_int_equal(reduce(*state, AMAX, self, DIMS(1))->numel, 0);
}

static void assert_refused(opd_ctx *cx, const opd_tensor *result, const char *message) {
  assert_null(result);
  assert_string_equal(cx->err->message, message);
}

static void bad_arguments_are_refused_by_name(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_random(cx, OPD_BOOL, DIMS(2, 0), NULL);
  assert_refused(cx, reduce(cx, SUM, self, DIMS(1, -1)),
                 "argument 'dim': dimension 1 is listed twice");
  assert_refused(cx, reduce(cx, SUM, self, DIMS(2)),
                 "argument 'dim': dimension 2 is out of range: expected -2 to 1");
  assert_refused(cx, reduce(cx, AMAX, self, 0, NULL),
                 "argument 'self': cannot reduce dimension 1 of shape [2, 0], which is empty");
  assert_refused(cx, reduce(cx, MEAN, self, DIMS(0)),
                 "argument 'self': expected a floating-point dtype, got bool");
  assert_refused(cx, reduce(cx, ARGMAX, self, DIMS(0)),
                 "argument 'self': expected a numeric dtype, got bool");
}

static void meta_gives_the_shape_and_dtype_without_computing(void **state) {
  opd_ctx *cx = *state;
  cx->device = OPD_META;
  opd_tensor *out = reduce(cx, SUM, test_random(cx, OPD_U8, DIMS(5, 1LL << 40, 3), NULL), DIMS(1));
  assert_string_equal(opd_shape(out).text, "[5, 3]");
  assert_int_equal(out->dtype, OPD_I64);
  assert_int_equal(out->device, OPD_META);
}

static opd_status cancel(opd_ctx *cx, int64_t count, int64_t grain, opd_work *work, void *arg) {
  (void)count, (void)grain, (void)work, (void)arg;
  return opd_fail(cx->err, OPD_CANCELLED, "cancelled");
}

static void a_vast_expanded_sum_starts_without_much_memory_and_can_be_cancelled(void **state) {
  opd_ctx *cx = *state;
  opd_tensor *self = test_random(cx, OPD_F32, DIMS(1LL << 30, 1LL << 30), (int64_t[]){0, 0});
  const opd_runtime *real = cx->runtime;
  cx->runtime = &(opd_runtime){.allocate = real->allocate, .parallel = cancel};
  assert_refused(cx, reduce(cx, SUM, self, 0, NULL), "cancelled");
  cx->runtime = real;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(any_dims_of_any_view_match_the_reference),
      KERNEL_TEST(an_input_of_several_waves_matches_the_reference),
      KERNEL_TEST(long_sums_do_not_drift_along_either_axis),
      KERNEL_TEST(results_do_not_depend_on_the_thread_count),
      KERNEL_TEST(the_first_nan_is_the_maximum_wherever_it_is),
      KERNEL_TEST(a_tie_gives_the_first_index_even_across_pieces),
      KERNEL_TEST(any_byte_but_zero_is_true),
      KERNEL_TEST(a_sum_casts_its_elements_first),
      KERNEL_TEST(no_elements_sum_to_zero_and_have_no_mean),
      KERNEL_TEST(bad_arguments_are_refused_by_name),
      KERNEL_TEST(meta_gives_the_shape_and_dtype_without_computing),
      KERNEL_TEST(a_vast_expanded_sum_starts_without_much_memory_and_can_be_cancelled),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
