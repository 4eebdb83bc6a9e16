/* Kernels that call back in, and what may happen while they wait. */
#include "rig.h"

static const char composite[] = "CompositeExplicitAutograd";

/* Adds up 1 to n, recurring by turns through its context and through its client. */
static opd_status triangle(opd_ctx *cx, int64_t n, int64_t *sum) {
  opd_value rest = opd_value_int(0);
  opd_value less = opd_value_int(n - 1);
  if (n % 2)
    OPD_TRY(opd_ctx_call(cx, cx->op, &less, 1, &rest, 1));
  else if (n)
    OPD_TRY(opd_call(opd_ctx_client(cx), cx->op, &less, 1, NULL, &rest, 1, cx->err));
  *sum = n + rest.integer;
  return OPD_OK;
}
OPD_BOX(triangle, Int, RetInt);
static const char schema[] = "test::f(int n) -> int";

TEST(a_kernel_can_recur_up_to_the_daemons_limit) {
  rig_host(client, schema, composite, &triangle_kernel);
  assert_int_equal(CALL("test::f", opd_value_int(100)).integer, 5050);
  assert_fails(opd_call(client, "test::f", ARGS(opd_value_int(1000000)), NULL, NULL, 0, &err),
               OPD_RESOURCE_EXHAUSTED, "limit");
  assert_int_equal(rig_stat(client, "frames"), 0);
}

static void call_on_many_streams(void) {
  enum { CALLS = 3000 };
  static opd_pending *pending[CALLS];
  for (int i = 0; i < CALLS; i++)
    assert_ok(opd_call_begin(client, "test::f", ARGS(opd_value_int(i % 4)),
                             &(opd_options){.stream = i}, &pending[i], &err));
  for (int i = 0; i < CALLS; i++) {
    opd_value sum;
    assert_ok(opd_wait(pending[i], &sum, 1, &err));
    assert_int_equal(sum.integer, i % 4 * (i % 4 + 1) / 2);
  }
}

TEST(a_backlog_of_unrelated_calls_does_not_pile_up_on_a_waiting_kernel) {
  rig_host(client, schema, composite, &triangle_kernel);
  call_on_many_streams();
}

TEST(another_client_serves_from_its_own_thread) {
  opd_client *host = rig_connect();
  rig_host(host, schema, composite, &triangle_kernel);
  rig_serve(host);
  call_on_many_streams();
  assert_int_equal(rig_stop_serving(), OPD_OK);
  assert_fails(opd_call(client, "test::f", ARGS(opd_value_int(1)), &(opd_options){.timeout_ms = 5},
                        NULL, 0, &err),
               OPD_DEADLINE_EXCEEDED, "test::f");
  assert_ok(opd_serve(host, 0, &err)); /* its answer comes too late, and does no harm */
  opd_disconnect(host);
}

static opd_status first_word(opd_ctx *cx, int64_t n, int64_t *word) {
  opd_series series;
  uint32_t bits[4];
  OPD_TRY(opd_ctx_reserve(cx, &series));
  opd_series_at(series, (uint64_t)n, bits);
  *word = bits[0];
  return OPD_OK;
}
OPD_BOX(first_word, Int, RetInt);

TEST(a_hosted_kernel_draws_from_its_callers_generator) {
  opd_client *host = rig_connect();
  rig_host(host, schema, composite, &first_word_kernel);
  rig_serve(host);
  assert_ok(opd_manual_seed(client, UINT64_MAX, &err));
  for (uint64_t number = 0; number < 2; number++) {
    uint32_t bits[4];
    opd_series_at((opd_series){UINT64_MAX, number}, 5, bits);
    assert_int_equal(CALL("test::f", opd_value_int(5)).integer, bits[0]);
  }
  assert_int_equal(rig_stop_serving(), OPD_OK);
  opd_disconnect(host);
}

/* Pipelines n calls. */
static opd_status burst(opd_ctx *cx, int64_t n, int64_t *done) {
  static opd_pending *pending[1000];
  for (int64_t i = 0; i < n; i++)
    OPD_TRY(opd_call_begin(opd_ctx_client(cx), "ones", ARGS(INTS(1)), &(opd_options){.keep = true},
                           &pending[i], cx->err));
  for (int64_t i = 0; i < n; i++) *done += opd_wait(pending[i], NULL, 0, cx->err) == OPD_OK;
  return OPD_OK;
}
OPD_BOX(burst, Int, RetInt);

