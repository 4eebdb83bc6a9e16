/* geometry.h: the sizes, strides and offset of a view in the making. No element is read. */
#ifndef OPD_GEOMETRY_H
#define OPD_GEOMETRY_H

#include "opd/kernel.h"

/* The key of an operator that needs only geometry. */
#define OPD_ANY_DEVICE "CompositeExplicitAutograd"

typedef struct {
  int ndim;
  int64_t offset;
  int64_t size[OPD_MAX_DIMS];
  int64_t stride[OPD_MAX_DIMS];
} opd_geometry;

static inline opd_geometry opd_geometry_of(const opd_tensor *t) {
  opd_geometry g = {t->ndim, t->offset};
  memcpy(g.size, t->size, (size_t)t->ndim * sizeof *g.size);
  memcpy(g.stride, t->stride, (size_t)t->ndim * sizeof *g.stride);
  return g;
}

static inline opd_status opd_view_as(opd_ctx *cx, const opd_tensor *base, const opd_geometry *g,
                                     opd_tensor **out) {
  return opd_tensor_view(base, (size_t)g->ndim, g->size, g->stride, g->offset, out, cx->err);
}

/* For numbers that are not negative. A stride can saturate only where no step is ever taken along
 * it. An offset can only in an empty view, which is then refused. */
static inline int64_t opd_saturating_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}
static inline int64_t opd_saturating_sum(int64_t a, int64_t b) {
  int64_t sum;
  return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

/* Takes the sizes and strides of the arguments `size` and `stride`, which making a tensor checks.
 */
opd_status opd_geometry_from(opd_ints size, opd_ints stride, int64_t offset, opd_geometry *g,
                             opd_error *err);

/* Keeps `length` places of a dimension, from `start`. */
void opd_geometry_narrow(opd_geometry *g, int dim, int64_t start, int64_t length);
void opd_geometry_insert(opd_geometry *g, int dim, int64_t size, int64_t stride);
void opd_geometry_drop(opd_geometry *g, int dim);

/* What the operators select and slice give, with their checks. */
opd_status opd_geometry_select(const opd_tensor *self, int64_t dim, int64_t index, opd_geometry *g,
                               opd_error *err);
opd_status opd_geometry_slice(const opd_tensor *self, int64_t dim, const int64_t *start,
                              const int64_t *end, int64_t step, opd_geometry *g, opd_error *err);

/* True only if every element of `view` is one of `whole`, on the same storage. The test is exact
 * for a dense `whole`. For one with gaps, a view that steps across its rows may be denied. */
bool opd_geometry_is_within(const opd_tensor *view, const opd_tensor *whole);

/* opd_wrap_dim for the arguments `self` and `dim`, where no dimensions are too few. */
opd_status opd_wrap_real_dim(const opd_tensor *self, int64_t dim, int *out, opd_error *err);

/* A bit for each dimension. Making one refuses a dimension that is listed twice. */
typedef uint32_t opd_dim_set;
opd_status opd_dim_set_of(const char *name, opd_ints dims, int ndim, opd_dim_set *out,
                          opd_error *err);

#endif
