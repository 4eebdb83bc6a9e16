#include <math.h>

#include "calls.h"
#include "constant.h"
#include "convolve.h"

typedef struct {
  int64_t batch, groups, ins, outs; /* channels are of a group */
  int64_t height, width;
  int64_t taps[2], stride[2], padding[2], dilation[2];
} layer;

static const layer layers[] = {
    {2, 1, 19, 21, 9, 11, {3, 3}, {1, 1}, {1, 1}, {1, 1}},       /* direct */
    {1, 1, 3, 9, 23, 30, {7, 7}, {2, 2}, {3, 3}, {1, 1}},        /* fewer channels than a vector */
    {1, 2, 37, 5, 8, 9, {3, 4}, {2, 1}, {4, 0}, {1, 2}},         /* several chunks, and dilation */
    {1, 1, 2, 4, 3, 1700, {2, 3}, {1, 1}, {0, 1}, {1, 1}},       /* blocks shorter than a line */
    {3, 1, 270, 7, 3, 5, {1, 1}, {2, 2}, {0, 0}, {1, 1}},        /* one tap, on small planes */
    {2, 1, 5, 7, 25, 27, {1, 1}, {2, 2}, {0, 0}, {1, 1}},        /* one product */
    {2, 1, 5, 37, 25, 27, {1, 1}, {2, 2}, {0, 0}, {1, 1}},       /* pointwise */
    {1, 1, 523, 55, 9, 23, {1, 1}, {1, 1}, {0, 0}, {1, 1}},      /* and in chunks */
    {2, 2, 25, 26, 7, 5, {3, 3}, {1, 1}, {1, 2}, {1, 1}},        /* Winograd */
    {1, 1, 131, 24, 6, 8, {3, 3}, {1, 1}, {1, 1}, {1, 1}},       /* and in chunks */
    {1, 1, 97, 99, 21, 23, {3, 3}, {2, 2}, {2, 1}, {1, 1}},      /* and strided */
    {2, 35, 1, 1, 6, 17, {3, 3}, {1, 1}, {1, 1}, {1, 1}},        /* depthwise */
    {1, 16, 1, 1, 9, 19, {5, 5}, {2, 2}, {2, 2}, {1, 1}},        /* and strided */
    {1, 270, 1, 1, 4, 5, {2, 4}, {1, 1}, {1, 3}, {2, 2}},        /* and in no tuned form */
    {1, 40, 1, 1, 5, 9, {31, 31}, {1, 1}, {15, 15}, {1, 1}},     /* and with a large window */
    {1, 17, 1, 1, 2, 3, {90, 91}, {1, 1}, {45, 45}, {1, 1}},     /* and with the largest */
    {1, 33, 1, 1, 30, 31, {3, 3}, {1, 1}, {23, 23}, {23, 23}},   /* and widely dilated */
    {2, 35, 4, 4, 15, 17, {3, 3}, {1, 1}, {1, 1}, {1, 1}},       /* many small groups */
    {3, 40, 1, 2, 15, 16, {3, 3}, {1, 1}, {1, 1}, {1, 1}},       /* columns, in several slabs */
    {1, 41, 1, 1, 4, 4, {3, 3}, {1, 1LL << 62}, {1, 1}, {1, 1}}, /* depthwise, tap by tap */
    {2, 1, 65, 67, 15, 9, {3, 3}, {2, 1}, {13, 14}, {12, 14}},   /* dense, tap by tap */
    {1, 1, 64, 64, 15, 17, {3, 3}, {1, 2}, {12, 13}, {12, 13}},
    {1, 1, 2, 3, 4, 4, {3, 3}, {1LL << 40, 2}, {1LL << 40, 1}, {1, 1}},
    {1, 1, 2, 3, 4, 4, {3, 3}, {1, 1}, {1, 1LL << 40}, {1, 1LL << 40}},
};

typedef struct {
  opd_tensor *input, *weight, *bias;
} operands;

static opd_tensor *planes(opd_ctx *cx, opd_dtype dtype, bool last, int64_t n, int64_t c, int64_t h,
                          int64_t w) {
  return test_random(cx, dtype, DIMS(n, c, h, w), last ? STRIDES(c * h * w, 1, c * w, c) : NULL);
}

static operands operands_of(opd_ctx *cx, const layer *l, opd_dtype dtype, bool last) {
  return (operands){planes(cx, dtype, last, l->batch, l->groups * l->ins, l->height, l->width),
                    planes(cx, dtype, last, l->groups * l->outs, l->ins, l->taps[0], l->taps[1]),
                    test_random(cx, dtype, DIMS(l->groups * l->outs), NULL)};
}

static opd_tensor *convolve(opd_ctx *cx, const layer *l, operands o, bool transposed) {
  return CALL("convolution", TENSOR(o.input), TENSOR(o.weight), o.bias ? TENSOR(o.bias) : NONE,
              opd_value_ints(l->stride, 2), opd_value_ints(l->padding, 2),
              opd_value_ints(l->dilation, 2), opd_value_bool(transposed), INTS(0), INT(l->groups));
}

