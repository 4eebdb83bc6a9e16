/* rule.h: the vocabulary of the built-in batching rules. See Note [Rules are kernels].
 *
 * Note [How a rule reads]: a rule has the operator's own arguments, as operands. It changes them in
 * place until one call does the work of the whole batch, runs the operator, and changes the results
 * in the same way. It owns nothing: all that these functions make ends with the rule.
 *
 * A logical rank, size or dimension is that of one sample. A physical one counts the batch.
 *
 * A client's mode or kernel may answer any call with anything. So each result is checked to be a
 * tensor with the batch where the rule says, and one from OPD_RULE_CHANGE also for its rank. */
#ifndef OPD_RULE_H
#define OPD_RULE_H

#include "arena.h"
#include "level.h"
#include "schema.h"

enum { OPD_UNBATCHED = -1 };

/* An argument, a result or a temporary. A copy of one is as good as the original. */
typedef struct opd_operand {
  opd_value value;
  int bdim;                  /* of a tensor, or of each in a list that is a result */
  struct opd_operand *items; /* of an argument that lists tensors: these count, not the list's */
} opd_operand;

typedef struct {
  opd_ctx *cx;
  opd_error *err;
  const opd_schema *schema; /* the operator's */
  int64_t size;             /* of the batch; it may be 0, so reshape with no -1 */
  int option;               /* of the rule's row */
  opd_device device;        /* of an argument that is not on the CPU, unless the row mixes them */
  opd_operand *args;        /* in the schema's order; one that is written is batched */
  opd_operand *results;     /* None at first; one that the operator writes needs no value */
  opd_arena *arena;
} opd_rule;

/* Tables */

/* A row of a table, which ends with {0}. */
typedef struct {
  /* Separated by spaces, as in "mm add.Tensor". "add.*" is each overload that has no `out`. */
  const char *operators;
  opd_status (*rule)(opd_rule *r);
  int option;         /* whatever tells the rule's operators apart */
  bool is_random;     /* with the randomness 'different', it also runs if nothing is batched */
  bool mixes_devices; /* else 0-dim samples on the CPU are moved to the device of the others */
} opd_rule_row;

opd_status opd_rules_register(opd_error *err); /* the tables that tables.c lists */
opd_status opd_rules_add(const opd_rule_row *table, opd_error *err);

/* Looking at an operand. Those that ask for a shape need a tensor. */

static inline opd_operand opd_operand_of(opd_value value, int bdim) {
  return (opd_operand){value, bdim};
}
static inline bool opd_is_tensor(const opd_operand *x) { return x->value.kind == OPD_VALUE_TENSOR; }
static inline bool opd_is_batched(const opd_operand *x) { return x->bdim != OPD_UNBATCHED; }
static inline int opd_logical_rank(const opd_operand *x) {
  return x->value.tensor->ndim - opd_is_batched(x);
}
/* `dim` is logical, and 0 or more. */
static inline int opd_physical_dim(const opd_operand *x, int dim) {
  return dim + (opd_is_batched(x) && dim >= x->bdim);
}
static inline int64_t opd_logical_size(const opd_operand *x, int dim) {
  return x->value.tensor->size[opd_physical_dim(x, dim)];
}
/* Fills `size`, which has room for OPD_MAX_DIMS, and gives it. */
opd_ints opd_logical_shape(const opd_operand *x, int64_t *size);

/* The argument of that name, or NULL. */
opd_operand *opd_rule_argument(const opd_rule *r, const char *name);

/* Calling */

/* Calls this operator with r->args, which must keep their boxed kinds. Sets r->results, with the
 * batch at `bdim` in each tensor. */
opd_status opd_rule_run(opd_rule *r, int bdim);

/* Calls another, which returns tensors. `results` may be r->results, or operands that gave the
 * arguments. */
opd_status opd_rule_call(opd_rule *r, const char *op, const opd_value *args, size_t nargs,
                         opd_operand *results, size_t nresults, int bdim);

