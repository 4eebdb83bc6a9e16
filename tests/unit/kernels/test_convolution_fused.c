#include <math.h>

#include "calls.h"
#include "fusion.h"

typedef struct {
  int64_t batch, groups, ins, outs; /* channels are of a group */
  int64_t height, width, taps, stride;
} layer;

static const layer layers[] = {
    {2, 1, 5, 19, 9, 11, 3, 1},    /* direct */
    {1, 1, 2, 3, 3, 1700, 3, 1},   /* blocks shorter than a line */
    {3, 1, 30, 21, 3, 4, 1, 2},    /* planes smaller than a vector */
    {2, 1, 517, 34, 13, 11, 1, 1}, /* pointwise, in chunks, or with channels last a product */
    {1, 1, 3, 2, 170, 161, 1, 1},  /* a product, finished in several blocks */
    {2, 2, 25, 26, 7, 5, 3, 1},    /* Winograd */
    {2, 35, 1, 1, 6, 17, 3, 2},    /* depthwise */
    {2, 9, 1, 2, 5, 6, 3, 1},      /* columns */
};

enum { NORM = 1, ADD = 2, RELU = 4, ALL = 7 };

typedef struct {
  int64_t stride, padding, zero, one;
  opd_value args[OPD_MAX_STAGES][OPD_MAX_STAGE_ARGUMENTS];
  opd_stage stages[OPD_MAX_STAGES];
  size_t count;
} chain;

#define APPEND(c, op, chained, ...) \
  append(c, "aten::" op, chained, (opd_value[OPD_MAX_STAGE_ARGUMENTS]){__VA_ARGS__})
static void append(chain *c, const char *op, size_t chained, const opd_value *args) {
  memcpy(c->args[c->count], args, sizeof c->args[0]);
  c->stages[c->count] = (opd_stage){op, c->args[c->count], chained};
  c->count++;
}

static opd_value planes(opd_ctx *cx, bool last, int64_t n, int64_t c, int64_t h, int64_t w) {
  return TENSOR(
      test_random(cx, OPD_F32, DIMS(n, c, h, w), last ? STRIDES(c * h * w, 1, c * w, c) : NULL));
}

static opd_value line(opd_ctx *cx, int64_t length) {
  return TENSOR(test_random(cx, OPD_F32, DIMS(length), NULL));
}

/* Each set of `steps` spells them in a way of its own. The first channel's variance gives NaN. */
static void make_chain(opd_ctx *cx, const layer *l, bool last, int steps, chain *c) {
  *c = (chain){l->stride, l->taps / 2, 0, 1};
  int64_t outs = l->groups * l->outs;
  APPEND(c, "convolution", 0, planes(cx, last, l->batch, l->groups * l->ins, l->height, l->width),
         planes(cx, false, outs, l->ins, l->taps, l->taps), steps & ADD ? line(cx, outs) : NONE,
         opd_value_ints(&c->stride, 1), opd_value_ints(&c->padding, 1), opd_value_ints(&c->one, 1),
         NO, opd_value_ints(&c->zero, 1), INT(l->groups));
  opd_value variance = line(cx, outs);
  test_set(variance.tensor, 0, -2);
  if (steps & NORM && steps & RELU)
    APPEND(c, "batch_norm", 0, NONE, line(cx, outs), line(cx, outs), line(cx, outs), variance, NO,
           REAL(0.1), REAL(1.5), NO);
  else if (steps & NORM)
    APPEND(c, "_native_batch_norm_legit_no_training", 0, NONE, NONE, NONE, line(cx, outs), variance,
           REAL(0.1), REAL(1.25));
  opd_value residual = planes(cx, last, l->batch, outs, (l->height - 1) / l->stride + 1,
                              (l->width - 1) / l->stride + 1);
  if (steps & ADD && steps & NORM)
    APPEND(c, "add.Tensor", 1, residual, NONE, INT(1));
  else if (steps & ADD)
    APPEND(c, "add_.Tensor", 0, NONE, residual, REAL(1));
  if (steps & RELU && steps & NORM)
    APPEND(c, "relu", 0, NONE);
  else if (steps & RELU)
    APPEND(c, "relu_", 0, NONE);
}

