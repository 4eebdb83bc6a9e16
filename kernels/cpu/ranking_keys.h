/* ranking_keys.h: orders keys of one width. ranking.c includes it for each, with KEY, UNSIGNED_KEY,
 * KEY_MAX and NAME(name) defined. An array of keys has room for PADDING more. */

typedef KEY NAME(vector) __attribute__((vector_size(OPD_VEC_BYTES)));
#define VECTOR NAME(vector)
#define LANES ((int64_t)(OPD_VEC_BYTES / sizeof(KEY)))

OPD_INLINE VECTOR NAME(load)(const KEY *keys) { return (VECTOR)opd_vf32_load(keys); }

OPD_INLINE void NAME(pad)(KEY *keys, int64_t n) {
  for (int i = 0; i < PADDING; i++) keys[n + i] = KEY_MAX;
}

/* A key's place is the number of keys that precede it. No branch depends on the data. */
static void NAME(order_by_counting)(const KEY *keys, int64_t n, uint16_t *order) {
  for (int64_t base = 0; base < n; base += LANES) {
    int64_t end = opd_min(base + LANES, n);
    VECTOR own = NAME(load)(keys + base);
    VECTOR lane;
    for (int i = 0; i < LANES; i++) lane[i] = i;
    VECTOR place = (VECTOR){0} + (KEY)base;
#pragma GCC unroll 4
    for (int64_t j = 0; j < base; j++) place += keys[j] > own;
    for (int64_t j = base; j < end; j++, lane -= 1)
      place -= (keys[j] < own) | ((keys[j] == own) & (lane > 0));
#pragma GCC unroll 4
    for (int64_t j = end; j < n; j++) place -= keys[j] < own;
    for (int64_t j = base; j < end; j++) order[place[j - base]] = (uint16_t)j;
  }
}

/* By each byte in which the keys differ, the lowest first. */
static uint16_t *NAME(order_by_digits)(const KEY *keys, int64_t n, uint16_t *order,
                                       uint16_t *spare) {
  UNSIGNED_KEY differing = 0;
  for (int64_t i = 0; i < n; i++) {
    differing |= (UNSIGNED_KEY)(keys[i] ^ keys[0]);
    order[i] = (uint16_t)i;
  }
  for (unsigned shift = 0; shift < 8 * sizeof(KEY); shift += 8) {
    if ((uint8_t)(differing >> shift) == 0) continue;
    uint32_t next[256] = {0};
    for (int64_t i = 0; i < n; i++) next[(uint8_t)((UNSIGNED_KEY)keys[i] >> shift)]++;
    unsigned sign = shift == 8 * sizeof(KEY) - 8 ? 0x80 : 0;
    for (uint32_t digit = 0, total = 0; digit < 256; digit++) {
      uint32_t count = next[digit ^ sign];
      next[digit ^ sign] = total;
      total += count;
    }
    for (int64_t i = 0; i < n; i++)
      spare[next[(uint8_t)((UNSIGNED_KEY)keys[order[i]] >> shift)]++] = order[i];
    uint16_t *sorted = spare;
    spare = order;
    order = sorted;
  }
  return order;
}

static const uint16_t *NAME(order)(const KEY *keys, int64_t n, workspace *w) {
  if (n > MOST_COUNTED_VECTORS * LANES) return NAME(order_by_digits)(keys, n, w->order, w->spare);
  NAME(order_by_counting)(keys, n, w->order);
  return w->order;
}

/* A key that at least `k` keys don't exceed: the kth least of the minima of `groups` interleaved
 * groups. With twice as many groups as `k`, few more keys than that are expected to pass it. */
static KEY NAME(threshold)(const KEY *keys, int64_t n, int64_t k, int64_t groups, workspace *w) {
  KEY *restrict minima = w->minima.NAME(of);
  for (int64_t g = 0; g < groups; g += PADDING) memcpy(minima + g, keys + g, PADDING * sizeof(KEY));
  for (int64_t at = groups; at < n; at += groups) {
    for (int64_t g = 0, end = opd_min(groups, n - at); g < end; g += PADDING) {
#pragma GCC unroll 1 /* unrolled first, it would not be vectorised */
      for (int i = 0; i < PADDING; i++)
        minima[g + i] = keys[at + g + i] < minima[g + i] ? keys[at + g + i] : minima[g + i];
    }
  }
  return minima[NAME(order)(minima, groups, w)[k - 1]];
}

/* Moves the keys that can be among the first `k` to the front, and notes where they were. */
static int64_t NAME(sift)(KEY *keys, int64_t n, int64_t k, KEY threshold, uint16_t *places) {
  int64_t count = 0;
  bool takes_ties = true;
  for (int64_t at = 0; at < n; at += PADDING) {
    VECTOR all_above = ~(VECTOR){0};
    OPD_UNROLL
    for (int i = 0; i < PADDING; i += LANES) all_above &= NAME(load)(keys + at + i) > threshold;
    if (!opd_vi32_any((opd_vi32)~all_above)) continue;
    for (int64_t i = at, end = opd_min(at + PADDING, n); i < end; i++) {
      KEY key = keys[i];
      keys[count] = key;
      places[count] = (uint16_t)i;
      count += key <= threshold;
    }
    if (count < k || !takes_ties) continue;
    if (threshold == ~KEY_MAX) break;
    threshold--; /* a later tie would come after those that are kept */
    takes_ties = false;
  }
  return count;
}

static void NAME(rank)(int64_t n, int64_t k, workspace *w) {
  KEY *keys = w->keys.NAME(of);
  NAME(pad)(keys, n);
  int64_t groups = opd_round_up(opd_max(2 * k, n < LONG_ROW ? 1 : 4 * PADDING), PADDING);
  bool sifts = n >= 2 * groups;
  if (sifts) n = NAME(sift)(keys, n, k, NAME(threshold)(keys, n, k, groups, w), w->places);
  const uint16_t *order = NAME(order)(keys, n, w);
  for (int64_t i = 0; i < k; i++)
    w->ranked[i] = (opd_ranked){keys[order[i]], sifts ? w->places[order[i]] : order[i]};
}

#undef VECTOR
#undef LANES
#undef KEY
#undef UNSIGNED_KEY
#undef KEY_MAX
#undef NAME
