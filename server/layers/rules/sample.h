/* sample.h: for rules that think in the shape of one sample.
 *
 * Note [Rehearsal]: merging the batch into another dimension can make a bad call look good, and an
 * operator's checks are too many to copy. So such a rule first makes one sample's call on Meta
 * tensors. That gives the very error that the sample would, or else the shapes of its results, and
 * the rule may then trust its operands. No layer sees the rehearsal. */
#ifndef OPD_SAMPLE_H
#define OPD_SAMPLE_H

#include "rule.h"

/* Sets `*sample` to an array of the results of one sample, on Meta. No argument may list tensors.
 */
opd_status opd_rule_rehearse(opd_rule *r, const opd_value **sample);

/* Sets each result to a batch of those of `sample`. The batch or they must be empty. */
opd_status opd_rule_give_empty(opd_rule *r, const opd_value *sample);

/* Whether any argument from `first` on is a batched tensor. */
bool opd_rule_has_batched(const opd_rule *r, size_t first);

/* Runs the operator with the batch merged into the first dimension of the first argument, and
 * splits it off the first result. */
opd_status opd_rule_run_on_images(opd_rule *r);

static inline opd_ints opd_shape_of(const opd_value *tensor) {
  return (opd_ints){tensor->tensor->size, (size_t)tensor->tensor->ndim};
}

/* These give each sample a logical shape, and move the batch, if there is one, to the front. */
opd_status opd_rule_reshape_samples(opd_rule *r, opd_operand *x, opd_ints shape);
opd_status opd_rule_expand_samples(opd_rule *r, opd_operand *x, opd_ints shape);

/* opd_rule_fold for a tensor that broadcasts to a logical shape of `rank` dimensions, whose size at
 * `dim` is `inner`. One that is the same all along that dimension stays as it is. */
opd_status opd_rule_fold_broadcast(opd_rule *r, opd_operand *x, int rank, int dim, int64_t inner);

#define OPD_SHAPE(...) \
  ((opd_ints){(int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})

#endif
