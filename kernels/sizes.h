/* sizes.h: arithmetic on lengths and counts. */
#ifndef OPD_SIZES_H
#define OPD_SIZES_H

#include <stdint.h>

static inline int64_t opd_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t opd_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* For an `a` of 0 or more, and a positive `unit`. */
static inline int64_t opd_divide_up(int64_t a, int64_t unit) { return a / unit + (a % unit != 0); }
static inline int64_t opd_round_up(int64_t a, int64_t unit) {
  return opd_divide_up(a, unit) * unit;
}

#endif
