/* Keys, backends, modes, autocast, vmap and batching rules through libopd. */
#include <stdio.h>

#include "rig.h"

/* Adds its letter, which is cx->data, and the operator to the trace. */
static char trace[256];
static opd_status note(opd_ctx *cx, const opd_value *args, opd_value *results) {
  size_t used = strlen(trace);
  snprintf(trace + used, sizeof trace - used, "%s:%s ", (const char *)cx->data, cx->op);
  return opd_ctx_redispatch(cx, args, results);
}
static const opd_kernel note_kernel = {note};

static void assert_trace(const char *expected) {
  assert_string_equal(trace, expected);
  trace[0] = '\0';
}

static opd_tensor *counting(opd_value shape) {
  int64_t count = 1;
  for (size_t d = 0; d < shape.ints.len; d++) count *= shape.ints.at[d];
  return CALL("reshape", CALL("arange", opd_value_float((double)count)), shape).tensor;
}

static opd_status call_on(const char *op, const opd_value *args, size_t nargs, opd_tensor **out) {
  opd_value result;
  OPD_TRY(opd_call(client, op, args, nargs, NULL, &result, 1, &err));
  *out = result.tensor;
  return OPD_OK;
}

#define MAPPED(name)                                                                   \
  static opd_status name(opd_client *c __attribute__((unused)), opd_tensor *const *in, \
                         opd_tensor **out, void *data __attribute__((unused)),         \
                         opd_error *e __attribute__((unused)))
#define T(tensor) opd_value_tensor(tensor)

MAPPED(unary) { return call_on(data, ARGS(T(in[0])), out); }
MAPPED(binary) { return call_on(data, ARGS(T(in[0]), T(in[1])), out); }
MAPPED(nested) { return opd_vmap(c, unary, in, 1, &(opd_vmap_options){.data = data}, out, 1, e); }

static opd_value vmap(opd_mapped *function, opd_tensor *x, opd_tensor *y,
                      opd_vmap_options options) {
  opd_tensor *out;
  assert_ok(
      opd_vmap(client, function, ARRAY(opd_tensor *, x, y), y ? 2 : 1, &options, &out, 1, &err));
  assert_int_equal(rig_stat(client, "levels"), 0);
  return rig_own(out);
}

TEST(a_key_sees_those_who_include_it) {
  int64_t key;
  assert_ok(opd_create_key(client, "spy", "Python", false, &key, &err));
  assert_ok(opd_register(client, &(opd_registration){NULL, "spy", &note_kernel, "k"}, NULL, &err));
  CALL("abs", FLOATS(1));
  opd_options spied = {.include = "spy"};
  assert_floats(rig_call("neg", ARGS(FLOATS(1)), &spied), -1);
  assert_trace("k:aten::neg ");
  assert_ok(opd_unregister(client, key, &err));
  assert_fails(opd_call(client, "neg", ARGS(FLOATS(1)), &spied, NULL, 0, &err), OPD_NOT_FOUND,
               "spy");
}

TEST(a_key_above_vmap_gets_batched_tensors) {
  opd_tensor *x = counting(INTS(2, 2));
  assert_ok(opd_create_key(client, "top", "FuncTorchBatched", true, NULL, &err));
  assert_ok(opd_register(client, &(opd_registration){"neg", "top", &note_kernel, "k"}, NULL, &err));
  assert_floats(vmap(unary, x, NULL, (opd_vmap_options){.data = "neg"}), 0, -1, -2, -3);
  assert_memory_equal(trace, "k:aten::neg ", strlen("k:aten::neg "));
  trace[0] = '\0';
}

TEST(a_named_backend_falls_back_to_the_cpu) {
  assert_ok(opd_name_backend(client, "toy", "PrivateUse2", NULL, &err));
  opd_registration rest = {.key = "toy", .cpu_fallback = true, .override = true};
  assert_ok(opd_register(client, &rest, NULL, &err));
  opd_options there = {&(opd_kwarg){"device", opd_value_string("toy")}, 1};
  opd_value y = CALL("neg", rig_call("ones", ARGS(INTS(2)), &there));
  assert_int_equal(y.tensor->device, OPD_PRIVATEUSE2);
  assert_floats(y, -1, -1);
}

