/* libopd and shared memory: what it stages by itself, and tensors that live there. */
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum { COUNT = 700001 }; /* a few ranges, and no whole number of them */

static opd_value counting(size_t count, float first) {
  opd_value x = rig_floats(count, NULL);
  for (size_t i = 0; i < count; i++) ((float *)x.tensor->data)[i] = first + (float)i;
  return x;
}

static void assert_counts(opd_value got, float first, float step) {
  opd_value local = got.tensor->handle ? CALL("clone", got) : got;
  const float *elements = local.tensor->data;
  int64_t same = 0;
  while (same < local.tensor->numel && elements[same] == first + step * (float)same) same++;
  assert_true(same > 0);
  assert_int_equal(same, local.tensor->numel);
}

static opd_value shared(int64_t count) {
  opd_tensor *tensor;
  assert_ok(opd_tensor_new_shared(client, OPD_F32, 1, &count, &tensor, &err));
  for (int64_t i = 0; i < count; i++) ((float *)tensor->data)[i] = (float)i;
  return rig_own(tensor);
}

static void move_large_tensors(void) {
  opd_value x = counting(COUNT, 0);
  opd_value handle = rig_put(x);
  opd_value view = KEEP("view", x, INTS(-1));
  opd_value sum = CALL("add_", x, x);
  assert_ok(opd_write(client, handle.tensor, counting(COUNT, 5).tensor, &err));
  opd_kwarg out = {"out", counting(COUNT / 2, 0)};
  opd_value resized = rig_call("add", ARGS(x, handle), &(opd_options){&out, 1});
  assert_counts(resized, 5, 2);
  assert_counts(handle, 5, 1);
  assert_counts(view, 0, 1);
  assert_counts(sum, 0, 2);
  assert_counts(x, 0, 1);
}

TEST(large_tensors_cross_in_one_segment_and_stay_copies) {
  CALL("neg", FLOATS(1));
  assert_int_equal(rig_stat(client, "segments"), 0);
  move_large_tensors();
  assert_int_equal(rig_stat(client, "segments"), 1);
}

TEST(large_tensors_cross_all_the_same_if_the_segment_is_refused) {
  move_large_tensors();
  assert_int_equal(rig_stat(client, "segments"), 0);
  opd_tensor *tensor;
  assert_fails(opd_tensor_new_shared(client, OPD_F32, 1, ARRAY(int64_t, 4), &tensor, &err),
               OPD_RESOURCE_EXHAUSTED, "--max-segment-memory");
}

static opd_status nothing(opd_ctx *cx, const opd_tensor *x) {
  (void)cx, (void)x;
  return OPD_OK;
}
OPD_BOX(nothing, Tensor);

TEST(pending_calls_keep_their_own_arguments_past_the_size_of_the_segment) {
  enum { CALLS = 30 };
  opd_client *host = rig_connect();
  rig_host(host, "test::f(Tensor x) -> ()", "CPU", &nothing_kernel);
  opd_pending *blocker; /* nobody serves it, so the rest queue up */
  assert_ok(opd_call_begin(client, "test::f", ARGS(FLOATS(0)), NULL, &blocker, &err));
  opd_value x = rig_floats(COUNT, NULL);
  opd_pending *pending[CALLS];
  for (int i = 0; i < CALLS; i++) {
    ((float *)x.tensor->data)[i] = 1;
    assert_ok(opd_call_begin(client, "sum", &x, 1, NULL, &pending[i], &err));
  }
  opd_disconnect(host);
  assert_int_not_equal(opd_wait(blocker, NULL, 0, &err), OPD_OK);
  for (int i = 0; i < CALLS; i++) {
    opd_value sum;
    assert_ok(opd_wait(pending[i], &sum, 1, &err));
    assert_floats(rig_own(sum.tensor), (float)i + 1);
  }
}

TEST(a_result_is_not_shared_with_a_forked_child) {
  opd_value result = CALL("neg", counting(COUNT, 0));
  pid_t child = fork();
  if (child == 0) {
    memset(result.tensor->data, 1, opd_tensor_bytes(result.tensor));
    _exit(0);
  }
  assert_int_equal(waitpid(child, NULL, 0), child);
  assert_counts(result, 0, -1);
}

/* Writes its argument, and gives the same buffer as the result of every call. */
static opd_status bump(opd_ctx *cx, opd_tensor *x, opd_tensor **out) {
  opd_tensor *buffer = cx->data;
  memcpy(buffer->data, x->data, opd_tensor_bytes(x));
  for (int64_t i = 0; i < x->numel; i++) ((float *)x->data)[i]++;
  *out = opd_tensor_retain(buffer);
  return OPD_OK;
}
OPD_BOX(bump, MutTensor, RetTensor);

