/* indexing.h: the checks and forms that the indexing operators share. */
#ifndef OPD_OPS_INDEXING_H
#define OPD_OPS_INDEXING_H

#include "kernels.h"
#include "opd/box.h"
#include "ops/checks.h"
#include "overlap.h"
#include "selection.h"

/* Refuses an `index` of another rank than `t`, or larger in any dimension but `except`. */
opd_status opd_expect_index_within(const opd_tensor *index, const char *name, const opd_tensor *t,
                                   int except, opd_error *err);

/* Refuses an `index` of more than one dimension, or that holds no indices. */
opd_status opd_expect_index_vector(const opd_tensor *index, opd_error *err);

/* Views of `self` and of a bool `mask` in the shape that they broadcast to. */
opd_status opd_broadcast_with_mask(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mask,
                                   opd_tensor **wide_self, opd_tensor **wide_mask);

/* From `body(cx, self, ...)`, which writes to `self`, defines body_new_kernel, which runs it on a
 * clone, and body_self_kernel. The lists are of what follows `self`, each in parentheses. */
#define OPD_UNWRAP(...) __VA_ARGS__
#define OPD_UPDATE_FORMS(body, parameters, arguments, kinds)                                   \
  static opd_status body##_new(opd_ctx *cx, const opd_tensor *self, OPD_UNWRAP parameters,     \
                               opd_tensor **out) {                                             \
    OPD_TRY(opd_clone(cx, self, cx->device, out));                                             \
    return body(cx, *out, OPD_UNWRAP arguments);                                               \
  }                                                                                            \
  static opd_status body##_self(opd_ctx *cx, opd_tensor *self, OPD_UNWRAP parameters,          \
                                opd_tensor **out) {                                            \
    OPD_TRY(opd_overlap_refuse_repeats("self", self, cx->err));                                \
    *out = opd_tensor_retain(self);                                                            \
    return body(cx, self, OPD_UNWRAP arguments);                                               \
  }                                                                                            \
  OPD_BOX(body##_new, Tensor, OPD_UNWRAP kinds, RetTensor);                                    \
  OPD_BOX(body##_self, MutTensor, OPD_UNWRAP kinds, RetTensor)

/* The rows of those two kernels. */
#define OPD_UPDATE_ROWS(name, overload, rest, body)                                            \
  {"aten::" name overload "(Tensor self, " rest ") -> Tensor", "CPU Meta", &body##_new_kernel}, { \
    "aten::" name "_" overload "(Tensor(a!) self, " rest ") -> Tensor(a!)", "CPU Meta",        \
        &body##_self_kernel                                                                    \
  }

#endif
