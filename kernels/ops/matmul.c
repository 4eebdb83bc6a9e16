/* matmul.c: the matrix products. Each operator checks its own ranks, and then all are `matmul` with
 * a scale and a bias. */
#include <inttypes.h>

#include "kernels.h"
#include "ops/forms.h"
#include "ops/matmul_steps.h"
#include "ops/matrices.h"
#include "overlap.h"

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
  const opd_product_step *steps;
  size_t step_count;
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
  p->b_source = f->b.tensor;
  p->steps = f->steps;
  p->step_count = f->step_count;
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

/* `out` is contiguous, not empty, and apart from the operands. */
static opd_status compute(opd_ctx *cx, formula *f, opd_product *p, const opd_tensor *out) {
  p->out = out->data;
  shape result;
  opd_tensor *copies[2] = {NULL, NULL};
  opd_status status = copy_awkward(cx, f, p, copies);
  if (status == OPD_OK && (copies[0] || copies[1])) status = describe(f, p, &result, cx->err);
  if (status == OPD_OK) status = opd_product_run(cx, p);
  opd_tensor_release(copies[0]);
  opd_tensor_release(copies[1]);
  return status;
}

/* Checks the argument that is to be written, and resizes it if it may. */
static opd_status accept_given(opd_ctx *cx, opd_dtype dtype, const shape *s, opd_target to) {
  const char *name = to.is_out ? "out" : "self";
  OPD_TRY(opd_expect_dtype(name, to.given, dtype, cx->err));
  OPD_TRY(opd_overlap_refuse_repeats(name, to.given, cx->err));
  bool fits = to.given->ndim == s->ndim &&
              memcmp(to.given->size, s->size, (size_t)s->ndim * sizeof *s->size) == 0;
  if (!fits && !to.is_out)
    return opd_bad_argument(cx->err, name, "expected the result's shape %s, got %s",
                            opd_sizes(s->ndim, s->size).text, opd_shape(to.given).text);
  return opd_resize_out(cx, to.given, s->ndim, s->size, NULL, to.result);
}

static bool can_write_directly(const formula *f, const opd_tensor *out) {
  return opd_tensor_is_contiguous(out) && opd_overlap_between(out, f->a.tensor) == OPD_APART &&
         opd_overlap_between(out, f->b.tensor) == OPD_APART &&
         (!f->bias.tensor || opd_overlap_between(out, f->bias.tensor) == OPD_APART);
}

static opd_status evaluate(opd_ctx *cx, formula *f, opd_target to) {
  opd_product p;
  shape s;
  OPD_TRY(describe(f, &p, &s, cx->err));
  OPD_TRY(to.given ? accept_given(cx, p.dtype, &s, to)
                   : opd_tensor_new(cx, p.dtype, (size_t)s.ndim, s.size, to.result));
  opd_tensor *out = *to.result;
  if (cx->device == OPD_META || out->numel == 0) return OPD_OK;
  if (!to.given || can_write_directly(f, out)) return compute(cx, f, &p, out);
  opd_tensor *staged;
  OPD_TRY(opd_tensor_new(cx, p.dtype, (size_t)s.ndim, s.size, &staged));
  opd_status status = compute(cx, f, &p, staged);
  if (status == OPD_OK) status = opd_copy(cx, out, staged);
  opd_tensor_release(staged);
  return status;
}

/* For operators that take any rank but 0. */
static opd_status evaluate_any_rank(opd_ctx *cx, formula *f, opd_target to) {
  if (f->a.tensor->ndim > 0 && f->b.tensor->ndim > 0) return evaluate(cx, f, to);
  return opd_bad_argument(cx->err, f->a.tensor->ndim == 0 ? f->a.name : f->b.name,
                          "expected at least 1 dimension, got 0");
}

/* For those that take these very ranks. Their batches don't broadcast. */
static opd_status evaluate_ranks(opd_ctx *cx, formula *f, int a, int b, opd_target to) {
  OPD_TRY(opd_expect_ndim(f->a.name, f->a.tensor, a, cx->err));
  OPD_TRY(opd_expect_ndim(f->b.name, f->b.tensor, b, cx->err));
  if (a == 3 && f->b.tensor->size[0] != f->a.tensor->size[0])
    return opd_bad_argument(cx->err, f->b.name, "expected a batch of %" PRId64 ", got shape %s",
                            f->a.tensor->size[0], opd_shape(f->b.tensor).text);
  return evaluate(cx, f, to);
}

#define PRODUCT(name, right, a_rank, b_rank)                                                     \
  static opd_status name(opd_ctx *cx, const opd_tensor *a, const opd_tensor *b, opd_target to) { \
    return evaluate_ranks(cx, &(formula){{"self", a}, {right, b}}, a_rank, b_rank, to);          \
  }                                                                                              \
  OPD_FORMS(name, Tensor, Tensor)
PRODUCT(dot, "tensor", 1, 1);
PRODUCT(mv, "vec", 2, 1);
PRODUCT(mm, "mat2", 2, 2);
PRODUCT(bmm, "mat2", 3, 3);

