/* libopd within a daemon's limits: tensors past the size of a message, many calls, and versions. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "rig.h"

/* Many messages' worth, and no whole number of pieces. */
enum { ROWS = 301, COLUMNS = 67, COUNT = ROWS * COLUMNS };
#define SMALL_MESSAGES "--max-message=4K"

static opd_value counting(void) {
  opd_value x = rig_floats(COUNT, NULL);
  for (int i = 0; i < COUNT; i++) ((float *)x.tensor->data)[i] = (float)i;
  return x;
}

static void assert_counts(opd_value got, float first, float step) {
  static float elements[COUNT];
  assert_ok(opd_tensor_to_array(got.tensor, OPD_F32, COUNT, elements, &err));
  for (int i = 0; i < COUNT; i++) assert_true(elements[i] == first + step * (float)i);
}

static void assert_local_counts(opd_value got, float first, float step) {
  assert_int_equal(got.tensor->handle, 0);
  assert_counts(got, first, step);
}

TEST(a_tensor_past_the_message_limit_is_put_written_and_read) {
  opd_value handle = rig_put(counting());
  assert_counts(handle, 0, 1);
  assert_ok(opd_write(client, handle.tensor, CALL("neg", counting()).tensor, &err));
  opd_tensor *got;
  assert_ok(opd_get(client, handle.tensor, &got, &err));
  assert_local_counts(rig_own(got), 0, -1);
  assert_int_equal(rig_stat(client, "handles"), 1);
}

TEST(ranges_follow_any_strides) {
  static const int64_t sizes[][3] = {{COLUMNS, 1, ROWS}, {7, 43, 60}, {43, 7, COLUMNS}, {9, 9, 99}};
  static const int64_t strides[][3] = {
      {1, 5, COLUMNS}, {2881, COLUMNS, 1}, {COLUMNS, 2881, 1}, {0, 3, 2}};
  static float expected[COUNT];
  static float got[COUNT];
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    opd_tensor *view;
    assert_ok(opd_tensor_view(counting().tensor, 3, sizes[i], strides[i], 0, &view, &err));
    size_t count = (size_t)view->numel;
    assert_ok(opd_tensor_to_array(view, OPD_F32, count, expected, &err));
    assert_ok(opd_tensor_to_array(rig_put(rig_own(view)).tensor, OPD_F32, count, got, &err));
    assert_memory_equal(got, expected, count * sizeof *got);
  }
}

TEST(large_arguments_and_results_are_local_and_leave_no_handle) {
  opd_value x = counting();
  assert_local_counts(CALL("add", x, x), 0, 2);
  assert_local_counts(CALL("add_", x, opd_value_int(1)), 1, 1);
  assert_counts(x, 0, 1);
  assert_local_counts(CALL("ones", INTS(ROWS, COLUMNS)), 1, 0);
  assert_local_counts(CALL("arange.start", opd_value_float(0), opd_value_int(COUNT)), 0, 1);
  opd_pending *pending;
  opd_value negated;
  assert_ok(opd_call_begin(client, "neg", &x, 1, NULL, &pending, &err));
  assert_ok(opd_wait(pending, &negated, 1, &err));
  assert_local_counts(rig_own(negated.tensor), 0, -1);
  assert_fails(opd_call(client, "mm", ARGS(x, x), NULL, NULL, 0, &err), OPD_INVALID_ARGUMENT, "mm");
  assert_int_equal(rig_stat(client, "handles"), 0);
}

TEST(small_tensors_that_overfill_a_message_together_are_sent) {
  opd_value parts[20];
  for (int i = 0; i < 20; i++) parts[i] = rig_floats(200, NULL);
  assert_int_equal(CALL("cat", opd_value_list(parts, 20)).tensor->numel, 4000);
}

TEST(a_large_handle_gives_local_results_unless_it_is_written) {
  opd_value handle = rig_put(counting());
  assert_local_counts(CALL("neg", handle), 0, -1);
  assert_int_equal(CALL("add_", handle, counting()).tensor->handle, handle.tensor->handle);
  assert_counts(handle, 0, 2);
  assert_local_counts(CALL("add_", counting(), handle), 0, 3);
}

