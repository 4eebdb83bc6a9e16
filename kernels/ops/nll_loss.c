/* nll_loss.c: the negative log likelihood of each row's target class, and its gradient. */
#include <inttypes.h>

#include "ops/indexing.h"

enum { NO_REDUCTION = 0, MEAN = 1, GRAIN = 2048 };

typedef struct {
  const opd_tensor *self, *target, *weight;
  int64_t reduction, ignore_index;
  int64_t rows, classes;
  bool has_bad_target;
  int64_t bad_target;
  const opd_tensor *grad_output;
  const opd_tensor *each; /* the losses or the gradient, if elements are written */
  double total, total_weight;
} loss;

static inline double load(const opd_tensor *t, int64_t at) {
  switch (t->dtype) {
    case OPD_F16: return opd_f16_to_float(((const opd_f16 *)t->data)[at]);
    case OPD_BF16: return opd_bf16_to_float(((const opd_bf16 *)t->data)[at]);
    case OPD_F32: return ((const float *)t->data)[at];
    default: return ((const double *)t->data)[at];
  }
}

static void store(const opd_tensor *t, int64_t at, double x) {
  switch (t->dtype) {
    case OPD_F16: ((opd_f16 *)t->data)[at] = opd_f16_from_float((float)x); break;
    case OPD_BF16: ((opd_bf16 *)t->data)[at] = opd_bf16_from_float((float)x); break;
    case OPD_F32: ((float *)t->data)[at] = (float)x; break;
    default: ((double *)t->data)[at] = x;
  }
}

static int64_t last_stride(const opd_tensor *t) { return t->ndim ? t->stride[t->ndim - 1] : 0; }

/* The class of each of `n` rows, or -1 if it is to be skipped. */
static void read_classes(loss *l, int64_t first, int64_t n, int64_t *restrict classes) {
  const void *data = l->target->data;
  const bool is_byte = l->target->dtype == OPD_U8;
  const int64_t stride = last_stride(l->target);
  for (int64_t i = 0; i < n; i++) {
    int64_t at = (first + i) * stride;
    int64_t target = is_byte ? __atomic_load_n((const uint8_t *)data + at, __ATOMIC_RELAXED)
                             : __atomic_load_n((const int64_t *)data + at, __ATOMIC_RELAXED);
    classes[i] = target == l->ignore_index ? -1 : target;
    if ((uint64_t)target < (uint64_t)l->classes || target == l->ignore_index) continue;
    classes[i] = -1;
    if (!l->has_bad_target) l->bad_target = target;
    l->has_bad_target = true;
  }
}

static inline double weight_of(const loss *l, int64_t class) {
  return l->weight ? load(l->weight, class * last_stride(l->weight)) : 1;
}

/* The elements are fetched in a loop of their own, so that its cache misses overlap. */
static void add_losses(void *arg, int64_t begin, int64_t end, void *scratch) {
  loss *l = arg;
  int64_t n = end - begin;
  int64_t *classes = scratch;
  double *terms = (double *)(classes + n);
  read_classes(l, begin, n, classes);
  const opd_tensor self = *l->self;
  int64_t column_stride = last_stride(&self);
  for (int64_t i = 0; i < n; i++)
    terms[i] = classes[i] < 0
                   ? 0
                   : -load(&self, (begin + i) * self.stride[0] + classes[i] * column_stride);
  double total = l->total;
  double total_weight = l->total_weight;
  for (int64_t i = 0; i < n; i++) {
    double weight = classes[i] < 0 ? 0 : weight_of(l, classes[i]);
    total += terms[i] *= weight;
    total_weight += weight;
  }
  l->total = total;
  l->total_weight = total_weight;
  for (int64_t i = 0; l->each && i < n; i++) store(l->each, begin + i, terms[i]);
}

static void place_gradients(void *arg, int64_t begin, int64_t end, void *scratch) {
  loss *l = arg;
  int64_t *classes = scratch;
  read_classes(l, begin, end - begin, classes);
  for (int64_t row = begin; row < end; row++) {
    int64_t class = classes[row - begin];
    if (class < 0) continue;
    int64_t at = l->grad_output->numel > 1 ? row * l->grad_output->stride[0] : 0;
    store(l->each, row * l->classes + class,
          -load(l->grad_output, at) / l->total_weight * weight_of(l, class));
  }
}

