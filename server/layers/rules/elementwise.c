/* elementwise.c: rules for the operators that broadcast their tensors against each other. */
#include "ops/checks.h"
#include "promote.h"
#include "rule.h"

enum {
  TO_FLOAT = 1,    /* integers compute in float32 */
  LONE_OPERAND = 2 /* see opd_iter_take_lone_operand */
};

/* Lining up */

/* Whether broadcasting already pairs each sample with its own, wherever the batch is. */
static bool is_lined_up(const opd_rule *r, int rank, int bdim) {
  for (const opd_operand *x = r->args; x < r->args + r->schema->nargs; x++) {
    if (!opd_is_tensor(x)) continue;
    int own = opd_logical_rank(x);
    if (opd_is_batched(x) ? x->bdim != bdim || own != rank : own > rank - bdim) return false;
  }
  return true;
}

static opd_status broadcast(opd_rule *r) {
  int rank = 0;
  int bdim = 0;
  for (const opd_operand *x = r->args; x < r->args + r->schema->nargs; x++) {
    if (opd_is_tensor(x) && opd_logical_rank(x) > rank) rank = opd_logical_rank(x);
    if (opd_is_batched(x)) bdim = x->bdim;
  }
  if (is_lined_up(r, rank, bdim)) return opd_rule_run(r, bdim);
  for (size_t i = 0; i < r->schema->nargs; i++) OPD_TRY(opd_rule_pad(r, &r->args[i], rank));
  return opd_rule_run(r, 0);
}

/* Refuses a tensor that would add dimensions to `self`. Padding would hide that from the kernel. */
static opd_status expect_rank_of_self(opd_rule *r) {
  int rank = opd_logical_rank(&r->args[0]);
  for (size_t i = 1; i < r->schema->nargs; i++) {
    if (opd_is_tensor(&r->args[i]) && opd_logical_rank(&r->args[i]) > rank)
      return opd_bad_argument(r->err, r->schema->args[i].name,
                              "%d dimensions do not broadcast to the %d of self",
                              opd_logical_rank(&r->args[i]), rank);
  }
  return OPD_OK;
}

/* Promotion. A sample with no dimensions has less say in it than its batch would have. */

static bool promotes(const opd_rule *r, size_t i) {
  const char *name = r->schema->args[i].name;
  return opd_is_tensor(&r->args[i]) && strcmp(name, "condition") != 0 && strcmp(name, "mask") != 0;
}

static bool is_batch_of_scalars(const opd_operand *x) {
  return opd_is_batched(x) && opd_logical_rank(x) == 0;
}

static opd_promotion promotion(const opd_rule *r, bool of_samples) {
  opd_promotion seen = {0};
  for (size_t i = 0; i < r->schema->nargs; i++) {
    const opd_operand *x = &r->args[i];
    if (!promotes(r, i)) continue;
    if (of_samples && is_batch_of_scalars(x))
      seen.zero_dim = opd_promote_types(seen.zero_dim, x->value.tensor->dtype);
    else
      opd_promotion_add(&seen, x->value.tensor);
  }
  return seen;
}

static bool computes_in_float(const opd_rule *r) {
  const opd_operand *mode = opd_rule_argument(r, "rounding_mode");
  return r->option & TO_FLOAT && (!mode || mode->value.kind == OPD_VALUE_NONE);
}

/* Makes the batch promote to `dtype`, as its samples do. What is written keeps its dtype: it has
 * dimensions if any has, and if none has, only the tensors that are not batched change. */
static opd_status promote_to(opd_rule *r, opd_dtype dtype, bool any_has_dimensions) {
  if (!opd_dtype_is_float(dtype) && computes_in_float(r)) return OPD_OK;
  for (size_t i = 0; i < r->schema->nargs; i++) {
    opd_operand *x = &r->args[i];
    if (!promotes(r, i) || x->value.tensor->is_number) continue;
    if (any_has_dimensions && is_batch_of_scalars(x)) OPD_TRY(opd_rule_cast(r, x, dtype));
    if (!any_has_dimensions && !opd_is_batched(x)) OPD_TRY(opd_rule_batch_first(r, x));
  }
  return OPD_OK;
}

