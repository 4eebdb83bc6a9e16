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

/* Divides each row of a matrix of floats by its count, or by 1 if that is 0. */
opd_status opd_divide_rows(opd_ctx *cx, opd_tensor *sums, const opd_tensor *counts);

/* The rows of an operator and its in-place form, which are body_new and body_self. */
#define OPD_UPDATE_ROWS(name, overload, rest, body)                                               \
  {"aten::" name overload "(Tensor self, " rest ") -> Tensor", "CPU Meta", &body##_new_kernel}, { \
    "aten::" name "_" overload "(Tensor(a!) self, " rest ") -> Tensor(a!)", "CPU Meta",           \
        &body##_self_kernel                                                                       \
  }

#endif
