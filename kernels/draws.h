/* draws.h: fills a tensor from a distribution, by the generator of the calling client. See Note
 * [Series of counters]. */
#ifndef OPD_DRAWS_H
#define OPD_DRAWS_H

#include "cpu.h"
#include "opd/kernel.h"

/* Each of these takes one series, and fills the dense `out` in the order of its memory. On Meta it
 * does nothing. The caller has checked that the dtype holds the parameters. */
opd_status opd_draw_uniform(opd_ctx *cx, const opd_tensor *out, double from, double to);
opd_status opd_draw_normal(opd_ctx *cx, const opd_tensor *out, double mean, double deviation);
opd_status opd_draw_integers(opd_ctx *cx, const opd_tensor *out, int64_t low, int64_t high);
opd_status opd_draw_chances(opd_ctx *cx, const opd_tensor *out, double p); /* 1 with chance p */
opd_status opd_draw_permutation(opd_ctx *cx, const opd_tensor *out);       /* of int64 */

int opd_significant_bits(opd_dtype dtype); /* of a float dtype */

/* The loops work on whole groups of this many words, whatever the width of a vector. */
enum { OPD_RANDOM_GROUP = 32 };

OPD_CPU_FAMILY(random) {
  /* Words `first` to `first + n` of a series, which has four at each counter. */
  void (*words)(opd_series series, uint64_t first, int64_t n, uint32_t * out);
  /* Each word gives `from + span * u`, but at most `top`. u is in [0, 1), and has `digits` bits. */
  void (*uniform)(int64_t n, const uint32_t *words, int digits, float from, float span, float top,
                  float *out);
  /* Each word gives a normal number, by Box and Muller's transform of its group's two halves. */
  void (*normal)(int64_t n, const uint32_t *words, float mean, float deviation, float *out);
  /* Each word gives whether it is at most `highest`. */
  void (*chance)(int64_t n, const uint32_t *words, uint32_t highest, uint8_t *out);
};

#endif
