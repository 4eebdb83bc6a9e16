/* vmap. Apart from the function's own calls it takes three round trips: one to make the level, one
 * to wrap the inputs, and one to unwrap the outputs and end the level. */
#include <inttypes.h>

#include "call.h"
#include "host.h"
#include "transfer.h"

/* The tensors on their way into the level, or out of it. */
typedef struct {
  const char *op;
  const char *noun;
  size_t count;
  const int64_t *dims;
  opd_tensor **inside; /* owned */
  opd_pending **pending;
} crossing;

static int64_t dim_of(const crossing *c, size_t i) { return c->dims ? c->dims[i] : 0; }

static opd_status make_room(crossing *c, opd_arena *arena, opd_error *err) {
  c->inside = arena ? opd_arena_alloc(arena, c->count, sizeof(opd_tensor *)) : NULL;
  c->pending = arena ? opd_arena_alloc(arena, c->count, sizeof(opd_pending *)) : NULL;
  if (!c->inside || !c->pending) return opd_no_memory(err);
  memset(c->inside, 0, c->count * sizeof(opd_tensor *));
  memset(c->pending, 0, c->count * sizeof(opd_pending *));
  return OPD_OK;
}

static void release_all(opd_tensor **tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    opd_tensor_release(tensors[i]);
    tensors[i] = NULL;
  }
}

/* Starts the call for each of `from` that is mapped, and gives the others straight to `to`. */
static opd_status begin_crossing(opd_client *client, const crossing *c, opd_tensor *const *from,
                                 opd_tensor **to, opd_error *err) {
  for (size_t i = 0; i < c->count; i++) {
    if (!from[i]) return opd_invalid(err, "vmap: %s %zu is NULL", c->noun, i);
    opd_value args[] = {opd_value_tensor(from[i]), opd_value_int(dim_of(c, i))};
    if (dim_of(c, i) == OPD_UNMAPPED && to == c->inside)
      to[i] = opd_tensor_retain(from[i]);
    else
      OPD_TRY_AT(opd_call_begin(client, c->op, args, 2, NULL, &c->pending[i], err), err,
                 "vmap: %s %zu", c->noun, i);
  }
  return OPD_OK;
}

/* Waits for all that were begun. The first failure, which may be `status`, is the one to report. */
static opd_status finish_crossing(const crossing *c, opd_tensor **to, opd_status status,
                                  opd_error *err) {
  for (size_t i = 0; i < c->count; i++) {
    opd_error later;
    opd_value result;
    if (!c->pending[i]) continue;
    if (status != OPD_OK) {
      opd_wait(c->pending[i], NULL, 0, &later);
      continue;
    }
    status = opd_wait(c->pending[i], &result, 1, err);
    if (status == OPD_OK)
      to[i] = result.tensor;
    else
      opd_error_prefix(err, "vmap: %s %zu", c->noun, i);
  }
  return status;
}

static opd_status size_at(const opd_tensor *tensor, int64_t dim, int64_t *out, opd_error *err) {
  if (dim < -tensor->ndim || dim >= tensor->ndim)
    return opd_invalid(err, "cannot map dimension %" PRId64 " of shape %s", dim,
                       opd_shape(tensor).text);
  *out = tensor->size[dim < 0 ? dim + tensor->ndim : dim];
  return OPD_OK;
}

/* Takes it from the first input that is mapped. The daemon compares the others. */
static opd_status find_batch_size(opd_client *client, const crossing *in, opd_tensor *const *inputs,
                                  int64_t *out, opd_error *err) {
  size_t i = 0;
  while (i < in->count && (!inputs[i] || dim_of(in, i) == OPD_UNMAPPED)) i++;
  if (i == in->count) return opd_invalid(err, "vmap: expected an input that is mapped");
  opd_tensor *described = NULL;
  opd_status status = OPD_OK;
  if (!inputs[i]->dtype) /* a promise */
    status = opd_transfer_pin(client, opd_handle_of(inputs[i]), &described, err);
  if (status == OPD_OK)
    status = size_at(described ? described : inputs[i], dim_of(in, i), out, err);
  opd_tensor_release(described);
  if (status != OPD_OK) opd_error_prefix(err, "vmap: input %zu", i);
  return status;
}

static opd_status create_level(opd_client *client, int64_t size, const opd_vmap_options *options,
                               int64_t *id, opd_error *err) {
  opd_draft draft = opd_draft_new(client, 3, err);
  opd_draft_set(&draft, "size", opd_value_int(size));
  opd_draft_text(&draft, "randomness", options->randomness);
  opd_draft_set(&draft, "fallback", opd_value_bool(!options->no_fallback));
  return opd_host_enrol(&draft, "create_level", id);
}

/* It follows the calls that have been begun. It fails only if the level has ended already. */
static void end_level(opd_client *client, int64_t id) {
  opd_error ignored;
  opd_draft draft = opd_draft_new(client, 1, &ignored);
  opd_draft_set(&draft, "registration", opd_value_int(id));
  opd_exchange_ask(&draft, "unregister", NULL);
}

static opd_status map(opd_client *client, opd_mapped *function, opd_tensor *const *inputs,
                      const crossing *in, const opd_vmap_options *options, opd_tensor **outputs,
                      const crossing *out, opd_error *err) {
  int64_t size;
  bool keeps_outputs = options->keep || opd_call_must_keep(client);
  opd_level level = {.keeps = true, .outer = client->level};
  OPD_TRY(find_batch_size(client, in, inputs, &size, err));
  OPD_TRY(create_level(client, size, options, &level.id, err));
  client->level = &level;
  opd_status status = begin_crossing(client, in, inputs, in->inside, err);
  status = finish_crossing(in, in->inside, status, err);
  if (status == OPD_OK) {
    opd_error_set(err, OPD_UNKNOWN, "vmap: the function failed"); /* unless it says more */
    status = function(client, in->inside, out->inside, options->data, err);
  }
  level.keeps = keeps_outputs;
  if (status == OPD_OK) status = begin_crossing(client, out, out->inside, outputs, err);
  client->level = level.outer;
  end_level(client, level.id);
  status = finish_crossing(out, outputs, status, err);
  release_all(in->inside, in->count);
  release_all(out->inside, out->count);
  return status;
}

opd_status opd_vmap(opd_client *client, opd_mapped *function, opd_tensor *const *inputs,
                    size_t ninputs, const opd_vmap_options *options, opd_tensor **outputs,
                    size_t noutputs, opd_error *err) {
  static const opd_vmap_options defaults = {0};
  if (!options) options = &defaults;
  for (size_t i = 0; i < noutputs; i++) outputs[i] = NULL;
  crossing in = {"opd::batch", "input", ninputs, options->in_dims};
  crossing out = {"opd::unbatch", "output", noutputs, options->out_dims};
  opd_arena *arena = opd_arena_new();
  opd_client_enter(client);
  opd_status status = make_room(&in, arena, err);
  if (status == OPD_OK) status = make_room(&out, arena, err);
  if (status == OPD_OK) status = map(client, function, inputs, &in, options, outputs, &out, err);
  if (status != OPD_OK) release_all(outputs, noutputs);
  opd_arena_free(arena);
  return opd_client_leave(client, status);
}
