/* Calling operators through libopd: values, options, handles and pipelining. */
#include <stdlib.h>
#include <unistd.h>

#include "rig.h"

TEST(a_call_takes_tensors_numbers_and_keywords) {
  opd_kwarg alpha = {"alpha", opd_value_int(10)};
  opd_options options = {.kwargs = &alpha, .nkwargs = 1};
  assert_floats(rig_call("add", ARGS(FLOATS(1, 2), FLOATS(3, 4)), &options), 31, 42);
  assert_floats(CALL("mul", FLOATS(1, 2), opd_value_float(0.5)), 0.5F, 1);
  assert_floats(CALL("cat", opd_value_list(ARGS(FLOATS(1), rig_put(FLOATS(2, 3))))), 1, 2, 3);
}

TEST(a_failed_call_gives_the_daemons_error_and_no_result) {
  opd_value result = opd_value_int(1);
  assert_fails(opd_call(client, "dot", ARGS(FLOATS(1), FLOATS(1, 2)), NULL, &result, 1, &err),
               OPD_INVALID_ARGUMENT, "aten::dot: ");
  assert_int_equal(result.kind, OPD_VALUE_NONE);
  assert_fails(opd_call(client, "nothing", NULL, 0, NULL, NULL, 0, &err), OPD_NOT_FOUND, "nothing");
}

TEST(asking_for_the_wrong_number_of_results_fails_and_keeps_nothing) {
  opd_value results[2];
  assert_fails(
      opd_call(client, "neg", ARGS(FLOATS(1)), &(opd_options){.keep = true}, results, 2, &err),
      OPD_INVALID_ARGUMENT, "expected 2 results, but the operator returned 1");
  assert_int_equal(rig_stat(client, "handles"), 0);
}

TEST(a_list_that_holds_itself_is_refused) {
  opd_value loop = opd_value_list(&loop, 1);
  assert_fails(opd_call(client, "neg", &loop, 1, NULL, NULL, 0, &err), OPD_INVALID_ARGUMENT,
               "nest");
}

TEST(a_strided_local_tensor_goes_in_row_major_order) {
  opd_tensor *view;
  assert_ok(opd_tensor_view(FLOATS(0, 1, 2, 3, 4, 5, 6).tensor, 2, ARRAY(int64_t, 3, 2),
                            ARRAY(int64_t, 1, 3), 1, &view, &err));
  assert_floats(rig_own(view), 1, 4, 2, 5, 3, 6);
  assert_floats(CALL("clone", opd_value_tensor(view)), 1, 4, 2, 5, 3, 6);
}

TEST(copying_out_checks_dtype_count_and_device) {
  float out[2];
  assert_fails(opd_tensor_to_array(FLOATS(1, 2, 3).tensor, OPD_F32, 2, out, &err),
               OPD_INVALID_ARGUMENT, "expected 2 elements of float32, got 3 of float32");
  assert_fails(opd_tensor_to_array(FLOATS(1, 2).tensor, OPD_I32, 2, out, &err),
               OPD_INVALID_ARGUMENT, "expected 2 elements of int32, got 2 of float32");
  opd_value meta = rig_call("neg", ARGS(FLOATS(1, 2)), &(opd_options){.include = "Meta"});
  assert_int_equal(meta.tensor->device, OPD_META);
  assert_fails(opd_tensor_to_array(meta.tensor, OPD_F32, 2, out, &err), OPD_INVALID_ARGUMENT,
               "no elements");
}

TEST(key_options_reach_the_dispatcher) {
  opd_options without_selection = {.exclude = " Tracer, BackendSelect "};
  assert_fails(opd_call(client, "ones", ARGS(INTS(1)), &without_selection, NULL, 0, &err),
               OPD_UNIMPLEMENTED, "Undefined");
  assert_fails(
      opd_call(client, "ones", ARGS(INTS(1)), &(opd_options){.no_defaults = true}, NULL, 0, &err),
      OPD_UNIMPLEMENTED, "Undefined");
}

