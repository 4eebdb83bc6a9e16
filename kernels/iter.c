#include "iter.h"

#include "fresh.h"
#include "kernels.h"
#include "layout.h"
#include "overlap.h"
#include "promote.h"
#include "temporary.h"
#include "walk.h"

typedef struct {
  int ndim;
  int64_t size[OPD_MAX_DIMS];
} shape;

static int count_inputs(const opd_iter *it) {
  int count = 1;
  while (count < OPD_MAX_INPUTS && it->in[count].tensor) count++;
  return count;
}

static bool has_shape(const opd_tensor *t, int ndim, const int64_t *size) {
  if (t->ndim != ndim) return false;
  for (int d = 0; d < ndim; d++) {
    if (t->size[d] != size[d]) return false;
  }
  return true;
}

const opd_tensor *opd_number_of(const opd_value *scalar, opd_number *number) {
  number->value = *scalar;
  number->tensor = (opd_tensor){
      .dtype = scalar->kind == OPD_VALUE_FLOAT ? OPD_F64 : opd_scalar_dtype(scalar),
      .device = OPD_CPU,
      .is_number = true,
      .data = &number->value.integer, /* where each member of the union starts */
      .numel = 1,
  };
  return &number->tensor;
}

/* Writing. */

/* The parameters are the dtypes, to and from. */
static void convert_loop(int64_t n, void *out, const opd_run in[OPD_MAX_INPUTS],
                         const opd_scalar params[OPD_MAX_PARAMS]) {
  opd_dtype to = (opd_dtype)params[0].integer;
  opd_dtype from = (opd_dtype)params[1].integer;
  if (in[0].mask) {
    opd_cpu_move->convert(n, out, to, in[0].at, from);
    return;
  }
  _Alignas(8) char value[8];
  size_t size = opd_dtype_size(to);
  opd_cpu_move->convert(1, value, to, in[0].at, from);
  opd_cpu_move->copy_grid(size, 1, n, &(opd_grid){out, 0, (int64_t)size}, &(opd_grid){value});
}

static opd_walk copying(const opd_tensor *to, const opd_tensor *from) {
  return (opd_walk){convert_loop,
                    {{.integer = to->dtype}, {.integer = from->dtype}},
                    1,
                    {to, to->dtype},
                    {{from, from->dtype}},
                    .is_copy = to->dtype == from->dtype};
}

opd_status opd_copy_fresh(opd_ctx *cx, const opd_tensor *to, const opd_tensor *from) {
  if (to->device == OPD_META) return OPD_OK;
  opd_walk walk = copying(to, from);
  return opd_walk_run(cx, &walk);
}

static opd_status new_like(opd_ctx *cx, const opd_tensor *t, const int64_t *stride,
                           opd_tensor **out) {
  return opd_tensor_new_strided(cx, t->dtype, t->device, (size_t)t->ndim, t->size, stride, out);
}

static opd_status take_snapshot(opd_ctx *cx, const opd_tensor *t, opd_tensor **snapshot) {
  int64_t stride[OPD_MAX_DIMS];
  opd_layout_like(t, stride);
  OPD_TRY(new_like(cx, t, stride, snapshot));
  return opd_copy_fresh(cx, *snapshot, t);
}

/* Refuses contiguous `values` that would not read back from a tensor with the strides of `out`. */
static opd_status rehearse(opd_ctx *cx, const char *name, const opd_tensor *out,
                           const opd_tensor *values) {
  opd_tensor *trial = NULL;
  opd_tensor *read_back = NULL;
  opd_status status = new_like(cx, out, out->stride, &trial);
  if (status == OPD_OK) status = new_like(cx, out, NULL, &read_back);
  if (status == OPD_OK) status = opd_copy_fresh(cx, trial, values);
  if (status == OPD_OK) status = opd_copy_fresh(cx, read_back, trial);
  bool same = false;
  if (status == OPD_OK) status = opd_same_bytes(cx, values, read_back, &same);
  opd_tensor_release(trial);
  opd_tensor_release(read_back);
  if (status != OPD_OK || same) return status;
  return opd_bad_argument(cx->err, name,
                          "elements that share memory (shape %s, strides %s) would get "
                          "different values: clone it first",
                          opd_shape(out).text, opd_sizes((size_t)out->ndim, out->stride).text);
}

/* PyTorch writes such an output in whatever order. That has a meaning if the elements that share an
 * address agree, as they do after relu_, and only then is it allowed here. */
static opd_status write_self_overlapping(opd_ctx *cx, const char *name, opd_walk *walk) {
  const opd_tensor *out = walk->out.tensor;
  opd_tensor *values;
  OPD_TRY(new_like(cx, out, NULL, &values));
  walk->out.tensor = values;
  opd_status status = opd_walk_run(cx, walk);
  if (status == OPD_OK) status = rehearse(cx, name, out, values);
  if (status == OPD_OK) status = opd_copy_fresh(cx, out, values);
  opd_tensor_release(values);
  return status;
}

