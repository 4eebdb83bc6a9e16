/* scatter.c: operators that update the elements that an index or a mask chooses. */
#include <inttypes.h>
#include <math.h>

#include "fresh.h"
#include "iter.h"
#include "ops/indexing.h"

/* A tensor with no dimensions that holds a Scalar, which must fit the dtype. */
static opd_status new_scalar(opd_ctx *cx, const char *name, const opd_value *value, opd_dtype dtype,
                             opd_tensor **out) {
  opd_scalar cast;
  OPD_TRY(opd_scalar_cast(name, value, dtype, &cast, cx->err));
  OPD_TRY(opd_tensor_new(cx, dtype, 0, NULL, out));
  return opd_fill(
      cx, *out,
      opd_dtype_is_float(dtype) ? opd_value_float(cast.real) : opd_value_int(cast.integer));
}

static opd_status scatter_scalar(opd_ctx *cx, const opd_selection *s, const opd_tensor *table,
                                 opd_value value, opd_update update) {
  OPD_TEMPORARY opd_tensor *element = NULL;
  OPD_TRY(new_scalar(cx, "value", &value, table->dtype, &element));
  return opd_scatter(cx, s, table, element, update);
}

/* From `body(cx, self, ...)`, which writes to `self`, defines body_new_kernel, which runs it on a
 * contiguous copy, and body_self_kernel. The lists are of what follows `self`, each in parentheses.
 */
#define UNWRAP(...) __VA_ARGS__
#define FORMS(body, parameters, arguments, kinds)                                      \
  static opd_status body##_new(opd_ctx *cx, const opd_tensor *self, UNWRAP parameters, \
                               opd_tensor **out) {                                     \
    OPD_TRY(opd_packed_copy(cx, self, self->dtype, out));                              \
    return body(cx, *out, UNWRAP arguments);                                           \
  }                                                                                    \
  static opd_status body##_self(opd_ctx *cx, opd_tensor *self, UNWRAP parameters,      \
                                opd_tensor **out) {                                    \
    OPD_TRY(opd_overlap_refuse_repeats("self", self, cx->err));                        \
    *out = opd_tensor_retain(self);                                                    \
    return body(cx, self, UNWRAP arguments);                                           \
  }                                                                                    \
  OPD_BOX(body##_new, Tensor, UNWRAP kinds, RetTensor);                                \
  OPD_BOX(body##_self, MutTensor, UNWRAP kinds, RetTensor)

/* One element for each index. */

typedef struct {
  const char *name;
  opd_update update;
  bool is_mean;
} reduction;

/* The value that an update leaves no trace of. */
static opd_value identity(opd_update update, opd_dtype dtype) {
  if (update == OPD_ADD_TO || update == OPD_MULTIPLY) return opd_value_int(update == OPD_MULTIPLY);
  bool is_highest = update == OPD_KEEP_LEAST;
  if (opd_dtype_is_float(dtype)) return opd_value_float(is_highest ? INFINITY : -INFINITY);
  if (dtype == OPD_BOOL || dtype == OPD_U8) return opd_value_int(is_highest ? UINT8_MAX : 0);
  int64_t highest = INT64_MAX >> (64 - 8 * opd_dtype_size(dtype));
  return opd_value_int(is_highest ? highest : -highest - 1);
}

static opd_status divide_by_counts(opd_ctx *cx, const opd_selection *s, opd_tensor *self,
                                   bool include_self) {
  OPD_TEMPORARY opd_tensor *counts = NULL;
  OPD_TEMPORARY opd_tensor *result = NULL;
  OPD_TRY(opd_tensor_new_strided(cx, OPD_I64, cx->device, (size_t)self->ndim, self->size,
                                 self->stride, &counts));
  OPD_TRY(opd_fill(cx, counts, opd_value_int(1)));
  if (!include_self) OPD_TRY(scatter_scalar(cx, s, counts, opd_value_int(0), OPD_REPLACE));
  OPD_TRY(scatter_scalar(cx, s, counts, opd_value_int(1), OPD_ADD_TO));
  opd_iter it = {
      &opd_cpu_division->floor_div, {{"self", self}, {"index", counts}}, .dtype = OPD_I64};
  if (opd_dtype_is_float(self->dtype)) {
    it.loops = &opd_cpu_division->div;
    it.dtype = self->dtype == OPD_F64 ? OPD_F64 : OPD_F32;
  }
  return opd_iter_run(cx, &it, opd_to_self(self, &result));
}

/* Takes either `src` or `value`. */
static opd_status scatter_elements(opd_ctx *cx, opd_tensor *self, int64_t dim,
                                   const opd_tensor *index, const opd_tensor *src,
                                   const opd_value *value, reduction how, bool include_self) {
  opd_tensor room[2];
  opd_axis axis = {"index", opd_at_least_1d(self, &room[0])};
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &axis.dim, cx->err));
  if (src) OPD_TRY(opd_expect_dtype("src", src, self->dtype, cx->err));
  if (index->numel == 0) return OPD_OK;
  index = opd_at_least_1d(index, &room[1]);
  OPD_TRY(opd_expect_index("index", index, cx->err));
  OPD_TRY(opd_expect_index_within(index, "self", axis.table, axis.dim, cx->err));
  opd_tensor used = {0}; /* the corner of `src` that has the shape of `index` */
  if (src) {
    opd_tensor vector;
    used = *opd_at_least_1d(src, &vector);
    OPD_TRY(opd_expect_index_within(index, "src", &used, -1, cx->err));
    memcpy(used.size, index->size, (size_t)index->ndim * sizeof *used.size);
    used.numel = index->numel;
  }
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(opd_offsets_of_index(cx, axis, index, &offsets));
  opd_selection s;
  opd_select_elements(axis.table, axis.dim, offsets, &s);
  if (value) return scatter_scalar(cx, &s, self, *value, how.update);
  OPD_TEMPORARY opd_tensor *snapshot = NULL;
  if (!include_self) {
    if (opd_overlap_between(self, &used) != OPD_APART)
      OPD_TRY(opd_packed_copy(cx, &used, used.dtype, &snapshot));
    OPD_TRY(scatter_scalar(cx, &s, self, identity(how.update, self->dtype), OPD_REPLACE));
  }
  OPD_TRY(opd_scatter(cx, &s, self, snapshot ? snapshot : &used, how.update));
  return how.is_mean ? divide_by_counts(cx, &s, self, include_self) : OPD_OK;
}

