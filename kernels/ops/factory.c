/* factory.c: operators that make a tensor from no other. Their `device` arrives as cx->device. */
#include <assert.h>
#include <math.h>

#include "iter.h"
#include "layout.h"
#include "opd/box.h"
#include "promote.h"

/* The arguments that every factory has, as parameters, as kinds and in a schema. */
#define OPTIONS opd_dtype dtype, opd_layout layout, opd_device device, const bool *pin_memory
#define OPTION_KINDS OptScalarType, OptLayout, OptDevice, OptBool
#define OPTION_SCHEMA \
  "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"

static opd_status check_options(opd_layout layout, opd_device device, const bool *pin_memory,
                                opd_error *err) {
  (void)layout, (void)device; /* there is one layout, and the dispatcher has read the device */
  if (!pin_memory || !*pin_memory) return OPD_OK;
  return opd_bad_argument(err, "pin_memory", "there is no accelerator to pin memory for");
}

static opd_status make_filled(opd_ctx *cx, opd_ints size, opd_value value, opd_dtype dtype,
                              opd_format format, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  OPD_TRY(opd_expect_rank_fits("size", size.len, cx->err));
  OPD_TRY(opd_layout_of_format(format, (int)size.len, size.at, stride, cx->err));
  OPD_TRY_AT(opd_tensor_new_strided(cx, dtype ? dtype : OPD_F32, cx->device, size.len, size.at,
                                    stride, out),
             cx->err, "argument 'size'");
  opd_number number;
  return opd_copy_fresh(cx, *out, opd_number_of(&value, &number));
}

/* It gives zeros, because reused memory may hold another client's data. */
static opd_status empty(opd_ctx *cx, opd_ints size, OPTIONS, opd_format format, opd_tensor **out) {
  OPD_TRY(check_options(layout, device, pin_memory, cx->err));
  return make_filled(cx, size, opd_value_int(0), dtype, format, out);
}
OPD_BOX(empty, IntList, OPTION_KINDS, OptMemoryFormat, RetTensor);

static opd_status zeros(opd_ctx *cx, opd_ints size, OPTIONS, opd_tensor **out) {
  return empty(cx, size, dtype, layout, device, pin_memory, OPD_NO_FORMAT, out);
}
OPD_BOX(zeros, IntList, OPTION_KINDS, RetTensor);

static opd_status ones(opd_ctx *cx, opd_ints size, OPTIONS, opd_tensor **out) {
  OPD_TRY(check_options(layout, device, pin_memory, cx->err));
  return make_filled(cx, size, opd_value_int(1), dtype, OPD_NO_FORMAT, out);
}
OPD_BOX(ones, IntList, OPTION_KINDS, RetTensor);

static bool is_one_element(opd_ints size) {
  for (size_t d = 0; d < size.len; d++) {
    if (size.at[d] != 1) return false;
  }
  return true;
}

static opd_status full(opd_ctx *cx, opd_ints size, const opd_value *fill_value, OPTIONS,
                       opd_tensor **out) {
  OPD_TRY(check_options(layout, device, pin_memory, cx->err));
  if (!dtype) dtype = opd_scalar_dtype(fill_value);
  /* PyTorch lets a lone 16-bit float overflow to infinity. */
  bool unchecked = (dtype == OPD_F16 || dtype == OPD_BF16) && is_one_element(size);
  opd_scalar cast;
  OPD_TRY(opd_scalar_cast("fill_value", fill_value, unchecked ? OPD_F64 : dtype, &cast, cx->err));
  opd_value value =
      opd_dtype_is_float(dtype) ? opd_value_float(cast.real) : opd_value_int(cast.integer);
  return make_filled(cx, size, value, dtype, OPD_NO_FORMAT, out);
}
OPD_BOX(full, IntList, Scalar, OPTION_KINDS, RetTensor);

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
                         const opd_value *step, OPTIONS, opd_tensor **out) {
  OPD_TRY(check_options(layout, device, pin_memory, cx->err));
  if (!dtype) dtype = are_whole(start, end, step) ? OPD_I64 : OPD_F32;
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
OPD_BOX(arange, Scalar, Scalar, Scalar, OPTION_KINDS, RetTensor);

const opd_impl opd_factory_impls[] = {
    {"aten::empty.memory_format(SymInt[] size, *, " OPTION_SCHEMA
     ", MemoryFormat? memory_format=None) -> Tensor",
     "CPU Meta", &empty_kernel},
    {"aten::zeros(SymInt[] size, *, " OPTION_SCHEMA ") -> Tensor", "CPU Meta", &zeros_kernel},
    {"aten::ones(SymInt[] size, *, " OPTION_SCHEMA ") -> Tensor", "CPU Meta", &ones_kernel},
    {"aten::full(SymInt[] size, Scalar fill_value, *, " OPTION_SCHEMA ") -> Tensor", "CPU Meta",
     &full_kernel},
    {"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, " OPTION_SCHEMA
     ") -> Tensor",
     "CPU Meta", &arange_kernel},
    {0},
};