/* Runs a walk whose output is the argument `name`, reading from copies of the inputs that it would
 * spoil. */
static opd_status write_argument(opd_ctx *cx, const char *name, opd_walk *walk) {
  if (opd_overlap_may_be_internal(walk->out.tensor)) return write_self_overlapping(cx, name, walk);
  opd_tensor *snapshots[OPD_MAX_INPUTS] = {0};
  opd_status status = OPD_OK;
  for (int k = 0; k < walk->ninputs && status == OPD_OK; k++) {
    if (opd_overlap_between(walk->out.tensor, walk->in[k].tensor) != OPD_ENTANGLED) continue;
    status = take_snapshot(cx, walk->in[k].tensor, &snapshots[k]);
    walk->in[k].tensor = snapshots[k];
  }
  if (status == OPD_OK) status = opd_walk_run(cx, walk);
  for (int k = 0; k < walk->ninputs; k++) opd_tensor_release(snapshots[k]);
  return status;
}

/* PyTorch refuses the overlaps that it can prove, which are those of dense tensors. */
static opd_status refuse_overlap(const char *name, const opd_tensor *out, const opd_input *in,
                                 opd_error *err) {
  if (opd_overlap_between(out, in->tensor) != OPD_ENTANGLED || !opd_layout_is_dense(out) ||
      !opd_layout_is_dense(in->tensor))
    return OPD_OK;
  return opd_bad_argument(err, in->name, "partly overlaps '%s', which is written: clone it first",
                          name);
}

/* Copying. */

static bool broadcasts_to(const opd_tensor *from, const opd_tensor *to) {
  if (from->ndim > to->ndim) return false;
  for (int d = 0; d < from->ndim; d++) {
    if (from->size[d] != 1 && from->size[d] != to->size[d + to->ndim - from->ndim]) return false;
  }
  return true;
}

opd_status opd_copy_check(opd_ctx *cx, const opd_tensor *to, const opd_tensor *from) {
  if (from->device == OPD_META && to->device != OPD_META)
    return opd_bad_argument(cx->err, "src", "a meta tensor has no data to copy");
  if (!broadcasts_to(from, to))
    return opd_bad_argument(cx->err, "src", "shape %s does not broadcast to %s",
                            opd_shape(from).text, opd_shape(to).text);
  OPD_TRY(opd_overlap_refuse_repeats("self", to, cx->err));
  return refuse_overlap("self", to, &(opd_input){"src", from}, cx->err);
}

opd_status opd_copy(opd_ctx *cx, opd_tensor *to, const opd_tensor *from) {
  OPD_TRY(opd_copy_check(cx, to, from));
  if (to->device == OPD_META || opd_overlap_between(to, from) == OPD_SAME_ELEMENTS) return OPD_OK;
  opd_walk walk = copying(to, from);
  return write_argument(cx, "self", &walk);
}

/* The result. */

opd_dtype opd_iter_promote(opd_iter *it) {
  if (it->dtype) return it->dtype;
  opd_promotion seen = {0};
  for (int k = 0, count = count_inputs(it); k < count; k++) {
    if (!it->in[k].dtype) opd_promotion_add(&seen, it->in[k].tensor);
  }
  it->dtype = opd_promotion_result(&seen);
  if (it->to_float && !opd_dtype_is_float(it->dtype)) it->dtype = OPD_F32;
  return it->dtype;
}

void opd_iter_take_lone_operand(opd_iter *it, const opd_loops *loops) {
  const opd_tensor *other = it->in[1].tensor;
  if (other->numel != 1 || !other->data || !opd_dtype_is_float(opd_iter_promote(it))) return;
  opd_cpu_move->convert(1, &it->params[0].real, OPD_F64, other->data, other->dtype);
  it->loops = loops;
}

static opd_status broadcast(const opd_iter *it, int ninputs, shape *s, opd_error *err) {
  s->ndim = 0;
  for (int k = 0; k < ninputs; k++) {
    if (it->in[k].tensor->ndim > s->ndim) s->ndim = it->in[k].tensor->ndim;
  }
  for (int back = 1; back <= s->ndim; back++) {
    const opd_input *decided = NULL;
    int64_t size = 1;
    for (const opd_input *in = it->in; in < it->in + ninputs; in++) {
      const opd_tensor *t = in->tensor;
      if (back > t->ndim || t->size[t->ndim - back] == 1) continue;
      if (decided && t->size[t->ndim - back] != size)
        return opd_bad_argument(err, in->name, "shape %s does not broadcast with shape %s of '%s'",
                                opd_shape(t).text, opd_shape(decided->tensor).text, decided->name);
      decided = in;
      size = t->size[t->ndim - back];
    }
    s->size[s->ndim - back] = size;
  }
  return OPD_OK;
}

