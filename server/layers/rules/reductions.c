/* reductions.c: rules for the operators that fold dimensions away. */
#include "rule.h"

enum { EMPTY_MEANS_NONE = 1 }; /* of a list of dimensions; else it means all, as None does */

static const int64_t counting[OPD_MAX_DIMS] = {0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};

static opd_status over_dims(opd_rule *r) {
  opd_value *dim = &opd_rule_argument(r, "dim")->value;
  int rank = opd_logical_rank(&r->args[0]);
  if (dim->kind == OPD_VALUE_NONE || (dim->ints.len == 0 && r->option != EMPTY_MEANS_NONE))
    *dim = opd_value_ints(counting, rank ? (size_t)rank : 1);
  return opd_rule_along_any(r);
}

/* An overload that takes no dimensions is served by its sibling that takes a list. */
enum { SUM, MEAN, MAX, MIN, ANY, ALL };
static const char *const siblings[] = {[SUM] = "aten::sum.dim_IntList",
                                       [MEAN] = "aten::mean.dim",
                                       [MAX] = "aten::amax",
                                       [MIN] = "aten::amin",
                                       [ANY] = "aten::any.dims",
                                       [ALL] = "aten::all.dims"};

/* The arguments after `self`, if any, are one: the dtype. */
static opd_status call_sibling(opd_rule *r, const char *sibling, opd_value dim) {
  opd_value args[] = {r->args[0].value, dim, opd_value_bool(false),
                      r->args[r->schema->nargs - 1].value};
  return opd_rule_call(r, sibling, args, r->schema->nargs + 2, r->results, 1, 0);
}

static opd_status over_all(opd_rule *r) {
  OPD_TRY(opd_rule_pad(r, &r->args[0], 1));
  size_t rank = (size_t)opd_logical_rank(&r->args[0]);
  return call_sibling(r, siblings[r->option], opd_value_ints(counting + 1, rank));
}

/* Gives each sample one dimension. */
static opd_status flatten(opd_rule *r, opd_operand *x) {
  OPD_TRY(opd_rule_pad(r, x, 1));
  if (opd_logical_rank(x) == 1) return OPD_OK;
  return OPD_RULE_CALL(r, "aten::flatten.using_ints", x, 0, x->value, opd_value_int(1));
}

static opd_status prod(opd_rule *r) {
  OPD_TRY(flatten(r, &r->args[0]));
  return call_sibling(r, "aten::prod.dim_int", opd_value_int(1));
}

static opd_status position(opd_rule *r) {
  opd_value *dim = &r->args[1].value;
  if (dim->kind != OPD_VALUE_NONE) return opd_rule_along_any(r);
  size_t kept = r->args[2].value.boolean ? (size_t)opd_logical_rank(&r->args[0]) : 0;
  OPD_TRY(flatten(r, &r->args[0]));
  *dim = opd_value_int(1);
  OPD_TRY(opd_rule_run(r, 0));
  int64_t size[OPD_MAX_DIMS] = {r->size};
  for (size_t d = 1; d <= kept; d++) size[d] = 1;
  return opd_rule_reshape(r, r->results, (opd_ints){size, kept + 1}, 0);
}

const opd_rule_row opd_reduction_rules[] = {
    {"sum.dim_IntList mean.dim amax amin var.* linalg_vector_norm", over_dims},
    {"any.dims all.dims", over_dims, EMPTY_MEANS_NONE},
    {"prod.dim_int max.dim min.dim any.dim all.dim", opd_rule_along_any},
    {"sum", over_all, SUM},
    {"mean", over_all, MEAN},
    {"max", over_all, MAX},
    {"min", over_all, MIN},
    {"any", over_all, ANY},
    {"all", over_all, ALL},
    {"prod", prod},
    {"argmax argmin", position},
    {0},
};
