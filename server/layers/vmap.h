/* vmap.h: the plumbing between a call on batched tensors and a batching rule.
 *
 * Note [Rules are kernels]: a rule is a kernel at BatchRule, of a schema in which each tensor is
 * followed by its batch dimension (opd_schema_of_rule). So it is typed, hosted, stacked and
 * redispatched like any other. The slow loop is that key's fallback. A rule's calls go to the next
 * lower level, where its tensors may still be batched: it must not look at their data, and their
 * strides are those of one sample. */
#ifndef OPD_VMAP_H
#define OPD_VMAP_H

#include "call.h"

/* opd_vmap_fallback at FuncTorchBatched, the loop and the rules, and opd::batch and opd::unbatch.
 */
opd_status opd_vmap_register(opd_error *err);
extern const opd_kernel opd_vmap_fallback;
extern const opd_kernel opd_vmap_loop;
extern const opd_impl opd_vmap_operators[];

/* Where the plumbing goes on from `from`: to a rule, if an argument is batched at the innermost
 * level; else to the next level, or below. Makes `scope` what that kernel runs in. */
opd_status opd_vmap_choose(opd_scope *scope, const opd_operator *op, const opd_value *args,
                           const opd_choice *from, opd_choice *out, opd_error *err);

/* Holds the arguments with which a client's rule redispatches to what the plumbing promises a rule:
 * each batch dimension is 0 or more and has the level's size, a written tensor has one, and unless
 * the operator is random there is at least one. */
opd_status opd_vmap_check_arguments(const opd_call *rule, opd_value *pairs, opd_error *err);

#endif
