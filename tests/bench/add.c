/* Prints the median nanoseconds of one blocking add of 4 elements through libopd. The operands and
 * the sum cross the socket, and each sum is checked. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "measure.h"
#include "opd.h"

static const float elements[] = {1, 2, 3, 4};
static opd_client *client;
static opd_error error;

static void check(opd_status status) {
  if (status != OPD_OK) errx(1, "%s", error.message);
}

static void add(void *operand) {
  opd_value args[] = {opd_value_tensor(operand), opd_value_tensor(operand)};
  opd_value sum;
  check(opd_call(client, "aten::add.Tensor", args, 2, NULL, &sum, 1, &error));
  const float *got = sum.tensor->data;
  for (int i = 0; i < 4; i++)
    if (got[i] != 2 * elements[i]) errx(1, "the sum is wrong");
  opd_value_clear(&sum, 1);
}

int main(int argc, char **argv) {
  if (argc != 4) errx(2, "expected ROUNDS CLIENT_CPU SOCKET");
  bench_pin(argv[2]);
  opd_tensor *operand;
  check(opd_connect(argv[3], &client, &error));
  check(opd_tensor_from_array(OPD_F32, 1, (int64_t[]){4}, elements, &operand, &error));
  printf("%.0f\n", bench_median(strtol(argv[1], NULL, 10), add, operand));
  opd_tensor_release(operand);
  opd_disconnect(client);
  return 0;
}
