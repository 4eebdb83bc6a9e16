/* Calls an operator on 4 elements through libopd, on $OPD_SOCKET, and checks every answer. The
 * result crosses the socket, and so do the operands, unless --held makes them handles.
 *   [--held] latency add|twice ROUNDS [KEYS]   prints the median nanoseconds of a blocking call
 *   [--held] rate DEPTH SECONDS CLIENTS        prints the nanoseconds an add, over all clients */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"
#include "opd.h"

enum { LENGTH = 4, MAX_DEPTH = 1024 };
static const float elements[LENGTH] = {1, 2, 3, 4};
static const double warm_up_seconds = 0.1;

static opd_client *client;
static opd_error error;
static const char *op = "aten::add.Tensor";
static opd_value args[2];
static size_t nargs = 2;
static bool held;

static void check(opd_status status) {
  if (status != OPD_OK) errx(1, "%s", error.message);
}

static void connect_client(void) {
  check(opd_connect(NULL, &client, &error));
  for (size_t i = 0; held && i < nargs; i++)
    check(opd_put(client, args[i].tensor, &args[i].tensor, &error));
}

static void check_doubled(opd_value *result) {
  const float *got = result->tensor->data;
  for (int i = 0; i < LENGTH; i++)
    if (got[i] != 2 * elements[i]) errx(1, "the answer is wrong");
  opd_value_clear(result, 1);
}

static void call(void *options) {
  opd_value result;
  check(opd_call(client, op, args, nargs, options, &result, 1, &error));
  check_doubled(&result);
}

/* Sends `depth` calls and then reads their answers, as redis-benchmark does. */
static void call_batch(long depth) {
  opd_pending *pending[MAX_DEPTH];
  for (long i = 0; i < depth; i++)
    check(opd_call_begin(client, op, args, nargs, NULL, &pending[i], &error));
  for (long i = 0; i < depth; i++) {
    opd_value result;
    check(opd_wait(pending[i], &result, 1, &error));
    check_doubled(&result);
  }
}

static long calls_until(double end, long depth) {
  long calls = 0;
  for (; bench_seconds() < end; calls += depth) call_batch(depth);
  return calls;
}

/* All clients count over the same stretch of time. */
static double rate(long depth, double seconds, long clients) {
  if (depth < 1 || depth > MAX_DEPTH) errx(2, "expected a depth from 1 to %d", MAX_DEPTH);
  _Atomic long *calls =
      mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (calls == MAP_FAILED) err(1, "mmap");
  double start = bench_seconds() + warm_up_seconds;
  for (long i = 0; i < clients; i++) {
    pid_t child = fork();
    if (child < 0) err(1, "fork");
    if (child > 0) continue;
    connect_client();
    calls_until(start, depth);
    *calls += calls_until(start + seconds, depth);
    _exit(0);
  }
  for (int status; wait(&status) > 0;)
    if (status != 0) errx(1, "a client failed");
  return 1e9 * seconds / (double)*calls;
}

static double latency(const char *name, long rounds, const char *keys) {
  if (strcmp(name, "twice") == 0) {
    op = "c::twice";
    nargs = 1;
  }
  connect_client();
  double median = bench_median(rounds, call, &(opd_options){.include = keys});
  if (held) opd_value_clear(args, nargs);
  opd_disconnect(client);
  return median;
}

int main(int argc, char **argv) {
  opd_tensor *operand;
  check(opd_tensor_from_array(OPD_F32, 1, &(int64_t){LENGTH}, elements, &operand, &error));
  args[0] = args[1] = opd_value_tensor(operand);
  held = argc > 1 && strcmp(argv[1], "--held") == 0;
  argc -= held;
  argv += held;
  if ((argc == 4 || argc == 5) && strcmp(argv[1], "latency") == 0)
    printf("%.0f\n", latency(argv[2], strtol(argv[3], NULL, 10), argv[4]));
  else if (argc == 5 && strcmp(argv[1], "rate") == 0)
    printf("%.0f\n",
           rate(strtol(argv[2], NULL, 10), strtod(argv[3], NULL), strtol(argv[4], NULL, 10)));
  else
    errx(2, "expected latency add|twice ROUNDS [KEYS], or rate DEPTH SECONDS CLIENTS");
  opd_tensor_release(operand);
  return 0;
}
