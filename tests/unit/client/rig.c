#include "rig.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_OWNED = 64, MAX_FLAGS = 4, PATIENCE_S = 120 };

opd_client *client;
opd_error err;

static char folder[32];
static char socket_path[64];
static pid_t daemon_pid;
static opd_value owned[MAX_OWNED];
static size_t nowned;

static struct {
  pthread_t thread;
  opd_client *host;
  opd_status status;
} server;

int rig_start(void **state) {
  char **flags = *state ? *state : (char *[]){NULL};
  alarm(PATIENCE_S); /* a deadlock fails the test, and the daemon goes with it */
  snprintf(folder, sizeof folder, "/tmp/opd-test-XXXXXX");
  assert_non_null(mkdtemp(folder));
  snprintf(socket_path, sizeof socket_path, "%s/opd.sock", folder);
  daemon_pid = fork();
  if (daemon_pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char *words[MAX_FLAGS + 4] = {"opd", "--socket", socket_path};
    for (int i = 0; i < MAX_FLAGS && flags[i]; i++) words[3 + i] = flags[i];
    unsetenv("OPD_TCP");
    unsetenv("OPD_GROUP");
    execv(OPD_DAEMON, words);
    _exit(127);
  }
  while (opd_connect(socket_path, &client, &err) != OPD_OK) {
    assert_int_equal(waitpid(daemon_pid, NULL, WNOHANG), 0);
    usleep(1000);
  }
  return 0;
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *where) {
  (void)about;
  (void)type;
  (void)where;
  return remove(path);
}

static int end_daemon(int signal_number) {
  int status = 0;
  if (daemon_pid > 0 && kill(daemon_pid, signal_number) == 0) waitpid(daemon_pid, &status, 0);
  daemon_pid = 0;
  return status;
}

int rig_stop(void **state) {
  (void)state;
  opd_value_clear(owned, nowned);
  nowned = 0;
  opd_disconnect(client);
  int status = end_daemon(SIGTERM);
  return nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS) || status;
}

const char *rig_socket(void) { return socket_path; }
void rig_kill_daemon(void) { end_daemon(SIGKILL); }

opd_client *rig_connect(void) {
  opd_client *other;
  assert_ok(opd_connect(socket_path, &other, &err));
  return other;
}

int64_t rig_stat(opd_client *asker, const char *name) {
  opd_value stats;
  assert_ok(opd_request(asker, "stats", NULL, 0, &stats, &err));
  int64_t count = opd_value_get(&stats, name)->integer;
  opd_value_clear(&stats, 1);
  return count;
}

int64_t rig_host(opd_client *host, const char *schema, const char *key, const opd_kernel *kernel) {
  int64_t id;
  assert_ok(opd_define(host, schema, NULL, &err));
  assert_ok(opd_register(host, &(opd_registration){"test::f", key, kernel}, &id, &err));
  return id;
}

static void *serve(void *unused) {
  opd_error ignored;
  server.status = opd_serve(server.host, -1, &ignored);
  return unused;
}

void rig_serve(opd_client *host) {
  server.host = host;
  assert_int_equal(pthread_create(&server.thread, NULL, serve, NULL), 0);
}

opd_status rig_stop_serving(void) {
  opd_stop(server.host);
  pthread_join(server.thread, NULL);
  return server.status;
}

static opd_value own(opd_value value) {
  assert_in_range(nowned, 0, MAX_OWNED - 1);
  return owned[nowned++] = value;
}

opd_value rig_own(opd_tensor *tensor) { return own(opd_value_tensor(tensor)); }

opd_value rig_floats(size_t count, const float *elements) {
  opd_tensor *tensor;
  assert_ok(opd_tensor_from_array(OPD_F32, 1, &(int64_t){(int64_t)count}, elements, &tensor, &err));
  return rig_own(tensor);
}

opd_value rig_put(opd_value local) {
  opd_tensor *handle;
  assert_ok(opd_put(client, local.tensor, &handle, &err));
  return rig_own(handle);
}

opd_value rig_call(const char *op, const opd_value *args, size_t nargs,
                   const opd_options *options) {
  opd_value result;
  assert_ok(opd_call(client, op, args, nargs, options, &result, 1, &err));
  return own(result);
}

void rig_check(opd_status status, opd_status expected, const char *text, const char *file,
               int line) {
  if (status == expected && (status == OPD_OK || strstr(err.message, text))) return;
  print_error("expected %s '%s', got %s '%s'\n", opd_status_name(expected), text,
              opd_status_name(status), status == OPD_OK ? "" : err.message);
  _fail(file, line);
}

void rig_check_floats(opd_value got, size_t count, const float *expected, const char *file,
                      int line) {
  float elements[16];
  assert_in_range(count, 1, 16);
  assert_int_equal(got.kind, OPD_VALUE_TENSOR);
  rig_check(opd_tensor_to_array(got.tensor, OPD_F32, count, elements, &err), OPD_OK, "", file,
            line);
  for (size_t i = 0; i < count; i++) {
    if (elements[i] == expected[i]) continue;
    print_error("element %zu: expected %g, got %g\n", i, expected[i], elements[i]);
    _fail(file, line);
  }
}
