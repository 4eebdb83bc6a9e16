/* compose.h: for kernels that are made of other operators. */
#ifndef OPD_COMPOSE_H
#define OPD_COMPOSE_H

#include "opd/kernel.h"

/* opd_ctx_call for an operator that returns one tensor. The result replaces what `*result` held,
 * which may be among the arguments: OPD_CALL(cx, "aten::abs", &t, opd_value_tensor(t)). */
#define OPD_CALL(cx, op, result, ...)                             \
  opd_call_for_tensor(cx, op, result, (opd_value[]){__VA_ARGS__}, \
                      sizeof((opd_value[]){__VA_ARGS__}) / sizeof(opd_value))

static inline opd_status opd_call_for_tensor(opd_ctx *cx, const char *op, opd_tensor **result,
                                             const opd_value *args, size_t nargs) {
  opd_value value;
  OPD_TRY(opd_ctx_call(cx, op, args, nargs, &value, 1));
  if (value.kind != OPD_VALUE_TENSOR) return opd_invalid(cx->err, "%s gave no tensor", op);
  opd_tensor_release(*result);
  *result = value.tensor;
  return OPD_OK;
}

#endif
