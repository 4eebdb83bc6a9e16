/* matmul.c: the matrix products. Each operator checks its own ranks, and then all are `matmul` with
 * a scale and a bias. */
#include <inttypes.h>

#include "kernels.h"
#include "opd/box.h"
#include "ops/matrices.h"
#include "product.h"

typedef struct {
  const char *name;
  const opd_tensor *tensor;
} argument;

/* alpha * a b + beta * bias, by the rules of `matmul`. */
typedef struct {
  argument a, b;
  argument bias; /* may have no tensor */
  bool transposes_b;
  const opd_value *alpha, *beta; /* NULL for 1 */
} formula;

typedef struct {
  int ndim;
  int64_t size[OPD_MAX_DIMS];
} shape;

/* Fills in the matrices of `p`. A vector is a row on the left and a column on the right. */
static opd_status describe_matrices(const formula *f, opd_product *p, opd_error *err) {
  const opd_tensor *a = f->a.tensor;
  const opd_tensor *b = f->b.tensor;
  bool transposed = f->transposes_b || b->ndim == 1;
  p->m = opd_size_from_end(a, 2);
  p->k = opd_size_from_end(a, 1);
  p->n = opd_size_from_end(b, transposed ? 2 : 1);
  p->a = opd_matrix_of(a);
  p->b = transposed ? opd_matrix_transposed(opd_matrix_of(b)) : opd_matrix_of(b);
  int64_t k = opd_size_from_end(b, transposed ? 1 : 2);
  if (k == p->k) return OPD_OK;
  if (b->ndim == 1)
    return opd_bad_argument(err, f->b.name, "expected length %" PRId64 ", got %" PRId64, p->k, k);
  return opd_bad_argument(
      err, f->b.name, "expected %" PRId64 " %s to match '%s' of shape %s, got shape %s", p->k,
      transposed ? "columns" : "rows", f->a.name, opd_shape(a).text, opd_shape(b).text);
}

/* Fills in the batch of `p`, and the shape of the result. */
static opd_status describe_batch(const formula *f, opd_product *p, shape *result, opd_error *err) {
  const opd_tensor *a = f->a.tensor;
  const opd_tensor *b = f->b.tensor;
  p->batch_ndim = result->ndim = 0;
  for (int back = a->ndim > b->ndim ? a->ndim : b->ndim; back > 2; back--) {
    int64_t size = opd_size_from_end(a, back);
    OPD_TRY(opd_broadcast_batch(f->b.name, b, f->a.name, a, back, &size, err));
    result->size[result->ndim++] = size;
    p->batch[p->batch_ndim++] =
        (opd_product_dim){size, opd_stride_from_end(a, back), opd_stride_from_end(b, back)};
  }
  if (a->ndim > 1) result->size[result->ndim++] = p->m;
  if (b->ndim > 1) result->size[result->ndim++] = p->n;
  return OPD_OK;
}

static opd_status describe_bias(const formula *f, opd_product *p, const shape *result,
                                opd_error *err) {
  const opd_tensor *bias = f->bias.tensor;
  OPD_TRY(opd_expect_dtype(f->bias.name, bias, p->dtype, err));
  bool has_columns = f->b.tensor->ndim > 1;
  bool fits = bias->ndim <= p->batch_ndim + 1 + has_columns; /* a vector counts as a row */
  for (int back = 1; back <= bias->ndim; back++) {
    int64_t size = opd_size_from_end(bias, back);
    fits &= size == 1 || (back <= result->ndim && size == result->size[result->ndim - back]);
  }
  if (!fits)
    return opd_bad_argument(err, f->bias.name, "shape %s does not broadcast to the result's %s",
                            opd_shape(bias).text, opd_sizes(result->ndim, result->size).text);
  p->bias = has_columns ? opd_matrix_of(bias) : opd_matrix_transposed(opd_matrix_of(bias));
  for (int d = 0; d < p->batch_ndim; d++)
    p->batch[d].bias = opd_stride_from_end(bias, p->batch_ndim - d + 1 + has_columns);
  return OPD_OK;
}

/* As in BLAS, a term whose factor is 0 is not read, so its NaNs don't spread. PyTorch makes an
 * exception for a product of 16-bit floats. */
