#include "histogram.h"

#include <float.h>
#include <math.h>

enum { BITS = OPCTL_HISTOGRAM_BITS, EXACT_BELOW = 2 << BITS };

static int bucket_of(int64_t value) {
  int shift = value < EXACT_BELOW ? 0 : 63 - BITS - __builtin_clzll((uint64_t)value);
  return (shift << BITS) + (int)(value >> shift);
}

static int64_t top_of(int bucket) {
  int shift = bucket < EXACT_BELOW ? 0 : (bucket >> BITS) - 1;
  return (int64_t)(((uint64_t)(bucket - (shift << BITS) + 1) << shift) - 1);
}

void opctl_histogram_add(opctl_histogram *histogram, int64_t value, int64_t times) {
  if (times <= 0) return;
  if (value < 0) value = 0;
  histogram->buckets[bucket_of(value)] += times;
  histogram->count += times;
  histogram->sum += (double)value * (double)times;
  if (value > histogram->max) histogram->max = value;
}

void opctl_histogram_merge(opctl_histogram *into, const opctl_histogram *from) {
  for (int i = 0; i < OPCTL_BUCKETS; i++) into->buckets[i] += from->buckets[i];
  into->count += from->count;
  into->sum += from->sum;
  if (from->max > into->max) into->max = from->max;
}

int64_t opctl_histogram_quantile(const opctl_histogram *histogram, double share) {
  /* A product such as 0.07 * 100 lands just above the whole number that it stands for. */
  double rank = fmax(1, ceil(share * (double)histogram->count * (1 - 2 * DBL_EPSILON)));
  int64_t seen = 0;
  for (int i = 0; i < OPCTL_BUCKETS; i++) {
    seen += histogram->buckets[i];
    if ((double)seen >= rank) return top_of(i) < histogram->max ? top_of(i) : histogram->max;
  }
  return histogram->max;
}
