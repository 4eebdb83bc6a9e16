#include "reply.h"

#include <inttypes.h>

#include "batched.h"
#include "bind.h"
#include "coerce.h"
#include "export.h"
#include "kernels.h"

/* Errors */

static opd_status pass_on_error(const opd_value *error, opd_error *err) {
  opd_status code = OPD_UNKNOWN;
  if (error->kind == OPD_VALUE_LIST && error->list.len >= 2) {
    int64_t number;
    if (opd_coerce_int(error->list.at, &number) && number > OPD_OK && number < OPD_STATUS_END)
      code = (opd_status)number;
    error = &error->list.at[1];
  }
  if (opd_value_get(error, "message")) error = opd_value_get(error, "message");
  if (error->kind != OPD_VALUE_STRING && error->kind != OPD_VALUE_BYTES)
    return opd_fail(err, code, "the kernel failed, and gave %s as its error",
                    opd_value_kind_name(error->kind));
  /* Only the two ends of a long text are kept anyway. */
  enum { END = OPD_MESSAGE_SIZE };
  opd_bytes text = error->string;
  const char *tail = text.len > 2 * (size_t)END ? text.at + text.len - END : "";
  return opd_fail(err, code, "%.*s%s", 2 * END, text.at, tail);
}

/* Tensors */

typedef struct {
  opd_ctx *cx;
  opd_frame *frame;
  const opd_argument *slot; /* the return being read */
  const opd_use *use;       /* where the search for the next tensor starts, as uses are in order */
} reading;

/* The loan that `tensor` is on, if the return may be a view of that argument. */
static const opd_loan *returnable_loan(const reading *r, const opd_tensor *tensor) {
  const opd_loan *loan = opd_loan_of(tensor);
  return loan && loan->frame == r->frame && loan->may_be_returned && r->slot->aliased ? loan : NULL;
}

/* Whether the host has any claim left on the storage of a tensor in its reply. */
static bool is_the_hosts(reading *r, const opd_tensor *tensor) {
  if (tensor->storage->foreign) return true;
  if (!tensor->handle) return false;
  while (r->use && r->use->tensor != tensor) r->use = r->use->next;
  /* The rest of a storage is the host's too. */
  bool whole =
      opd_tensor_is_contiguous(tensor) && opd_tensor_bytes(tensor) == tensor->storage->size;
  return !(whole && r->use && opd_use_is_last(r->use));
}

static opd_status check_level(const reading *r, const opd_tensor *tensor) {
  const opd_batched *batched = opd_batched_of(tensor);
  const opd_layer_stack *level = r->frame->call->scope.levels;
  while (batched && level && level->layer->id != batched->level) level = level->next;
  if (!batched || level) return OPD_OK;
  return opd_invalid(r->cx->err,
                     "the tensor is batched at a vmap level that the caller is not inside");
}

/* Makes a result that is the caller's alone, or a view of the caller's argument. */
static opd_status adopt(void *arg, const opd_tensor *tensor, opd_value *out, opd_error *err) {
  reading *r = arg;
  const opd_call *call = r->frame->call;
  /* A CPU kernel that stands in for another backend gives results on that backend. */
  opd_device device =
      call->chosen.key == OPD_KEY_CPU && tensor->device == OPD_CPU ? r->cx->device : tensor->device;
  OPD_TRY(check_level(r, tensor));
  opd_tensor *made;
  if (returnable_loan(r, tensor)) {
    OPD_TRY(opd_loan_repay(tensor, &made, err));
  } else if (is_the_hosts(r, tensor)) {
    OPD_TRY(opd_clone(r->cx, opd_batched_core(tensor), device, &made));
    OPD_TRY(opd_batched_rewrap(tensor, &made, err));
  } else {
    OPD_TRY(opd_tensor_wrap(tensor->storage, tensor->dtype, device, (size_t)tensor->ndim,
                            tensor->size, tensor->stride, tensor->offset, &made, err));
  }
  *out = opd_value_tensor(made);
  return opd_arena_own(r->frame->arena, made, err);
}