static opd_status describe_factors(const formula *f, opd_product *p, opd_error *err) {
  bool is_float = opd_dtype_is_float(p->dtype);
  opd_dtype type = is_float ? opd_gemm_sum_type(p->dtype) : p->dtype;
  OPD_TRY(opd_scalar_cast("alpha", f->alpha, type, &p->alpha, err));
  OPD_TRY(opd_scalar_cast("beta", f->beta, type, &p->beta, err));
  if (p->alpha.real == 0 && type == p->dtype) p->k = 0;
  if (p->beta.real == 0) p->bias.data = NULL;
  return OPD_OK;
}

static opd_status describe(const formula *f, opd_product *p, shape *result, opd_error *err) {
  p->dtype = f->a.tensor->dtype;
  p->bias = (opd_matrix){0};
  p->alpha = p->beta = (opd_scalar){1, 1};
  OPD_TRY(describe_matrices(f, p, err));
  OPD_TRY(describe_batch(f, p, result, err));
  OPD_TRY(opd_expect_dtype(f->b.name, f->b.tensor, p->dtype, err));
  if (f->bias.tensor) OPD_TRY(describe_bias(f, p, result, err));
  /* PyTorch takes bools where there is nothing to add up. */
  bool adds = p->m && p->n && (f->bias.tensor || (f->a.tensor->numel && f->b.tensor->numel));
  if (adds) OPD_TRY(opd_expect_not_bool(f->a.name, f->a.tensor, err));
  return f->alpha ? describe_factors(f, p, err) : OPD_OK;
}

/* Whether a contiguous copy of an operand costs less than reading it where it lies, given how many
 * times each element is used. */
static bool gains_from_copy(const opd_tensor *t, bool is_awkward, int64_t uses) {
  enum { MANY_USES = 64, SMALL_COPY = 64 << 20 };
  size_t bytes = opd_tensor_bytes(t);
  return is_awkward && uses >= MANY_USES && !opd_tensor_is_contiguous(t) &&
         (bytes <= SMALL_COPY || bytes <= opd_tensor_span(t));
}

static opd_status replace_by_copy(opd_ctx *cx, argument *operand, opd_tensor **copy) {
  const opd_tensor *t = operand->tensor;
  OPD_TRY(opd_tensor_new(cx, t->dtype, (size_t)t->ndim, t->size, copy));
  operand->tensor = *copy;
  return opd_copy(cx, *copy, t);
}

/* The loops gather a scattered matrix again for each block. And many short matrices that share b
 * are one product only if they are contiguous. */
static opd_status copy_awkward(opd_ctx *cx, formula *f, const opd_product *p,
                               opd_tensor *copies[2]) {
  enum { SHORT = 64 };
  int64_t size = (int64_t)opd_dtype_size(p->dtype);
  bool could_fold = f->a.tensor->ndim > 2 && f->b.tensor->ndim == 2 && p->m < SHORT;
  if (gains_from_copy(f->a.tensor, could_fold || opd_matrix_is_scattered(p->a, size), p->n))
    OPD_TRY(replace_by_copy(cx, &f->a, &copies[0]));
  if (gains_from_copy(f->b.tensor, opd_matrix_is_scattered(p->b, size), p->m))
    OPD_TRY(replace_by_copy(cx, &f->b, &copies[1]));
  return OPD_OK;
}

static opd_status evaluate(opd_ctx *cx, formula *f, opd_tensor **out) {
  opd_product product;
  shape result;
  OPD_TRY(describe(f, &product, &result, cx->err));
  OPD_TRY(opd_tensor_new(cx, product.dtype, (size_t)result.ndim, result.size, out));
  if (cx->device == OPD_META || (*out)->numel == 0) return OPD_OK;
  product.out = (*out)->data;
  opd_tensor *copies[2] = {NULL, NULL};
  opd_status status = copy_awkward(cx, f, &product, copies);
  if (status == OPD_OK && (copies[0] || copies[1]))
    status = describe(f, &product, &result, cx->err);
  if (status == OPD_OK) status = opd_product_run(cx, &product);
  opd_tensor_release(copies[0]);
  opd_tensor_release(copies[1]);
  return status;
}

