/* products.c: batching rules for the matrix products. Where only one factor is batched, the batch
 * joins its rows or columns, so that one GEMM reads the other factor once. */
#include "sample.h"

/* beta * bias + alpha * a b. The bias may be None. */
typedef struct {
  opd_operand bias, a, b;
  opd_value beta, alpha;
} formula;

static formula unscaled(opd_operand bias, opd_operand a, opd_operand b) {
  return (formula){bias, a, b, opd_value_int(1), opd_value_int(1)};
}

/* Joining columns copies them, which pays only if a sample has too few to fill a GEMM's panels. */
static bool joins_columns(const opd_operand *a, const opd_operand *b) {
  enum { FEW_COLUMNS = 64 };
  return !opd_is_batched(a) && opd_is_batched(b) &&
         opd_logical_size(b, opd_logical_rank(b) - 1) < FEW_COLUMNS;
}

/* Splits the batch off a dimension of the result. One sample's product is contiguous, and callers
 * count on that to view it. */
static opd_status unfold_result(opd_rule *r, int dim, int64_t inner) {
  opd_operand *out = r->results;
  OPD_TRY(opd_rule_unfold(r, out, dim, inner));
  if (dim == 0) return OPD_OK;
  OPD_TRY(opd_rule_move_batch(r, out, 0));
  return OPD_RULE_CALL(r, "aten::contiguous", out, 0, out->value);
}

/* With no bias */

static opd_status multiply_broadcast(opd_rule *r, opd_operand a, opd_operand b) {
  if (opd_logical_rank(&a) == 1) OPD_TRY(opd_rule_unsqueeze(r, &a, 0));
  if (opd_logical_rank(&b) == 1) OPD_TRY(opd_rule_unsqueeze(r, &b, 1));
  int rank = opd_logical_rank(opd_logical_rank(&a) > opd_logical_rank(&b) ? &a : &b);
  OPD_TRY(opd_rule_pad(r, &a, rank));
  OPD_TRY(opd_rule_pad(r, &b, rank));
  return OPD_RULE_CALL(r, "aten::matmul", r->results, 0, a.value, b.value);
}

/* The result may have more dimensions of size 1 than it should. */
static opd_status multiply(opd_rule *r, opd_operand a, opd_operand b) {
  int a_rank = opd_logical_rank(&a);
  int b_rank = opd_logical_rank(&b);
  if (!opd_is_batched(&b) && b_rank <= 2) {
    OPD_TRY(opd_rule_move_batch(r, &a, 0));
    return OPD_RULE_CALL(r, "aten::matmul", r->results, 0, a.value, b.value);
  }
  if (!opd_is_batched(&a) && a_rank <= 2 && b_rank == 1) {
    OPD_TRY(opd_rule_move_batch(r, &b, 0));
    return OPD_RULE_CALL(r, "aten::linear", r->results, 0, b.value, a.value);
  }
  if (a_rank != 2 || b_rank != 2 || !joins_columns(&a, &b)) return multiply_broadcast(r, a, b);
  int64_t columns = opd_logical_size(&b, 1);
  OPD_TRY(opd_rule_fold(r, &b, 1));
  OPD_TRY(OPD_RULE_CALL(r, "aten::mm", r->results, OPD_UNBATCHED, a.value, b.value));
  return unfold_result(r, 1, columns);
}

static opd_status product(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  OPD_TRY(multiply(r, r->args[0], r->args[1]));
  return opd_rule_reshape_samples(r, r->results, opd_shape_of(sample));
}

/* With a bias. It goes into the one call, since a sum made afterwards would round twice. */

static opd_status run_formula(opd_rule *r, const formula *f, int bdim) {
  const char *op = f->a.value.tensor->ndim == 2 ? "aten::addmm" : "aten::baddbmm";
  return OPD_RULE_CALL(r, op, r->results, bdim, f->bias.value, f->a.value, f->b.value, f->beta,
                       f->alpha);
}

/* The factors are both matrices, or both stacks of them. */
static opd_status multiply_and_add(opd_rule *r, formula f) {
  int rank = opd_logical_rank(&f.a);
  bool by_rows = !opd_is_batched(&f.b);
  bool by_columns = joins_columns(&f.a, &f.b) || (rank == 3 && !by_rows && !opd_is_batched(&f.a));
  if (!by_rows && !by_columns && rank == 2) {
    OPD_TRY(opd_rule_pad(r, &f.bias, rank));
    OPD_TRY(opd_rule_batch_first(r, &f.a));
    OPD_TRY(opd_rule_batch_first(r, &f.b));
    return run_formula(r, &f, 0);
  }
  int dim = 0;
  if (by_rows || by_columns) dim = rank - 1 - by_rows;
  int64_t inner = opd_logical_size(by_columns ? &f.b : &f.a, dim);
  if (!by_columns) OPD_TRY(opd_rule_fold(r, &f.a, dim));
  if (!by_rows) OPD_TRY(opd_rule_fold(r, &f.b, dim));
  OPD_TRY(opd_rule_fold_broadcast(r, &f.bias, rank, dim, inner));
  OPD_TRY(run_formula(r, &f, OPD_UNBATCHED));
  return unfold_result(r, dim, inner);
}