#define INDEXED int64_t dim, const opd_tensor *index

static opd_status scatter_src(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_tensor *src) {
  return scatter_elements(cx, self, dim, index, src, NULL, (reduction){0}, true);
}
FORMS(scatter_src, (INDEXED, const opd_tensor *src), (dim, index, src), (Int, Tensor, Tensor));

static opd_status scatter_value(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_value *value) {
  return scatter_elements(cx, self, dim, index, NULL, value, (reduction){0}, true);
}
FORMS(scatter_value, (INDEXED, const opd_value *value), (dim, index, value), (Int, Tensor, Scalar));

static opd_status scatter_add(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_tensor *src) {
  return scatter_elements(cx, self, dim, index, src, NULL, (reduction){.update = OPD_ADD_TO}, true);
}
FORMS(scatter_add, (INDEXED, const opd_tensor *src), (dim, index, src), (Int, Tensor, Tensor));

static opd_status scatter_reduce(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_tensor *src,
                                 const char *reduce, bool include_self) {
  static const reduction known[] = {{"sum", OPD_ADD_TO},        {"prod", OPD_MULTIPLY},
                                    {"mean", OPD_ADD_TO, true}, {"amax", OPD_KEEP_MOST},
                                    {"amin", OPD_KEEP_LEAST},   {"max", OPD_KEEP_MOST},
                                    {"min", OPD_KEEP_LEAST},    {0}};
  const reduction *how = known;
  while (how->name && strcmp(how->name, reduce) != 0) how++;
  if (!how->name)
    return opd_bad_argument(cx->err, "reduce",
                            "expected 'sum', 'prod', 'mean', 'amax' or 'amin', got '%s'", reduce);
  if (how->is_mean) OPD_TRY(opd_expect_not_bool("self", self, cx->err));
  return scatter_elements(cx, self, dim, index, src, NULL, *how, include_self);
}
FORMS(scatter_reduce, (INDEXED, const opd_tensor *src, const char *reduce, bool include_self),
      (dim, index, src, reduce, include_self), (Int, Tensor, Tensor, Str, Bool));

/* One slice for each index. */

static opd_status scatter_slices(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_tensor *source,
                                 opd_update update) {
  opd_tensor room[3];
  opd_axis axis = {"index", opd_at_least_1d(self, &room[0])};
  OPD_TRY(opd_wrap_dim("dim", dim, self->ndim, &axis.dim, cx->err));
  OPD_TRY(opd_expect_index_vector(index, cx->err));
  axis.is_idle = self->numel == 0 && axis.table->size[axis.dim] > 0;
  OPD_TRY(opd_expect_dtype("source", source, self->dtype, cx->err));
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TRY(opd_offsets_of_index(cx, axis, opd_at_least_1d(index, &room[1]), &offsets));
  opd_selection s;
  opd_select_slices(axis.table, axis.dim, 1, offsets, &s);
  const opd_tensor *slices = opd_at_least_1d(source, &room[2]);
  OPD_TRY(opd_expect_sizes("source", slices, (size_t)s.ndim, s.size, cx->err));
  return opd_scatter(cx, &s, self, slices, update);
}

static opd_status index_copy(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_tensor *source) {
  OPD_TRY(opd_expect_dtype("index", index, OPD_I64, cx->err));
  return scatter_slices(cx, self, dim, index, source, OPD_REPLACE);
}
FORMS(index_copy, (INDEXED, const opd_tensor *source), (dim, index, source), (Int, Tensor, Tensor));

