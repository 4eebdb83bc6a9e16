/* pooling_pass.c: folds spans along one axis. The compiler vectorises across lanes. */
#include "cpu/vec.h"
#include "pooling.h"

enum { BLOCK = 2 * OPD_VF32_LANES, COLOURS = 3 };

/* NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression): the arguments are types, and
 * a NaN differs from itself. */

/* Defines a pass from name##_span, which folds the lanes of one span: `from` is the element of its
 * first tap, and `to` that of its result. A single lane has a copy of its own, in registers, and so
 * have the channels of a colour image. */
#define PASS(name)                                                                               \
  OPD_INLINE void name##_spans(const opd_pass_tile *t, int64_t lanes) {                          \
    for (int64_t row = 0; row < t->rows; row++) {                                                \
      for (int64_t i = 0; i < t->positions; i++) {                                               \
        name##_span(t, &t->spans[i], lanes, (row * t->in_length + t->spans[i].first) * t->depth, \
                    (row * t->out_length + i) * t->depth);                                       \
      }                                                                                          \
    }                                                                                            \
  }                                                                                              \
  static void name(const opd_pass_tile *tile) {                                                  \
    const opd_pass_tile t = *tile;                                                               \
    if (t.lanes == 1)                                                                            \
      name##_spans(&t, 1);                                                                       \
    else if (t.lanes == COLOURS)                                                                 \
      name##_spans(&t, COLOURS);                                                                 \
    else                                                                                         \
      name##_spans(&t, t.lanes);                                                                 \
  }

#define SPAN(name)                                                                      \
  OPD_INLINE void name##_span(const opd_pass_tile *t, const opd_span *s, int64_t lanes, \
                              int64_t from, int64_t to)

#define SUM(name, type, divides)                                             \
  SPAN(name) {                                                               \
    const type *restrict in = t->in;                                         \
    type *restrict out = (type *)t->out + to;                                \
    const int64_t step = s->step * t->depth;                                 \
    const type divisor = divides ? (type)s->divisor : 1;                     \
    if (lanes == 1) {                                                        \
      type sum = t->resumes ? *out : 0;                                      \
      for (int64_t k = 0; k < s->count; k++) sum += in[from + k * step];     \
      *out = divisor == 1 ? sum : sum / divisor;                             \
      return;                                                                \
    }                                                                        \
    const bool starts = !t->resumes && s->count > 0;                         \
    for (int64_t i = 0; starts && i < lanes; i++) out[i] = 0 + in[from + i]; \
    if (!t->resumes && !starts) memset(out, 0, (size_t)lanes * sizeof *out); \
    for (int64_t k = starts; k < s->count; k++) {                            \
      for (int64_t i = 0; i < lanes; i++) out[i] += in[from + k * step + i]; \
    }                                                                        \
    if (divisor == 1) return;                                                \
    for (int64_t i = 0; i < lanes; i++) out[i] /= divisor;                   \
  }                                                                          \
  PASS(name)

/* Each lane keeps the number of its best tap, and works out the index at the end. That number has
 * the type of the elements, so that both fill vectors alike. A single lane can't use a vector's
 * selection, and a branch on its random values would be mispredicted. */
#define MAX(name, type, lowest)                                                                 \
  OPD_INLINE void name##_block(const opd_pass_tile *t, const opd_span *s, int64_t lanes,        \
                               int64_t from, int64_t to) {                                      \
    const type *in = (const type *)t->in + from;                                                \
    type *out = (type *)t->out + to;                                                            \
    const int64_t step = s->step * t->depth;                                                    \
    type best[BLOCK], number[BLOCK];                                                            \
    int64_t lone = -1;                                                                          \
    for (int64_t i = 0; i < lanes; i++) best[i] = t->resumes ? out[i] : lowest, number[i] = -1; \
    for (int64_t k = 0; lanes == 1 && k < s->count; k++) {                                      \
      type tap = in[k * step];                                                                  \
      lone ^= (lone ^ k) & -(int64_t)(tap > *best);                                             \
      *best = tap > *best ? tap : *best;                                                        \
      if (__builtin_expect(tap != tap, 0)) *best = tap, lone = k;                               \
    }                                                                                           \
    for (int64_t k = 0; lanes > 1 && k < s->count; k++) {                                       \
      const type own = (type)k;                                                                 \
      _Pragma("GCC unroll 1") for (int64_t i = 0; i < lanes; i++) {                             \
        type tap = in[k * step + i];                                                            \
        bool wins = (tap > best[i]) | (tap != tap);                                             \
        best[i] = wins ? tap : best[i];                                                         \
        number[i] = wins ? own : number[i];                                                     \
      }                                                                                         \
    }                                                                                           \
    for (int64_t i = 0; i < lanes; i++) out[i] = best[i];                                       \
    for (int64_t i = 0; t->out_index && i < lanes; i++) {                                       \
      int64_t chosen = lanes == 1 ? lone : (int64_t)number[i];                                  \
      if (chosen < 0 && t->resumes) continue;                                                   \
      int64_t inner = t->in_index && chosen >= 0 ? t->in_index[from + chosen * step + i] : 0;   \
      t->out_index[to + i] =                                                                    \
          chosen < 0 ? -1 : (s->first + chosen * s->step) * t->index_step + inner;              \
    }                                                                                           \
  }                                                                                             \
  SPAN(name) {                                                                                  \
    int64_t i = 0;                                                                              \
    for (; i + BLOCK <= lanes; i += BLOCK) name##_block(t, s, BLOCK, from + i, to + i);         \
    if (i < lanes) name##_block(t, s, lanes - i, from + i, to + i);                             \
  }                                                                                             \
  PASS(name)

#define BLEND(name, type)                                                   \
  SPAN(name) {                                                              \
    const type *a = (const type *)t->in + from;                             \
    const type *b = a + s->step * t->depth;                                 \
    type *restrict out = (type *)t->out + to;                               \
    const type of_a = (type)s->weight[0], of_b = (type)s->weight[1];        \
    for (int64_t i = 0; i < lanes; i++) out[i] = a[i] * of_a + b[i] * of_b; \
  }                                                                         \
  PASS(name)

SUM(sum_f32, float, true)
SUM(sum_f64, double, true)
SUM(sum_i64, uint64_t, false)
MAX(max_f32, float, -INFINITY)
MAX(max_f64, double, -INFINITY)
MAX(max_i64, int64_t, t->lowest)
BLEND(blend_f32, float)
BLEND(blend_f64, double)
/* NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression) */

static void blend_bytes(int64_t n, uint8_t *restrict out, const uint8_t *a, const uint8_t *b,
                        uint16_t of_a, uint16_t of_b) {
  for (int64_t i = 0; i < n; i++) out[i] = opd_blend_byte(a[i], b[i], of_a, of_b);
}

OPD_CPU_EXPORT(pooling_pass) = {
    {
        [OPD_TAPS_MAX] = {[OPD_F32] = max_f32, [OPD_F64] = max_f64, [OPD_I64] = max_i64},
        [OPD_TAPS_AVERAGE] = {[OPD_F32] = sum_f32, [OPD_F64] = sum_f64, [OPD_I64] = sum_i64},
        [OPD_TAPS_BLEND] = {[OPD_F32] = blend_f32, [OPD_F64] = blend_f64},
    },
    blend_bytes};