TEST(a_handle_can_be_written_read_and_viewed) {
  opd_value x = rig_put(FLOATS(1, 2, 3, 4));
  opd_value columns = KEEP("t", KEEP("view", x, INTS(2, 2)));
  assert_null(columns.tensor->data);
  assert_int_equal(columns.tensor->stride[1], 2);
  assert_ok(opd_write(client, x.tensor, FLOATS(5, 6, 7, 8).tensor, &err));
  assert_floats(columns, 5, 7, 6, 8);
  assert_fails(opd_write(client, x.tensor, FLOATS(1).tensor, &err), OPD_INVALID_ARGUMENT,
               "expected 4 elements");
}

TEST(a_handle_is_freed_with_the_last_tensor_that_stands_for_it) {
  opd_tensor *x;
  opd_value same;
  assert_ok(opd_put(client, FLOATS(1).tensor, &x, &err));
  assert_ok(
      opd_call(client, "add_", ARGS(opd_value_tensor(x), opd_value_int(1)), NULL, &same, 1, &err));
  opd_tensor_release(x);
  assert_floats(same, 2);
  assert_int_equal(rig_stat(client, "handles"), 1);
  opd_value_clear(&same, 1);
  assert_int_equal(rig_stat(client, "handles"), 0);
}

TEST(a_large_handle_is_freed_without_waiting_for_another_request) {
  opd_value large;
  assert_ok(opd_call(client, "zeros", ARGS(INTS(1 << 20)), &(opd_options){.keep = true}, &large, 1,
                     &err));
  opd_value_clear(&large, 1);
  opd_client *watcher = rig_connect();
  while (rig_stat(watcher, "handles") > 0) continue;
  assert_int_equal(rig_stat(watcher, "tensor_bytes"), 0);
  opd_disconnect(watcher);
}

TEST(a_handle_of_another_or_a_closed_connection_is_refused) {
  opd_client *other = rig_connect();
  opd_tensor *foreign;
  assert_ok(opd_put(other, FLOATS(1).tensor, &foreign, &err));
  assert_int_equal(rig_put(FLOATS(2)).tensor->handle, foreign->handle);
  assert_fails(opd_call(client, "neg", ARGS(rig_own(foreign)), NULL, NULL, 0, &err),
               OPD_INVALID_ARGUMENT,
               "neg: field 'args': item 0: the handle belongs to another connection");
  opd_disconnect(other);
  assert_fails(opd_tensor_to_array(foreign, OPD_F32, 1, &(float){0}, &err), OPD_UNAVAILABLE,
               "disconnected");
}

TEST(promises_chain_calls_without_waiting) {
  enum { LINKS = 100 };
  opd_pending *pending[LINKS];
  opd_tensor *last = opd_tensor_retain(FLOATS(0).tensor);
  for (int i = 0; i < LINKS; i++) {
    opd_tensor *next;
    assert_ok(opd_call_begin(client, "add", ARGS(opd_value_tensor(last), opd_value_int(1)),
                             &(opd_options){.promises = &next, .npromises = 1}, &pending[i], &err));
    opd_tensor_release(last);
    last = next;
  }
  for (int i = LINKS; i-- > 0;) assert_ok(opd_wait(pending[i], NULL, 0, &err));
  assert_floats(rig_own(last), LINKS);
  assert_int_equal(rig_stat(client, "handles"), 1);
}

TEST(more_calls_than_the_daemon_lets_wait_can_be_started_at_once) {
  enum { CALLS = 150000 };
  static opd_pending *pending[CALLS];
  opd_value zero = rig_put(FLOATS(0));
  for (int i = 0; i < CALLS; i++)
    assert_ok(opd_call_begin(client, "add", ARGS(zero, opd_value_int(i)),
                             &(opd_options){.stream = i % 5000}, &pending[i], &err));
  for (int i = 0; i < CALLS; i++) {
    opd_value sum;
    assert_ok(opd_wait(pending[i], &sum, 1, &err));
    assert_floats(sum, (float)i);
    opd_value_clear(&sum, 1);
  }
}