TEST(modes_run_newest_first) {
  opd_registration table[] = {{"neg", .kernel = &note_kernel, "b", .name = "first"},
                              {"neg", .kernel = &note_kernel, "b", .name = "second"}};
  opd_registration all = {.kernel = &note_kernel, "a", .handles_only = true};
  int64_t b;
  assert_ok(opd_create_mode(client, "a", &all, 1, NULL, &err));
  assert_fails(opd_create_mode(client, "b", table, 2, &b, &err), OPD_ALREADY_EXISTS, "second");
  assert_ok(opd_create_mode(client, "b", table, 1, &b, &err));
  opd_options both = {.modes = "a b"};
  assert_floats(rig_call("neg", ARGS(FLOATS(1)), &both), -1);
  assert_floats(rig_call("abs", ARGS(FLOATS(-2)), &both), 2);
  assert_trace("b:aten::neg a:aten::neg a:aten::abs ");
  assert_ok(opd_unregister(client, b, &err));
  assert_int_equal(rig_stat(client, "modes"), 1);
}

TEST(autocast_lowers_a_product) {
  opd_value x = T(counting(INTS(2, 2)));
  opd_value product = rig_call("mm", ARGS(x, x), &(opd_options){.autocast = OPD_F16});
  assert_int_equal(product.tensor->dtype, OPD_F16);
  assert_fails(
      opd_call(client, "mm", ARGS(x, x), &(opd_options){.autocast = OPD_I8}, NULL, 0, &err),
      OPD_INVALID_ARGUMENT, "'autocast'");
}

TEST(vmap_takes_dimensions) {
  opd_tensor *x = counting(INTS(2, 3));
  opd_vmap_options options = {ARRAY(int64_t, -1, OPD_UNMAPPED), .data = "mul"};
  assert_floats(vmap(binary, x, FLOATS(1, 10).tensor, options), 0, 30, 1, 40, 2, 50);
  options.out_dims = ARRAY(int64_t, 1);
  options.keep = true;
  opd_value kept = vmap(binary, x, FLOATS(1, 10).tensor, options);
  assert_true(kept.tensor->handle);
  assert_floats(kept, 0, 1, 2, 30, 40, 50);

  opd_tensor *promise;
  rig_call("neg", ARGS(T(x)), &(opd_options){.promises = &promise, .npromises = 1});
  assert_floats(vmap(unary, rig_own(promise).tensor, NULL, (opd_vmap_options){.data = "sum"}), -3,
                -12);
}

MAPPED(peek) {
  float element;
  assert_true(opd_tensor_level(in[0]) > 0);
  assert_string_equal(opd_shape(in[0]).text, "[1]");
  *out = opd_tensor_retain(in[0]);
  return opd_tensor_to_array(in[0], OPD_F32, 1, &element, e);
}

TEST(a_failure_ends_the_level) {
  opd_tensor *in[] = {counting(INTS(2, 1)), counting(INTS(3, 1))};
  opd_tensor *out;
  assert_fails(opd_vmap(client, peek, in, 1, NULL, &out, 1, &err), OPD_INVALID_ARGUMENT, "batched");
  assert_null(out);
  assert_fails(opd_vmap(client, peek, in, 2, NULL, &out, 1, &err), OPD_INVALID_ARGUMENT, "input 1");
  assert_fails(opd_vmap(client, peek, in, 0, NULL, &out, 1, &err), OPD_INVALID_ARGUMENT, "mapped");
  opd_vmap_options options = {ARRAY(int64_t, 2)};
  assert_fails(opd_vmap(client, peek, in, 1, &options, &out, 1, &err), OPD_INVALID_ARGUMENT,
               "dimension 2");
  options = (opd_vmap_options){.data = "rand_like"};
  assert_fails(opd_vmap(client, unary, in, 1, &options, &out, 1, &err), OPD_INVALID_ARGUMENT,
               "random");
  assert_int_equal(rig_stat(client, "levels"), 0);
  assert_int_equal(rig_stat(client, "handles"), 0);
}

