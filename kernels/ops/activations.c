/* activations.c: the activations that are more than their loops. The others are in unary.c, and
 * those that clamp are in choose.c. */
#include "ops/forms.h"

static opd_status relu(opd_ctx *cx, const opd_tensor *self, opd_target to) {
  opd_iter it = {
      &opd_cpu_unary->relu, {{"self", self}}, .never_casts = true, .contiguous = to.is_out};
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(relu, Tensor);

static opd_status gelu(opd_ctx *cx, const opd_tensor *self, const char *approximate,
                       opd_target to) {
  bool by_tanh = strcmp(approximate, "tanh") == 0;
  if (!by_tanh && strcmp(approximate, "none") != 0)
    return opd_bad_argument(cx->err, "approximate", "expected 'none' or 'tanh', got '%s'",
                            approximate);
  OPD_TRY(opd_expect_float("self", self, cx->err));
  const opd_loops *loops = by_tanh ? &opd_cpu_functions->gelu_tanh : &opd_cpu_functions->gelu;
  opd_iter it = {loops, {{"self", self}}, .never_casts = true};
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(gelu, Tensor, Str);

/* A Scalar of an activation is not rounded to 16 bits. */
static opd_dtype computed_in(opd_dtype dtype) {
  return dtype == OPD_F16 || dtype == OPD_BF16 ? OPD_F32 : dtype;
}

static opd_status leaky_relu(opd_ctx *cx, const opd_tensor *self, const opd_value *slope,
                             opd_target to) {
  opd_iter it = {&opd_cpu_unary->leaky_relu, {{"self", self}}, .never_casts = true};
  OPD_TRY(opd_expect_float("self", self, cx->err));
  OPD_TRY(opd_scalar_cast("negative_slope", slope, computed_in(self->dtype), it.params, cx->err));
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(leaky_relu, Tensor, Scalar);

static opd_status elu(opd_ctx *cx, const opd_tensor *self, const opd_value *alpha,
                      const opd_value *scale, const opd_value *input_scale, opd_target to) {
  opd_iter it = {&opd_cpu_functions->elu, {{"self", self}}, .never_casts = true};
  opd_dtype dtype = computed_in(self->dtype);
  OPD_TRY(opd_expect_float("self", self, cx->err));
  OPD_TRY(opd_scalar_cast("alpha", alpha, dtype, &it.params[0], cx->err));
  OPD_TRY(opd_scalar_cast("scale", scale, dtype, &it.params[1], cx->err));
  OPD_TRY(opd_scalar_cast("input_scale", input_scale, dtype, &it.params[2], cx->err));
  it.params[0].real *= it.params[1].real;
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(elu, Tensor, Scalar, Scalar, Scalar);

static opd_status threshold_backward(opd_ctx *cx, const opd_tensor *grad_output,
                                     const opd_tensor *self, const opd_value *threshold,
                                     opd_target to) {
  opd_iter it = {&opd_cpu_choose->threshold,
                 {{"self", self}, {"grad_output", grad_output}},
                 .out_name = "grad_input"};
  opd_dtype dtype = computed_in(opd_iter_promote(&it));
  OPD_TRY(opd_scalar_cast("threshold", threshold, dtype, it.params, cx->err));
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(threshold_backward, Tensor, Tensor, Scalar);

const opd_impl opd_activations_impls[] = {
    OPD_ROWS(relu, "relu", "", ".out", ""),
    OPD_KEYWORD_ROWS(gelu, "gelu", "", ".out", ", *, str approximate=\"none\""),
    OPD_ROWS(leaky_relu, "leaky_relu", "", ".out", ", Scalar negative_slope=0.01"),
    OPD_ROWS(elu, "elu", "", ".out", ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1"),
    {"aten::threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor",
     "CPU Meta", &threshold_backward_forms[OPD_NEW_FORM]},
    {"aten::threshold_backward.grad_input(Tensor grad_output, Tensor self, Scalar threshold, *, "
     "Tensor(a!) grad_input) -> Tensor(a!)",
     "CPU Meta", &threshold_backward_forms[OPD_OUT_FORM]},
    {0},
};