TEST(a_large_result_comes_whatever_the_arguments_suggest) {
  opd_value row = KEEP("ones", INTS(ROWS));
  opd_value far = CALL("arange.start", opd_value_float(-COUNT), opd_value_float(0));
  assert_local_counts(far, -COUNT, 1);
  assert_int_equal(CALL("expand", row, INTS(COLUMNS, -1)).tensor->numel, COUNT);
  assert_int_equal(rig_stat(client, "handles"), 1);
}

TEST(a_large_view_has_the_elements_from_before_a_later_write) {
  opd_value handle = rig_put(counting());
  opd_pending *viewing;
  opd_value view;
  assert_ok(opd_call_begin(client, "view", ARGS(handle, INTS(-1)), NULL, &viewing, &err));
  CALL("add_", handle, opd_value_int(1));
  assert_ok(opd_wait(viewing, &view, 1, &err));
  assert_local_counts(rig_own(view.tensor), 0, 1);
}

TEST(a_promise_or_a_resized_handle_is_read_at_its_true_size) {
  opd_tensor *promise;
  opd_tensor *got;
  opd_options promising = {.promises = &promise, .npromises = 1};
  assert_ok(opd_call(client, "neg", ARGS(counting()), &promising, NULL, 0, &err));
  assert_ok(opd_get(client, rig_own(promise).tensor, &got, &err));
  assert_local_counts(rig_own(got), 0, -1);
  assert_fails(opd_write(client, promise, rig_floats(COUNT - 1, NULL).tensor, &err),
               OPD_INVALID_ARGUMENT, "expected 20167 elements");
  assert_counts(opd_value_tensor(promise), 0, -1);

  opd_kwarg out = {"out", KEEP("empty", INTS(0))};
  rig_call("add", ARGS(counting(), counting()), &(opd_options){&out, 1});
  assert_ok(opd_get(client, out.value.tensor, &got, &err));
  assert_local_counts(rig_own(got), 0, 2);
}

TEST(a_put_past_the_memory_limit_fails_and_leaves_nothing) {
  opd_tensor *handle;
  assert_fails(opd_put(client, rig_floats(1 << 20, NULL).tensor, &handle, &err),
               OPD_RESOURCE_EXHAUSTED, "--max-memory");
  assert_null(handle);
  assert_int_equal(rig_stat(client, "handles"), 0);
}

/* Adds 1 to its argument by hand, and returns the argument negated by an operator. */
static opd_status bump(opd_ctx *cx, const opd_value *args, opd_value *results) {
  for (int i = 0; i < COUNT; i++) ((float *)args[0].tensor->data)[i] += 1;
  return opd_ctx_call(cx, "neg", args, 1, results, 1);
}

TEST(a_kernel_reads_writes_and_returns_large_tensors) {
  static const opd_kernel kernel = {bump};
  rig_host(client, "test::f(Tensor(a!) x) -> Tensor", "CPU", &kernel);
  opd_value handle = rig_put(counting());
  assert_counts(KEEP("test::f", handle), -1, -1);
  assert_counts(handle, 1, 1);
  assert_int_equal(rig_stat(client, "handles"), 2);
}

TEST(a_local_tensor_of_any_size_is_not_written_in_vain) {
  static const opd_kernel kernel = {bump};
  rig_host(client, "test::f(Tensor(a!) x) -> Tensor", "CPU", &kernel);
  opd_value sizes[] = {rig_floats(1, NULL), counting()};
  for (int i = 0; i < 2; i++)
    assert_fails(opd_call(client, "test::f", &sizes[i], 1, NULL, NULL, 0, &err),
                 OPD_INVALID_ARGUMENT, "argument 'x': the operator writes it");
  assert_int_equal(rig_stat(client, "handles"), 0);
}