TEST(large_pipelined_tensors_are_snapshots_and_do_not_jam_the_socket) {
  enum { CALLS = 24, COUNT = 1 << 20 }; /* more than the daemon holds of unread replies */
  opd_value x = rig_floats(COUNT, NULL);
  opd_pending *pending[CALLS];
  for (int i = 0; i < CALLS; i++) {
    ((float *)x.tensor->data)[COUNT - 1] = (float)i;
    assert_ok(opd_call_begin(client, "neg", &x, 1, NULL, &pending[i], &err));
  }
  for (int i = 0; i < CALLS; i++) {
    opd_value y;
    assert_ok(opd_wait(pending[i], &y, 1, &err));
    assert_true(((float *)y.tensor->data)[COUNT - 1] == (float)-i);
    opd_value_clear(&y, 1);
  }
}

TEST(a_flush_sends_a_call_that_nobody_waits_for) {
  opd_client *other = rig_connect();
  opd_pending *pending;
  assert_ok(
      opd_call_begin(client, "neg", ARGS(FLOATS(1)), &(opd_options){.keep = true}, &pending, &err));
  assert_int_equal(rig_stat(other, "handles"), 0);
  assert_ok(opd_flush(client, &err));
  for (int ms = 0; ms < 60000 && !rig_stat(other, "handles"); ms++) usleep(1000);
  assert_int_equal(rig_stat(other, "handles"), 1);
  assert_ok(opd_wait(pending, NULL, 0, &err));
  opd_disconnect(other);
}

TEST(a_loaded_program_is_listed) {
  opd_program same = {.name = "same", .text = "program(int n) -> int\nreturn %n"};
  opd_value list;
  assert_ok(opd_load(client, &same, NULL, &err));
  assert_ok(opd_programs(client, &list, &err));
  assert_int_equal(list.list.len, 1);
  assert_string_equal(opd_value_get(list.list.at, "op")->string.at, "program::same");
  opd_value_clear(&list, 1);
}

TEST(any_method_can_be_requested) {
  opd_value text;
  assert_ok(
      opd_request(client, "schema", &(opd_kwarg){"op", opd_value_string("neg")}, 1, &text, &err));
  assert_string_equal(text.string.at, "aten::neg(Tensor self) -> Tensor");
  opd_value_clear(&text, 1);
  assert_fails(opd_request(client, "dance", NULL, 0, NULL, &err), OPD_UNIMPLEMENTED, "dance");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST(a_call_takes_tensors_numbers_and_keywords),
      RIG_TEST(a_failed_call_gives_the_daemons_error_and_no_result),
      RIG_TEST(asking_for_the_wrong_number_of_results_fails_and_keeps_nothing),
      RIG_TEST(a_list_that_holds_itself_is_refused),
      RIG_TEST(a_strided_local_tensor_goes_in_row_major_order),
      RIG_TEST(copying_out_checks_dtype_count_and_device),
      RIG_TEST(key_options_reach_the_dispatcher),
      RIG_TEST(a_handle_can_be_written_read_and_viewed),
      RIG_TEST(a_handle_is_freed_with_the_last_tensor_that_stands_for_it),
      RIG_TEST(a_large_handle_is_freed_without_waiting_for_another_request),
      RIG_TEST(a_handle_of_another_or_a_closed_connection_is_refused),
      RIG_TEST(promises_chain_calls_without_waiting),
      RIG_TEST(more_calls_than_the_daemon_lets_wait_can_be_started_at_once),
      RIG_TEST(large_pipelined_tensors_are_snapshots_and_do_not_jam_the_socket),
      RIG_TEST(a_flush_sends_a_call_that_nobody_waits_for),
      RIG_TEST(a_loaded_program_is_listed),
      RIG_TEST(any_method_can_be_requested),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
