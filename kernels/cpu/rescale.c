/* rescale.c: the loops of batch norm and group norm, once their statistics are known. */
#include "cpu/vec.h"
#include "norms.h"

enum { LANES = OPD_VF32_LANES };

typedef struct {
  opd_vf32 centre, scale, shift, gain;
} terms;

OPD_INLINE terms terms_of_row(opd_rescaling m, int64_t r) {
  return (terms){opd_vf32_splat(((const float *)m.centre)[r]),
                 opd_vf32_splat(((const float *)m.scale)[r]),
                 opd_vf32_splat(((const float *)m.shift)[r]),
                 opd_vf32_splat(m.gain ? ((const float *)m.gain)[r] : 0)};
}

OPD_INLINE terms terms_of_columns(opd_rescaling m, int64_t at, int64_t count) {
  return (terms){opd_vf32_load_as(OPD_F32, m.centre, at, count),
                 opd_vf32_load_as(OPD_F32, m.scale, at, count),
                 opd_vf32_load_as(OPD_F32, m.shift, at, count),
                 m.gain ? opd_vf32_load_as(OPD_F32, m.gain, at, count) : opd_vf32_zero()};
}

OPD_INLINE opd_vf32 rescaled(opd_dtype dtype, opd_rescaling m, int64_t at, int64_t count, terms t) {
  opd_vf32 y = opd_vf32_fma(opd_vf32_load_as(dtype, m.in, at, count) - t.centre, t.scale, t.shift);
  if (dtype != OPD_F32 || !m.grad) return y;
  opd_vf32 grad = opd_vf32_load_as(dtype, m.grad, at, count);
  return m.gain ? opd_vf32_fma(grad, t.gain, y) : y * grad;
}

/* Planes as small as 7 by 7 are common and a partial store is slow, so a row ends with a whole
 * vector that overlaps the one before. That is computed first, as `out` may be `in`. */
OPD_INLINE void rescale(opd_dtype dtype, bool by_row, opd_rescaling m) {
#define VECTOR(i, count) \
  rescaled(dtype, m, first + (i), count, by_row ? own : terms_of_columns(m, i, count))
  for (int64_t r = 0, first = 0; r < m.count; r++, first += m.length) {
    const terms own = terms_of_row(m, by_row ? r : 0);
    if (m.length < LANES) {
      opd_vf32_store_as(dtype, m.out, first, VECTOR(0, m.length), m.length);
      continue;
    }
    const int64_t last = m.length - LANES;
    const opd_vf32 end = VECTOR(last, LANES);
    for (int64_t i = 0; i < last; i += LANES)
      opd_vf32_store_as(dtype, m.out, first + i, VECTOR(i, LANES), LANES);
    opd_vf32_store_as(dtype, m.out, first + last, end, LANES);
  }
}

OPD_INLINE void rescale_f64(bool by_row, opd_rescaling m) {
  const double *centre = m.centre;
  const double *scale = m.scale;
  const double *shift = m.shift;
  const double *grad = m.grad;
  const double *gain = m.gain;
  for (int64_t r = 0; r < m.count; r++) {
    const double *in = (const double *)m.in + r * m.length;
    double *out = (double *)m.out + r * m.length;
    for (int64_t i = 0; i < m.length; i++) {
      int64_t k = by_row ? r : i;
      double y = (in[i] - centre[k]) * scale[k] + shift[k];
      if (grad) y = gain ? grad[r * m.length + i] * gain[k] + y : y * grad[r * m.length + i];
      out[i] = y;
    }
  }
}

static void scales(opd_dtype dtype, int64_t n, void *scale, const void *weight,
                   const void *variance, double eps) {
#define SCALES(type, root)        \
  for (int64_t i = 0; i < n; i++) \
  ((type *)scale)[i] =            \
      (weight ? ((const type *)weight)[i] : 1) / root(((const type *)variance)[i] + (type)eps)
  if (dtype == OPD_F64)
    SCALES(double, sqrt);
  else
    SCALES(float, sqrtf);
}

#define LOOPS(name, by_row)                                                          \
  static void name##_f16(const opd_rescaling *m) { rescale(OPD_F16, by_row, *m); }   \
  static void name##_bf16(const opd_rescaling *m) { rescale(OPD_BF16, by_row, *m); } \
  static void name##_f32(const opd_rescaling *m) { rescale(OPD_F32, by_row, *m); }   \
  static void name##_f64(const opd_rescaling *m) { rescale_f64(by_row, *m); }
LOOPS(rows, true)
LOOPS(columns, false)

#define BY_DTYPE(name)                                                        \
  {                                                                           \
    [OPD_F16] = name##_f16, [OPD_BF16] = name##_bf16, [OPD_F32] = name##_f32, \
    [OPD_F64] = name##_f64                                                    \
  }

OPD_CPU_EXPORT(rescale) = {BY_DTYPE(rows), BY_DTYPE(columns), scales};
