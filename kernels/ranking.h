/* ranking.h: the inner loop of sort and topk.
 *
 * Note [Keys]: each element is read once and becomes an integer key that rises in the order wanted.
 * Both zeros have one key, and all NaNs the key past infinity's. Keys are private, so the order is
 * total and stays so whatever a client writes meanwhile. Equal keys keep their order. */
#ifndef OPD_RANKING_H
#define OPD_RANKING_H

#include "cpu.h"
#include "opd/kernel.h"

typedef struct {
  int64_t key, index;
} opd_ranked;

enum { OPD_LONGEST_RANKING = 1 << 16 };

OPD_CPU_FAMILY(ranking) {
  /* Gives the first `k` in order of `n` dense elements, where 0 < k <= n <= OPD_LONGEST_RANKING.
   * They lie in `scratch`, which is that of an opd_work. */
  opd_ranked *(*first)(opd_dtype dtype, const void *elements, int64_t n, int64_t k, bool descending,
                       void *scratch);
};

#endif
