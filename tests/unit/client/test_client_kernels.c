/* Hosted kernels: what they are given, and what reaches their callers. */
#include "rig.h"

static opd_status scale(opd_ctx *cx, const opd_tensor *x, double by, opd_tensor **out) {
  if (x->dtype != OPD_F32) return opd_fail(cx->err, OPD_OUT_OF_RANGE, "argument 'x': no floats");
  OPD_TRY(opd_tensor_new(cx, OPD_F32, (size_t)x->ndim, x->size, out));
  for (int64_t i = 0; x->data && i < x->numel; i++)
    ((float *)(*out)->data)[i] += ((float *)x->data)[i] * (float)by;
  return OPD_OK;
}
OPD_BOX(scale, Tensor, Float, RetTensor);
static const char scale_schema[] = "test::f(Tensor x, *, float by=2) -> Tensor";

TEST(a_client_can_call_its_own_typed_kernel) {
  rig_host(client, scale_schema, "CPU", &scale_kernel);
  assert_floats(CALL("test::f", FLOATS(1, 2)), 2, 4);
  assert_fails(opd_call(client, "test::f", ARGS(INTS(1)), NULL, NULL, 0, &err), OPD_OUT_OF_RANGE,
               "argument 'x': no floats");
}

TEST(one_kernel_serves_meta_and_private_devices) {
  rig_host(client, scale_schema, "CompositeExplicitAutograd", &scale_kernel);
  for (opd_device device = OPD_CPU; device < OPD_DEVICE_END; device++) {
    opd_tensor *x;
    assert_ok(opd_tensor_wrap(FLOATS(1, 2).tensor->storage, OPD_F32, device, 1, &(int64_t){2}, NULL,
                              0, &x, &err));
    opd_value y = CALL("test::f", rig_own(x));
    assert_int_equal(y.tensor->device, device);
    assert_int_equal(y.tensor->size[0], 2);
    if (device != OPD_META) assert_floats(y, 2, 4);
  }
}

TEST(a_registration_that_cannot_work_is_refused) {
  assert_ok(opd_define(client, "test::f(Tensor x, int by) -> Tensor", NULL, &err));
  assert_fails(
      opd_register(client, &(opd_registration){"test::f", "CPU", &scale_kernel}, NULL, &err),
      OPD_INVALID_ARGUMENT, "test::f: argument 'by': schema says int, kernel takes float");
  assert_fails(opd_register(client, &(opd_registration){NULL, "CPU", &scale_kernel}, NULL, &err),
               OPD_INVALID_ARGUMENT, "needs an `op`");
  assert_fails(opd_register(client, &(opd_registration){"test::f", "CPU"}, NULL, &err),
               OPD_INVALID_ARGUMENT, "either");
  assert_int_equal(rig_stat(client, "registrations"), 1);
}

static opd_status describe(opd_ctx *cx, const opd_tensor *x, opd_ints sizes, opd_dtype dtype,
                           const double *missing, bool *is_number, int64_t *total, opd_value *key) {
  *is_number = x->is_number && x->dtype == OPD_F64 && *(double *)x->data == 0.1;
  *total = sizes.at[0] + sizes.at[1] + (int64_t)opd_dtype_size(dtype) + (missing != NULL);
  opd_value name = opd_value_string(cx->key);
  return opd_value_copy(&name, key, cx->err);
}
OPD_BOX(describe, Tensor, IntList, ScalarType, OptFloat, RetBool, RetInt, RetStr);

TEST(arguments_arrive_boxed_as_for_a_built_in_kernel) {
  rig_host(client,
           "test::f(Tensor x, int[2] sizes, ScalarType t, float? m=None) -> (bool, int, str)",
           "CPU", &describe_kernel);
  opd_value results[3];
  assert_ok(opd_call(client, "test::f",
                     ARGS(opd_value_float(0.1), opd_value_int(10), opd_value_string("int16")), NULL,
                     results, 3, &err));
  assert_true(results[0].boolean);
  assert_int_equal(results[1].integer, 22);
  assert_string_equal(results[2].string.at, "CPU");
  opd_value_clear(results, 3);
}

static void mark_piece(void *arg, int64_t begin, int64_t end, void *scratch) {
  memset(scratch, 1, OPD_SCRATCH_SIZE);
  ((float *)arg)[begin] = (float)(end + (int64_t)((uintptr_t)scratch % 64));
}

static opd_status pieces(opd_ctx *cx, opd_tensor **out) {
  OPD_TRY(opd_tensor_new(cx, OPD_F32, 1, &(int64_t){5}, out));
  return opd_parallel(cx, 5, 2, mark_piece, (*out)->data);
}
OPD_BOX(pieces, RetTensor);