#define ADDED_PRODUCT(name, left, right, a_rank, b_rank)                                     \
  static opd_status name(opd_ctx *cx, const opd_tensor *self, const opd_tensor *a,           \
                         const opd_tensor *b, const opd_value *beta, const opd_value *alpha, \
                         opd_target to) {                                                    \
    formula f = {{left, a}, {right, b}, {"self", self}, .alpha = alpha, .beta = beta};       \
    return evaluate_ranks(cx, &f, a_rank, b_rank, to);                                       \
  }                                                                                          \
  OPD_FORMS(name, Tensor, Tensor, Tensor, Scalar, Scalar)
ADDED_PRODUCT(addmv, "mat", "vec", 2, 1);
ADDED_PRODUCT(addmm, "mat1", "mat2", 2, 2);
ADDED_PRODUCT(baddbmm, "batch1", "batch2", 3, 3);

static opd_status linear(opd_ctx *cx, const opd_tensor *input, const opd_tensor *weight,
                         const opd_tensor *bias, opd_target to) {
  if (weight->ndim > 2)
    return opd_bad_argument(cx->err, "weight", "expected 1 or 2 dimensions, got shape %s",
                            opd_shape(weight).text);
  formula f = {{"input", input}, {"weight", weight}, {"bias", bias}, .transposes_b = true};
  return evaluate_any_rank(cx, &f, to);
}
OPD_FORMS(linear, Tensor, Tensor, OptTensor);

static opd_status matmul(opd_ctx *cx, const opd_tensor *self, const opd_tensor *other,
                         opd_target to) {
  return evaluate_any_rank(cx, &(formula){{"self", self}, {"other", other}}, to);
}
OPD_FORMS(matmul, Tensor, Tensor);

/* The formula of a chain's first call. False if its ranks are wrong. */
static bool formula_of(const opd_stage *stage, formula *f) {
  const opd_value *args = stage->args;
  if (opd_stage_calls(stage, "aten::addmm")) {
    *f = (formula){{"mat1", args[1].tensor},
                   {"mat2", args[2].tensor},
                   {"self", args[0].tensor},
                   .alpha = &args[4],
                   .beta = &args[3]};
  } else {
    *f = (formula){{"self", args[0].tensor}, {"other", args[1].tensor}};
  }
  if (opd_stage_calls(stage, "aten::linear")) {
    f->transposes_b = true;
    f->bias = (argument){"bias", opd_stage_tensor(stage, 2)};
  } else if (!opd_stage_calls(stage, "aten::matmul")) {
    return f->a.tensor->ndim == 2 && f->b.tensor->ndim == 2;
  }
  return f->a.tensor->ndim > 0 && f->b.tensor->ndim == 2;
}

opd_status opd_fuse_product(opd_ctx *cx, const opd_stage *stages, size_t count, size_t *taken,
                            opd_tensor **out) {
  formula f;
  opd_product p;
  shape s;
  opd_error ignored;
  if (!formula_of(stages, &f) || describe(&f, &p, &s, &ignored) != OPD_OK) return OPD_OK;
  opd_product_step steps[OPD_MAX_STAGES];
  f.steps = steps;
  while (f.step_count + 1 < count && opd_product_step_of(&stages[f.step_count + 1], p.dtype, s.ndim,
                                                         s.size, &steps[f.step_count]))
    f.step_count++;
  if (f.step_count == 0) return OPD_OK;
  *taken = f.step_count + 1;
  return evaluate(cx, &f, opd_to_new(out));
}

#define PRODUCT_ROWS(name, rest) \
  OPD_NEW_ROW(name, #name, "", rest), OPD_OUT_ROW(name, #name, ".out", rest ", *")
#define ADDED_ROWS(name, rest) \
  OPD_KEYWORD_ROWS(name, #name, "", ".out", rest ", *, Scalar beta=1, Scalar alpha=1")

const opd_impl opd_matmul_impls[] = {
    PRODUCT_ROWS(dot, ", Tensor tensor"),
    PRODUCT_ROWS(mv, ", Tensor vec"),
    PRODUCT_ROWS(mm, ", Tensor mat2"),
    PRODUCT_ROWS(bmm, ", Tensor mat2"),
    PRODUCT_ROWS(matmul, ", Tensor other"),
    ADDED_ROWS(addmv, ", Tensor mat, Tensor vec"),
    ADDED_ROWS(addmm, ", Tensor mat1, Tensor mat2"),
    ADDED_ROWS(baddbmm, ", Tensor batch1, Tensor batch2"),
    {"aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", "CPU Meta",
     &linear_forms[OPD_NEW_FORM]},
    {"aten::linear.out(Tensor input, Tensor weight, Tensor? bias=None, *, Tensor(a!) out) -> "
     "Tensor(a!)",
     "CPU Meta", &linear_forms[OPD_OUT_FORM]},
    {0},
};
