/* iter.h: all that elementwise operators share: broadcasting, promotion, the result's strides,
 * in-place and out= forms, overlap checks and Meta. An operator's body describes itself and runs:
 *
 *   opd_iter it = {&opd_cpu_binary->mul, {{"self", self}, {"other", other}}};
 *   return opd_iter_run(cx, &it, to);
 *
 * Its overloads differ only in the opd_target that they pass, and ops/forms.h makes them. */
#ifndef OPD_ITER_H
#define OPD_ITER_H

#include "loops.h"
#include "opd/kernel.h"

/* Where a result goes. `*result` gets a reference to it. */
typedef struct {
  opd_tensor **result;
  opd_tensor *given; /* the argument to write, or NULL for a new tensor */
  bool is_out;       /* `given` is "out", which may be resized, and not "self" */
} opd_target;

static inline opd_target opd_to_new(opd_tensor **result) { return (opd_target){result}; }
static inline opd_target opd_to_self(opd_tensor *self, opd_tensor **result) {
  return (opd_target){result, self};
}
static inline opd_target opd_to_out(opd_tensor *out, opd_tensor **result) {
  return (opd_target){result, out, true};
}

typedef struct {
  const char *name;
  const opd_tensor *tensor;
  opd_dtype dtype; /* if set, the loop takes it so, and it has no part in promotion */
} opd_input;

typedef struct {
  const opd_loops *loops;
  opd_input in[OPD_MAX_INPUTS]; /* as many as there are */
  bool to_float;                /* integers and bools compute in float32 */
  opd_dtype dtype;              /* to compute in; if not set, the inputs promote to it */
  opd_dtype result_dtype;       /* that the loops write; if not set, `dtype` */
  opd_scalar params[OPD_MAX_PARAMS];
  bool never_casts;     /* a written argument must have the result's very dtype */
  bool contiguous;      /* the result's strides don't follow the inputs' */
  bool is_slow;         /* some elements take the loops a hundred times as long as most */
  const char *out_name; /* if it isn't "out" */
} opd_iter;

/* Sets and gives `it->dtype`, for an operator whose checks or Scalars depend on it. */
opd_dtype opd_iter_promote(opd_iter *it);

/* If a float operator's second input has one element, gives it to `loops` as a Scalar. So, as in
 * PyTorch, it is not rounded to a 16-bit dtype first: a float16 tensor may be divided by 70000. */
void opd_iter_take_lone_operand(opd_iter *it, const opd_loops *loops);

opd_status opd_iter_run(opd_ctx *cx, opd_iter *it, opd_target to);

/* A Scalar as an input: a bare number that lives in this structure, and may not be retained. */
typedef struct {
  opd_tensor tensor;
  opd_value value;
} opd_number;
const opd_tensor *opd_number_of(const opd_value *scalar, opd_number *number);

/* Gives `out` if it has this shape. Else gives a tensor to stand in its place, with these dense
 * strides and its offset: on its storage if that is big enough. See Note [Geometry never changes].
 */
opd_status opd_resize_out(opd_ctx *cx, const opd_tensor *out, int ndim, const int64_t *size,
                          const int64_t *stride, opd_tensor **result);

/* opd_copy for a `to` that the caller has just made, and that `from` broadcasts to: no checks. */
opd_status opd_copy_fresh(opd_ctx *cx, const opd_tensor *to, const opd_tensor *from);

/* The checks of opd_copy alone. */
opd_status opd_copy_check(opd_ctx *cx, const opd_tensor *to, const opd_tensor *from);

#endif