static bool same_ints(const opd_tensor *a, const int64_t *of_a, const opd_tensor *b,
                      const int64_t *of_b) {
  return a->ndim == b->ndim && memcmp(of_a, of_b, (size_t)a->ndim * sizeof *of_a) == 0;
}

/* The argument that the return stands for, if the operator writes it; else NULL. */
static const opd_value *written_argument(const reading *r, const opd_value *args) {
  int at = r->slot->aliases;
  bool written = r->slot->written && at >= 0 && r->frame->call->schema->args[at].written;
  return written ? &args[at] : NULL;
}

/* Only an `out`, or what resize_ is given, may come back in another shape. See Note [Geometry never
 * changes]. */
static opd_status check_written(const reading *r, const opd_value *argument,
                                const opd_value *given) {
  opd_error *err = r->cx->err;
  bool is_list = argument->kind == OPD_VALUE_LIST;
  if (argument->kind != given->kind || (is_list && argument->list.len != given->list.len))
    return opd_invalid(err, "expected the argument that the operator writes");
  for (size_t i = 0; is_list && i < given->list.len; i++)
    OPD_TRY(check_written(r, &argument->list.at[i], &given->list.at[i]));
  if (argument->kind != OPD_VALUE_TENSOR) return OPD_OK;

  const opd_tensor *to = argument->tensor;
  const opd_tensor *from = given->tensor;
  const opd_schema *schema = r->frame->call->schema;
  if (!opd_batched_alike(to, from))
    return opd_invalid(err,
                       "expected a tensor that is batched as the argument that it is written to");
  bool resizes = !opd_batched_of(to) && (schema->args[r->slot->aliases].keyword_only ||
                                         strcmp(schema->name, "aten::resize_") == 0);
  if (from->dtype != to->dtype || !(resizes || same_ints(to, to->size, from, from->size)))
    return opd_invalid(err, "expected %s %s, as the argument that it is written to, got %s %s",
                       opd_dtype_name(to->dtype), opd_shape(to).text, opd_dtype_name(from->dtype),
                       opd_shape(from).text);
  if (from->device == OPD_META && to->device != OPD_META)
    return opd_invalid(err, "a meta tensor has no data to write");
  return OPD_OK;
}

/* Turns a checked `value` into the argument itself, holding what the kernel gave. */
static opd_status write_back(const reading *r, const opd_value *argument, opd_value *value) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len; i++)
    OPD_TRY(write_back(r, &argument->list.at[i], &value->list.at[i]));
  if (value->kind != OPD_VALUE_TENSOR) return OPD_OK;

  opd_tensor *to = opd_batched_core(argument->tensor);
  const opd_tensor *from = opd_batched_core(value->tensor);
  if (!same_ints(to, to->size, from, from->size)) {
    OPD_TRY(opd_clone(r->cx, from, to->device, &value->tensor));
    return opd_arena_own(r->frame->arena, value->tensor, r->cx->err);
  }
  *value = *argument;
  bool written = from->data == to->data && same_ints(to, to->stride, from, from->stride);
  return written ? OPD_OK : opd_copy(r->cx, to, from);
}

/* Boxes `value` in place. */
static opd_status check_result(const reading *r, const opd_value *args, opd_value *value) {
  OPD_TRY(opd_bind_value(&(opd_binder){r->cx, r->frame->arena}, r->slot->type, value, value));
  const opd_value *argument = written_argument(r, args);
  return argument ? check_written(r, argument, value) : OPD_OK;
}

/* What a rule gives for a written return is copied as it lies, so its batch must not have moved.
 * `dim` is the argument's batch dimension, and `given` the reply's. */
