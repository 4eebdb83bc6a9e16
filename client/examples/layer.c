/* Runs softmax(gelu(linear(x, weight))) on tensors that stay in the daemon. Each line of input says
 * how many passes to time, and gets a line of output. */
#include <opd.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROWS = 256, INPUTS = 1024, OUTPUTS = 1024, STEPS = 3 };

typedef struct {
  opd_client *client;
  opd_tensor *x, *weight;
  opd_error err;
} layer;

static opd_status put_matrix(layer *l, int64_t rows, int64_t columns, opd_tensor **handle) {
  opd_tensor *local;
  OPD_TRY(opd_tensor_from_array(OPD_F32, 2, (int64_t[]){rows, columns}, NULL, &local, &l->err));
  float *elements = local->data;
  for (int64_t i = 0; i < local->numel; i++) elements[i] = (float)(i * i % 101 - 50) / 256;
  opd_status status = opd_put(l->client, local, handle, &l->err);
  opd_tensor_release(local);
  return status;
}

/* Each step takes the promise of the one before, so all three go out in one write. */
static opd_status forward(layer *l, opd_value *out) {
  const struct {
    const char *op;
    size_t nargs;
    opd_value second;
  } steps[STEPS] = {
      {"linear", 2, opd_value_tensor(l->weight)}, {"gelu", 1}, {"softmax", 2, opd_value_int(-1)}};
  opd_tensor *stage[STEPS + 1] = {l->x};
  opd_pending *pending[STEPS] = {0};
  opd_status status = OPD_OK;
  for (int i = 0; i < STEPS && status == OPD_OK; i++) {
    opd_value args[] = {opd_value_tensor(stage[i]), steps[i].second};
    opd_options options = {.promises = &stage[i + 1], .npromises = 1};
    status = opd_call_begin(l->client, steps[i].op, args, steps[i].nargs, &options, &pending[i],
                            &l->err);
  }
  for (int i = 0; i < STEPS && pending[i]; i++) {
    opd_error later; /* the first failure is the one to report */
    opd_status ended =
        opd_wait(pending[i], i == STEPS - 1 ? out : NULL, 1, status ? &later : &l->err);
    if (status == OPD_OK) status = ended;
    opd_tensor_release(stage[i + 1]);
  }
  return status;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static opd_status measure(layer *l, long passes) {
  opd_value y = opd_value_none();
  opd_status status = OPD_OK;
  double start = seconds();
  for (long i = 0; i < passes && status == OPD_OK; i++) {
    opd_value_clear(&y, 1);
    status = forward(l, &y);
  }
  double each = (seconds() - start) / (double)passes;
  static float result[ROWS][OUTPUTS];
  if (status == OPD_OK)
    status = opd_tensor_to_array(y.tensor, OPD_F32, (size_t)ROWS * OUTPUTS, result, &l->err);
  opd_value_clear(&y, 1);
  OPD_TRY(status);
  printf("%ld passes, %.2f ms each, %.0f GFLOP/s; y[0][0] = %.6g\n", passes, each * 1e3,
         2.0 * ROWS * INPUTS * OUTPUTS / each / 1e9, result[0][0]);
  return OPD_OK;
}

static opd_status describe(layer *l) {
  opd_value info;
  OPD_TRY(opd_request(l->client, "info", NULL, 0, &info, &l->err));
  printf("y = softmax(gelu(linear(x %s, w %s))); capability %s, threads %d\n", opd_shape(l->x).text,
         opd_shape(l->weight).text, opd_value_get(&info, "cpu_capability")->string.at,
         (int)opd_value_get(&info, "threads")->integer);
  opd_value_clear(&info, 1);
  return OPD_OK;
}

static opd_status run(layer *l) {
  OPD_TRY(opd_connect(NULL, &l->client, &l->err));
  OPD_TRY(put_matrix(l, ROWS, INPUTS, &l->x));
  OPD_TRY(put_matrix(l, OUTPUTS, INPUTS, &l->weight));
  OPD_TRY(describe(l));
  for (char line[32]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
    long passes = strtol(line, NULL, 10);
    if (passes < 1) return opd_invalid(&l->err, "expected a number of passes on each line");
    OPD_TRY(measure(l, passes));
  }
  return OPD_OK;
}

int main(void) {
  layer l = {0};
  opd_status status = run(&l);
  if (status != OPD_OK) (void)fprintf(stderr, "%s\n", l.err.message);
  opd_tensor_release(l.x);
  opd_tensor_release(l.weight);
  opd_disconnect(l.client);
  return status != OPD_OK;
}