TEST(parallel_work_comes_in_pieces_of_the_grain_and_memory_starts_as_zeros) {
  rig_host(client, "test::f() -> Tensor", "CompositeExplicitAutograd", &pieces_kernel);
  assert_floats(rig_call("test::f", NULL, 0, NULL), 2, 0, 4, 0, 5);
}

static opd_status bump(opd_ctx *cx, opd_tensor *x, opd_list more, opd_tensor **out) {
  (void)cx;
  ((float *)x->data)[1] += 1;
  ((float *)more.at[0].tensor->data)[0] += 10;
  *out = opd_tensor_retain(x);
  return OPD_OK;
}
OPD_BOX(bump, MutTensor, MutTensorList, RetTensor);

TEST(writes_reach_the_caller_whether_or_not_they_are_returned) {
  rig_host(client, "test::f(Tensor(a!) x, Tensor(b!)[] more) -> Tensor(a!)", "CPU", &bump_kernel);
  opd_value x = rig_put(FLOATS(0, 0, 0, 0));
  opd_value y = rig_put(FLOATS(1));
  opd_value transposed = KEEP("t", KEEP("view", x, INTS(2, 2)));
  assert_int_equal(CALL("test::f", transposed, opd_value_list(&y, 1)).tensor->handle,
                   transposed.tensor->handle);
  assert_floats(x, 0, 0, 1, 0);
  assert_floats(y, 11);
}

/* Sets the running mean, and leaves the rest to the built-in kernel. */
static opd_status set_mean(opd_ctx *cx, const opd_value *args, opd_value *results) {
  *(float *)args[3].tensor->data = 6;
  return opd_ctx_redispatch(cx, args, results);
}

static opd_status train(opd_value mean, opd_value variance) {
  opd_tensor *batch;
  assert_ok(opd_tensor_view(FLOATS(0, 4).tensor, 2, ARRAY(int64_t, 2, 1), NULL, 0, &batch, &err));
  opd_value none = opd_value_none();
  opd_value result = none;
  opd_status status =
      opd_call(client, "batch_norm",
               ARGS(rig_own(batch), none, none, mean, variance, opd_value_bool(true),
                    opd_value_float(0.5), opd_value_float(0), opd_value_bool(false)),
               NULL, &result, 1, &err);
  opd_value_clear(&result, 1);
  return status;
}

TEST(a_write_that_the_schema_omits_is_kept_or_refused) {
  opd_value mean = rig_put(FLOATS(0));
  opd_value variance = rig_put(FLOATS(0));
  assert_fails(train(mean, FLOATS(0)), OPD_INVALID_ARGUMENT, "'running_var': the operator writes");
  static const opd_kernel kernel = {set_mean};
  opd_registration r = {"batch_norm", "CPU", &kernel, .override = true};
  assert_ok(opd_register(client, &r, NULL, &err));
  assert_ok(train(mean, variance));
  assert_floats(mean, 4);
  assert_floats(variance, 4);
}

static opd_status scale_out(opd_ctx *cx, const opd_tensor *x, opd_tensor *out,
                            opd_tensor **result) {
  return out->numel ? OPD_ABORTED : scale(cx, x, 3, result);
}
OPD_BOX(scale_out, Tensor, MutTensor, RetTensor);

TEST(an_out_kernel_can_resize_its_argument) {
  rig_host(client, "test::f(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", "CPU", &scale_out_kernel);
  opd_kwarg out = {"out", rig_put(rig_floats(0, NULL))};
  opd_options options = {.kwargs = &out, .nkwargs = 1};
  assert_int_equal(rig_call("test::f", ARGS(FLOATS(1, 2)), &options).tensor->numel, 2);
  assert_floats(out.value, 3, 6);
  assert_fails(opd_call(client, "test::f", ARGS(FLOATS(1)), &options, NULL, 0, &err), OPD_ABORTED,
               "the kernel failed");
}

/* Writes in turn by hand and by operators, to its argument, a view of that, and its own tensor. */
static opd_status mix(opd_ctx *cx, opd_tensor *x) {
  opd_value own = opd_value_tensor(NULL);
  opd_value made[3] = {0};
  float *elements = x->data;
  elements[0] = 1;
  opd_status status = opd_tensor_new(cx, OPD_F32, 0, NULL, &own.tensor);
  if (!status)
    status =
        opd_ctx_call(cx, "add_.Tensor", ARGS(own, opd_value_int(2), opd_value_int(5)), &made[0], 1);
  if (!status)
    status = opd_ctx_call(cx, "add_.Tensor", ARGS(opd_value_tensor(x), own), &made[1], 1);
  if (!status) {
    elements[1] += elements[0] + *(float *)own.tensor->data;
    status =
        opd_ctx_call(cx, "select.int",
                     ARGS(opd_value_tensor(x), opd_value_int(0), opd_value_int(2)), &made[2], 1);
  }
  if (!status) *(float *)made[2].tensor->data *= made[1].tensor == x ? -1 : 0;
  opd_value_clear(made, 3);
  opd_value_clear(&own, 1);
  return status;
}
OPD_BOX(mix, MutTensor);