TEST(pipelined_calls_keep_within_low_limits) {
  enum { CALLS = 300 };
  opd_value slow[] = {KEEP("ones", INTS(128, 128)), rig_put(rig_floats(1, NULL))};
  opd_pending *pending[CALLS];
  for (int i = 0; i < CALLS; i++)
    assert_ok(
        opd_call_begin(client, "add", slow, 2, &(opd_options){.stream = i % 7}, &pending[i], &err));
  for (int i = 0; i < CALLS; i++) assert_ok(opd_wait(pending[i], NULL, 0, &err));
}

TEST(a_refused_connection_says_why) {
  opd_client *second;
  assert_fails(opd_connect(rig_socket(), &second, &err), OPD_RESOURCE_EXHAUSTED,
               "--max-connections");
  assert_null(second);
}

/* Answers the first request of one client with {"protocol": 7}, and waits for it to leave. */
static void *speak_version_7(void *listener) {
  static const char reply[] = "\x94\x01\x00\xc0\x81\xa8protocol\x07";
  char request[64];
  int fd = accept(*(int *)listener, NULL, NULL);
  if (read(fd, request, sizeof request) > 0 && write(fd, reply, sizeof reply - 1) > 0)
    while (read(fd, request, sizeof request) > 0) continue;
  close(fd);
  return NULL;
}

TEST(another_protocol_version_is_refused_with_both_numbers) {
  struct sockaddr_un address = {AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s.mock", rig_socket());
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
  assert_int_equal(listen(listener, 1), 0);
  pthread_t mock;
  pthread_create(&mock, NULL, speak_version_7, &listener);
  opd_client *none;
  assert_fails(opd_connect(address.sun_path, &none, &err), OPD_FAILED_PRECONDITION,
               "protocol version 7, and libopd speaks version 1");
  assert_null(none);
  pthread_join(mock, NULL);
  close(listener);
}

/* The first waits for an answer to its ring or its greeting. The next finds the backlog full. */
TEST(a_silent_daemon_is_given_up_on) {
  struct sockaddr_un address = {AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s.mute", rig_socket());
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
  assert_int_equal(listen(listener, 0), 0);
  opd_connect_options options = {address.sun_path, .timeout_ms = 30};
  for (int i = 0; i < 2; i++) {
    opd_client *none;
    assert_fails(opd_connect_with(&options, &none, &err), OPD_UNAVAILABLE, "within 0.03 s");
    assert_null(none);
  }
  close(listener);
  unlink(address.sun_path);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST_WITH(a_tensor_past_the_message_limit_is_put_written_and_read, SMALL_MESSAGES),
      RIG_TEST_WITH(ranges_follow_any_strides, SMALL_MESSAGES),
      RIG_TEST_WITH(large_arguments_and_results_are_local_and_leave_no_handle, SMALL_MESSAGES),
      RIG_TEST_WITH(small_tensors_that_overfill_a_message_together_are_sent, SMALL_MESSAGES),
      RIG_TEST_WITH(a_large_handle_gives_local_results_unless_it_is_written, SMALL_MESSAGES),
      RIG_TEST_WITH(a_large_result_comes_whatever_the_arguments_suggest, SMALL_MESSAGES),
      RIG_TEST_WITH(a_large_view_has_the_elements_from_before_a_later_write, SMALL_MESSAGES),
      RIG_TEST_WITH(a_promise_or_a_resized_handle_is_read_at_its_true_size, SMALL_MESSAGES),
      RIG_TEST_WITH(a_put_past_the_memory_limit_fails_and_leaves_nothing, "--max-memory=2M"),
      RIG_TEST_WITH(a_kernel_reads_writes_and_returns_large_tensors, SMALL_MESSAGES),
      RIG_TEST_WITH(a_local_tensor_of_any_size_is_not_written_in_vain, SMALL_MESSAGES),
      RIG_TEST_WITH(pipelined_calls_keep_within_low_limits, "--max-pending=8", "--max-streams=3",
                    "--max-unread=1K"),
      RIG_TEST_WITH(a_refused_connection_says_why, "--max-connections=1"),
      RIG_TEST(a_silent_daemon_is_given_up_on),
      RIG_TEST(another_protocol_version_is_refused_with_both_numbers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
