#include "autocast.h"

#include "builtin.h"
#include "call.h"
#include "compose.h"

/* float64 is taken to be asked for, and other devices have autocast keys of their own. */
static bool is_eligible(const opd_value *value) {
  if (value->kind != OPD_VALUE_TENSOR || value->tensor->device != OPD_CPU) return false;
  opd_dtype dtype = value->tensor->dtype;
  return dtype == OPD_F32 || dtype == OPD_BF16 || dtype == OPD_F16;
}

/* Replaces the eligible tensors of an owned value. */
static opd_status cast(opd_ctx *cx, opd_value *value, opd_dtype dtype) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(cast(cx, &value->list.at[i], dtype));
  if (!is_eligible(value) || value->tensor->dtype == dtype) return OPD_OK;
  return OPD_CALL(cx, "aten::_to_copy", &value->tensor, *value,
                  opd_value_string(opd_dtype_name(dtype)));
}

/* The policies */

/* Starts from the autocast dtype. PyTorch takes the other 16-bit dtype only after a float32. */
static opd_status widen(const opd_value *value, opd_dtype *widest, opd_error *err) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(widen(&value->list.at[i], widest, err));
  if (!is_eligible(value) || *widest == OPD_F32) return OPD_OK;
  opd_dtype dtype = value->tensor->dtype;
  if (dtype != OPD_F32 && dtype != *widest)
    return opd_invalid(err, "autocast to %s cannot promote a %s tensor", opd_dtype_name(*widest),
                       opd_dtype_name(dtype));
  *widest = dtype;
  return OPD_OK;
}

/* Each gives the dtype to cast to. */
typedef opd_status policy(const opd_call *call, const opd_value *args, opd_dtype *out);

static opd_status lower_precision(const opd_call *call, const opd_value *args, opd_dtype *out) {
  (void)args;
  *out = call->scope.autocast;
  return OPD_OK;
}

static opd_status fp32(const opd_call *call, const opd_value *args, opd_dtype *out) {
  (void)call, (void)args;
  *out = OPD_F32;
  return OPD_OK;
}

static opd_status promote(const opd_call *call, const opd_value *args, opd_dtype *out) {
  opd_error *err = call->cx.err;
  *out = call->scope.autocast;
  for (size_t i = 0; i < call->schema->nargs; i++)
    OPD_TRY_AT(widen(&args[i], out, err), err, "argument '%s'", call->schema->args[i].name);
  return OPD_OK;
}

/* The kernels */

typedef struct {
  opd_kernel kernel; /* first, so that it converts to this */
  policy *choose;
} caster;

/* Autocast is off for the casts, and for all that `body` calls. */
static opd_status cast_for(const opd_kernel *body, const opd_registration *by, opd_ctx *cx,
                           const opd_value *args, opd_value *results) {
  opd_call *call = opd_call_of(cx);
  opd_dtype dtype;
  OPD_TRY(((const caster *)by->kernel)->choose(call, args, &dtype));
  call->scope.exclude = opd_keyset_add(call->scope.exclude, OPD_KEY_AutocastCPU);
  opd_value given = opd_value_list((opd_value *)args, cx->nargs);
  opd_value own;
  OPD_TRY(opd_value_copy(&given, &own, cx->err));
  opd_status status = cast(cx, &own, dtype);
  if (status == OPD_OK) status = body->run(cx, own.list.at, results);
  opd_value_clear(&own, 1);
  return status;
}

static opd_status cast_and_go_on(opd_ctx *cx, const opd_value *args, opd_value *results) {
  static const opd_kernel below = {opd_ctx_redispatch};
  return cast_for(&below, opd_call_of(cx)->chosen.registration, cx, args, results);
}

opd_status opd_autocast_early(const opd_kernel *body, opd_ctx *cx, const opd_value *args,
                              opd_value *results) {
  const opd_call *call = opd_call_of(cx);
  const opd_registration *slot = opd_operator_slot(call->op, OPD_KEY_AutocastCPU);
  bool casts = !opd_keyset_has(call->scope.exclude, OPD_KEY_AutocastCPU) && slot && slot->kernel &&
               slot->kernel->run == cast_and_go_on;
  return casts ? cast_for(body, slot, cx, args, results) : body->run(cx, args, results);
}

static const caster lower_precision_caster = {{cast_and_go_on}, lower_precision};
static const caster fp32_caster = {{cast_and_go_on}, fp32};
static const caster promote_caster = {{cast_and_go_on}, promote};

#define ROW(op, policy) \
  { "aten::" op, "AutocastCPU", &policy##_caster.kernel }

/* `./dev conformance` holds this to PyTorch's lists. */
static const opd_impl kernels[] = {
    ROW("addmm", lower_precision),
    ROW("baddbmm", lower_precision),
    ROW("bmm", lower_precision),
    ROW("conv1d", lower_precision),
    ROW("conv2d", lower_precision),
    ROW("conv3d", lower_precision),
    ROW("conv_transpose1d", lower_precision),
    ROW("conv_transpose2d.input", lower_precision),
    ROW("conv_transpose3d.input", lower_precision),
    ROW("linear", lower_precision),
    ROW("matmul", lower_precision),
    ROW("mm", lower_precision),
    ROW("scaled_dot_product_attention", lower_precision),

    ROW("avg_pool3d", fp32),
    ROW("grid_sampler_2d", fp32),
    ROW("max_pool3d", fp32),
    ROW("prod", fp32),
    ROW("prod.dim_int", fp32),
    ROW("reflection_pad1d", fp32),
    ROW("reflection_pad2d", fp32),
    ROW("replication_pad1d", fp32),
    ROW("replication_pad2d", fp32),
    ROW("replication_pad3d", fp32),

    ROW("cat", promote),
    ROW("index_copy", promote),
    ROW("stack", promote),
    {0},
};

opd_status opd_autocast_register(opd_error *err) { return opd_builtins_add(kernels, err); }
