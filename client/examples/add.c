/* Adds a number to a tensor. */
#include <opd.h>
#include <stdio.h>

int main(void) {
  opd_error err;
  opd_client *client = NULL;
  opd_tensor *x = NULL;
  opd_value sum = opd_value_none();
  float numbers[] = {1, 2, 3};

  opd_status status = opd_connect(NULL, &client, &err);
  if (!status) status = opd_tensor_from_array(OPD_F32, 1, (int64_t[]){3}, numbers, &x, &err);
  opd_value args[] = {opd_value_tensor(x), opd_value_float(0.5)};
  if (!status) status = opd_call(client, "add", args, 2, NULL, &sum, 1, &err);
  if (!status) status = opd_tensor_to_array(sum.tensor, OPD_F32, 3, numbers, &err);

  if (status)
    (void)fprintf(stderr, "%s\n", err.message);
  else
    printf("%g %g %g\n", numbers[0], numbers[1], numbers[2]);
  opd_value_clear(&sum, 1);
  opd_tensor_release(x);
  opd_disconnect(client);
  return status != OPD_OK;
}
