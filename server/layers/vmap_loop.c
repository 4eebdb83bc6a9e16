/* The slow fallback: a batching rule for any operator, which calls it once for each sample. */
#include <inttypes.h>

#include "autocast.h"
#include "call.h"
#include "compose.h"
#include "level.h"
#include "tally.h"
#include "vmap.h"

typedef struct {
  opd_ctx *cx;
  opd_operator *op;
  const opd_level_terms *terms;
  const opd_value *pairs; /* the rule's arguments */
  opd_value *stacked;     /* and its results */
  bool in_place;
  opd_value *args, *results; /* of one sample's call */
} looping;

/* What it accepts */

static bool is_in_place(const opd_schema *schema) {
  return schema->nreturns == 1 && schema->returns[0].written && schema->returns[0].aliases == 0 &&
         schema->args[0].written && !schema->args[0].keyword_only;
}

static const char *why_not(const looping *l) {
  const opd_schema *schema = l->op->schema;
  if (!l->terms->may_loop) return "this vmap forbids the slow fallback";
  if (!schema->nreturns) return "the slow fallback needs a result";
  for (size_t i = 0; i < schema->nreturns; i++) {
    if (schema->returns[i].type->kind != OPD_TYPE_TENSOR)
      return "the slow fallback can stack only tensors; under vmap, no result can depend on the "
             "elements unless it is one";
    if (schema->returns[i].aliased && !l->in_place)
      return "the slow fallback takes no view and no `out`";
  }
  for (size_t i = 0; i < schema->nargs; i++) {
    const opd_type *type = schema->args[i].type;
    if (type->kind == OPD_TYPE_OPTIONAL) type = type->element;
    if (type->kind == OPD_TYPE_LIST && opd_type_is_batched(type))
      return "the slow fallback takes no list of tensors";
    if (schema->args[i].aliased && !(l->in_place && i == 0))
      return "the slow fallback takes no view and no `out`";
  }
  return NULL;
}

/* Samples */

/* Gives an owned stand-in for a tensor whose batch dimension is `dim`, which may be None. */
typedef opd_status sampler(const looping *l, const opd_tensor *value, const opd_value *dim,
                           int64_t index, opd_tensor **out);

static opd_status real_sample(const looping *l, const opd_tensor *value, const opd_value *dim,
                              int64_t index, opd_tensor **out) {
  if (dim->kind == OPD_VALUE_INT)
    return OPD_CALL(l->cx, "aten::select.int", out, opd_value_tensor(value), *dim,
                    opd_value_int(index));
  *out = opd_tensor_retain(value);
  return OPD_OK;
}

static opd_status meta_sample(const looping *l, const opd_tensor *value, const opd_value *dim,
                              int64_t index, opd_tensor **out) {
  if (value->is_number && dim->kind != OPD_VALUE_INT) return real_sample(l, value, dim, index, out);
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS]; /* some shapes depend on them, as _embedding_bag's do */
  size_t ndim = 0;
  for (int d = 0; d < value->ndim; d++) {
    if (dim->kind == OPD_VALUE_INT && d == dim->integer) continue;
    size[ndim] = value->size[d];
    stride[ndim++] = value->stride[d];
  }
  return opd_tensor_new_strided(l->cx, value->dtype, OPD_META, ndim, size, stride, out);
}

static opd_status take_samples(const looping *l, sampler *sample, int64_t index) {
  const opd_schema *schema = l->op->schema;
  const opd_value *pair = l->pairs;
  for (size_t i = 0; i < schema->nargs; i++) {
    if (pair->kind == OPD_VALUE_TENSOR) {
      l->args[i] = opd_value_tensor(NULL);
      OPD_TRY(sample(l, pair->tensor, pair + 1, index, &l->args[i].tensor));
    } else {
      l->args[i] = *pair;
    }
    pair += 1 + opd_type_is_batched(schema->args[i].type);
  }
  return OPD_OK;
}

static void drop_samples(const looping *l) {
  for (size_t i = 0; i < l->op->schema->nargs; i++) {
    if (l->args[i].kind == OPD_VALUE_TENSOR) opd_tensor_release(l->args[i].tensor);
    l->args[i] = opd_value_none();
  }
  opd_value_clear(l->results, l->op->schema->nreturns);
}

/* Results */

/* Makes room for a batch of results like `first`, which may be batched at lower levels. */
static opd_status make_room(const looping *l, const opd_tensor *first, opd_value pair[2]) {
  int64_t size[OPD_MAX_DIMS + 1] = {l->terms->size};
  memcpy(size + 1, first->size, (size_t)first->ndim * sizeof *size);
  size_t ndim = (size_t)first->ndim + 1;
  pair[0] = opd_value_tensor(NULL);
  pair[1] = opd_value_int(0);
  if (l->terms->size)
    return OPD_CALL(l->cx, "aten::new_empty", &pair->tensor, opd_value_tensor(first),
                    opd_value_ints(size, ndim));
  opd_device device = opd_keyset_highest_backend(opd_call_of(l->cx)->chosen.keys);
  return opd_tensor_new_strided(l->cx, first->dtype, device ? device : OPD_CPU, ndim, size, NULL,
                                &pair->tensor);
}