static opd_status check(loss *l, opd_error *err) {
  const opd_tensor *self = l->self;
  if (self->ndim != 1 && self->ndim != 2)
    return opd_bad_argument(err, "self", "expected 1 or 2 dimensions, got shape %s",
                            opd_shape(self).text);
  OPD_TRY(opd_expect_float("self", self, err));
  l->rows = self->ndim == 2 ? self->size[0] : 1;
  l->classes = self->size[self->ndim - 1];
  if (l->target->dtype != OPD_U8) OPD_TRY(opd_expect_dtype("target", l->target, OPD_I64, err));
  if (l->target->numel != l->rows || l->target->ndim > 1 || l->target->ndim < self->ndim - 1)
    return opd_bad_argument(err, "target", "expected shape [%" PRId64 "], got %s", l->rows,
                            opd_shape(l->target).text);
  if (!l->weight) return OPD_OK;
  if (l->weight->ndim > 1 || l->weight->numel != l->classes)
    return opd_bad_argument(err, "weight", "expected shape [%" PRId64 "], got %s", l->classes,
                            opd_shape(l->weight).text);
  return opd_expect_dtype("weight", l->weight, self->dtype, err);
}

static bool is_per_row(const loss *l) { return l->reduction == NO_REDUCTION && l->self->ndim == 2; }

static opd_status visit_rows(opd_ctx *cx, loss *l, opd_work *work) {
  OPD_TRY(opd_in_order(cx, l->rows, GRAIN, work, l));
  if (!l->has_bad_target) return OPD_OK;
  return opd_bad_argument(cx->err, "target",
                          "index %" PRId64 " is out of range for %" PRId64 " classes",
                          l->bad_target, l->classes);
}

static opd_status forward(opd_ctx *cx, const opd_tensor *self, const opd_tensor *target,
                          const opd_tensor *weight, int64_t reduction, int64_t ignore_index,
                          opd_tensor **output, opd_tensor **total_weight) {
  loss l = {self, target, weight, reduction, ignore_index};
  OPD_TRY(check(&l, cx->err));
  if (weight) OPD_TRY(opd_expect_ndim("weight", weight, 1, cx->err)); /* the gradient is laxer */
  OPD_TRY(opd_tensor_new(cx, self->dtype, is_per_row(&l), &l.rows, output));
  OPD_TRY(opd_tensor_new(cx, self->dtype, 0, NULL, total_weight));
  if (cx->device == OPD_META) return OPD_OK;
  if (is_per_row(&l)) l.each = *output;
  OPD_TRY(visit_rows(cx, &l, add_losses));
  store(*total_weight, 0, l.each ? 0 : l.total_weight);
  if (!l.each) store(*output, 0, reduction == MEAN ? l.total / l.total_weight : l.total);
  return OPD_OK;
}
OPD_BOX(forward, Tensor, Tensor, OptTensor, Int, Int, RetTensor, RetTensor);

static opd_status expect_elements(const char *name, const opd_tensor *t, int64_t count,
                                  opd_error *err) {
  if (t->numel == count) return OPD_OK;
  return opd_bad_argument(err, name, "expected %" PRId64 " element%s, got shape %s", count,
                          count == 1 ? "" : "s", opd_shape(t).text);
}

static opd_status backward(opd_ctx *cx, const opd_tensor *grad_output, const opd_tensor *self,
                           const opd_tensor *target, const opd_tensor *weight, int64_t reduction,
                           int64_t ignore_index, const opd_tensor *total_weight, opd_tensor **out) {
  loss l = {self, target, weight, reduction, ignore_index, .grad_output = grad_output};
  OPD_TRY(check(&l, cx->err));
  if (is_per_row(&l) || grad_output->ndim > 1)
    OPD_TRY(opd_expect_ndim("grad_output", grad_output, 1, cx->err));
  OPD_TRY(expect_elements("grad_output", grad_output, is_per_row(&l) ? l.rows : 1, cx->err));
  OPD_TRY(opd_expect_dtype("grad_output", grad_output, self->dtype, cx->err));
  OPD_TRY(expect_elements("total_weight", total_weight, 1, cx->err));
  if (!is_per_row(&l))
    OPD_TRY(opd_expect_dtype("total_weight", total_weight, self->dtype, cx->err));
  OPD_TRY(opd_zeros(cx, self->dtype, (size_t)self->ndim, self->size, out));
  if (cx->device == OPD_META) return OPD_OK;
  l.each = *out;
  l.total_weight = reduction == MEAN ? load(total_weight, 0) : 1;
  return visit_rows(cx, &l, place_gradients);
}
OPD_BOX(backward, Tensor, Tensor, Tensor, OptTensor, Int, Int, Tensor, RetTensor);

const opd_impl opd_nll_loss_impls[] = {
    {"aten::nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, "
     "SymInt ignore_index) -> (Tensor output, Tensor total_weight)",
     "CPU Meta", &forward_kernel},
    {"aten::nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, "
     "int reduction, SymInt ignore_index, Tensor total_weight) -> Tensor",
     "CPU Meta", &backward_kernel},
    {0},
};
