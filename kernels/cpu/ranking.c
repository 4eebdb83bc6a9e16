/* ranking.c: finds the first elements of a run in order. See Note [Keys]. */
#include "ranking.h"

#include "cpu/vec.h"
#include "sizes.h"

enum { PADDING = 16, LONG_ROW = 2048, MOST_COUNTED_VECTORS = 24 };

typedef struct {
  union {
    int32_t of_32[OPD_LONGEST_RANKING + PADDING];
    int64_t of_64[OPD_LONGEST_RANKING + PADDING];
  } keys, minima;
  uint16_t order[OPD_LONGEST_RANKING + 4 * PADDING]; /* the extra keeps them off one cache set */
  uint16_t spare[OPD_LONGEST_RANKING + 4 * PADDING];
  uint16_t places[OPD_LONGEST_RANKING + 4 * PADDING];
  opd_ranked ranked[OPD_LONGEST_RANKING];
} workspace;
_Static_assert(sizeof(workspace) <= OPD_SCRATCH_SIZE, "it lies in a piece's scratch memory");
_Static_assert(PADDING % OPD_VF32_LANES == 0, "keys are read in whole vectors");

#define KEY int32_t
#define UNSIGNED_KEY uint32_t
#define KEY_MAX INT32_MAX
#define NAME(name) name##_32
#include "cpu/ranking_keys.h"

#define KEY int64_t
#define UNSIGNED_KEY uint64_t
#define KEY_MAX INT64_MAX
#define NAME(name) name##_64
#include "cpu/ranking_keys.h"

/* The key of a float, from its bits as a signed integer whose highest value is `most`: its
 * magnitude with its sign. A NaN of either sign lies above the bits of minus infinity, so counts as
 * positive.
 */
#define FLOAT_KEY(bits)                                                            \
  OPD_INLINE int##bits##_t float_key_##bits(int##bits##_t x, int##bits##_t most,   \
                                            int##bits##_t infinity) {              \
    int##bits##_t magnitude = (x & most) < infinity + 1 ? x & most : infinity + 1; \
    int##bits##_t positive = -(x > (infinity | ~most));                            \
    return positive - (magnitude ^ positive);                                      \
  }
FLOAT_KEY(32)
FLOAT_KEY(64)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define RANK(bits, type, key)                                       \
  {                                                                 \
    int##bits##_t *restrict keys = w->keys.of_##bits;               \
    int##bits##_t flip = descending ? -1 : 0;                       \
    for (int64_t i = 0; i < n; i++) {                               \
      int##bits##_t x = (int##bits##_t)((const type *)elements)[i]; \
      keys[i] = (key) ^ flip;                                       \
    }                                                               \
    rank_##bits(n, k, w);                                           \
    break;                                                          \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

static opd_ranked *first(opd_dtype dtype, const void *elements, int64_t n, int64_t k,
                         bool descending, void *scratch) {
  workspace *w = scratch;
  switch (dtype) {
    case OPD_BOOL: RANK(32, uint8_t, x != 0)
    case OPD_U8: RANK(32, uint8_t, x)
    case OPD_I8: RANK(32, int8_t, x)
    case OPD_I16: RANK(32, int16_t, x)
    case OPD_I32: RANK(32, int32_t, x)
    case OPD_I64: RANK(64, int64_t, x)
    case OPD_F16: RANK(32, int16_t, float_key_32(x, INT16_MAX, 0x7c00))
    case OPD_BF16: RANK(32, int16_t, float_key_32(x, INT16_MAX, 0x7f80))
    case OPD_F32: RANK(32, int32_t, float_key_32(x, INT32_MAX, 0x7f800000))
    default: RANK(64, int64_t, float_key_64(x, INT64_MAX, 0x7ff0000000000000))
  }
  return w->ranked;
}

OPD_CPU_EXPORT(ranking) = {.first = first};