/* The same for one result: OPD_RULE_CALL(r, "aten::abs", x, x->bdim, x->value). */
#define OPD_RULE_CALL(r, op, result, bdim, ...)    \
  opd_rule_call(r, op, (opd_value[]){__VA_ARGS__}, \
                sizeof((opd_value[]){__VA_ARGS__}) / sizeof(opd_value), result, 1, bdim)

/* Replaces the tensor `x` by op(x, ...), which must have `ndim` physical dimensions. */
#define OPD_RULE_CHANGE(r, op, x, ndim, bdim, ...)                              \
  opd_rule_change(r, op, x, ndim, bdim, (opd_value[]){(x)->value, __VA_ARGS__}, \
                  1 + sizeof((opd_value[]){__VA_ARGS__}) / sizeof(opd_value))
opd_status opd_rule_change(opd_rule *r, const char *op, opd_operand *x, int ndim, int bdim,
                           opd_value *args, size_t nargs);

/* Leaves the call, as it came, to the slow loop. Return what this returns. */
opd_status opd_rule_decline(opd_rule *r);

/* Dimensions. An error names the argument `name`. A sample with no dimensions takes 0 and -1. */

/* Makes a logical dimension 0 or more. */
opd_status opd_rule_wrap_dim(opd_rule *r, const char *name, int64_t dim, int rank, int *out);

/* Turns the argument `dim`, a logical int or int[] of a sample of `rank`, into the physical one of
 * a tensor whose batch is at `bdim`. */
opd_status opd_rule_shift_dims(opd_rule *r, opd_operand *dim, int rank, int bdim);

/* Puts `first` before the items of an int[]. */
opd_status opd_rule_prepend(opd_rule *r, opd_operand *ints, int64_t first);

/* Views. Each makes no call if it would change nothing, and leaves alone what is not a tensor. */

/* Moves the batch, if there is one, to the physical dimension `to`. */
opd_status opd_rule_move_batch(opd_rule *r, opd_operand *x, int to);

/* Moves the batch to the front. A tensor that has none is expanded to have one. */
opd_status opd_rule_batch_first(opd_rule *r, opd_operand *x);

/* Moves the batch, if there is one, to the front, and puts dimensions of size 1 before the logical
 * ones until there are `rank`. Broadcasting does as much for a tensor that is not batched. */
opd_status opd_rule_pad(opd_rule *r, opd_operand *x, int rank);

/* Reshapes to a physical shape, in which the batch is at `bdim`. It may copy. */
opd_status opd_rule_reshape(opd_rule *r, opd_operand *x, opd_ints size, int bdim);

/* Inserts a logical dimension of size 1. */
opd_status opd_rule_unsqueeze(opd_rule *r, opd_operand *x, int dim);

/* Swaps the dimensions of a sample that has two, and leaves one with fewer as it is. */
opd_status opd_rule_transpose(opd_rule *r, opd_operand *x);

/* Gives a dimension of size 1 to a sample that has none. */
opd_status opd_rule_at_least_1d(opd_rule *r, opd_operand *x);

/* Merges the batch into the logical dimension `dim`, as its outer part, which may copy. A tensor
 * that has no batch is repeated. It is then not batched. */
opd_status opd_rule_fold(opd_rule *r, opd_operand *x, int dim);

/* The inverse: splits the physical dimension `dim` into the batch and `inner`. */
opd_status opd_rule_unfold(opd_rule *r, opd_operand *x, int dim, int64_t inner);

/* Replaces a batched tensor by one with the geometry of a sample. Its elements are not for use. */
opd_status opd_rule_sample(opd_rule *r, opd_operand *x);

/* Converts the elements. */
opd_status opd_rule_cast(opd_rule *r, opd_operand *x, opd_dtype dtype);

/* Rules that several tables share */

/* For an operator that works along the dimensions that it is given, in the arguments with "dim" in
 * their names, and takes the others as they come. Each tensor gets the batch first. */
opd_status opd_rule_along(opd_rule *r);

/* The same if a sample may have no dimensions. It then counts as having one, of size 1. */
opd_status opd_rule_along_any(opd_rule *r);

/* For an operator with a `memory_format`, whose result has the shape of its batched `self`. */
opd_status opd_rule_in_format(opd_rule *r);

#endif
