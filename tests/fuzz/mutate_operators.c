/* Left to itself, libFuzzer seldom hits the bytes that pick the operator. And a byte that it
 * inserts shifts all the later draws. So most mutations start afresh, or alter one draw. */
#include "fuzz.h"

enum { HEAD = 4, MOST_DRAWS = 160 };

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  uint64_t bits = fuzz_mix(seed);
  unsigned how = bits % 8;
  if (how == 0 || max_size < HEAD + MOST_DRAWS) return LLVMFuzzerMutate(data, size, max_size);
  bits >>= 8;
  if (how < 4) {
    memcpy(data, &bits, HEAD);
    return HEAD;
  }
  size_t at = (bits >> 8) % (how < 6 ? MOST_DRAWS / 2 : MOST_DRAWS);
  while (size <= at) data[size++] = 0;
  data[at] = (uint8_t)bits;
  return size;
}
