/* sampling.h: the inner loop of grid_sampler_2d, which cpu/ builds for each capability. */
#ifndef OPD_SAMPLING_H
#define OPD_SAMPLING_H

#include "cpu.h"
#include "opd/tensor.h"

/* Both are in the order of PyTorch's numbers. */
typedef enum { OPD_BILINEAR, OPD_NEAREST, OPD_BICUBIC } opd_interpolation;
typedef enum { OPD_PAD_ZEROS, OPD_PAD_BORDER, OPD_PAD_REFLECTION } opd_outside;

enum { OPD_SAMPLE_POINTS = 128 };

typedef struct {
  const opd_tensor *input;      /* dense, of float32 or float64 */
  const opd_tensor *grid, *out; /* contiguous */
  opd_interpolation interpolation;
  opd_outside outside;
  bool aligns_corners;
} opd_sampling;

/* Some channels of some points of one image: OPD_SAMPLE_POINTS at most. */
typedef struct {
  int64_t image, point, points, channel, channels;
} opd_sample_tile;

OPD_CPU_FAMILY(sampling) {
  void (*sample)(const opd_sampling *sampling, const opd_sample_tile *tile, void *scratch);
};

#endif
