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

/* The rule that the plumbing runs for `op`, if an argument is batched. */
opd_choice opd_vmap_choose(const opd_operator *op, const opd_choice *from);

/* Holds the arguments with which a client's rule redispatches to what the plumbing promises a rule:
 * each batch dimension is 0 or more and has the level's size, a written tensor has one, and unless
 * the operator is random there is at least one. */
opd_status opd_vmap_check_arguments(const opd_call *rule, opd_value *pairs, opd_error *err);

#endif