/* `f.b` is a vector. If the matrix is shared, the vectors are the rows of the left factor. */
static opd_status multiply_vector_and_add(opd_rule *r, formula f) {
  if (opd_is_batched(&f.a)) {
    OPD_TRY(opd_rule_unsqueeze(r, &f.b, 1));
    OPD_TRY(opd_rule_unsqueeze(r, &f.bias, opd_logical_rank(&f.bias)));
    return multiply_and_add(r, f);
  }
  formula rows = {f.bias, f.b, f.a, f.beta, f.alpha};
  OPD_TRY(opd_rule_pad(r, &rows.bias, 1));
  OPD_TRY(opd_rule_batch_first(r, &rows.a));
  OPD_TRY(opd_rule_transpose(r, &rows.b));
  return run_formula(r, &rows, 0);
}

static opd_status added_product(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  opd_operand *self = &r->args[0];
  formula f = {*self, r->args[1], r->args[2], r->args[3].value, r->args[4].value};
  OPD_TRY(opd_logical_rank(&f.b) == 1 ? multiply_vector_and_add(r, f) : multiply_and_add(r, f));
  OPD_TRY(opd_rule_reshape_samples(r, r->results, opd_shape_of(sample)));
  if (!r->schema->args[0].written) return OPD_OK;
  OPD_TRY(opd_rule_move_batch(r, self, 0));
  return OPD_RULE_CALL(r, "aten::copy_", self, 0, self->value, r->results->value);
}

/* linear */

/* Makes the input's leading dimensions one of rows, and the weight a matrix. */
static opd_status linear_as_matrices(opd_rule *r, formula f, opd_ints result) {
  int last = opd_logical_rank(&f.a) - 1;
  int64_t rows = 1;
  for (int d = 0; d < last; d++) rows *= opd_logical_size(&f.a, d);
  bool is_vector = opd_logical_rank(&f.b) == 1;
  if (is_vector) OPD_TRY(opd_rule_unsqueeze(r, &f.b, 1));
  if (is_vector || opd_logical_rank(&f.bias) > 1) {
    OPD_TRY(opd_rule_expand_samples(r, &f.bias, result));
    OPD_TRY(opd_rule_reshape_samples(r, &f.bias, OPD_SHAPE(rows, opd_logical_size(&f.b, 1))));
  }
  OPD_TRY(opd_rule_reshape_samples(r, &f.a, OPD_SHAPE(rows, opd_logical_size(&f.a, last))));
  return multiply_and_add(r, f);
}

static opd_status linear(opd_rule *r) {
  const opd_value *sample;
  OPD_TRY(opd_rule_rehearse(r, &sample));
  opd_ints result = opd_shape_of(sample);
  opd_operand *input = &r->args[0];
  opd_operand *weight = &r->args[1];
  opd_operand *bias = &r->args[2];
  if (opd_is_tensor(bias) && opd_logical_rank(bias) > (int)result.len) {
    /* The input is a vector, and the bias a row. */
    int64_t size[OPD_MAX_DIMS];
    opd_logical_shape(bias, size);
    OPD_TRY(opd_rule_reshape_samples(r, bias, (opd_ints){size + 1, result.len}));
  }
  if (!opd_is_batched(weight)) {
    OPD_TRY(opd_rule_batch_first(r, input));
    OPD_TRY(opd_rule_pad(r, bias, (int)result.len));
    return opd_rule_run(r, 0);
  }
  OPD_TRY(opd_rule_transpose(r, weight));
  OPD_TRY(opd_is_tensor(bias) ? linear_as_matrices(r, unscaled(*bias, *input, *weight), result)
                              : multiply(r, *input, *weight));
  return opd_rule_reshape_samples(r, r->results, result);
}

const opd_rule_row opd_product_rules[] = {
    {"dot mv mm bmm matmul", product},
    {"addmv addmv_ addmm addmm_ baddbmm baddbmm_", added_product},
    {"linear", linear},
    {0},
};