TEST(a_kernel_and_the_operators_that_it_calls_see_each_others_writes) {
  rig_host(client, "test::f(Tensor(a!) x) -> ()", "CPU", &mix_kernel);
  opd_value x = rig_put(FLOATS(0, 0, 0));
  assert_ok(opd_call(client, "test::f", &x, 1, NULL, NULL, 0, &err));
  assert_floats(x, 11, 31, -10);
  assert_int_equal(rig_stat(client, "handles"), 1);
}

/* Writes 1 to an element of its argument, and 2 to the first through a view. */
static opd_status write_both(opd_ctx *cx, opd_tensor *x, int64_t index) {
  opd_value view;
  OPD_TRY(opd_ctx_call(cx, "view", ARGS(opd_value_tensor(x), INTS(-1)), &view, 1));
  ((float *)x->data)[index] = 1;
  *(float *)view.tensor->data = 2;
  opd_value_clear(&view, 1);
  return OPD_OK;
}
OPD_BOX(write_both, MutTensor, Int);

TEST(writes_to_an_argument_and_its_view_are_merged_or_refused) {
  rig_host(client, "test::f(Tensor(a!) x, int index) -> ()", "CPU", &write_both_kernel);
  opd_value x = rig_put(FLOATS(0, 0, 0));
  assert_ok(opd_call(client, "test::f", ARGS(x, opd_value_int(2)), NULL, NULL, 0, &err));
  assert_floats(x, 2, 0, 1);
  x = rig_put(FLOATS(0));
  assert_fails(opd_call(client, "test::f", ARGS(x, opd_value_int(0)), NULL, NULL, 0, &err),
               OPD_ABORTED, "element 0 of a tensor of shape [1]");
}

TEST(writes_to_arguments_that_overlap_are_merged) {
  rig_host(client, "test::f(Tensor(a!) x, Tensor(b!)[] more) -> Tensor(a!)", "CPU", &bump_kernel);
  opd_value x = rig_put(FLOATS(0, 0));
  CALL("test::f", x, opd_value_list(&x, 1));
  assert_floats(x, 10, 1);
}

static opd_status write_while_waiting(opd_ctx *cx, opd_tensor *x) {
  opd_pending *pending;
  OPD_TRY(opd_call_begin(opd_ctx_client(cx), "add_", ARGS(opd_value_tensor(x), FLOATS(1, 0)), NULL,
                         &pending, cx->err));
  ((float *)x->data)[1] = 5;
  return opd_wait(pending, NULL, 0, cx->err);
}
OPD_BOX(write_while_waiting, MutTensor);

TEST(a_write_made_while_a_nested_call_is_pending_is_kept) {
  rig_host(client, "test::f(Tensor(a!) x) -> ()", "CPU", &write_while_waiting_kernel);
  opd_value x = rig_put(FLOATS(0, 0));
  assert_ok(opd_call(client, "test::f", &x, 1, NULL, NULL, 0, &err));
  assert_floats(x, 1, 5);
}

static opd_status first(opd_ctx *cx, const opd_tensor *x, opd_tensor **out) {
  return opd_tensor_view(x, 0, NULL, NULL, 0, out, cx->err);
}
OPD_BOX(first, Tensor, RetTensor);

TEST(a_view_that_would_not_alias_is_an_error_and_not_a_copy) {
  rig_host(client, "test::f(Tensor(a) x) -> Tensor(a)", "CPU", &first_kernel);
  assert_fails(opd_call(client, "test::f", ARGS(FLOATS(1)), NULL, NULL, 0, &err), OPD_UNIMPLEMENTED,
               "must get a view from an operator");
}

static opd_status count_and_redispatch(opd_ctx *cx, const opd_value *args, opd_value *results) {
  ++*(int *)cx->data;
  return opd_ctx_redispatch(cx, args, results);
}

static opd_status count_and_pass(opd_ctx *cx, const opd_value *args, opd_value *results) {
  (void)args;
  (void)results;
  ++*(int *)cx->data;
  return opd_ctx_pass(cx);
}

