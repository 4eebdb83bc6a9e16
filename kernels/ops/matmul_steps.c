#include "ops/matmul_steps.h"

#define CALLS(stage, name, overload)                 \
  (opd_stage_calls(stage, "aten::" name overload) || \
   opd_stage_calls(stage, "aten::" name "_" overload))

static const opd_loops *activation_of(const opd_stage *stage) {
  if (CALLS(stage, "relu", "")) return &opd_cpu_unary->relu;
  if (CALLS(stage, "silu", "")) return &opd_cpu_functions->silu;
  if (!CALLS(stage, "gelu", "")) return NULL;
  const char *approximate = stage->args[1].string.at;
  if (strcmp(approximate, "none") == 0) return &opd_cpu_functions->gelu;
  return strcmp(approximate, "tanh") == 0 ? &opd_cpu_functions->gelu_tanh : NULL;
}

static const opd_loops *binary_of(const opd_stage *stage) {
  if (CALLS(stage, "mul", ".Tensor")) return &opd_cpu_binary->mul;
  return CALLS(stage, "add", ".Tensor") && opd_stage_is_one(stage, 2) ? &opd_cpu_binary->add : NULL;
}

bool opd_product_step_of(const opd_stage *stage, opd_dtype dtype, int ndim, const int64_t *size,
                         opd_product_step *step) {
  if (!opd_dtype_is_float(dtype)) return false;
  const opd_loops *loops = activation_of(stage);
  if (loops) {
    *step = (opd_product_step){loops->of[dtype]};
    return true;
  }
  if (!(loops = binary_of(stage))) return false;
  const opd_tensor *other = opd_stage_tensor(stage, stage->chained == 0);
  if (!other || other->dtype != dtype || other->ndim != ndim ||
      memcmp(other->size, size, (size_t)ndim * sizeof *size) != 0 ||
      !opd_tensor_is_contiguous(other))
    return false;
  *step = (opd_product_step){loops->of[dtype], other->data, stage->chained != 0, {{1, 1}}};
  return true;
}
