/* pooling.h: the inner loops of separable.h, which cpu/ builds for each capability, and its
 * shortcut. */
#ifndef OPD_POOLING_H
#define OPD_POOLING_H

#include "cpu.h"
#include "separable.h"

/* A part of one pass, from [rows, in_length, depth] to [rows, out_length, depth]. The pointers are
 * to its first row and lane, and `out` and `out_index` to its first position too. */
typedef struct {
  const void *in;
  void *out;
  const int64_t *in_index; /* of each element within the axes already folded, or NULL */
  int64_t *out_index;      /* or NULL; -1 where no tap is above `lowest` */
  int64_t index_step;      /* how many positions the axes already folded had */
  int64_t in_length, out_length, depth;
  int64_t rows, positions, lanes;
  const opd_span *spans; /* one for each position */
  bool resumes;          /* `out` holds what earlier taps gave */
  int64_t lowest;        /* of an integer dtype */
} opd_pass_tile;

typedef void opd_pass_loop(const opd_pass_tile *tile);

/* `length` windows of one shape side by side: each tap is a dense run with an element of each. */
typedef struct {
  const void *in;
  int64_t rows, columns;
  const int64_t *row_at, *column_at; /* in elements */
  int64_t length;
  void *out;
  opd_dtype out_dtype;

  float divisor;
  const float *divisors; /* a further factor for each window, or NULL */

  int64_t *indices;
  int32_t corner;           /* the index of the first window's first tap */
  const int32_t *row_index; /* what each row adds to that */
  int32_t column_index;     /* and a step between columns */
  int32_t window_index;     /* and a step between windows */
  const int32_t *skips; /* for each window, from its first tap to the first that is no padding */
} opd_patch;

typedef void opd_patch_loop(const opd_patch *patch);

/* Contiguous images that are one window each. */
typedef struct {
  opd_dtype dtype;
  const void *in;
  void *out;
  int64_t area;
  float divisor;
} opd_whole_images;

/* The largest area for that. Each lane sums in float32 from start to end, so error grows with it.
 */
enum { OPD_WHOLE_AREA = 1 << 14 };

enum { OPD_BYTE_WEIGHT_ONE = 1 << 15 };
static inline uint8_t opd_blend_byte(uint8_t a, uint8_t b, uint16_t of_a, uint16_t of_b) {
  return (uint8_t)((uint32_t)(a * of_a + b * of_b + OPD_BYTE_WEIGHT_ONE / 2) / OPD_BYTE_WEIGHT_ONE);
}

OPD_CPU_FAMILY(pooling_pass) {
  /* By opd_taps, for float32, float64 and, but for a blend, int64, whose sums are not divided. */
  opd_pass_loop *of[OPD_TAPS_BLEND + 1][OPD_DTYPE_END];
  void (*blend_bytes)(int64_t n, uint8_t * out, const uint8_t *a, const uint8_t *b, uint16_t of_a,
                      uint16_t of_b);
};

OPD_CPU_FAMILY(pooling_patch) {
  /* By the dtype read: float32 and the 16-bit floats. */
  opd_patch_loop *max[OPD_DTYPE_END], *max_with_indices[OPD_DTYPE_END], *average[OPD_DTYPE_END];
  /* Deals `hands * n` elements out in turn to `hands` runs of `n`, which follow each other. */
  void (*deal)(int64_t n, int64_t hands, float *to, const float *from);
  opd_work *average_whole; /* of opd_whole_images, with an item for each */
};

/* Whether opd_pooling_run takes this call of opd_windows_fold. */
bool opd_pooling_suits(const opd_windows *windows, opd_taps taps, const opd_tensor *self,
                       const opd_tensor *out);

/* `self` is contiguous in the windows' format. */
opd_status opd_pooling_run(opd_ctx *cx, const opd_windows *windows, opd_taps taps,
                           const opd_tensor *self, const opd_tensor *out,
                           const opd_tensor *indices);

#endif
