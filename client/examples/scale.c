/* Defines demo::scale, and serves it until the daemon stops. */
#include <opd.h>
#include <stdio.h>

static opd_status scale(opd_ctx *cx, const opd_tensor *x, double by, opd_tensor **out) {
  if (x->dtype != OPD_F32 || !opd_tensor_is_contiguous(x))
    return opd_invalid(cx->err, "argument 'x': expected a contiguous float32 tensor");
  OPD_TRY(opd_tensor_new(cx, OPD_F32, (size_t)x->ndim, x->size, out));
  const float *from = (const float *)x->data;
  float *to = (float *)(*out)->data;
  for (int64_t i = 0; i < x->numel; i++) to[i] = from[i] * (float)by;
  return OPD_OK;
}
OPD_BOX(scale, Tensor, Float, RetTensor);

static opd_status serve(opd_client *client, opd_error *err) {
  OPD_TRY(opd_define(client, "demo::scale(Tensor x, float by=2) -> Tensor", NULL, err));
  opd_registration on_cpu = {.op = "demo::scale", .key = "CPU", .kernel = &scale_kernel};
  OPD_TRY(opd_register(client, &on_cpu, NULL, err));
  puts("serving demo::scale");
  (void)fflush(stdout);
  return opd_serve(client, -1, err);
}

int main(void) {
  opd_error err;
  opd_client *client;
  opd_status status = opd_connect(NULL, &client, &err);
  if (status == OPD_OK) status = serve(client, &err);
  if (status != OPD_OK) (void)fprintf(stderr, "%s\n", err.message);
  opd_disconnect(client);
  return status != OPD_OK;
}
