/* softmax.c: softmax, its logarithm, and the gradient of that. */
#include "normalize.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "reduce.h"
#include "temporary.h"

static opd_status run(opd_ctx *cx, const opd_norm *by_dtype, const opd_tensor *self, int64_t dim,
                      opd_dtype dtype, bool half_to_float, opd_tensor **out) {
  if (half_to_float) return opd_bad_argument(cx->err, "half_to_float", "must be False on the CPU");
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &d, cx->err));
  /* PyTorch lets an empty tensor have any dtype. */
  if (self->numel > 0) OPD_TRY(opd_reduce_float_dtype(self, &dtype, cx->err));
  OPD_TRY(opd_tensor_new(cx, dtype ? dtype : self->dtype, (size_t)self->ndim, self->size, out));
  return opd_normalize_along(cx, &by_dtype[dtype], *out, self, d);
}

#define OVERLOADS(name, loops)                                                              \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_dtype dtype, \
                         opd_tensor **out) {                                                \
    return run(cx, opd_cpu_softmax->loops, self, dim, dtype, false, out);                   \
  }                                                                                         \
  static opd_status basic_##name(opd_ctx *cx, const opd_tensor *self, int64_t dim,          \
                                 bool half_to_float, opd_tensor **out) {                    \
    return run(cx, opd_cpu_softmax->loops, self, dim, OPD_NO_DTYPE, half_to_float, out);    \
  }                                                                                         \
  OPD_BOX(name, Tensor, Int, OptScalarType, RetTensor);                                     \
  OPD_BOX(basic_##name, Tensor, Int, Bool, RetTensor)
OVERLOADS(softmax, plain);
OVERLOADS(log_softmax, log);

static opd_status log_softmax_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                       const opd_tensor *output, int64_t dim, opd_dtype input_dtype,
                                       opd_tensor **out) {
  int d;
  OPD_TRY(opd_wrap_dim("dim", dim, grad_output->ndim, &d, cx->err));
  OPD_TRY(
      opd_expect_sizes("output", output, (size_t)grad_output->ndim, grad_output->size, cx->err));
  bool to_half = grad_output->dtype == OPD_F32 && input_dtype == OPD_F16;
  OPD_TRY(opd_tensor_new(cx, to_half ? OPD_F16 : grad_output->dtype, (size_t)output->ndim,
                         output->size, out));
  if (output->numel == 0) return OPD_OK;
  OPD_TRY(opd_expect_float("grad_output", grad_output, cx->err));
  OPD_TRY(opd_expect_dtype("output", output, grad_output->dtype, cx->err));
  if (to_half)
    return opd_bad_argument(cx->err, "input_dtype",
                            "a float32 gradient cannot be of a float16 input on the CPU");
  if (cx->device == OPD_META) return OPD_OK;

  opd_dtype dtype = opd_parameter_dtype(output->dtype);
  int64_t stride[OPD_MAX_DIMS];
  opd_strides_along(*out, d, stride);
  OPD_TEMPORARY opd_tensor *grad = NULL;
  OPD_TEMPORARY opd_tensor *in = NULL;
  OPD_TEMPORARY opd_tensor *result = NULL;
  OPD_TRY(opd_stage_input(cx, grad_output, dtype, stride, &grad));
  OPD_TRY(opd_stage_input(cx, output, dtype, stride, &in));
  OPD_TRY(opd_stage_result(cx, *out, dtype, stride, &result));
  int64_t length = in->ndim ? in->size[d] : 1;
  opd_rows rows = {result->data, in->data, in->numel / length, length, .grad = grad->data};
  OPD_TRY(opd_normalize_dense(cx, &opd_cpu_norm_gradients->log_softmax[dtype], dtype, rows));
  return opd_stage_copy(cx, *out, result);
}
OPD_BOX(log_softmax_backward, Tensor, Tensor, Int, ScalarType, RetTensor);

const opd_impl opd_softmax_impls[] = {
    {"aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", "CPU Meta",
     &softmax_kernel},
    {"aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", "CPU Meta",
     &basic_softmax_kernel},
    {"aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", "CPU Meta",
     &log_softmax_kernel},
    {"aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", "CPU Meta",
     &basic_log_softmax_kernel},
    {"aten::_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
     "input_dtype) -> Tensor",
     "CPU Meta", &log_softmax_backward_kernel},
    {0},
};
