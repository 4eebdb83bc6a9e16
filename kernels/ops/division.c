/* division.c: quotients and remainders. */
#include "ops/forms.h"

typedef struct {
  const char *bytes;
  bool has_one;
} search;

static void search_bytes(void *arg, int64_t begin, int64_t end, void *scratch) {
  (void)scratch;
  search *s = arg;
  if (memchr(s->bytes + begin, 1, (size_t)(end - begin)))
    __atomic_store_n(&s->has_one, true, __ATOMIC_RELAXED);
}

/* Refuses an integer division by zero before anything is written. */
static opd_status check_divisor(opd_ctx *cx, opd_iter *division) {
  opd_dtype dtype = opd_iter_promote(division);
  if (opd_dtype_is_float(dtype) || cx->device == OPD_META || !division->in[0].tensor->numel)
    return OPD_OK;
  opd_iter it = {
      &opd_cpu_compare->logical_not, {division->in[1]}, .dtype = dtype, .result_dtype = OPD_BOOL};
  opd_tensor *zeros = NULL;
  opd_status status = opd_iter_run(cx, &it, opd_to_new(&zeros));
  search s = {0};
  if (status == OPD_OK) {
    s.bytes = zeros->data;
    status = opd_parallel(cx, zeros->numel, 1 << 19, search_bytes, &s);
  }
  opd_tensor_release(zeros);
  if (status != OPD_OK || !s.has_one) return status;
  return opd_bad_argument(cx->err, "other", "integer division by zero");
}

static opd_status true_div(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                           opd_target to) {
  opd_iter it = {&opd_cpu_division->div, {{"self", self}, {"other", other}}, .to_float = true};
  opd_iter_take_lone_operand(&it, &opd_cpu_division->div_by);
  return opd_iter_run(cx, &it, to);
}
OPD_FORMS(true_div, Tensor, Tensor);

/* A division that keeps integers so. `by_one` is for opd_iter_take_lone_operand, or NULL. */
static opd_status divide(opd_ctx *cx, const opd_loops *loops, const opd_loops *by_one,
                         const opd_tensor *self, const opd_tensor *other, opd_target to) {
  opd_iter it = {loops, {{"self", self}, {"other", other}}};
  /* An exact remainder takes a step for every bit of the quotient. */
  it.is_slow = opd_dtype_is_float(opd_iter_promote(&it)) && loops != &opd_cpu_division->trunc_div;
  OPD_TRY(check_divisor(cx, &it));
  if (by_one) opd_iter_take_lone_operand(&it, by_one);
  return opd_iter_run(cx, &it, to);
}

#define DIVISION(name, by_one)                                                              \
  static opd_status name##_op(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other, \
                              opd_target to) {                                              \
    return divide(cx, &opd_cpu_division->name, by_one, self, other, to);                    \
  }                                                                                         \
  OPD_FORMS(name##_op, Tensor, Tensor)

DIVISION(floor_div, &opd_cpu_division->floor_div_by);
DIVISION(remainder, NULL);
DIVISION(fmod, NULL);

static opd_status div_mode(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                           const char *mode, opd_target to) {
  if (!mode) return true_div(cx, self, other, to);
  if (strcmp(mode, "floor") == 0) return floor_div_op(cx, self, other, to);
  if (strcmp(mode, "trunc") == 0)
    return divide(cx, &opd_cpu_division->trunc_div, &opd_cpu_division->trunc_div_by, self, other,
                  to);
  return opd_bad_argument(cx->err, "rounding_mode", "expected None, 'trunc' or 'floor', got '%s'",
                          mode);
}
OPD_FORMS(div_mode, Tensor, Tensor, OptStr);

OPD_FORWARD(floor_div_scalar, "aten::floor_divide"); /* whose Tensor form has no name */

const opd_impl opd_division_impls[] = {
    OPD_ROWS(true_div, "div", ".Tensor", ".out", ", Tensor other"),
    OPD_SCALAR_ROWS_BUT_OUT("div", ".Scalar", ""),
    OPD_KEYWORD_ROWS(div_mode, "div", ".Tensor_mode", ".out_mode",
                     ", Tensor other, *, str? rounding_mode"),
    OPD_SCALAR_ROWS_BUT_OUT("div", ".Scalar_mode", ", *, str? rounding_mode"),
    OPD_NEW_ROW(floor_div_op, "floor_divide", "", ", Tensor other"),
    OPD_IN_PLACE_ROW(floor_div_op, "floor_divide", ".Tensor", ", Tensor other"),
    OPD_OUT_ROW(floor_div_op, "floor_divide", ".out", ", Tensor other, *"),
    {"aten::floor_divide.Scalar(Tensor self, Scalar other) -> Tensor", "CompositeExplicitAutograd",
     &floor_div_scalar_kernel},
    OPD_SCALAR_ROW("floor_divide_.Scalar(Tensor(a!) self, Scalar other) -> Tensor(a!)"),
    OPD_TENSOR_AND_SCALAR_ROWS(remainder_op, "remainder"),
    OPD_TENSOR_AND_SCALAR_ROWS(fmod_op, "fmod"),
    {0},
};
