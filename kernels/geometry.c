#include "geometry.h"

#include <inttypes.h>

#include "ops/checks.h"
#include "sizes.h"

opd_status opd_wrap_real_dim(const opd_tensor *self, int64_t dim, int *out, opd_error *err) {
  if (self->ndim == 0)
    return opd_bad_argument(err, "self", "expected at least 1 dimension, got shape []");
  return opd_wrap_dim("dim", dim, self->ndim, out, err);
}

opd_status opd_dim_set_of(const char *name, opd_ints dims, int ndim, opd_dim_set *out,
                          opd_error *err) {
  *out = 0;
  for (size_t i = 0; i < dims.len; i++) {
    int d;
    OPD_TRY(opd_wrap_dim(name, dims.at[i], ndim, &d, err));
    if (*out >> d & 1) return opd_bad_argument(err, name, "dimension %d appears twice", d);
    *out |= 1U << d;
  }
  return OPD_OK;
}

opd_status opd_geometry_from(opd_ints size, opd_ints stride, int64_t offset, opd_geometry *g,
                             opd_error *err) {
  OPD_TRY(opd_expect_rank_fits("size", size.len, err));
  if (stride.len != size.len)
    return opd_bad_argument(err, "stride", "expected %zu for shape %s, got %zu", size.len,
                            opd_sizes(size.len, size.at).text, stride.len);
  *g = (opd_geometry){(int)size.len, offset};
  for (int d = 0; d < g->ndim; d++) {
    g->size[d] = size.at[d];
    g->stride[d] = stride.at[d];
  }
  return OPD_OK;
}

void opd_geometry_narrow(opd_geometry *g, int dim, int64_t start, int64_t length) {
  g->offset = opd_saturating_sum(g->offset, opd_saturating_product(start, g->stride[dim]));
  g->size[dim] = length;
}

void opd_geometry_insert(opd_geometry *g, int dim, int64_t size, int64_t stride) {
  for (int d = g->ndim++; d > dim; d--) {
    g->size[d] = g->size[d - 1];
    g->stride[d] = g->stride[d - 1];
  }
  g->size[dim] = size;
  g->stride[dim] = stride;
}

void opd_geometry_drop(opd_geometry *g, int dim) {
  g->ndim--;
  for (int d = dim; d < g->ndim; d++) {
    g->size[d] = g->size[d + 1];
    g->stride[d] = g->stride[d + 1];
  }
}

opd_status opd_geometry_select(const opd_tensor *self, int64_t dim, int64_t index, opd_geometry *g,
                               opd_error *err) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, err));
  int64_t size = self->size[at];
  if (index < -size || index >= size)
    return opd_bad_argument(err, "index",
                            "%" PRId64 " is out of range for dimension %d of shape %s", index, at,
                            opd_shape(self).text);
  *g = opd_geometry_of(self);
  opd_geometry_narrow(g, at, index < 0 ? index + size : index, 1);
  opd_geometry_drop(g, at);
  return OPD_OK;
}

/* A bound of a slice, which may count from the end, brought between `least` and `size`. */
static int64_t clamp_bound(int64_t bound, int64_t least, int64_t size) {
  return opd_min(opd_max(bound < 0 ? bound + size : bound, least), size);
}

opd_status opd_geometry_slice(const opd_tensor *self, int64_t dim, const int64_t *start,
                              const int64_t *end, int64_t step, opd_geometry *g, opd_error *err) {
  int at;
  OPD_TRY(opd_wrap_real_dim(self, dim, &at, err));
  if (step <= 0) return opd_bad_argument(err, "step", "must be positive, got %" PRId64, step);
  int64_t first = clamp_bound(start ? *start : 0, 0, self->size[at]);
  int64_t length = clamp_bound(end ? *end : INT64_MAX, first, self->size[at]) - first;
  *g = opd_geometry_of(self);
  opd_geometry_narrow(g, at, first, opd_divide_up(length, step));
  g->stride[at] = opd_saturating_product(g->stride[at], step);
  return OPD_OK;
}

/* The dimensions that lead anywhere, by stride from the least, merged where they leave no gap. */
static opd_geometry simplified(const opd_tensor *t) {
  opd_geometry g = {0};
  for (int d = 0; d < t->ndim; d++) {
    if (t->size[d] == 1 || t->stride[d] == 0) continue;
    int at = 0;
    while (at < g.ndim && g.stride[at] <= t->stride[d]) at++;
    opd_geometry_insert(&g, at, t->size[d], t->stride[d]);
  }
  for (int d = g.ndim - 1; d > 0; d--) {
    if (g.stride[d] != opd_saturating_product(g.size[d - 1], g.stride[d - 1])) continue;
    g.size[d - 1] *= g.size[d];
    opd_geometry_drop(&g, d);
  }
  return g;
}

/* Spells `distance` in steps along the dimensions of `room`, and uses up their sizes by taking
 * those steps `times` times. False if it can't be spelt so, or a dimension runs out. */
static bool advance(opd_geometry *room, int64_t distance, int64_t times) {
  for (int d = room->ndim - 1; d >= 0; d--) {
    int64_t steps = opd_saturating_product(distance / room->stride[d], times);
    if (steps >= room->size[d]) return false;
    room->size[d] -= steps;
    distance %= room->stride[d];
  }
  return distance == 0;
}

bool opd_geometry_is_within(const opd_tensor *view, const opd_tensor *whole) {
  if (view->numel == 0) return true;
  if (whole->numel == 0 || view->offset < whole->offset) return false;
  opd_geometry room = simplified(whole);
  bool within = advance(&room, view->offset - whole->offset, 1);
  for (int d = 0; within && d < view->ndim; d++)
    within = view->size[d] == 1 || advance(&room, view->stride[d], view->size[d] - 1);
  return within;
}