TEST(a_kernel_writes_a_shared_argument_and_its_own_shared_result_is_copied) {
  opd_client *host = rig_connect();
  opd_tensor *buffer;
  assert_ok(opd_tensor_new_shared(host, OPD_F32, 1, ARRAY(int64_t, COUNT), &buffer, &err));
  assert_ok(opd_define(host, "test::f(Tensor(a!) x) -> Tensor", NULL, &err));
  assert_ok(
      opd_register(host, &(opd_registration){"test::f", "CPU", &bump_kernel, buffer}, NULL, &err));
  rig_serve(host);
  opd_value x = shared(COUNT);
  opd_value first = KEEP("test::f", x);
  assert_counts(CALL("test::f", x), 1, 1);
  assert_counts(first, 0, 1);
  assert_counts(x, 2, 1);
  assert_ok(rig_stop_serving());
  assert_fails(opd_call(host, "neg", &x, 1, NULL, NULL, 0, &err), OPD_INVALID_ARGUMENT,
               "another connection");
  opd_tensor_release(buffer);
  opd_disconnect(host);
}

TEST(a_shared_tensor_is_written_in_place) {
  opd_value x = shared(4);
  opd_tensor *odd;
  assert_ok(opd_tensor_view(x.tensor, 1, ARRAY(int64_t, 2), ARRAY(int64_t, 2), 1, &odd, &err));
  opd_kwarg out = {"out", rig_own(odd)};
  opd_options options = {&out, 1};
  assert_ptr_equal(rig_call("add", ARGS(FLOATS(1, 2), FLOATS(7, 7)), &options).tensor->data,
                   odd->data);
  assert_floats(x, 0, 8, 2, 9);
  assert_fails(opd_call(client, "add", ARGS(FLOATS(1), FLOATS(1)), &options, NULL, 0, &err),
               OPD_INVALID_ARGUMENT, "cannot be resized");
}

TEST(only_a_kept_view_follows_a_shared_tensor) {
  opd_value x = shared(2);
  opd_value put = rig_put(x);
  opd_value written = rig_put(FLOATS(0, 0));
  assert_ok(opd_write(client, written.tensor, x.tensor, &err));
  opd_value result = CALL("view", x, INTS(2));
  opd_value kept = KEEP("view", x, INTS(2));
  *(float *)x.tensor->data = 9;
  assert_floats(put, 0, 1);
  assert_floats(written, 0, 1);
  assert_floats(result, 0, 1);
  assert_floats(kept, 9, 1);
}

TEST(a_segment_ends_with_its_last_tensor_and_outlasts_its_client) {
  opd_tensor *x;
  opd_pending *pending;
  opd_value sum;
  assert_ok(opd_tensor_new_shared(client, OPD_F32, 0, NULL, &x, &err));
  *(float *)x->data = 3;
  assert_ok(opd_call_begin(client, "sum", ARGS(opd_value_tensor(x)), NULL, &pending, &err));
  opd_tensor_release(x);
  assert_ok(opd_wait(pending, &sum, 1, &err));
  assert_floats(rig_own(sum.tensor), 3);
  assert_int_equal(rig_stat(client, "segments"), 0);

  opd_client *other = rig_connect();
  assert_ok(opd_tensor_new_shared(other, OPD_F32, 0, NULL, &x, &err));
  opd_disconnect(other);
  assert_floats(rig_own(x), 0);
}

TEST(a_shared_tensor_past_the_size_of_the_segment_is_written_over_itself) {
  const int64_t side = 4100;
  opd_value x = shared(side * side);
  opd_tensor *transposed;
  assert_ok(opd_tensor_view(x.tensor, 2, ARRAY(int64_t, side, side), ARRAY(int64_t, 1, side), 0,
                            &transposed, &err));
  assert_ok(opd_write(client, KEEP("view", x, INTS(-1)).tensor, rig_own(transposed).tensor, &err));
  const float *elements = x.tensor->data;
  assert_true(elements[1] == (float)side);
  assert_true(elements[(side - 1) * side] == (float)(side - 1));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST(large_tensors_cross_in_one_segment_and_stay_copies),
      RIG_TEST_WITH(large_tensors_cross_all_the_same_if_the_segment_is_refused,
                    "--max-segment-memory=1"),
      RIG_TEST(pending_calls_keep_their_own_arguments_past_the_size_of_the_segment),
      RIG_TEST(a_result_is_not_shared_with_a_forked_child),
      RIG_TEST(a_kernel_writes_a_shared_argument_and_its_own_shared_result_is_copied),
      RIG_TEST(a_shared_tensor_is_written_in_place),
      RIG_TEST(a_shared_tensor_past_the_size_of_the_segment_is_written_over_itself),
      RIG_TEST(only_a_kept_view_follows_a_shared_tensor),
      RIG_TEST(a_segment_ends_with_its_last_tensor_and_outlasts_its_client),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
