/* The operators that take a tensor into the top vmap level and out of it. */
#include <inttypes.h>

#include "batched.h"
#include "call.h"
#include "compose.h"
#include "level.h"
#include "opd/box.h"
#include "vmap.h"

static opd_status outside(opd_ctx *cx, const opd_value *args, opd_value *results) {
  (void)args, (void)results;
  return opd_invalid(cx->err, "the call is inside no vmap level");
}
static const opd_kernel outside_kernel = {outside};

/* Steps down from the top level, and checks `*dim` against a rank that counts the batch. */
static opd_status descend(opd_ctx *cx, int rank, int64_t *dim) {
  opd_scope *scope = &opd_call_of(cx)->scope;
  if (!scope->levels) return outside(cx, NULL, NULL);
  if (*dim < -rank || *dim >= rank)
    return opd_invalid(cx->err, "argument 'dim': vmap cannot map dimension %" PRId64 " of %d", *dim,
                       rank);
  if (*dim < 0) *dim += rank;
  return opd_level_descend(scope, cx->err);
}

static int64_t level_id(opd_ctx *cx) { return opd_call_of(cx)->scope.ruled->layer->id; }

static opd_status batch(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_tensor **out) {
  OPD_TRY(descend(cx, self->ndim, &dim));
  int64_t size = opd_level_of_rule(cx)->size;
  if (self->size[dim] != size)
    return opd_invalid(cx->err,
                       "argument 'self': vmap's batch size is %" PRId64 ", but dimension %" PRId64
                       " of shape %s differs",
                       size, dim, opd_shape(self).text);
  return opd_batched_wrap(self, (int)dim, level_id(cx), out, cx->err);
}
OPD_BOX(batch, Tensor, Int, RetTensor);

static opd_status repeat(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_tensor **out) {
  OPD_TRY(OPD_CALL(cx, "aten::unsqueeze", out, opd_value_tensor(self), opd_value_int(dim)));
  int64_t size[OPD_MAX_DIMS + 1];
  for (int d = 0; d <= self->ndim; d++) size[d] = d == dim ? opd_level_of_rule(cx)->size : -1;
  return OPD_CALL(cx, "aten::expand", out, opd_value_tensor(*out),
                  opd_value_ints(size, (size_t)self->ndim + 1));
}

static opd_status unbatch(opd_ctx *cx, const opd_tensor *self, int64_t dim, opd_tensor **out) {
  OPD_TRY(descend(cx, self->ndim + 1, &dim));
  const opd_batched *batched = opd_batched_of(self);
  if (!batched || batched->level != level_id(cx)) return repeat(cx, self, dim, out);
  if (batched->dim == dim) {
    *out = opd_tensor_retain(batched->value);
    return OPD_OK;
  }
  int64_t order[OPD_MAX_DIMS];
  for (int d = 0; d < self->ndim; d++) order[d + (d >= dim)] = d + (d >= batched->dim);
  order[dim] = batched->dim;
  return OPD_CALL(cx, "aten::permute", out, opd_value_tensor(batched->value),
                  opd_value_ints(order, (size_t)self->ndim + 1));
}
OPD_BOX(unbatch, Tensor, Int, RetTensor);

const opd_impl opd_vmap_operators[] = {
    {"opd::batch(Tensor(a) self, int dim=0) -> Tensor(a)", "FuncTorchBatched", &batch_kernel},
    {"opd::batch", "CompositeExplicitAutograd", &outside_kernel},
    {"opd::unbatch(Tensor(a) self, int dim=0) -> Tensor(a)", "FuncTorchBatched", &unbatch_kernel},
    {"opd::unbatch", "CompositeExplicitAutograd", &outside_kernel},
    {0},
};
