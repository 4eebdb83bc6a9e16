/* fusion.h: kernels that do the work of several operators in one pass.
 *
 * Note [Chains]: a chain is a run of calls in a program, of which each but the first takes the one
 * before's result, and nothing else reads that. The program offers a chain only while each call
 * would go straight to its built-in CPU kernel and nobody is watching. So a fuser may stand in only
 * for kernels that call no other operator themselves, or none but the callee that it declares. */
#ifndef OPD_FUSION_H
#define OPD_FUSION_H

#include "opd/kernel.h"

enum { OPD_MAX_STAGES = 4, OPD_MAX_STAGE_ARGUMENTS = 12 };

typedef struct {
  const char *op; /* as in "aten::add.Tensor" */
  const opd_value
      *args;      /* boxed; all tensors are on the CPU, and no other than `chained` is written */
  size_t chained; /* which of them stands for the result before, and is None. Not in the first. */
} opd_stage;

static inline bool opd_stage_calls(const opd_stage *stage, const char *op) {
  return strcmp(stage->op, op) == 0;
}

/* The argument at `index`, or NULL if it is no tensor. */
static inline const opd_tensor *opd_stage_tensor(const opd_stage *stage, size_t index) {
  return stage->args[index].kind == OPD_VALUE_TENSOR ? stage->args[index].tensor : NULL;
}

static inline bool opd_stage_is_one(const opd_stage *stage, size_t index) {
  opd_value v = stage->args[index];
  return v.kind == OPD_VALUE_INT ? v.integer == 1 : v.kind == OPD_VALUE_FLOAT && v.real == 1;
}

/* Does the first `*taken` of `count` stages, and gives the last one's result, with the dtype, shape
 * and strides that it would have had. It leaves `*taken` at 0 for whatever it doesn't suit, wrong
 * arguments above all: the calls then run one by one, and report those. `*out` starts as NULL, and
 * is the caller's to release even after a failure. */
typedef opd_status opd_fuser(opd_ctx *cx, const opd_stage *stages, size_t count, size_t *taken,
                             opd_tensor **out);

opd_fuser opd_fuse_convolution, opd_fuse_product;

/* The fuser for chains that start with `op`, or NULL. */
opd_fuser *opd_fuser_for(const char *op);

/* If that `op` is a composite, the built-in operator to which it hands its tensors. Else NULL. */
const char *opd_fuser_callee(const char *op);

#endif