TEST(a_kernel_can_pipeline_while_its_callers_fill_the_window) {
  enum { CALLS = 5000 };
  static opd_pending *pending[CALLS];
  rig_host(client, schema, composite, &burst_kernel);
  for (int i = 0; i < CALLS; i++)
    assert_ok(opd_call_begin(client, "test::f", ARGS(opd_value_int(i % 1000 ? 0 : 1000)), NULL,
                             &pending[i], &err));
  for (int i = 0; i < CALLS; i++) {
    opd_value done;
    assert_ok(opd_wait(pending[i], &done, 1, &err));
    assert_int_equal(done.integer, i % 1000 ? 0 : 1000);
  }
  assert_int_equal(rig_stat(client, "handles"), 0);
}

static opd_status leave(opd_ctx *cx, int64_t id, int64_t *refusal) {
  *refusal = opd_serve(opd_ctx_client(cx), 0, cx->err);
  if (id) return opd_unregister(opd_ctx_client(cx), id, cx->err);
  opd_disconnect(opd_ctx_client(cx));
  return OPD_OK;
}
OPD_BOX(leave, Int, RetInt);

TEST(a_kernel_may_unregister_itself_but_not_serve) {
  int64_t id = rig_host(client, schema, composite, &leave_kernel);
  assert_int_equal(CALL("test::f", opd_value_int(id)).integer, OPD_FAILED_PRECONDITION);
  assert_fails(opd_call(client, "test::f", ARGS(opd_value_int(id)), NULL, NULL, 0, &err),
               OPD_UNIMPLEMENTED, "test::f");
}

TEST(a_kernel_may_disconnect_its_client) {
  opd_client *host = rig_connect();
  rig_host(host, schema, composite, &leave_kernel);
  assert_fails(opd_call(host, "test::f", ARGS(opd_value_int(0)), NULL, NULL, 0, &err),
               OPD_UNAVAILABLE, "disconnected");
}

static opd_status pass_while_open(opd_ctx *cx, const opd_value *args, opd_value *results) {
  (void)args;
  (void)results;
  return *(bool *)cx->data ? opd_ctx_pass(cx) : OPD_ABORTED;
}

TEST(calls_are_not_lost_while_a_fallback_comes_and_goes) {
  enum { ROUNDS = 100, STREAMS = 20 };
  opd_kernel kernel = {pass_while_open};
  bool open[ROUNDS] = {0};
  static opd_pending *pending[ROUNDS * STREAMS];
  opd_value x = rig_put(FLOATS(1));
  int64_t id = 0;
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < STREAMS; i++)
      assert_ok(opd_call_begin(client, "neg", &x, 1, &(opd_options){.stream = i + 1},
                               &pending[round * STREAMS + i], &err));
    opd_registration r = {NULL, "AutogradCPU", &kernel, &open[round], .override = true};
    open[round] = round % 2 == 0;
    assert_ok(open[round] ? opd_register(client, &r, &id, &err) : opd_unregister(client, id, &err));
    if (!open[round]) open[round - 1] = false;
  }
  for (int i = 0; i < ROUNDS * STREAMS; i++) assert_ok(opd_wait(pending[i], NULL, 0, &err));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST(a_kernel_can_recur_up_to_the_daemons_limit),
      RIG_TEST(a_backlog_of_unrelated_calls_does_not_pile_up_on_a_waiting_kernel),
      RIG_TEST(another_client_serves_from_its_own_thread),
      RIG_TEST(a_hosted_kernel_draws_from_its_callers_generator),
      RIG_TEST(a_kernel_can_pipeline_while_its_callers_fill_the_window),
      RIG_TEST(a_kernel_may_unregister_itself_but_not_serve),
      RIG_TEST(a_kernel_may_disconnect_its_client),
      RIG_TEST(calls_are_not_lost_while_a_fallback_comes_and_goes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