/* PyTorch casts an input whole, so it is the strides of that copy that count. */
static void choose_strides(const opd_iter *it, const opd_walk *walk, const shape *s,
                           int64_t *stride) {
  if (it->contiguous) {
    (void)opd_layout_of_format(OPD_CONTIGUOUS_FORMAT, s->ndim, s->size, stride, NULL);
    return;
  }
  const opd_tensor *inputs[OPD_MAX_INPUTS];
  opd_tensor cast[OPD_MAX_INPUTS];
  for (int k = 0; k < walk->ninputs; k++) {
    const opd_tensor *t = inputs[k] = walk->in[k].tensor;
    if (t->dtype == walk->in[k].dtype || t->ndim < 2) continue;
    cast[k] = *t;
    opd_layout_like(t, cast[k].stride);
    inputs[k] = &cast[k];
  }
  opd_layout_of_result(inputs, walk->ninputs, s->ndim, s->size, stride);
}

opd_status opd_resize_out(opd_ctx *cx, const opd_tensor *out, int ndim, const int64_t *size,
                          const int64_t *stride, opd_tensor **result) {
  if (has_shape(out, ndim, size)) {
    *result = opd_tensor_retain(out);
    return OPD_OK;
  }
  if (!out->storage->foreign &&
      opd_tensor_view(out, (size_t)ndim, size, stride, out->offset, result, cx->err) == OPD_OK)
    return OPD_OK;
  opd_geometry g = {ndim, out->offset};
  for (int d = 0; d < ndim; d++) g.size[d] = size[d];
  if (stride)
    memcpy(g.stride, stride, (size_t)ndim * sizeof *stride);
  else
    OPD_TRY(opd_layout_of_format(OPD_CONTIGUOUS_FORMAT, ndim, size, g.stride, cx->err));
  return opd_fresh_padded(cx, out->dtype, &g, result);
}

static bool is_an_input(const opd_tensor *t, const opd_walk *walk) {
  for (int k = 0; k < walk->ninputs; k++) {
    if (walk->in[k].tensor == t) return true;
  }
  return false;
}

static const char *name_of(const opd_iter *it, opd_target to) {
  if (!to.is_out) return "self";
  return it->out_name ? it->out_name : "out";
}

/* Checks the argument that is to be written, and resizes it if it may. */
static opd_status accept_given(opd_ctx *cx, const opd_iter *it, const opd_walk *walk,
                               const shape *s, opd_target to) {
  const char *name = name_of(it, to);
  if (it->never_casts ? walk->out.dtype != to.given->dtype
                      : !opd_can_cast(walk->out.dtype, to.given->dtype))
    return opd_bad_argument(cx->err, name, "a result of dtype %s cannot be stored as %s",
                            opd_dtype_name(walk->out.dtype), opd_dtype_name(to.given->dtype));
  OPD_TRY(opd_overlap_refuse_repeats(name, to.given, cx->err));
  if (has_shape(to.given, s->ndim, s->size)) {
    *to.result = opd_tensor_retain(to.given);
  } else if (!to.is_out || is_an_input(to.given, walk)) {
    return opd_bad_argument(cx->err, name, "expected the result's shape %s, got %s",
                            opd_sizes((size_t)s->ndim, s->size).text, opd_shape(to.given).text);
  } else {
    int64_t stride[OPD_MAX_DIMS];
    choose_strides(it, walk, s, stride);
    OPD_TRY(opd_resize_out(cx, to.given, s->ndim, s->size, stride, to.result));
  }
  for (int k = 0; k < walk->ninputs; k++)
    OPD_TRY(refuse_overlap(name, *to.result, &it->in[k], cx->err));
  return OPD_OK;
}

opd_status opd_iter_run(opd_ctx *cx, opd_iter *it, opd_target to) {
  opd_dtype dtype = opd_iter_promote(it);
  opd_walk walk = {it->loops->of[dtype],
                   {it->params[0], it->params[1], it->params[2]},
                   count_inputs(it),
                   {.dtype = it->result_dtype ? it->result_dtype : dtype},
                   .is_slow = it->is_slow};
  if (!walk.loop)
    return opd_bad_argument(cx->err, it->in[0].name, "dtype %s is not supported",
                            opd_dtype_name(dtype));
  for (int k = 0; k < walk.ninputs; k++)
    walk.in[k] = (opd_walk_operand){it->in[k].tensor, it->in[k].dtype ? it->in[k].dtype : dtype};
  shape s;
  OPD_TRY(broadcast(it, walk.ninputs, &s, cx->err));
  if (to.given) {
    OPD_TRY(accept_given(cx, it, &walk, &s, to));
  } else {
    int64_t stride[OPD_MAX_DIMS];
    choose_strides(it, &walk, &s, stride);
    OPD_TRY(opd_tensor_new_strided(cx, walk.out.dtype, cx->device, (size_t)s.ndim, s.size, stride,
                                   to.result));
  }
  if (cx->device == OPD_META) return OPD_OK;
  walk.out.tensor = *to.result;
  return to.given ? write_argument(cx, name_of(it, to), &walk) : opd_walk_run(cx, &walk);
}
