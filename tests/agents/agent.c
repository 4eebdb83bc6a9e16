/* The C agent: what the cross-language test and the benchmarks run to use libopd, on $OPD_SOCKET.
 * Each other language has an agent with the same commands, which tests/harness/agents.py lists. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "measure.h"
#include "opd.h"

enum { DIGIT = 1 };

static opd_client *client;
static opd_error error;

static void check(opd_status status) {
  if (status != OPD_OK) errx(1, "%s", error.message);
}

/* Makes the float32 tensor [1, 2, ..., count]. */
static opd_tensor *count_up(int64_t count) {
  opd_tensor *tensor;
  check(opd_tensor_from_array(OPD_F32, 1, &count, NULL, &tensor, &error));
  for (int64_t i = 0; i < count; i++) ((float *)tensor->data)[i] = (float)(i + 1);
  return tensor;
}

/* Hosting */

static opd_status twice(opd_ctx *cx, const opd_tensor *x, opd_tensor **out) {
  if (x->dtype != OPD_F32) return opd_invalid(cx->err, "argument 'x': expected float32");
  OPD_TRY(opd_tensor_new(cx, OPD_F32, (size_t)x->ndim, x->size, out));
  for (int64_t i = 0; i < x->numel; i++) ((float *)(*out)->data)[i] = 2 * ((float *)x->data)[i];
  return OPD_OK;
}
OPD_BOX(twice, Tensor, RetTensor);

static opd_status fail(opd_ctx *cx, const opd_value *args, opd_value *results) {
  (void)args, (void)results;
  return opd_fail(cx->err, OPD_UNKNOWN, "boom");
}

/* Replaces the owned `x` by what `op` makes of it and `other`. */
static opd_status apply(opd_ctx *cx, const char *op, opd_value *x, opd_value other) {
  opd_value args[] = {*x, other};
  opd_status status = opd_ctx_call(cx, op, args, 2, x, 1);
  opd_value_clear(args, 1);
  return status;
}

static opd_status relay(opd_ctx *cx, const opd_value *args, opd_value *y) {
  *y = opd_value_tensor(opd_tensor_retain(args[0].tensor));
  OPD_TRY(apply(cx, "mul.Tensor", y, opd_value_int(10)));
  OPD_TRY(apply(cx, "add.Tensor", y, opd_value_int(DIGIT)));
  const char *path = args[1].string.at;
  int len = (int)strcspn(path, " ");
  if (len == 0) return OPD_OK;
  char next[64];
  (void)snprintf(next, sizeof next, "%.*s::relay", len, path);
  return apply(cx, next, y, opd_value_string(path + len + strspn(path + len, " ")));
}

static void offer(const char *op, const char *signature, const opd_kernel *kernel) {
  char schema[128];
  (void)snprintf(schema, sizeof schema, "%s%s", op, signature);
  check(opd_define(client, schema, NULL, &error));
  check(opd_register(client, &(opd_registration){op, "CPU", kernel}, NULL, &error));
}

static void *stop_at_end_of_input(void *host) {
  while (getchar() != EOF) continue;
  opd_stop(host);
  return NULL;
}

static void host(void) {
  static const opd_kernel fail_kernel = {fail};
  static const opd_kernel relay_kernel = {relay};
  offer("c::twice", "(Tensor x) -> Tensor", &twice_kernel);
  offer("c::fail", "(Tensor x) -> Tensor", &fail_kernel);
  offer("c::relay", "(Tensor x, str path) -> Tensor", &relay_kernel);
  puts("ready");
  (void)fflush(stdout);
  pthread_t watcher;
  if (pthread_create(&watcher, NULL, stop_at_end_of_input, client) != 0) errx(1, "no thread");
  if (opd_serve(client, -1, &error) != OPD_OK) warnx("%s", error.message);
  pthread_join(watcher, NULL);
}

/* Calling */

static void call(const char *op, int64_t count, const char *path) {
  opd_value args[] = {opd_value_tensor(count_up(count)), opd_value_string(path ? path : "")};
  opd_value result;
  if (opd_call(client, op, args, path ? 2 : 1, NULL, &result, 1, &error) != OPD_OK) {
    printf("error %d %s\n", error.code, error.message);
  } else {
    const opd_tensor *y = result.kind == OPD_VALUE_TENSOR ? result.tensor : NULL;
    if (!y || y->dtype != OPD_F32 || !y->numel) errx(1, "expected some float32 elements");
    printf("ok %.0f %.0f\n", ((float *)y->data)[0], ((float *)y->data)[y->numel - 1]);
  }
  opd_value_clear(&result, 1);
  opd_value_clear(args, 1);
}

/* Benchmarks */

/* The operands and the sum cross the socket, and each sum is checked. */
static void add(void *operand) {
  opd_value args[] = {opd_value_tensor(operand), opd_value_tensor(operand)};
  opd_value sum;
  check(opd_call(client, "aten::add.Tensor", args, 2, NULL, &sum, 1, &error));
  const float *got = sum.tensor->data;
  for (int i = 0; i < 4; i++)
    if (got[i] != (float)(2 * (i + 1))) errx(1, "the sum is wrong");
  opd_value_clear(&sum, 1);
}

static void bench_add(long rounds) {
  opd_tensor *operand = count_up(4);
  printf("%.0f\n", bench_median(rounds, add, operand));
  opd_tensor_release(operand);
}

/* A line of /proc/self/status, in bytes. */
static long memory(const char *name) {
  FILE *status = fopen("/proc/self/status", "re");
  char line[256];
  while (status && fgets(line, sizeof line, status)) {
    if (strncmp(line, name, strlen(name)) != 0) continue;
    (void)fclose(status);
    return 1024 * strtol(line + strlen(name), NULL, 10);
  }
  errx(1, "cannot find %s in /proc/self/status", name);
}

static void bench_transfer(long bytes) {
  long before = memory("VmRSS:");
  opd_tensor *sent = count_up(bytes / (long)sizeof(float));
  opd_tensor *handle;
  opd_tensor *got;
  double start = bench_seconds();
  check(opd_put(client, sent, &handle, &error));
  check(opd_get(client, handle, &got, &error));
  double seconds = bench_seconds() - start;
  if (got->numel != sent->numel || memcmp(got->data, sent->data, opd_tensor_bytes(sent)) != 0)
    errx(1, "the tensor came back changed");
  printf("%.6f %ld\n", seconds, memory("VmHWM:") - before);
  opd_tensor_release(sent);
  opd_tensor_release(handle);
  opd_tensor_release(got);
}

int main(int argc, char **argv) {
  const char *command = argc > 1 ? argv[1] : "";
  bool calls = strcmp(command, "call") == 0 && (argc == 4 || argc == 5);
  if (opd_connect(NULL, &client, &error) != OPD_OK) {
    if (!calls) errx(1, "%s", error.message);
    printf("error %d %s\n", error.code, error.message);
  } else if (calls) {
    call(argv[2], strtol(argv[3], NULL, 10), argv[4]);
  } else if (strcmp(command, "host") == 0) {
    host();
  } else if (strcmp(command, "bench-add") == 0 && argc == 3) {
    bench_add(strtol(argv[2], NULL, 10));
  } else if (strcmp(command, "bench-transfer") == 0 && argc == 3) {
    bench_transfer(strtol(argv[2], NULL, 10));
  } else {
    errx(2, "expected host, call OP N [PATH], bench-add ROUNDS or bench-transfer BYTES");
  }
  opd_disconnect(client);
  return 0;
}