static opd_tensor *one_by_one(opd_ctx *cx, const chain *c, size_t count) {
  opd_tensor *results[3] = {0};
  for (const opd_stage *s = c->stages; s < c->stages + count; s++) {
    opd_value args[OPD_MAX_STAGE_ARGUMENTS];
    memcpy(args, s->args, sizeof args);
    if (results[0]) args[s->chained] = TENSOR(results[0]);
    assert_true(test_call_many(cx, s->op, args, strstr(s->op, "legit") ? 3 : 1, results));
  }
  return results[0];
}

static void assert_takes(opd_ctx *cx, const chain *c, size_t expected) {
  size_t taken = 0;
  opd_tensor *got = NULL;
  assert_int_equal(opd_fuser_for(c->stages->op)(cx, c->stages, c->count, &taken, &got), OPD_OK);
  assert_int_equal(taken, expected);
  if (!taken) return;
  test_keep(cx, got);
  const opd_tensor *want = one_by_one(cx, c, taken);
  assert_memory_equal(got->size, want->size, 4 * sizeof *got->size);
  assert_memory_equal(got->stride, want->stride, 4 * sizeof *got->stride);
  const float *a = got->data;
  const float *b = want->data;
  for (int64_t i = 0; i < got->numel; i++)
    if (isnan(b[i]) ? !isnan(a[i]) : a[i] != b[i] || signbit(a[i]) != signbit(b[i]))
      fail_msg("%s: element %d is %g, not %g", opd_shape(got).text, (int)i, a[i], b[i]);
}

static void every_path_gives_the_bits_of_the_separate_calls(void **state) {
  opd_ctx *cx = *state;
  for (const layer *l = layers; l < layers + sizeof layers / sizeof *layers; l++) {
    for (int last = 0; last < 2; last++) {
      for (int steps = l == layers ? 1 : ALL; steps <= ALL; steps++) {
        chain c;
        make_chain(cx, l, last, steps, &c);
        FOR_EACH_CAPABILITY() assert_takes(cx, &c, c.count);
        test_release_all(cx);
      }
    }
  }
}

static void a_chain_ends_before_a_call_that_does_not_suit(void **state) {
  opd_ctx *cx = *state;
  const struct {
    size_t stage, argument;
    opd_value value;
    size_t taken;
  } changes[] = {
      {0, 2, line(cx, 18), 0},
      {0, 6, opd_value_bool(true), 0},
      {0, 8, INT(0), 0},
      {1, 1, line(cx, 18), 0},
      {1, 2, TENSOR(test_random(cx, OPD_F16, DIMS(19), NULL)), 0},
      {1, 3, NONE, 0},
      {1, 5, opd_value_bool(true), 0},
      {2, 0, planes(cx, true, 2, 19, 9, 11), 2},
      {2, 0, planes(cx, false, 1, 19, 9, 11), 2},
      {2, 0, TENSOR(test_random(cx, OPD_F64, DIMS(2, 19, 9, 11), NULL)), 2},
      {2, 2, INT(2), 2},
      {2, 2, opd_value_bool(true), 2},
  };
  for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
    chain c;
    make_chain(cx, layers, false, ALL, &c);
    c.args[changes[i].stage][changes[i].argument] = changes[i].value;
    assert_takes(cx, &c, changes[i].taken);
  }
}

static void a_residual_after_relu_is_left_to_its_own_call(void **state) {
  opd_ctx *cx = *state;
  chain c;
  make_chain(cx, layers, false, NORM | RELU, &c);
  APPEND(&c, "add.Tensor", 0, NONE, planes(cx, false, 2, 19, 9, 11), INT(1));
  assert_takes(cx, &c, 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(every_path_gives_the_bits_of_the_separate_calls),
      KERNEL_TEST(a_chain_ends_before_a_call_that_does_not_suit),
      KERNEL_TEST(a_residual_after_relu_is_left_to_its_own_call),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
