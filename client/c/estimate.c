#include "estimate.h"

/* Counts of elements are doubles, which cannot overflow. */
typedef struct {
  double total;               /* of all tensors, as `cat` would give */
  double shape[OPD_MAX_DIMS]; /* all tensors and lists of ints broadcast together, last first */
  size_t ndim;
  double number; /* the greatest, which may be a length if there is no tensor */
} estimate;

static void widen(estimate *e, size_t from_last, double size) {
  if (from_last >= OPD_MAX_DIMS) return;
  while (e->ndim <= from_last) e->shape[e->ndim++] = 1;
  if (size > e->shape[from_last]) e->shape[from_last] = size;
}

static void add_shape(estimate *e, const int64_t *size, size_t ndim) {
  for (size_t d = 0; d < ndim; d++) widen(e, ndim - 1 - d, (double)size[d]);
}

static void add(estimate *e, const opd_value *value, int depth) {
  if (value->kind == OPD_VALUE_TENSOR && value->tensor) {
    e->total += (double)value->tensor->numel;
    add_shape(e, value->tensor->size, (size_t)value->tensor->ndim);
  } else if (value->kind == OPD_VALUE_INTS) {
    add_shape(e, value->ints.at, value->ints.len);
  } else if (value->kind == OPD_VALUE_INT || value->kind == OPD_VALUE_FLOAT) {
    if (opd_value_number(value) > e->number) e->number = opd_value_number(value);
  } else if (value->kind == OPD_VALUE_LIST && depth == 0) {
    for (size_t i = 0; i < value->list.len; i++) {
      const opd_value *item = &value->list.at[i];
      if (item->kind == OPD_VALUE_INT) widen(e, value->list.len - 1 - i, (double)item->integer);
      add(e, item, depth + 1);
    }
  }
}

bool opd_estimate_is_large(const opd_client *client, const opd_value *args, size_t nargs,
                           const opd_kwarg *kwargs, size_t nkwargs) {
  estimate e = {0};
  for (size_t i = 0; i < nargs; i++) add(&e, &args[i], 0);
  for (size_t i = 0; i < nkwargs; i++) add(&e, &kwargs[i].value, 0);
  double broadcast = 1;
  for (size_t d = 0; d < e.ndim; d++) broadcast *= e.shape[d];
  double most = (double)client->allowance.piece / sizeof(float);
  return broadcast > most || (e.total > 0 ? e.total : e.number) > most;
}
