/* arange.c: the factory of arithmetic progressions. */
#include <assert.h>
#include <math.h>

#include "fresh.h"
#include "loops.h"
#include "opd/box.h"

static int64_t integer_of(const opd_value *scalar) {
  return scalar->kind == OPD_VALUE_INT ? scalar->integer : scalar->boolean;
}

/* Exact, where doubles would not be. False if the step leads away from the end. */
static bool count_whole_steps(int64_t start, int64_t end, int64_t step, uint64_t *count) {
  assert(step != 0);
  uint64_t distance = step > 0 ? (uint64_t)end - (uint64_t)start : (uint64_t)start - (uint64_t)end;
  uint64_t stride = step > 0 ? (uint64_t)step : 0 - (uint64_t)step;
  *count = distance / stride + (distance % stride != 0);
  return step > 0 ? start <= end : start >= end;
}

static bool count_real_steps(double start, double end, double step, uint64_t *count) {
  double steps = ceil((end - start) / step);
  *count = steps >= 0 && steps < 0x1p63 ? (uint64_t)steps : UINT64_MAX;
  return step > 0 ? start <= end : start >= end;
}

static bool are_whole(const opd_value *start, const opd_value *end, const opd_value *step) {
  return start->kind != OPD_VALUE_FLOAT && end->kind != OPD_VALUE_FLOAT &&
         step->kind != OPD_VALUE_FLOAT;
}

static opd_status count_steps(const opd_value *start, const opd_value *end, const opd_value *step,
                              int64_t *out, opd_error *err) {
  double from = opd_value_number(start);
  double to = opd_value_number(end);
  double by = opd_value_number(step);
  if (by == 0 || isnan(by)) return opd_bad_argument(err, "step", "must not be %g", by);
  if (!isfinite(from)) return opd_bad_argument(err, "start", "must be finite, got %g", from);
  if (!isfinite(to)) return opd_bad_argument(err, "end", "must be finite, got %g", to);
  uint64_t count;
  bool arrives = are_whole(start, end, step) ? count_whole_steps(integer_of(start), integer_of(end),
                                                                 integer_of(step), &count)
                                             : count_real_steps(from, to, by, &count);
  if (!arrives)
    return opd_bad_argument(err, "step", "%g does not lead from %g to %g", by, from, to);
  if (count > INT64_MAX)
    return opd_bad_argument(err, "step", "too many steps of %g from %g to %g", by, from, to);
  *out = (int64_t)count;
  return OPD_OK;
}

typedef struct {
  opd_tensor *out;
  opd_scalar start, step;
} progression;

/* Each element comes from its index, in the widest dtype of its kind, so errors don't add up. */
static void write_progression(void *arg, int64_t begin, int64_t end, void *scratch) {
  const progression p = *(const progression *)arg;
  opd_dtype dtype = p.out->dtype;
  bool is_float = opd_dtype_is_float(dtype);
  int count = (int)(end - begin);
  if (is_float) {
    for (int i = 0; i < count; i++)
      ((double *)scratch)[i] = p.start.real + p.step.real * ((double)begin + i);
  } else {
    for (int i = 0; i < count; i++)
      ((uint64_t *)scratch)[i] =
          (uint64_t)p.start.integer + (uint64_t)p.step.integer * (uint64_t)(begin + i);
  }
  opd_cpu_move->convert(count, (char *)p.out->data + begin * opd_dtype_size(dtype), dtype, scratch,
                        is_float ? OPD_F64 : OPD_I64);
}

static opd_status arange(opd_ctx *cx, const opd_value *start, const opd_value *end,
                         const opd_value *step, OPD_OPTIONS, opd_tensor **out) {
  OPD_TRY(opd_settle_options(cx, are_whole(start, end, step) ? OPD_I64 : OPD_F32, &dtype, layout,
                             &device, pin_memory));
  if (dtype == OPD_BOOL) return opd_bad_argument(cx->err, "dtype", "bool is not supported");
  int64_t count;
  OPD_TRY(count_steps(start, end, step, &count, cx->err));
  opd_dtype widest = opd_dtype_is_float(dtype) ? OPD_F64 : OPD_I64;
  progression p;
  OPD_TRY(opd_scalar_cast("start", start, widest, &p.start, cx->err));
  OPD_TRY(opd_scalar_cast("step", step, widest, &p.step, cx->err));
  OPD_TRY_AT(opd_tensor_new(cx, dtype, 1, &count, out), cx->err, "argument 'end'");
  if (cx->device == OPD_META) return OPD_OK;
  p.out = *out;
  return opd_parallel(cx, count, 8192, write_progression, &p);
}
OPD_BOX(arange, Scalar, Scalar, Scalar, OPD_OPTION_KINDS, RetTensor);

static opd_status arange_from(opd_ctx *cx, const opd_value *start, const opd_value *end,
                              OPD_OPTIONS, opd_tensor **out) {
  opd_value step = opd_value_int(1);
  return arange(cx, start, end, &step, OPD_SAME_OPTIONS, out);
}
OPD_BOX(arange_from, Scalar, Scalar, OPD_OPTION_KINDS, RetTensor);

static opd_status arange_to(opd_ctx *cx, const opd_value *end, OPD_OPTIONS, opd_tensor **out) {
  opd_value start = opd_value_int(0);
  return arange_from(cx, &start, end, OPD_SAME_OPTIONS, out);
}
OPD_BOX(arange_to, Scalar, OPD_OPTION_KINDS, RetTensor);

const opd_impl opd_arange_impls[] = {
    {"aten::arange(Scalar end, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta", &arange_to_kernel},
    {"aten::arange.start(Scalar start, Scalar end, *, " OPD_OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &arange_from_kernel},
    {"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, " OPD_OPTION_SCHEMA
     ") -> Tensor",
     "CPU Meta", &arange_kernel},
    {0},
};