/* Whether the kernel would keep a sample of `other` in float32, but round its batch to 16 bits. */
static bool would_round(const opd_rule *r, opd_dtype dtype) {
  if (!(r->option & LONE_OPERAND) || (dtype != OPD_F16 && dtype != OPD_BF16)) return false;
  const opd_operand *other = &r->args[1];
  return opd_is_batched(other) && other->value.tensor->dtype != dtype &&
         other->value.tensor->numel == r->size;
}

/* The rules */

static opd_status elementwise(opd_rule *r) {
  bool in_place = r->schema->args[0].written;
  if (in_place) OPD_TRY(expect_rank_of_self(r));
  opd_promotion samples = promotion(r, true);
  opd_promotion batch = promotion(r, false);
  opd_dtype dtype = opd_promotion_result(&samples);
  if (would_round(r, dtype)) {
    OPD_TRY(opd_rule_cast(r, &r->args[1], OPD_F32));
    OPD_TRY(broadcast(r));
    return in_place ? OPD_OK : opd_rule_cast(r, r->results, dtype);
  }
  if (dtype != opd_promotion_result(&batch))
    OPD_TRY(promote_to(r, dtype, samples.dimensioned != OPD_NO_DTYPE));
  return broadcast(r);
}

/* For one tensor, which may have its batch anywhere. */
static opd_status unary(opd_rule *r) { return opd_rule_run(r, r->args[0].bdim); }

static opd_status copy(opd_rule *r) {
  OPD_TRY(expect_rank_of_self(r));
  if (!opd_is_batched(&r->args[0])) OPD_TRY(opd_rule_batch_first(r, &r->args[0]));
  return broadcast(r);
}

const opd_rule_row opd_elementwise_rules[] = {
    {"abs abs_ acos acos_ acosh acosh_ asin asin_ asinh asinh_ atan atan_ atanh atanh_ ceil ceil_ "
     "cos cos_ cosh cosh_ erf erf_ exp exp_ expm1 expm1_ floor floor_ log log_ log10 log10_ "
     "log1p log1p_ log2 log2_ neg neg_ reciprocal reciprocal_ round round_ rsqrt rsqrt_ "
     "sigmoid sigmoid_ sign sign_ sin sin_ sinh sinh_ sqrt sqrt_ tan tan_ tanh tanh_ trunc trunc_ "
     "elu elu_ gelu gelu_ hardtanh hardtanh_ leaky_relu leaky_relu_ relu relu_ silu silu_ "
     "bitwise_not bitwise_not_ logical_not logical_not_ isfinite isinf isnan "
     "fill.Scalar fill_.Scalar zero_ alias detach detach_",
     unary},
    {"add.* add_.* sub.* sub_.* pow.* pow_.* fmod.* fmod_.* remainder.* remainder_.* "
     "eq.* eq_.* ne.* ne_.* lt.* lt_.* le.* le_.* gt.* gt_.* ge.* ge_.* "
     "logical_and logical_and_ logical_or logical_or_ logical_xor logical_xor_ "
     "bitwise_and.* bitwise_and_.* bitwise_or.* bitwise_or_.* bitwise_xor.* bitwise_xor_.* "
     "__and__.* __or__.* __xor__.* "
     "clamp.* clamp_.* clamp_min.* clamp_min_.* clamp_max.* clamp_max_.* maximum minimum "
     "where.self masked_fill.* masked_fill_.* threshold_backward",
     elementwise},
    {"mul.* mul_.* floor_divide.* floor_divide_.*", elementwise, LONE_OPERAND},
    {"div.* div_.*", elementwise, TO_FLOAT | LONE_OPERAND},
    {"atan2 atan2_", elementwise, TO_FLOAT},
    {"copy copy_", copy},
    {0},
};
