/* attention.c: scaled dot-product attention. PyTorch's general operator chooses between a fused
 * kernel and a composite. Here one kernel serves both, and that choice shows only in the result's
 * strides. */
#include <inttypes.h>
#include <math.h>

#include "attend.h"
#include "layout.h"
#include "opd/box.h"
#include "ops/matrices.h"

typedef struct {
  const opd_tensor *query, *key, *value, *mask; /* the last may be NULL */
  double dropout_p;
  bool is_causal;
  const double *scale;
  bool groups_heads;
} arguments;

typedef struct {
  int ndim;
  int64_t size[OPD_MAX_DIMS];
} shape;

/* Dimensions, counted from the end. */
enum { COLUMNS = 1, POSITIONS = 2, HEADS = 3 };

/* The bytes between the elements of a row. A row of one is as good as contiguous. */
static int64_t step_of(const opd_tensor *t) {
  if (opd_size_from_end(t, COLUMNS) <= 1) return (int64_t)opd_dtype_size(t->dtype);
  return opd_stride_from_end(t, COLUMNS);
}

static opd_status check_operand(const char *name, const opd_tensor *t, opd_dtype dtype,
                                opd_error *err) {
  OPD_TRY(opd_expect_dtype(name, t, dtype, err));
  OPD_TRY(opd_expect_matrices(name, t, err));
  if (opd_size_from_end(t, COLUMNS) > OPD_ATTENTION_MAX_HEAD)
    return opd_bad_argument(err, name, "a head may have at most %d elements, got shape %s",
                            OPD_ATTENTION_MAX_HEAD, opd_shape(t).text);
  return OPD_OK;
}

static opd_status check_operands(const arguments *a, opd_error *err) {
  opd_dtype dtype = a->query->dtype;
  OPD_TRY(opd_expect_float("query", a->query, err));
  OPD_TRY(check_operand("query", a->query, dtype, err));
  OPD_TRY(check_operand("key", a->key, dtype, err));
  OPD_TRY(check_operand("value", a->value, dtype, err));
  if (a->mask && a->mask->dtype != OPD_BOOL && a->mask->dtype != OPD_F32)
    OPD_TRY(opd_expect_dtype("attn_mask", a->mask, dtype, err));
  return OPD_OK;
}

/* Makes `batch` the broadcast of itself and the batch of `t`, which is a key or a value. */
static opd_status join_batch(const arguments *a, const char *name, const opd_tensor *t,
                             shape *batch, opd_error *err) {
  if (a->groups_heads && (t->ndim < HEADS || a->query->ndim < HEADS))
    return opd_bad_argument(err, t->ndim < HEADS ? name : "query",
                            "expected a dimension of heads, since enable_gqa is set");
  shape joined = {(int)opd_max(batch->ndim, t->ndim)};
  for (int back = HEADS; back <= joined.ndim; back++) {
    int64_t ours = back <= batch->ndim ? batch->size[batch->ndim - back] : 1;
    int64_t theirs = opd_size_from_end(t, back);
    if (back != HEADS || !a->groups_heads || theirs == ours)
      OPD_TRY(opd_broadcast_batch(name, t, "query", a->query, back, &ours, err));
    else if (theirs == 0 || ours % theirs != 0)
      return opd_bad_argument(err, name,
                              "its %" PRId64 " heads do not divide the %" PRId64 " of 'query'",
                              theirs, ours);
    joined.size[joined.ndim - back] = ours;
  }
  *batch = joined;
  return OPD_OK;
}

static void set_matrix(shape *s, int64_t rows, int64_t columns) {
  s->size[s->ndim - POSITIONS] = rows;
  s->size[s->ndim - COLUMNS] = columns;
}

static shape shape_of(const opd_tensor *t) {
  shape s = {t->ndim};
  memcpy(s.size, t->size, (size_t)t->ndim * sizeof *s.size);
  return s;
}

static opd_status check_mask(const opd_tensor *mask, const shape *scores, opd_error *err) {
  bool fits = mask->ndim <= scores->ndim;
  for (int back = 1; fits && back <= mask->ndim; back++) {
    int64_t size = opd_size_from_end(mask, back);
    fits = size == 1 || size == scores->size[scores->ndim - back];
  }
  if (fits) return OPD_OK;
  return opd_bad_argument(err, "attn_mask", "shape %s does not broadcast to the scores' %s",
                          opd_shape(mask).text, opd_sizes(scores->ndim, scores->size).text);
}