static double by_definition(const layer *l, operands o, const opd_tensor *out, int64_t index) {
  int64_t plane = out->size[2] * out->size[3];
  int64_t channel = index / plane % out->size[1];
  int64_t first = (index / plane / out->size[1] * l->groups + channel / l->outs) * l->ins;
  double sum = test_get(o.bias, channel);
  for (int64_t i = 0, count = l->ins * l->taps[0] * l->taps[1]; i < count; i++) {
    int64_t y = index % plane / out->size[3] * l->stride[0] - l->padding[0] +
                i / l->taps[1] % l->taps[0] * l->dilation[0];
    int64_t x =
        index % out->size[3] * l->stride[1] - l->padding[1] + i % l->taps[1] * l->dilation[1];
    if (y < 0 || y >= l->height || x < 0 || x >= l->width) continue;
    int64_t pixel = ((first + i / l->taps[1] / l->taps[0]) * l->height + y) * l->width + x;
    sum += test_get(o.input, pixel) * test_get(o.weight, channel * count + i);
  }
  return sum;
}

/* Checks every `step`th element. */
static void assert_right(opd_ctx *cx, const layer *l, operands o, int64_t step) {
  double tolerance = opd_dtype_size(o.input->dtype) == 2 ? 4e-3 : 2e-5;
  FOR_EACH_CAPABILITY() {
    const opd_tensor *out = convolve(cx, l, o, false);
    assert_non_null(out);
    for (int64_t i = 0; i < out->numel; i += step) {
      double got = test_get(out, i);
      double want = by_definition(l, o, out, i);
      bool agree = isfinite(want) ? fabs(got - want) <= tolerance * (1 + fabs(want))
                                  : got == want || (isnan(got) && isnan(want));
      if (!agree) fail_msg("%s: element %d is %g, not %g", opd_shape(out).text, (int)i, got, want);
    }
  }
  test_release_all(cx);
}

static void every_path_follows_the_definition(void **state) {
  for (const layer *l = layers; l < layers + sizeof layers / sizeof *layers; l++) {
    for (int last = 0; last < 2; last++) {
      assert_right(*state, l, operands_of(*state, l, OPD_F32, last), 11);
      assert_right(*state, l, operands_of(*state, l, last ? OPD_F16 : OPD_BF16, last), 53);
    }
  }
}

static void winograd_spreads_no_infinity_and_makes_no_nan_of_one(void **state) {
  layer l = {1, 1, 24, 24, 8, 8, {3, 3}, {1, 1}, {1, 1}, {1, 1}};
  operands o = operands_of(*state, &l, OPD_F32, false);
  test_set(o.input, 9, INFINITY);
  test_set(o.input, 64 + 45, NAN);
  assert_right(*state, &l, o, 1);
}

static void results_do_not_depend_on_the_threads(void **state) {
  opd_ctx *cx = *state;
  layer l = {2, 1, 140, 200, 13, 14, {3, 3}, {1, 1}, {1, 1}, {1, 1}};
  operands o = operands_of(cx, &l, OPD_F32, true);
  test_set(o.input, 100, INFINITY);
  cx->threads = 1;
  const opd_tensor *alone = convolve(cx, &l, o, false);
  for (cx->threads = 2; cx->threads <= 32; cx->threads *= 4)
    assert_memory_equal(convolve(cx, &l, o, false)->data, alone->data, opd_tensor_bytes(alone));
  cx->threads = 1;
  assert_right(cx, &l, o, 401);
}

static opd_tensor *frozen(opd_ctx *cx, const opd_tensor *t) {
  opd_tensor *copy;
  assert_int_equal(opd_clone(cx, t, OPD_CPU, &copy), OPD_OK);
  assert_int_equal(opd_constant_freeze(&copy, cx->err), OPD_OK);
  return test_keep(cx, copy);
}

static void assert_same(const opd_tensor *got, const opd_tensor *want) {
  assert_memory_equal(got->data, want->data, opd_tensor_bytes(want));
}

static void a_constant_weight_gives_the_same_bits(void **state) {
  opd_ctx *cx = *state;
  for (const layer *l = layers; l < layers + sizeof layers / sizeof *layers; l++) {
    for (int last = 0; last < 2; last++) {
      operands o = operands_of(cx, l, last && l->batch > 2 ? OPD_BF16 : OPD_F32, last);
      if (last) test_set(o.input, 1, INFINITY);
      operands constant = {o.input, frozen(cx, o.weight), o.bias};
      FOR_EACH_CAPABILITY()
      assert_same(convolve(cx, l, constant, false), convolve(cx, l, o, false));
      test_release_all(cx);
    }
  }
}