static opd_status check_batch_stays(const opd_value *argument, const opd_value *dim,
                                    const opd_value *given, opd_error *err) {
  if (dim->kind == OPD_VALUE_LIST && given->kind == OPD_VALUE_LIST) {
    for (size_t i = 0; i < dim->list.len && i < given->list.len; i++)
      OPD_TRY(check_batch_stays(&argument->list.at[i], &dim->list.at[i], &given->list.at[i], err));
  }
  if (dim->kind != OPD_VALUE_INT || given->kind != OPD_VALUE_INT ||
      given->integer == dim->integer || given->integer == dim->integer - argument->tensor->ndim)
    return OPD_OK;
  return opd_invalid(err,
                     "expected the batch dimension %" PRId64
                     ", as in the argument that it is written to, got %" PRId64,
                     dim->integer, given->integer);
}

static opd_status check_batches_stay(opd_ctx *cx, opd_frame *frame, const opd_value *args) {
  const opd_schema *schema = frame->call->schema;
  for (size_t i = 0; i < schema->nreturns; i++) {
    const opd_value *argument = written_argument(&(reading){cx, frame, &schema->returns[i]}, args);
    if (!argument || !opd_type_is_batched(schema->returns[i].type) ||
        !opd_type_is_batched(schema->args[argument - args].type))
      continue;
    OPD_TRY_AT(
        check_batch_stays(argument, argument + 1, &frame->reply.body.list.at[i + 1], cx->err),
        cx->err, "result %zu", i);
  }
  return OPD_OK;
}

static opd_status take_result(reading *r, const opd_value *args, opd_value value,
                              opd_value *result) {
  const opd_value *argument = written_argument(r, args);
  OPD_TRY(argument ? write_back(r, argument, &value)
                   : opd_map_tensors(r->frame->arena, &value, adopt, r, &value, r->cx->err));
  return opd_value_copy(&value, result, r->cx->err);
}

static opd_status read_results(opd_ctx *cx, opd_frame *frame, const opd_value *args,
                               opd_value *results) {
  const opd_value *body = &frame->reply.body;
  const opd_schema *schema = frame->call->schema;
  if (body->kind == OPD_VALUE_NONE && !schema->nreturns) return OPD_OK; /* Go's empty slice */
  if (body->kind != OPD_VALUE_LIST)
    return opd_coerce_refuse("a list with a value for each return", body, cx->err);
  if (body->list.len != schema->nreturns)
    return opd_invalid(cx->err, "expected %zu results, got %zu", schema->nreturns, body->list.len);
  const opd_value *culprit;
  OPD_TRY_AT(opd_uses_pin(&frame->uses, &culprit, cx->err), cx->err, "result %td",
             culprit - body->list.at);
  /* All are checked first, so that a reply which doesn't fit writes nothing. */
  for (size_t i = 0; i < schema->nreturns; i++) {
    reading r = {cx, frame, &schema->returns[i]};
    if (body->list.at[i].kind == OPD_VALUE_NONE && opd_call_may_omit(frame->call, args, i))
      continue;
    OPD_TRY_AT(check_result(&r, args, &body->list.at[i]), cx->err, "result %zu", i);
  }
  if (frame->call->chosen.key == OPD_KEY_BatchRule) OPD_TRY(check_batches_stay(cx, frame, args));
  for (size_t i = 0; i < schema->nreturns; i++) {
    reading r = {cx, frame, &schema->returns[i], frame->uses.first};
    OPD_TRY_AT(take_result(&r, args, body->list.at[i], &results[i]), cx->err, "result %zu", i);
  }
  return OPD_OK;
}

opd_status opd_reply_read(opd_ctx *cx, opd_frame *frame, const opd_value *args, opd_value *results,
                          bool *go_below) {
  const opd_message *reply = &frame->reply;
  if (reply->error.kind != OPD_VALUE_NONE) return pass_on_error(&reply->error, cx->err);
  const opd_value *below = opd_value_get(&reply->body, "redispatch");
  *go_below = below && below->kind == OPD_VALUE_BOOL && below->boolean && reply->body.list.len == 1;
  if (*go_below) return OPD_OK;

  opd_status status = read_results(cx, frame, args, results);
  if (status != OPD_INVALID_ARGUMENT && status != OPD_NOT_FOUND) return status;
  return opd_fail(cx->err, OPD_INTERNAL, "the kernel's reply: %s", cx->err->message);
}