static opd_status find_shape(const arguments *a, shape *result, opd_error *err) {
  int64_t queries = opd_size_from_end(a->query, POSITIONS);
  int64_t keys = opd_size_from_end(a->key, POSITIONS);
  if (opd_size_from_end(a->key, COLUMNS) != opd_size_from_end(a->query, COLUMNS))
    return opd_bad_argument(err, "key",
                            "expected the last size of 'query' of shape %s, got shape %s",
                            opd_shape(a->query).text, opd_shape(a->key).text);
  if (opd_size_from_end(a->value, POSITIONS) != keys)
    return opd_bad_argument(err, "value",
                            "expected a row for each of %" PRId64 " keys, got shape %s", keys,
                            opd_shape(a->value).text);
  *result = shape_of(a->query);
  OPD_TRY(join_batch(a, "key", a->key, result, err));
  set_matrix(result, queries, keys);
  if (a->mask) OPD_TRY(check_mask(a->mask, result, err));
  OPD_TRY(join_batch(a, "value", a->value, result, err));
  set_matrix(result, queries, opd_size_from_end(a->value, COLUMNS));
  return OPD_OK;
}

static opd_attention_dim describe_dim(const arguments *a, const opd_tensor *out,
                                      const opd_tensor *logsumexp, int back) {
  int64_t size = opd_size_from_end(out, back);
  return (opd_attention_dim){
      .size = size,
      .query = opd_stride_from_end(a->query, back),
      .mask = opd_stride_from_end(a->mask, back),
      .out = opd_stride_from_end(out, back),
      .logsumexp = opd_stride_from_end(logsumexp, back - 1),
      .key = opd_stride_from_end(a->key, back),
      .value = opd_stride_from_end(a->value, back),
      .key_repeats = back == HEADS ? size / opd_max(opd_size_from_end(a->key, back), 1) : 1,
      .value_repeats = back == HEADS ? size / opd_max(opd_size_from_end(a->value, back), 1) : 1,
  };
}

/* A tensor with no elements may have no address, and the loops add to it. */
static const char *data_of(const opd_tensor *t) { return t->numel ? t->data : ""; }

static opd_status compute(opd_ctx *cx, const arguments *a, opd_tensor *out, opd_tensor *logsumexp) {
  if (cx->device == OPD_META || out->numel == 0) return OPD_OK;
  int64_t depth = opd_size_from_end(a->query, COLUMNS);
  opd_attention attention = {
      .form = {.dtype = out->dtype,
               .mask_dtype = a->mask ? a->mask->dtype : 0,
               .key_count = opd_size_from_end(a->key, POSITIONS),
               .depth = depth,
               .width = opd_size_from_end(out, COLUMNS),
               .query_step = step_of(a->query),
               .mask_step = opd_stride_from_end(a->mask, COLUMNS),
               .out_step = step_of(out),
               .scale = a->scale ? *a->scale : 1 / sqrt((double)opd_max(depth, 1)),
               .is_causal = a->is_causal,
               .dropout = a->dropout_p,
               .first_out = out->data},
      .first = {data_of(a->query), a->mask ? data_of(a->mask) : NULL, out->data,
                logsumexp ? logsumexp->data : NULL},
      .keys = {data_of(a->key), opd_stride_from_end(a->key, POSITIONS), step_of(a->key)},
      .values = {data_of(a->value), opd_stride_from_end(a->value, POSITIONS), step_of(a->value)},
      .positions = describe_dim(a, out, logsumexp, POSITIONS),
  };
  for (int back = (int)opd_max(out->ndim, HEADS); back >= HEADS; back--)
    attention.batch[attention.batch_ndim++] = describe_dim(a, out, logsumexp, back);
  if (a->dropout_p > 0) OPD_TRY(opd_ctx_reserve(cx, &attention.form.series));
  return opd_attend(cx, &attention);
}

static opd_status new_like_query(opd_ctx *cx, const opd_tensor *query, opd_tensor **out) {
  int64_t stride[OPD_MAX_DIMS];
  opd_layout_like(query, stride);
  return opd_tensor_new_strided(cx, query->dtype, cx->device, query->ndim, query->size, stride,
                                out);
}

