/* histogram.h: counts latencies in constant space, with a relative error below 1 in 128. */
#ifndef OPCTL_HISTOGRAM_H
#define OPCTL_HISTOGRAM_H

#include <stdint.h>

/* Each power of two has 2^7 buckets of equal width. */
enum {
  OPCTL_HISTOGRAM_BITS = 7,
  OPCTL_BUCKETS = (64 - OPCTL_HISTOGRAM_BITS) << OPCTL_HISTOGRAM_BITS
};

/* All zeros is an empty one. */
typedef struct {
  int64_t count;
  int64_t max;
  double sum;
  int64_t buckets[OPCTL_BUCKETS];
} opctl_histogram;

/* A negative value counts as 0. */
void opctl_histogram_add(opctl_histogram *histogram, int64_t value, int64_t times);
void opctl_histogram_merge(opctl_histogram *into, const opctl_histogram *from);

/* The least value that `share` of all do not exceed. It errs upward, but never past the maximum.
 * 0 if there are none. */
int64_t opctl_histogram_quantile(const opctl_histogram *histogram, double share);

#endif
