/* unit.h: cmocka, with the headers that it needs first, and what every unit test shares. */
#ifndef OPD_TESTS_UNIT_H
#define OPD_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The next number of a seeded sequence, so that a property test fails the same way each time. */
static inline uint32_t unit_random(uint64_t *seed) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*seed >> 32);
}

#endif
