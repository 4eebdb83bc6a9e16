/* norm_gradients.c: the loops of the gradients of log_softmax and layer norm.
 *
 * A summary's `centre` is the sum of the weighted gradient, and its `spread` is the sum of that
 * times the normalised input. The loops are written once, on vectors of bits, for float32 and
 * float64. */
#include "cpu/vec_math.h"
#include "norms.h"

typedef enum { LOG_SOFTMAX, LAYER_NORM, WEIGHT_TERMS } form;
typedef opd_vf32 bits;

/* `wide` is whether the lanes are float64. A `count` is always of 32-bit lanes. */
#define OP(a, op, b) (wide ? (bits)((opd_vf64)(a)op(opd_vf64)(b)) : (a)op(b))

OPD_INLINE bits splat(bool wide, double x) {
  return wide ? (bits)opd_vf64_splat(x) : opd_vf32_splat((float)x);
}

OPD_INLINE bits first_of(bool wide, const void *at) {
  return splat(wide, !at ? 0 : wide ? *(const double *)at : *(const float *)at);
}

OPD_INLINE double total(bool wide, bits v) {
  if (!wide) return opd_vf32_sum(v);
  double sum = 0;
  for (int k = 0; k < OPD_VF64_LANES; k++) sum += ((opd_vf64)v)[k];
  return sum;
}

OPD_INLINE bits exponential(bool wide, bits x) {
  if (!wide) return opd_vf32_exp(x);
  opd_vf64 v = (opd_vf64)x;
  for (int k = 0; k < OPD_VF64_LANES; k++) v[k] = exp(v[k]);
  return (bits)v;
}

OPD_INLINE bits load(const void *from, int64_t at, int64_t count) {
  return opd_vf32_load_as(OPD_F32, from, at, count);
}

OPD_INLINE bits weighted(bool wide, opd_rows row, int64_t at, int64_t count) {
  bits grad = load(row.grad, at, count);
  return row.weight ? OP(grad, *, load(row.weight, at, count)) : grad;
}

/* Runs a statement on each vector of `row`. It sees the vector's place as `at` and `count`. */
#define FOR_EACH_VECTOR(...)                                   \
  do {                                                         \
    const int64_t end = row.length * (1 + wide);               \
    int64_t at = 0;                                            \
    for (; at + OPD_VF32_LANES <= end; at += OPD_VF32_LANES) { \
      const int64_t count = OPD_VF32_LANES;                    \
      __VA_ARGS__                                              \
    }                                                          \
    const int64_t count = end - at;                            \
    if (count > 0) __VA_ARGS__                                 \
  } while (0)

OPD_INLINE opd_summary summarise(form f, bool wide, opd_rows row) {
  if (f == WEIGHT_TERMS) return (opd_summary){0};
  const bits mean = first_of(wide, row.mean);
  const bits rstd = first_of(wide, row.rstd);
  bits sum = {0};
  bits products = {0};
  FOR_EACH_VECTOR({
    bits grad = weighted(wide, row, at, count);
    bits deviation = OP(load(row.in, at, count), -, mean);
    sum = OP(sum, +, grad);
    if (f == LAYER_NORM) products = OP(products, +, OP(grad, *, deviation));
  });
  return (opd_summary){(double)row.length, total(wide, sum), total(wide, OP(products, *, rstd))};
}

OPD_INLINE void apply(form f, bool wide, opd_rows row, opd_summary s) {
  const bits mean = first_of(wide, row.mean);
  const bits rstd = first_of(wide, row.rstd);
  const bits centre = splat(wide, f == LAYER_NORM ? s.centre / s.count : s.centre);
  const bits spread = splat(wide, s.spread / s.count);
  FOR_EACH_VECTOR({
    bits grad = weighted(wide, row, at, count);
    bits x = load(row.in, at, count);
    bits normalised = OP(OP(x, -, mean), *, rstd);
    bits y = OP(grad, *, normalised);
    if (f == LOG_SOFTMAX) y = OP(grad, -, OP(exponential(wide, x), *, centre));
    if (f == LAYER_NORM) y = OP(OP(OP(grad, -, centre), -, OP(normalised, *, spread)), *, rstd);
    opd_vf32_store_as(OPD_F32, row.out, at, y, count);
  });
}

OPD_INLINE void whole_rows(form f, opd_dtype dtype, opd_rows rows) {
  const int64_t size = (int64_t)opd_dtype_size(dtype);
  for (int64_t r = 0; r < rows.count; r++) {
    opd_rows row = opd_row_at(rows, r, dtype);
    row.grad = (const char *)rows.grad + r * rows.length * size;
    if (f != LOG_SOFTMAX) {
      row.mean = (char *)rows.mean + r * size;
      row.rstd = (char *)rows.rstd + r * size;
    }
    apply(f, dtype == OPD_F64, row, summarise(f, dtype == OPD_F64, row));
  }
}

static opd_summary merge(opd_summary a, opd_summary b) {
  return (opd_summary){a.count + b.count, a.centre + b.centre, a.spread + b.spread};
}

#define LOOPS(f, dtype)                                                              \
  static void f##_rows_##dtype(const opd_rows *rows, void *scratch) {                \
    (void)scratch;                                                                   \
    whole_rows(f, OPD_##dtype, *rows);                                               \
  }                                                                                  \
  static opd_summary f##_summarise_##dtype(const opd_rows *segment, void *scratch) { \
    (void)scratch;                                                                   \
    return summarise(f, OPD_##dtype == OPD_F64, *segment);                           \
  }                                                                                  \
  static void f##_apply_##dtype(const opd_rows *segment, opd_summary row) {          \
    apply(f, OPD_##dtype == OPD_F64, *segment, row);                                 \
  }
#define BOTH(f) LOOPS(f, F32) LOOPS(f, F64)
BOTH(LOG_SOFTMAX)
BOTH(LAYER_NORM)
BOTH(WEIGHT_TERMS)

#define NORM(f, dtype) \
  [OPD_##dtype] = {1 << 14, f##_rows_##dtype, f##_summarise_##dtype, merge, f##_apply_##dtype}
#define NORMS(f) \
  { NORM(f, F32), NORM(f, F64) }

OPD_CPU_EXPORT(norm_gradients) = {NORMS(LOG_SOFTMAX), NORMS(LAYER_NORM), NORMS(WEIGHT_TERMS)};