/* Whichever way a fallback goes on, callers can't tell that it is there. */
static void check_fallback(opd_kernel kernel, bool handles_only) {
  int calls = 0;
  int64_t id;
  opd_registration fallback = {NULL,   "AutogradCPU",    &kernel,
                               &calls, .override = true, .handles_only = handles_only};
  assert_ok(opd_register(client, &fallback, &id, &err));
  int64_t handles = rig_stat(client, "handles");
  opd_value x = rig_put(FLOATS(1, 2, 3, 4));
  opd_value column =
      KEEP("select", KEEP("view", x, INTS(2, 2)), opd_value_int(1), opd_value_int(1));
  CALL("add_.Tensor", column, opd_value_float(0.5));
  assert_floats(x, 1, 2.5F, 3, 4.5F);
  opd_kwarg out = {"out", rig_put(rig_floats(0, NULL))};
  rig_call("add", ARGS(column, column), &(opd_options){.kwargs = &out, .nkwargs = 1});
  assert_floats(out.value, 5, 9);
  assert_floats(CALL("cat", opd_value_list(ARGS(column, FLOATS(7)))), 2.5F, 4.5F, 7);
  assert_int_equal(calls, 5);
  assert_int_equal(rig_stat(client, "handles"), handles + 4);
  assert_ok(opd_unregister(client, id, &err));
  CALL("neg", x);
  assert_int_equal(calls, 5);
}

TEST(a_fallback_keeps_views_and_writes_intact) {
  check_fallback((opd_kernel){count_and_redispatch}, false);
  check_fallback((opd_kernel){count_and_redispatch}, true);
  check_fallback((opd_kernel){count_and_pass}, false);
  check_fallback((opd_kernel){count_and_pass}, true);
}

TEST(a_fallthrough_hides_one_operator_from_a_fallback) {
  int calls = 0;
  opd_kernel kernel = {count_and_pass};
  opd_registration fallback = {NULL, "Tracer", &kernel, &calls, .override = true};
  opd_registration skip = {"neg", "Tracer", .fallthrough = true, .override = true};
  assert_ok(opd_register(client, &fallback, NULL, &err));
  assert_ok(opd_register(client, &skip, NULL, &err));
  assert_floats(rig_call("neg", ARGS(FLOATS(-1)), &(opd_options){.include = "Tracer"}), 1);
  assert_int_equal(calls, 0);
  assert_floats(rig_call("abs", ARGS(FLOATS(-1)), &(opd_options){.include = "Tracer"}), 1);
  assert_int_equal(calls, 1);
}

static opd_status keep_argument(opd_ctx *cx, const opd_tensor *x) {
  *(opd_tensor **)cx->data = opd_tensor_retain(x);
  return OPD_OK;
}
OPD_BOX(keep_argument, Tensor);

TEST(a_kernel_may_keep_an_arguments_elements_but_not_its_handle) {
  opd_tensor *kept = NULL;
  assert_ok(opd_define(client, "test::f(Tensor x) -> ()", NULL, &err));
  opd_registration r = {"test::f", "CPU", &keep_argument_kernel, &kept, .override = true};
  assert_ok(opd_register(client, &r, NULL, &err));
  assert_ok(opd_call(client, "test::f", ARGS(FLOATS(3)), NULL, NULL, 0, &err));
  assert_floats(CALL("neg", rig_own(kept)), -3);

  r.handles_only = true;
  assert_ok(opd_register(client, &r, NULL, &err));
  assert_ok(opd_call(client, "test::f", ARGS(FLOATS(3)), NULL, NULL, 0, &err));
  assert_null(kept->data);
  assert_fails(opd_call(client, "neg", ARGS(rig_own(kept)), NULL, NULL, 0, &err), OPD_NOT_FOUND,
               "handle");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST(a_client_can_call_its_own_typed_kernel),
      RIG_TEST(one_kernel_serves_meta_and_private_devices),
      RIG_TEST(a_registration_that_cannot_work_is_refused),
      RIG_TEST(arguments_arrive_boxed_as_for_a_built_in_kernel),
      RIG_TEST(parallel_work_comes_in_pieces_of_the_grain_and_memory_starts_as_zeros),
      RIG_TEST(writes_reach_the_caller_whether_or_not_they_are_returned),
      RIG_TEST(a_write_that_the_schema_omits_is_kept_or_refused),
      RIG_TEST(an_out_kernel_can_resize_its_argument),
      RIG_TEST(a_kernel_and_the_operators_that_it_calls_see_each_others_writes),
      RIG_TEST(writes_to_an_argument_and_its_view_are_merged_or_refused),
      RIG_TEST(writes_to_arguments_that_overlap_are_merged),
      RIG_TEST(a_write_made_while_a_nested_call_is_pending_is_kept),
      RIG_TEST(a_view_that_would_not_alias_is_an_error_and_not_a_copy),
      RIG_TEST(a_fallback_keeps_views_and_writes_intact),
      RIG_TEST(a_fallthrough_hides_one_operator_from_a_fallback),
      RIG_TEST(a_kernel_may_keep_an_arguments_elements_but_not_its_handle),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
