/* convolution_forms.c: the operators that fix the rank of `convolution`, and forward to it. */
#include "opd/box.h"
#include "ops/checks.h"

enum { INPUT, WEIGHT, BIAS, ARGUMENTS = 9 }; /* of `convolution` */

/* Replaces the owned `t` by what `op` makes of it and dimension 0. */
static opd_status call_on_batch(opd_ctx *cx, const char *op, opd_value *t) {
  opd_value args[] = {*t, opd_value_int(0)};
  *t = opd_value_none();
  opd_status status = opd_ctx_call(cx, op, args, 2, t, 1);
  opd_value_clear(args, 1);
  return status;
}

/* The input has so many axes, and may lack the batch dimension. */
static opd_status forward(opd_ctx *cx, int axes, opd_value args[ARGUMENTS], opd_tensor **out) {
  const opd_tensor *input = args[INPUT].tensor;
  bool is_single = input->ndim == axes + 1;
  if (!is_single && input->ndim != axes + 2)
    return opd_bad_argument(cx->err, "input", "expected %d or %d dimensions, got shape %s",
                            axes + 1, axes + 2, opd_shape(input).text);
  if (args[BIAS].kind != OPD_VALUE_NONE)
    OPD_TRY(opd_expect_dtype("bias", args[BIAS].tensor, input->dtype, cx->err));
  opd_tensor_retain(input);
  if (is_single) OPD_TRY(call_on_batch(cx, "aten::unsqueeze", &args[INPUT]));
  opd_value result = opd_value_none();
  opd_status status = opd_ctx_call(cx, "aten::convolution", args, ARGUMENTS, &result, 1);
  opd_value_clear(&args[INPUT], 1);
  OPD_TRY(status);
  if (is_single) OPD_TRY(call_on_batch(cx, "aten::squeeze.dim", &result));
  *out = result.tensor;
  return OPD_OK;
}

#define INTS(list) opd_value_ints((list).at, (list).len)
#define BOXED(transposed, extra)                                                       \
  (opd_value[]) {                                                                      \
    opd_value_tensor(input), opd_value_tensor(weight),                                 \
        bias ? opd_value_tensor(bias) : opd_value_none(), INTS(stride), INTS(padding), \
        INTS(dilation), opd_value_bool(transposed), INTS(extra), opd_value_int(groups) \
  }

#define FORMS(axes)                                                                                \
  static opd_status conv##axes##d(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,  \
                                  const opd_tensor *bias, opd_ints stride, opd_ints padding,       \
                                  opd_ints dilation, int64_t groups, opd_tensor **out) {           \
    opd_ints zeros = {(int64_t[]){0, 0, 0}, axes};                                                 \
    return forward(cx, axes, BOXED(false, zeros), out);                                            \
  }                                                                                                \
  OPD_BOX(conv##axes##d, Tensor, Tensor, OptTensor, IntList, IntList, IntList, Int, RetTensor);    \
  static opd_status transposed##axes##d(                                                           \
      opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight, const opd_tensor *bias,      \
      opd_ints stride, opd_ints padding, opd_ints output_padding, int64_t groups,                  \
      opd_ints dilation, opd_tensor **out) {                                                       \
    return forward(cx, axes, BOXED(true, output_padding), out);                                    \
  }                                                                                                \
  OPD_BOX(transposed##axes##d, Tensor, Tensor, OptTensor, IntList, IntList, IntList, Int, IntList, \
          RetTensor)
FORMS(1);
FORMS(2);
FORMS(3);

/* clang-format off */
#define ROWS(n, overload, ones, zeros)                                                          \
  {"aten::conv" #n "d(Tensor input, Tensor weight, Tensor? bias=None, "                         \
   "SymInt[" #n "] stride=" ones ", SymInt[" #n "] padding=" zeros ", "                         \
   "SymInt[" #n "] dilation=" ones ", SymInt groups=1) -> Tensor",                              \
   "CompositeImplicitAutograd", &conv##n##d_kernel},                                            \
  {"aten::conv_transpose" #n "d" overload "(Tensor input, Tensor weight, Tensor? bias=None, "   \
   "SymInt[" #n "] stride=" ones ", SymInt[" #n "] padding=" zeros ", "                         \
   "SymInt[" #n "] output_padding=" zeros ", SymInt groups=1, "                                 \
   "SymInt[" #n "] dilation=" ones ") -> Tensor",                                               \
   "CompositeImplicitAutograd", &transposed##n##d_kernel}
/* clang-format on */

const opd_impl opd_convolution_forms_impls[] = {
    ROWS(1, "", "[1]", "[0]"),
    ROWS(2, ".input", "[1, 1]", "[0, 0]"),
    ROWS(3, ".input", "[1, 1, 1]", "[0, 0, 0]"),
    {0},
};
