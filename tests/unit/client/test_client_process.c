/* libopd as a guest in a process: a daemon that dies, signals, threads, fork and exec. */
#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

TEST(connecting_to_nothing_names_the_socket) {
  opd_client *none;
  rig_kill_daemon();
  assert_fails(opd_connect(rig_socket(), &none, &err), OPD_UNAVAILABLE, rig_socket());
  assert_null(none);
}

TEST(when_the_daemon_dies_every_pending_call_fails_and_no_signal_is_raised) {
  opd_value x = rig_put(FLOATS(1));
  opd_pending *pending[3];
  for (int i = 0; i < 3; i++)
    assert_ok(opd_call_begin(client, "neg", &x, 1, NULL, &pending[i], &err));
  rig_kill_daemon();
  for (int i = 0; i < 3; i++)
    assert_fails(opd_wait(pending[i], NULL, 0, &err), OPD_UNAVAILABLE, "daemon");
  assert_fails(opd_call(client, "neg", &x, 1, NULL, NULL, 0, &err), OPD_UNAVAILABLE, "daemon");
  assert_fails(opd_serve(client, -1, &err), OPD_UNAVAILABLE, "daemon");
}

TEST(a_pending_call_outlives_its_client) {
  opd_client *other = rig_connect();
  opd_pending *pending;
  assert_ok(opd_call_begin(other, "neg", ARGS(FLOATS(1)), NULL, &pending, &err));
  opd_disconnect(other);
  assert_fails(opd_wait(pending, NULL, 0, &err), OPD_UNAVAILABLE, "disconnected");
}

static void on_timer(void (*handler)(int), suseconds_t every_us) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, every_us}, {0, every_us}}, NULL);
}

static volatile sig_atomic_t interruptions;
static void interrupt(int number) { interruptions += number == SIGALRM; }

TEST(calls_survive_being_interrupted) {
  opd_value x = rig_floats(1 << 18, NULL);
  on_timer(interrupt, 200);
  while (interruptions < 200) assert_ok(opd_call(client, "neg", &x, 1, NULL, NULL, 0, &err));
  on_timer(SIG_IGN, 0);
  on_timer(SIG_DFL, 0);
}

static void stop(int number) {
  if (number == SIGALRM) opd_stop(client);
}

TEST(serving_ends_on_time_or_from_a_signal_handler) {
  assert_ok(opd_serve(client, 0, &err));
  assert_ok(opd_serve(client, 2, &err));
  on_timer(stop, 2000);
  assert_ok(opd_serve(client, -1, &err));
  on_timer(SIG_IGN, 0);
  on_timer(SIG_DFL, 0);
}

TEST(a_clients_descriptors_close_on_exec) {
  int lowest = fcntl(STDERR_FILENO, F_DUPFD, 0);
  close(lowest);
  opd_client *other = rig_connect();
  assert_int_equal(fcntl(lowest, F_GETFD), FD_CLOEXEC);
  assert_int_equal(fcntl(lowest + 1, F_GETFD), FD_CLOEXEC);
  opd_disconnect(other);
  assert_int_equal(fcntl(lowest, F_GETFD), -1);
}

TEST(the_child_of_a_fork_cannot_disturb_its_parents_connection) {
  opd_value large = KEEP("ones", INTS(1 << 20));
  pid_t child = fork();
  if (child == 0) {
    opd_tensor_release(large.tensor);
    _exit(opd_request(client, "info", NULL, 0, NULL, &err));
  }
  int status;
  waitpid(child, &status, 0);
  assert_int_equal(WEXITSTATUS(status), OPD_UNAVAILABLE);
  assert_floats(CALL("sum", large), 1 << 20);
}

static opd_status meet_twice(opd_ctx *cx, const opd_value *args, opd_value *results) {
  (void)args, (void)results;
  pthread_barrier_wait(cx->data);
  pthread_barrier_wait(cx->data);
  return OPD_OK;
}

static void *call_f(void *unused) {
  opd_error ignored;
  opd_call(client, "test::f", NULL, 0, NULL, NULL, 0, &ignored);
  return unused;
}

TEST(the_child_of_a_fork_does_not_wait_for_a_thread_that_it_lacks) {
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, 2);
  opd_kernel kernel = {meet_twice};
  opd_registration r = {"test::f", "CompositeExplicitAutograd", &kernel, &barrier};
  assert_ok(opd_define(client, "test::f() -> ()", NULL, &err));
  assert_ok(opd_register(client, &r, NULL, &err));
  pthread_t caller;
  pthread_create(&caller, NULL, call_f, NULL);
  pthread_barrier_wait(&barrier);
  pid_t child = fork();
  if (child == 0) {
    alarm(10);
    _exit(opd_request(client, "info", NULL, 0, NULL, &err));
  }
  int status;
  waitpid(child, &status, 0);
  pthread_barrier_wait(&barrier);
  pthread_join(caller, NULL);
  assert_int_equal(WEXITSTATUS(status), OPD_UNAVAILABLE);
}

TEST(disconnecting_ends_the_client_although_a_child_has_its_socket) {
  opd_client *other = rig_connect();
  assert_ok(opd_define(other, "test::f() -> ()", NULL, &err));
  pid_t child = fork();
  if (child == 0) _exit((int)sleep(10));
  opd_disconnect(other);
  while (rig_stat(client, "registrations") > 0) continue;
  kill(child, SIGKILL);
  int status;
  waitpid(child, &status, 0);
  assert_true(WIFSIGNALED(status));
}

enum { THREADS = 4, ROUNDS = 300 };

/* Counts, in `arg`, the calls that gave the right answer. */
static void *fill_and_sum(void *arg) {
  opd_error mine;
  for (int i = 0; i < ROUNDS; i++) {
    opd_value full;
    opd_value sum;
    opd_call(client, "full", ARGS(INTS(1 << 14), opd_value_int(i)), &(opd_options){.keep = true},
             &full, 1, &mine);
    if (opd_call(client, "sum", &full, 1, NULL, &sum, 1, &mine) == OPD_OK)
      *(int *)arg += *(int64_t *)sum.tensor->data == i << 14;
    opd_value_clear(&full, 1);
    opd_value_clear(&sum, 1);
  }
  return NULL;
}

TEST(threads_share_a_client_even_while_one_serves) {
  pthread_t threads[THREADS];
  int right[THREADS] = {0};
  rig_serve(client);
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, fill_and_sum, &right[i]);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  assert_int_equal(rig_stop_serving(), OPD_OK);
  for (int i = 0; i < THREADS; i++) assert_int_equal(right[i], ROUNDS);
  assert_int_equal(rig_stat(client, "handles"), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      RIG_TEST(connecting_to_nothing_names_the_socket),
      RIG_TEST(when_the_daemon_dies_every_pending_call_fails_and_no_signal_is_raised),
      RIG_TEST(a_pending_call_outlives_its_client),
      RIG_TEST(calls_survive_being_interrupted),
      RIG_TEST(serving_ends_on_time_or_from_a_signal_handler),
      RIG_TEST(a_clients_descriptors_close_on_exec),
      RIG_TEST(the_child_of_a_fork_cannot_disturb_its_parents_connection),
      RIG_TEST(the_child_of_a_fork_does_not_wait_for_a_thread_that_it_lacks),
      RIG_TEST(disconnecting_ends_the_client_although_a_child_has_its_socket),
      RIG_TEST(threads_share_a_client_even_while_one_serves),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
