#include "hoard.h"

#include "limit.h"

static TAILQ_HEAD(, opd_hoard) hoards = TAILQ_HEAD_INITIALIZER(hoards);
static size_t total;

void opd_hoard_count(opd_hoard *hoard, int count) {
  if (count && !hoard->count) TAILQ_INSERT_TAIL(&hoards, hoard, by_age);
  if (!count && hoard->count) TAILQ_REMOVE(&hoards, hoard, by_age);
  total += (size_t)count - (size_t)hoard->count;
  hoard->count = count;
}

opd_hoard *opd_hoard_in_excess(void) {
  return total > opd_limit.max_all_passed ? TAILQ_FIRST(&hoards) : NULL;
}