/* For operators that take any rank but 0. */
static opd_status evaluate_any_rank(opd_ctx *cx, formula *f, opd_tensor **out) {
  if (f->a.tensor->ndim > 0 && f->b.tensor->ndim > 0) return evaluate(cx, f, out);
  return opd_bad_argument(cx->err, f->a.tensor->ndim == 0 ? f->a.name : f->b.name,
                          "expected at least 1 dimension, got 0");
}

static opd_status expect_ranks(const formula *f, int a, int b, opd_error *err) {
  OPD_TRY(opd_expect_ndim(f->a.name, f->a.tensor, a, err));
  return opd_expect_ndim(f->b.name, f->b.tensor, b, err);
}

static opd_status mm(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mat2,
                     opd_tensor **out) {
  formula f = {{"self", self}, {"mat2", mat2}};
  OPD_TRY(expect_ranks(&f, 2, 2, cx->err));
  return evaluate(cx, &f, out);
}
OPD_BOX(mm, Tensor, Tensor, RetTensor);

static opd_status addmm(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mat1,
                        const opd_tensor *mat2, const opd_value *beta, const opd_value *alpha,
                        opd_tensor **out) {
  formula f = {{"mat1", mat1}, {"mat2", mat2}, {"self", self}, .alpha = alpha, .beta = beta};
  OPD_TRY(expect_ranks(&f, 2, 2, cx->err));
  return evaluate(cx, &f, out);
}
OPD_BOX(addmm, Tensor, Tensor, Tensor, Scalar, Scalar, RetTensor);

static opd_status bmm(opd_ctx *cx, const opd_tensor *self, const opd_tensor *mat2,
                      opd_tensor **out) {
  formula f = {{"self", self}, {"mat2", mat2}};
  OPD_TRY(expect_ranks(&f, 3, 3, cx->err));
  if (mat2->size[0] != self->size[0])
    return opd_bad_argument(cx->err, "mat2", "expected a batch of %" PRId64 ", got shape %s",
                            self->size[0], opd_shape(mat2).text);
  return evaluate(cx, &f, out);
}
OPD_BOX(bmm, Tensor, Tensor, RetTensor);

static opd_status mv(opd_ctx *cx, const opd_tensor *self, const opd_tensor *vec, opd_tensor **out) {
  formula f = {{"self", self}, {"vec", vec}};
  OPD_TRY(expect_ranks(&f, 2, 1, cx->err));
  return evaluate(cx, &f, out);
}
OPD_BOX(mv, Tensor, Tensor, RetTensor);

static opd_status dot(opd_ctx *cx, const opd_tensor *self, const opd_tensor *tensor,
                      opd_tensor **out) {
  formula f = {{"self", self}, {"tensor", tensor}};
  OPD_TRY(expect_ranks(&f, 1, 1, cx->err));
  return evaluate(cx, &f, out);
}
OPD_BOX(dot, Tensor, Tensor, RetTensor);

static opd_status linear(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                         const opd_tensor *bias, opd_tensor **out) {
  if (weight->ndim > 2)
    return opd_bad_argument(cx->err, "weight", "expected 1 or 2 dimensions, got shape %s",
                            opd_shape(weight).text);
  formula f = {{"input", input}, {"weight", weight}, {"bias", bias}, .transposes_b = true};
  return evaluate_any_rank(cx, &f, out);
}
OPD_BOX(linear, Tensor, Tensor, OptTensor, RetTensor);

static opd_status matmul(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         opd_tensor **out) {
  return evaluate_any_rank(cx, &(formula){{"self", self}, {"other", other}}, out);
}
OPD_BOX(matmul, Tensor, Tensor, RetTensor);

const opd_impl opd_matmul_impls[] = {
    {"aten::mm(Tensor self, Tensor mat2) -> Tensor", "CPU Meta", &mm_kernel},
    {"aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> "
     "Tensor",
     "CPU Meta", &addmm_kernel},
    {"aten::bmm(Tensor self, Tensor mat2) -> Tensor", "CPU Meta", &bmm_kernel},
    {"aten::mv(Tensor self, Tensor vec) -> Tensor", "CPU Meta", &mv_kernel},
    {"aten::dot(Tensor self, Tensor tensor) -> Tensor", "CPU Meta", &dot_kernel},
    {"aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", "CPU Meta",
     &linear_kernel},
    {"aten::matmul(Tensor self, Tensor other) -> Tensor", "CPU Meta", &matmul_kernel},
    {0},
};