/* The weight is cleared behind the constant's back, so only a form that was kept can be right. */
static void a_constant_weight_is_packed_once_for_each_way_that_it_is_used(void **state) {
  opd_ctx *cx = *state;
  layer l = {1, 1, 96, 96, 20, 20, {3, 3}, {1, 1}, {1, 1}, {1, 1}};
  operands o = operands_of(cx, &l, OPD_F32, false);
  operands constant = {o.input, frozen(cx, o.weight), o.bias};
  for (cx->threads = 1; cx->threads <= 2; cx->threads++) {
    for (l.stride[0] = l.stride[1] = 1; l.stride[0] <= 3; l.stride[1] = ++l.stride[0])
      assert_same(convolve(cx, &l, constant, false), convolve(cx, &l, o, false));
    memset(constant.weight->data, 0, opd_tensor_bytes(constant.weight));
  }
}

static double dot(const opd_tensor *a, const opd_tensor *b) {
  double sum = 0;
  for (int64_t i = 0; i < a->numel; i++) sum += test_get(a, i) * test_get(b, i);
  return sum;
}

static void a_transposed_convolution_is_the_adjoint(void **state) {
  opd_ctx *cx = *state;
  layer l = {3, 2, 20, 3, 17, 21, {3, 5}, {2, 1}, {1, 2}, {1, 2}};
  operands o = operands_of(cx, &l, OPD_F64, false);
  o.bias = NULL;
  const opd_tensor *grid = convolve(cx, &l, o, false);
  opd_tensor *other = test_random(cx, OPD_F64, 4, grid->size, NULL);
  const opd_tensor *image = convolve(cx, &l, (operands){other, o.weight}, true);
  assert_int_equal(image->numel, o.input->numel);
  assert_true(fabs(dot(grid, other) - dot(image, o.input)) < 1e-9);
}

static void depthwise_gradients_are_the_adjoints(void **state) {
  opd_ctx *cx = *state;
  layer l = {2, 43, 1, 1, 17, 21, {3, 5}, {1, 2}, {1, 3}, {1, 2}};
  for (int last = 0; last < 2; last++) {
    operands o = operands_of(cx, &l, OPD_F32, last);
    o.bias = NULL;
    const opd_tensor *grid = convolve(cx, &l, o, false);
    opd_tensor *other = test_random(cx, OPD_F32, 4, grid->size, NULL);
    opd_conv conv = {l.groups, {{1, 1, 1, 1, 0, 1}}};
    for (int a = 0; a < 2; a++)
      conv.axis[1 + a] = (opd_conv_axis){o.input->size[2 + a], grid->size[2 + a], l.taps[a],
                                         l.stride[a],          l.padding[a],      l.dilation[a]};
    FOR_EACH_CAPABILITY() {
      operands gradient = operands_of(cx, &l, OPD_F32, last);
      assert_int_equal(opd_convolve_transposed(cx, &conv, other, o.weight, NULL, gradient.input),
                       OPD_OK);
      assert_int_equal(opd_convolve_for_weight(cx, &conv, o.input, other, gradient.weight), OPD_OK);
      assert_true(fabs(dot(grid, other) - dot(gradient.input, o.input)) < 1e-3);
      assert_true(fabs(dot(grid, other) - dot(gradient.weight, o.weight)) < 1e-3);
    }
    test_release_all(cx);
  }
}

static void sizes_that_overflow_are_refused(void **state) {
  opd_ctx *cx = *state;
  layer l = {1, 1, 1, 1, 4, 4, {3, 3}, {1, 1}, {INT64_MAX / 2, 0}, {1, 1}};
  operands o = operands_of(cx, &l, OPD_F32, false);
  assert_refused(convolve(cx, &l, o, false), "argument 'padding': the padded size overflows");
  l.padding[0] = l.padding[1] = 1LL << 40;
  assert_null(convolve(cx, &l, o, false));
  l.padding[0] = l.padding[1] = 0;
  l.dilation[0] = INT64_MAX;
  assert_refused(convolve(cx, &l, o, false),
                 "argument 'weight': a window of 3 with dilation 9223372036854775807 doesn't fit "
                 "in the padded size 4");
  assert_refused(convolve(cx, &l, o, true),
                 "argument 'stride': with this dilation, the output's size overflows");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      KERNEL_TEST(every_path_follows_the_definition),
      KERNEL_TEST(winograd_spreads_no_infinity_and_makes_no_nan_of_one),
      KERNEL_TEST(results_do_not_depend_on_the_threads),
      KERNEL_TEST(a_constant_weight_gives_the_same_bits),
      KERNEL_TEST(a_constant_weight_is_packed_once_for_each_way_that_it_is_used),
      KERNEL_TEST(a_transposed_convolution_is_the_adjoint),
      KERNEL_TEST(depthwise_gradients_are_the_adjoints),
      KERNEL_TEST(sizes_that_overflow_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