/* Whether PyTorch would choose its fused kernel, whose result is laid out as the query is. */
static bool is_fused_in_pytorch(const arguments *a) {
  const opd_tensor *q = a->query;
  const opd_tensor *operands[] = {q, a->key, a->value};
  if (a->dropout_p > 0 || (q->ndim != 3 && q->ndim != 4)) return false;
  for (int i = 0; i < 3; i++) {
    const opd_tensor *t = operands[i];
    if (t->ndim != q->ndim || t->numel == 0 || t->stride[t->ndim - 1] != 1) return false;
    if (opd_size_from_end(t, COLUMNS) != opd_size_from_end(q, COLUMNS)) return false;
    if (opd_size_from_end(t, HEADS + 1) != opd_size_from_end(q, HEADS + 1)) return false;
  }
  int64_t heads = opd_size_from_end(a->key, HEADS);
  if (heads != opd_size_from_end(a->value, HEADS)) return false;
  if (!a->groups_heads && heads != 1 && heads != opd_size_from_end(q, HEADS)) return false;
  return !a->mask || a->mask->ndim == 2 || a->mask->ndim == q->ndim;
}

static opd_status attention(opd_ctx *cx, const opd_tensor *query, const opd_tensor *key,
                            const opd_tensor *value, const opd_tensor *mask, double dropout_p,
                            bool is_causal, const double *scale, bool enable_gqa,
                            opd_tensor **out) {
  arguments a = {query, key, value, mask, dropout_p, is_causal, scale, enable_gqa};
  OPD_TRY(check_operands(&a, cx->err));
  if (!(dropout_p >= 0 && dropout_p <= 1))
    return opd_bad_argument(cx->err, "dropout_p", "expected a probability, got %g", dropout_p);
  if (mask && is_causal)
    return opd_bad_argument(cx->err, "attn_mask", "must be None when is_causal is set");
  shape result;
  OPD_TRY(find_shape(&a, &result, cx->err));
  if (is_fused_in_pytorch(&a))
    OPD_TRY(new_like_query(cx, query, out));
  else
    OPD_TRY(opd_tensor_new(cx, query->dtype, result.ndim, result.size, out));
  return compute(cx, &a, *out, NULL);
}
OPD_BOX(attention, Tensor, Tensor, Tensor, OptTensor, Float, Bool, OptFloat, Bool, RetTensor);

static opd_status check_flash(const arguments *a, opd_error *err) {
  OPD_TRY(opd_expect_ndim("query", a->query, 4, err));
  OPD_TRY(opd_expect_ndim("key", a->key, 4, err));
  OPD_TRY(opd_expect_ndim("value", a->value, 4, err));
  OPD_TRY(check_operands(a, err));
  if (a->dropout_p != 0)
    return opd_bad_argument(err, "dropout_p", "must be 0, got %g", a->dropout_p);
  if (a->mask) OPD_TRY(opd_expect_not_bool("attn_mask", a->mask, err));
  if (a->mask && a->mask->ndim != 2) OPD_TRY(opd_expect_ndim("attn_mask", a->mask, 4, err));
  shape result;
  OPD_TRY(find_shape(a, &result, err));
  if (memcmp(result.size, a->query->size, 4 * sizeof *result.size) == 0) return OPD_OK;
  return opd_bad_argument(err, "query", "expected the result's shape %s, got %s",
                          opd_sizes(4, result.size).text, opd_shape(a->query).text);
}

static opd_status flash(opd_ctx *cx, const opd_tensor *query, const opd_tensor *key,
                        const opd_tensor *value, double dropout_p, bool is_causal,
                        const opd_tensor *mask, const double *scale, opd_tensor **out,
                        opd_tensor **logsumexp) {
  arguments a = {query, key, value, mask, dropout_p, is_causal, scale, true};
  OPD_TRY(check_flash(&a, cx->err));
  if (query->size[3] == 0)
    return opd_bad_argument(cx->err, "query", "a head needs at least one element");
  OPD_TRY(new_like_query(cx, query, out));
  int64_t heads = opd_max(query->size[1], 1);
  int64_t stride[] = {(int64_t)((uint64_t)heads * (uint64_t)query->size[2]), 1, heads};
  OPD_TRY(opd_tensor_new_strided(cx, opd_gemm_sum_type(query->dtype), cx->device, 3, query->size,
                                 stride, logsumexp));
  return compute(cx, &a, *out, *logsumexp);
}
OPD_BOX(flash, Tensor, Tensor, Tensor, Float, Bool, OptTensor, OptFloat, RetTensor, RetTensor);

const opd_impl opd_attention_impls[] = {
    {"aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? "
     "attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, bool "
     "enable_gqa=False) -> Tensor",
     "CPU Meta", &attention_kernel},
    {"aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, "
     "float dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> "
     "(Tensor output, Tensor logsumexp)",
     "CPU Meta", &flash_kernel},
    {0},
};