static opd_status negate(opd_ctx *cx, const opd_tensor *x, opd_tensor **out) {
  opd_value result;
  OPD_TRY(opd_ctx_call(cx, "aten::neg", ARGS(T(x)), &result, 1));
  *out = result.tensor;
  return OPD_OK;
}
OPD_BOX(negate, Tensor, RetTensor);

static opd_status negate_rule(opd_ctx *cx, const opd_tensor *x, int64_t x_bdim, opd_tensor **out,
                              opd_value *out_bdim) {
  opd_value results[1];
  OPD_TRY(opd_ctx_call(cx, "test::f", ARGS(T(x)), results, 1));
  *out = results[0].tensor;
  *out_bdim = opd_value_int(x_bdim);
  return OPD_OK;
}
OPD_BOX(negate_rule, Tensor, BatchDim, RetTensor, RetBatchDim);

TEST(a_typed_rule_serves_nested_levels) {
  opd_tensor *x = counting(INTS(2, 3));
  opd_tensor *out;
  opd_vmap_options options = {.no_fallback = true, .data = "test::f"};
  rig_host(client, "test::f(Tensor x) -> Tensor", "CPU", &negate_kernel);
  assert_int_not_equal(opd_vmap(client, unary, &x, 1, &options, &out, 1, &err), OPD_OK);
  opd_registration rule = {"test::f", "BatchRule", &negate_kernel};
  assert_fails(opd_register(client, &rule, NULL, &err), OPD_INVALID_ARGUMENT, "x_bdim");
  rule.kernel = &negate_rule_kernel;
  assert_ok(opd_register(client, &rule, NULL, &err));
  assert_floats(vmap(unary, x, NULL, options), 0, -1, -2, -3, -4, -5);
  options.in_dims = ARRAY(int64_t, 1);
  assert_floats(vmap(nested, x, NULL, options), 0, -3, -1, -4, -2, -5);
}

static opd_status sum_rows(opd_ctx *cx, const opd_tensor *x, opd_tensor **out) {
  opd_vmap_options options = {.data = "sum"};
  return opd_vmap(opd_ctx_client(cx), unary, (opd_tensor **)&x, 1, &options, out, 1, cx->err);
}
OPD_BOX(sum_rows, Tensor, RetTensor);

TEST(a_kernel_under_vmap_has_a_vmap_of_its_own) {
  rig_host(client, "test::f(Tensor x) -> Tensor", "CPU", &sum_rows_kernel);
  opd_vmap_options options = {.data = "test::f"};
  assert_floats(vmap(unary, counting(INTS(2, 2, 2)), NULL, options), 1, 5, 9, 13);
}

TEST(explain_and_watch_report_calls) {
  opd_value report;
  assert_ok(opd_explain(client, "add", ARGS(FLOATS(1), FLOATS(2)), NULL, &report, &err));
  assert_string_equal(opd_value_get(&report, "op")->string.at, "aten::add.Tensor");
  opd_value_clear(&report, 1);

  int64_t watch;
  assert_ok(opd_watch(client, &(opd_kwarg){"op", opd_value_string("neg")}, 1, &watch, &err));
  CALL("abs", CALL("neg", FLOATS(1, 2)));
  assert_ok(opd_read_watch(client, watch, 1000, &report, &err));
  opd_list calls = opd_value_get(&report, "calls")->list;
  assert_int_equal(calls.len, 1);
  const opd_value *argument = opd_value_get(calls.at, "tensors")->list.at;
  assert_string_equal(opd_value_get(argument, "dtype")->string.at, "float32");
  opd_value_clear(&report, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST(a_key_sees_those_who_include_it),
      RIG_TEST(a_key_above_vmap_gets_batched_tensors),
      RIG_TEST(a_named_backend_falls_back_to_the_cpu),
      RIG_TEST(modes_run_newest_first),
      RIG_TEST(autocast_lowers_a_product),
      RIG_TEST(vmap_takes_dimensions),
      RIG_TEST(a_failure_ends_the_level),
      RIG_TEST(a_typed_rule_serves_nested_levels),
      RIG_TEST(a_kernel_under_vmap_has_a_vmap_of_its_own),
      RIG_TEST(explain_and_watch_report_calls),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
