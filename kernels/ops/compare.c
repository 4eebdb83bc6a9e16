/* compare.c: the elementwise operators that give bools. */
#include "ops/forms.h"

/* Defines the forms of NAME, on the loops of that name. */
#define OF_TWO(name)                                                                           \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,         \
                         opd_target to) {                                                      \
    opd_iter it = {                                                                            \
        &opd_cpu_compare->name, {{"self", self}, {"other", other}}, .result_dtype = OPD_BOOL}; \
    return opd_iter_run(cx, &it, to);                                                          \
  }                                                                                            \
  OPD_FORMS(name, Tensor, Tensor)

/* As in PyTorch, a comparison's Scalar forms are kernels of their own. */
#define COMPARISON(name)                                                                       \
  OF_TWO(name);                                                                                \
  static opd_status name##_scalar(opd_ctx *cx, const opd_tensor *self, const opd_value *other, \
                                  opd_target to) {                                             \
    opd_number number;                                                                         \
    return name(cx, self, opd_number_of(other, &number), to);                                  \
  }                                                                                            \
  OPD_FORMS(name##_scalar, Tensor, Scalar)
#define COMPARISON_ROWS(name)                                        \
  OPD_ROWS(name, #name, ".Tensor", ".Tensor_out", ", Tensor other"), \
      OPD_ROWS(name##_scalar, #name, ".Scalar", ".Scalar_out", ", Scalar other")

COMPARISON(eq);
COMPARISON(ne);
COMPARISON(gt);
COMPARISON(ge);
COMPARISON(lt);
COMPARISON(le);
OF_TWO(logical_and);
OF_TWO(logical_or);
OF_TWO(logical_xor);

/* PyTorch generates some out= forms, which give contiguous strides and never cast. */
#define OF_ONE(name, loops, is_generated)                                      \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, opd_target to) { \
    opd_iter it = {&opd_cpu_compare->loops,                                    \
                   {{"self", self}},                                           \
                   .result_dtype = OPD_BOOL,                                   \
                   .never_casts = (is_generated),                              \
                   .contiguous = (is_generated) && to.is_out};                 \
    return opd_iter_run(cx, &it, to);                                          \
  }                                                                            \
  OPD_FORMS(name, Tensor)

OF_ONE(logical_not, logical_not, false);
OF_ONE(is_nan, ne, true); /* self differs from itself */
OF_ONE(is_infinite, isinf, true);
OF_ONE(is_finite, isfinite, true);

const opd_impl opd_compare_impls[] = {
    COMPARISON_ROWS(eq),
    COMPARISON_ROWS(ne),
    COMPARISON_ROWS(gt),
    COMPARISON_ROWS(ge),
    COMPARISON_ROWS(lt),
    COMPARISON_ROWS(le),
    OPD_ROWS(logical_and, "logical_and", "", ".out", ", Tensor other"),
    OPD_ROWS(logical_or, "logical_or", "", ".out", ", Tensor other"),
    OPD_ROWS(logical_xor, "logical_xor", "", ".out", ", Tensor other"),
    OPD_ROWS(logical_not, "logical_not", "", ".out", ""),
    OPD_NEW_ROW(is_nan, "isnan", "", ""),
    OPD_OUT_ROW(is_nan, "isnan", ".out", ", *"),
    OPD_NEW_ROW(is_infinite, "isinf", "", ""),
    OPD_OUT_ROW(is_infinite, "isinf", ".out", ", *"),
    OPD_NEW_ROW(is_finite, "isfinite", "", ""),
    {0},
};