static opd_status index_add(opd_ctx *cx, opd_tensor *self, INDEXED, const opd_tensor *source,
                            const opd_value *alpha) {
  if ((self->ndim == 0) != (source->ndim == 0))
    return opd_expect_ndim("source", source, self->ndim, cx->err);
  OPD_TEMPORARY opd_tensor *factor = NULL;
  OPD_TEMPORARY opd_tensor *scaled = NULL;
  if (opd_value_number(alpha) != 1) {
    OPD_TRY(new_scalar(cx, "alpha", alpha, source->dtype, &factor));
    opd_iter it = {&opd_cpu_binary->mul, {{"source", source}, {"alpha", factor}}};
    OPD_TRY(opd_iter_run(cx, &it, opd_to_new(&scaled)));
  }
  return scatter_slices(cx, self, dim, index, scaled ? scaled : source, OPD_ADD_TO);
}
FORMS(index_add, (INDEXED, const opd_tensor *source, const opd_value *alpha),
      (dim, index, source, alpha), (Int, Tensor, Tensor, Scalar));

/* One element for each true. */

/* `mask` has the shape of `self`. */
static opd_status scatter_masked(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mask,
                                 const opd_tensor *source) {
  OPD_TRY(opd_expect_dtype("source", source, self->dtype, cx->err));
  if (cx->device == OPD_META) return OPD_OK;
  OPD_TEMPORARY opd_tensor *offsets = NULL;
  OPD_TEMPORARY opd_tensor *values = NULL;
  OPD_TRY(opd_offsets_of_mask(cx, "mask", mask, self->stride, &offsets));
  if (offsets->numel > source->numel)
    return opd_bad_argument(cx->err, "source",
                            "has %" PRId64 " elements, too few for the %" PRId64
                            " that the mask chooses",
                            source->numel, offsets->numel);
  if (offsets->numel == 0) return OPD_OK;
  OPD_TRY(opd_tensor_new(cx, self->dtype, 1, &offsets->numel, &values));
  OPD_TRY(opd_copy_range(cx, source, 0, values, true));
  opd_selection s;
  opd_select_slices(self, 0, self->ndim, offsets, &s);
  return opd_scatter(cx, &s, self, values, OPD_REPLACE);
}

static opd_status masked_scatter_new(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mask,
                                     const opd_tensor *source, opd_tensor **out) {
  OPD_TEMPORARY opd_tensor *table = NULL;
  OPD_TEMPORARY opd_tensor *chosen = NULL;
  OPD_TRY(opd_broadcast_with_mask(cx, self, mask, &table, &chosen));
  OPD_TRY(opd_packed_copy(cx, table, self->dtype, out));
  return scatter_masked(cx, *out, chosen, source);
}
OPD_BOX(masked_scatter_new, Tensor, Tensor, Tensor, RetTensor);

static opd_status masked_scatter_self(opd_ctx *cx, opd_tensor *self, const opd_tensor *mask,
                                      const opd_tensor *source, opd_tensor **out) {
  OPD_TEMPORARY opd_tensor *table = NULL;
  OPD_TEMPORARY opd_tensor *chosen = NULL;
  OPD_TRY(opd_overlap_refuse_repeats("self", self, cx->err));
  OPD_TRY(opd_broadcast_with_mask(cx, self, mask, &table, &chosen));
  if (table->ndim != self->ndim ||
      memcmp(table->size, self->size, (size_t)self->ndim * sizeof *self->size) != 0)
    return opd_bad_argument(cx->err, "mask", "shape %s does not broadcast to %s",
                            opd_shape(mask).text, opd_shape(self).text);
  *out = opd_tensor_retain(self);
  return scatter_masked(cx, self, chosen, source);
}
OPD_BOX(masked_scatter_self, MutTensor, Tensor, Tensor, RetTensor);

const opd_impl opd_scatter_impls[] = {
    OPD_UPDATE_ROWS("scatter", ".src", "int dim, Tensor index, Tensor src", scatter_src),
    OPD_UPDATE_ROWS("scatter", ".value", "int dim, Tensor index, Scalar value", scatter_value),
    OPD_UPDATE_ROWS("scatter_add", "", "int dim, Tensor index, Tensor src", scatter_add),
    OPD_UPDATE_ROWS("scatter_reduce", ".two",
                    "int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True",
                    scatter_reduce),
    OPD_UPDATE_ROWS("index_copy", "", "int dim, Tensor index, Tensor source", index_copy),
    OPD_UPDATE_ROWS("index_add", "", "int dim, Tensor index, Tensor source, *, Scalar alpha=1",
                    index_add),
    OPD_UPDATE_ROWS("masked_scatter", "", "Tensor mask, Tensor source", masked_scatter),
    {0},
};