static bool fits(const opd_value *result, const opd_value *stack) {
  if (result->kind != OPD_VALUE_TENSOR || stack->kind != OPD_VALUE_TENSOR)
    return result->kind == stack->kind;
  const opd_tensor *one = result->tensor;
  const opd_tensor *all = stack->tensor;
  return one->dtype == all->dtype && one->ndim + 1 == all->ndim &&
         memcmp(one->size, all->size + 1, (size_t)one->ndim * sizeof *one->size) == 0;
}

static opd_status stack(const looping *l, const opd_value *result, int64_t index,
                        opd_value pair[2]) {
  if (index == 0 && result->kind == OPD_VALUE_TENSOR) OPD_TRY(make_room(l, result->tensor, pair));
  if (!fits(result, pair))
    return opd_invalid(l->cx->err,
                       "vmap cannot stack the results: samples 0 and %" PRId64
                       " give different shapes or dtypes",
                       index);
  if (result->kind != OPD_VALUE_TENSOR || !l->terms->size) return OPD_OK;
  opd_tensor *row = NULL;
  opd_status status = real_sample(l, pair->tensor, pair + 1, index, &row);
  if (status == OPD_OK)
    status = OPD_CALL(l->cx, "aten::copy_", &row, opd_value_tensor(row), *result);
  opd_tensor_release(row);
  return status;
}

/* The loop */

static opd_status run_sample(const looping *l, const opd_scope *scope, int64_t index) {
  opd_error *err = l->cx->err;
  if (l->terms->size) {
    OPD_TRY(take_samples(l, real_sample, index));
    OPD_TRY(opd_dispatch(scope, l->op, l->args, l->results, err));
  } else {
    OPD_TRY(take_samples(l, meta_sample, index));
    opd_choice meta = opd_choose_at(l->op, opd_keyset_of(OPD_KEY_Meta));
    OPD_TRY_AT(opd_dispatch_to(scope, l->op, meta, l->args, l->results, err), err,
               "an empty batch takes its shapes from Meta");
  }
  for (size_t i = 0; !l->in_place && i < l->op->schema->nreturns; i++)
    OPD_TRY(stack(l, &l->results[i], index, &l->stacked[2 * i]));
  return opd_context_pause(l->cx);
}

/* With the randomness 'same', each sample draws from its own copy of the caller's generator. */
static opd_status run_samples(const looping *l) {
  opd_scope scope = opd_call_of(l->cx)->scope;
  opd_generator *callers = scope.generator;
  bool same = l->terms->randomness == OPD_RANDOM_SAME;
  if (same) OPD_TRY(opd_generator_prepare(callers, l->cx->err));
  opd_generator start = *callers;
  opd_generator copy;
  if (same) scope.generator = &copy;
  int64_t count = l->terms->size || l->in_place ? l->terms->size : 1;
  for (int64_t index = 0; index < count; index++) {
    copy = start;
    opd_status status = run_sample(l, &scope, index);
    drop_samples(l);
    if (same && copy.next.number > callers->next.number) callers->next.number = copy.next.number;
    OPD_TRY(status);
  }
  return OPD_OK;
}

static opd_status loop(opd_ctx *cx, const opd_value *args, opd_value *results) {
  opd_operator *op = opd_call_of(cx)->op;
  looping l = {cx, op, opd_level_of_rule(cx), args, results, is_in_place(op->schema)};
  const char *why = why_not(&l);
  if (why) return opd_fail(cx->err, OPD_UNIMPLEMENTED, "no batching rule, and %s", why);
  op->slow_fallbacks++;
  opd_tally_of(op, OPD_KEY_BatchRule)->fallbacks++;
  opd_value room;
  OPD_TRY(opd_value_new_list(op->schema->nargs + op->schema->nreturns, &room, cx->err));
  l.args = room.list.at;
  l.results = l.args + op->schema->nargs;
  opd_status status = run_samples(&l);
  opd_value_clear(&room, 1);
  for (size_t i = 0; status == OPD_OK && l.in_place && i < 2; i++)
    status = opd_value_copy(&args[i], &results[i], cx->err);
  return status;
}

/* The Meta kernel, which shapes an empty batch, is out of autocast's reach. */
static opd_status cast_and_loop(opd_ctx *cx, const opd_value *args, opd_value *results) {
  return opd_autocast_early(&(opd_kernel){loop}, cx, args, results);
}

const opd_kernel opd_vmap_loop = {cast_and_loop};
